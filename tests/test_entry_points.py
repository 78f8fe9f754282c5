"""The column of entry points, from the build to every reader."""

import logging

import numpy as np
import pytest
import simplejpeg
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import packer
import readers
from packer.base.errors import UsageError
from packer.media.image import entry_points
from packer.pack.history import History
from packer.pack.reading.columns import ColumnReader
from packer.pack.reading.shards import ShardReader
from packer.storage import open_store
from tests.support.helpers import cli, cli_json, flip, images, pack_of, python, rebuild, tree, write
from tests.support.pictures import encode, opened, picture

NAME = "_entry_points"
SIZE = 128, 160
CROP = v2.Compose([v2.CenterCrop(30), v2.PILToTensor()])
SHARDS = {"shard_size": "60kB"}


def photo(seed, **options):
    return encode(picture(*SIZE, seed=seed), **options)


PHOTOS = {f"c{i % 2}/{i}.jpg": photo(i) for i in range(12)}


def head(pack):
    return History(open_store(pack)).head


def column_files(pack):
    shards = head(pack).content.shards
    return [pack / ".packer" / shard.column(NAME).shard.names[0] for shard in shards]


def assert_complete(pack, name=NAME, field=0):
    """Each stored file has the entry points that it would get now, and some have any."""
    content = head(pack).content
    shards = ShardReader(open_store(pack), content.shards, len(content.fields))
    (rows,) = shards.scan()
    expected = [data and entry_points.compute(data) for data in shards.read(rows, field)]
    assert ColumnReader(shards, name, field).read(rows) == expected
    assert any(expected) and content.missing(name) == 0
    assert cli_json("verify", pack, "--workers", 1)["ok"]


@pytest.fixture
def computed(monkeypatch):
    """The files whose entry points are computed in this process."""
    files, real = [], entry_points.compute
    monkeypatch.setattr(entry_points, "compute", lambda *a: files.append(a[0]) or real(*a))
    return files


@pytest.fixture
def decoded_sizes(monkeypatch):
    sizes, real = [], simplejpeg.decode_jpeg

    def spy(data, *arguments, **options):
        sizes.append(simplejpeg.decode_jpeg_header(data)[:2])
        return real(data, *arguments, **options)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", spy)
    return sizes


def assert_reads_crops(batches, files=PHOTOS):
    crops = sorted(image.numpy().tobytes() for batch, _ in batches for image in batch)
    assert crops == sorted(CROP(opened(data)).numpy().tobytes() for data in files.values())


def cropped(pack, **options):
    return readers.open_dataset(pack, transform=readers.fuse(CROP), **options)


def test_a_new_pack_of_photos_gets_them_beside_the_same_shards(tmp_path, fmt, computed):
    odd = {"c0/small.jpg": images(1)["cat/0.jpg"], "c0/p.jpg": photo(0, progressive=True)}
    pack = pack_of(tmp_path, PHOTOS | odd | {"c1/bad.jpg": photo(1)[:-2000]}, fmt, **SHARDS)
    assert all(computed.count(data) == 1 for data in PHOTOS.values())
    assert (head(pack).version, head(pack).samples) == (2, 14)
    assert_complete(pack)

    old = tmp_path / "old"
    packer.build(tmp_path / "source", fmt, old, workers=1, format_version=1, **SHARDS)
    assert (head(old).version, head(old).content.columns) == (1, ())
    assert tree(old / ".packer/shards").items() < tree(pack / ".packer/shards").items()
    assert not rebuild(tmp_path, fmt, **SHARDS).committed


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (images(6), {}),
        ({"a/0.png": encode(picture(*SIZE), "PNG")}, {}),
        ({"a/0.jpg": photo(0, progressive=True)}, {}),
        (PHOTOS, {"decoded": True}),
        (PHOTOS, {"tiled": True, "quality": 90}),
        (PHOTOS, {"max_side": 40}),
    ],
    ids=["small", "png", "progressive", "decoded", "tiled", "shrunk"],
)
def test_a_pack_that_gains_nothing_stays_format_1(tmp_path, files, options):
    pack = pack_of(tmp_path, files, **options)
    assert (head(pack).version, head(pack).content.columns) == (1, ())
    assert len(tree(pack / ".packer/shards")) == len(head(pack).content.shards)


@pytest.mark.slow
def test_such_a_build_does_not_import_numba(tmp_path):
    source = write(tmp_path / "source", PHOTOS)
    script = "import packer, sys\n"
    script += "for i, options in enumerate([{'format_version': 1}, {'max_side': 40}]):\n"
    script += "    packer.build(sys.argv[1], 'wds', sys.argv[1] + str(i), workers=1, **options)\n"
    assert python("-c", script + "print('numba' in sys.modules)", source).stdout == "False\n"


def test_images_that_become_jpegs_get_them_and_tiles_replace_them(tmp_path):
    pack = pack_of(tmp_path, {"a/0.png": encode(picture(*SIZE), "PNG")}, quality=95)
    assert_complete(pack)
    rebuild(tmp_path, quality=95, tiled=True, reconfigure=True)
    assert head(pack).content.stored_shards == head(pack).content.shards
    assert head(pack).content.columns == ()
    rebuild(tmp_path, quality=94, reconfigure=True)
    assert_complete(pack)


def test_each_field_of_photos_has_a_column(tmp_path, decoded_sizes):
    files = {f"{i}_{eye}.jpg": photo(i + len(eye)) for i in range(3) for eye in ("left", "right")}
    pack = pack_of(tmp_path, files, field=["left=*_left.jpg", "right=*_right.jpg"])
    assert_complete(pack)
    assert_complete(pack, f"{NAME}_1", 1)
    (batch, *_), *_ = readers.Loader(cropped(pack, fields=["right"]), 3)
    right = {path: data for path, data in files.items() if "right" in path}
    assert_reads_crops([(batch, None)], right)
    assert SIZE[1] not in decoded_sizes[-1]


def test_only_an_upgrade_adds_them_and_it_needs_only_the_shards(tmp_path, fmt):
    pack = pack_of(tmp_path, PHOTOS, fmt, format_version=1, **SHARDS)
    write(tmp_path / "source", {"c0/new.jpg": photo(99)})
    assert rebuild(tmp_path, fmt, **SHARDS).committed
    before = head(pack)
    assert (before.version, before.content.columns) == (1, ())

    report = cli_json("update", pack, "--upgrade", "--workers", 1)
    assert (report["files_read"], report["shards_written"], report["committed"]) == (0, 0, True)
    assert head(pack).version == 2
    assert [s.names for s in head(pack).content.shards] == [s.names for s in before.content.shards]
    assert report["entry_points"] == {"image": sum(f.stat().st_size for f in column_files(pack))}
    assert "entry points for image" in cli("info", pack).stdout
    assert_complete(pack)
    assert not cli_json("update", pack, "--upgrade", "--workers", 1)["committed"]


@pytest.mark.parametrize("defer", [False, True], ids=["rewritten", "deferred"])
def test_a_rebuild_computes_only_those_of_new_bytes(tmp_path, fmt, defer, computed):
    options = {"defer_rewrites": defer, "shard_size": "1MB"}
    files = {f"c{i % 2}/{i}.jpg": photo(i) for i in range(30)}
    pack, source = pack_of(tmp_path, files, fmt, **options), tmp_path / "source"
    write(source, new := {"c0/0.jpg": photo(90), "c1/new.jpg": photo(91)})
    (source / "c1/1.jpg").unlink()
    computed.clear()
    rebuild(tmp_path, fmt, **options)
    assert sorted(computed) == sorted(new.values())
    assert head(pack).content.needs_compact == defer
    assert_complete(pack)

    (source / "c0/2.jpg").rename(source / "c1/2.jpg")
    rebuild(tmp_path, fmt, **options)
    assert_complete(pack)
    computed.clear()
    cli("compact", pack, "--workers", 1)
    cli("gc", pack, "--keep", 0)
    cli("copy", pack, tmp_path / "copy", "--workers", 1)
    assert not computed and not head(pack).content.needs_compact
    assert_complete(tmp_path / "copy")


def test_a_killed_build_keeps_those_of_its_finished_shards(tmp_path, computed, monkeypatch):
    write(tmp_path / "source", PHOTOS)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("packer.builder.steps.publish", lambda *_: 1 / 0)
        rebuild(tmp_path, **SHARDS)
    computed.clear()
    assert rebuild(tmp_path, **SHARDS).shards_written == 0
    assert not computed
    assert_complete(tmp_path / "pack")


def test_a_held_build_is_accepted_with_them(tmp_path, computed):
    pack = pack_of(tmp_path, PHOTOS, max_change="edited=0", **SHARDS)
    write(tmp_path / "source", {"c0/0.jpg": photo(90)})
    cli("update", pack, "--workers", 1, code=4)
    computed.clear()
    assert cli_json("update", pack, "--accept", "--workers", 1)["committed"]
    assert not computed
    assert_complete(pack)


@pytest.mark.parametrize("damage", ["flipped", "cut", "lost", "index"])
def test_damage_is_named_read_around_and_repaired(tmp_path, damage, caplog):
    pack = pack_of(tmp_path, PHOTOS, **SHARDS)
    cli("gc", pack)
    file, values = column_files(pack)[0], head(pack).content.shards[0].column(NAME).shard
    if damage == "flipped":
        flip(file, 100)
    elif damage == "cut":
        file.write_bytes(file.read_bytes()[:100])
    elif damage == "lost":
        file.unlink()
    else:
        flip(pack / ".packer" / values.index_path, 60)

    with caplog.at_level(logging.WARNING):
        assert_reads_crops(readers.Loader(cropped(pack), 4))
    assert len(caplog.records) == 1 and file.name in caplog.text and "packer verify" in caplog.text
    (found,) = cli_json("verify", pack, "--workers", 1, code=1)["damaged"]
    assert found["file"] == str(file) and NAME in found["shard"]
    report = rebuild(tmp_path, **SHARDS)
    assert (report.shards_repaired, report.shards_written, report.files_read) == (1, 0, 0)
    assert_complete(pack)


@pytest.mark.parametrize("edit", [False, True], ids=["shard stays", "shard is rewritten"])
def test_verify_finds_forged_ones_and_the_next_build_replaces_them(tmp_path, monkeypatch, edit):
    real = entry_points.compute

    def forge(data, *limit):
        points = np.frombuffer(real(data, *limit), np.int64)
        return (points + (data == PHOTOS["c1/3.jpg"]) * (5 << 31)).tobytes()

    with monkeypatch.context() as patch:
        patch.setattr(entry_points, "compute", forge)
        pack = pack_of(tmp_path, PHOTOS, shard_size="1MB")
    (found,) = cli_json("verify", pack, "--workers", 1, code=1)["damaged"]
    assert (found["problem"], found["samples"]) == ("does not fit the images", ["c1/3.jpg"])
    if edit:
        write(tmp_path / "source", {"c0/0.jpg": photo(90)})
    assert rebuild(tmp_path, shard_size="1MB").committed
    assert_complete(pack)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return pack_of(tmp_path_factory.mktemp("photos"), PHOTOS, **SHARDS)


READERS = {
    "Loader": lambda pack: readers.Loader(cropped(pack, shuffle=True), 5),
    "DataLoader": lambda pack: DataLoader(cropped(pack), 5),
    "MapDataset": lambda pack: DataLoader(readers.MapDataset(pack, readers.fuse(CROP)), 5),
    "mix": lambda pack: readers.Loader(readers.mix([cropped(pack)]), 5),
    "collate_fn": lambda pack: readers.Loader(
        cropped(pack), 5, collate_fn=lambda samples: torch.utils.data.default_collate(samples)
    ),
}


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_decodes_only_the_crop(pack, reader, decoded_sizes):
    assert_reads_crops(READERS[reader](pack))
    assert decoded_sizes == [(32, 32)] * len(PHOTOS)


def test_views_decode_only_what_their_crops_span(pack, decoded_sizes):
    views = readers.views(CROP, v2.Compose([v2.CenterCrop(50), v2.PILToTensor()]))
    loader = readers.Loader(readers.open_dataset(pack, transform=views), 5)
    assert_reads_crops((first, labels) for (first, _), labels in loader)
    assert decoded_sizes == [(64, 64)] * len(PHOTOS)


def test_a_joint_transform_decodes_only_the_crop(tmp_path, decoded_sizes):
    photos = {f"{i}.jpg": photo(i) for i in range(3)}
    masks = {f"{i}_mask.png": encode(picture(*SIZE, "L", i), "PNG") for i in range(3)}
    pack = pack_of(tmp_path, photos | masks, field=["image=*.jpg", "mask=*_mask.png"])
    decoded_sizes.clear()
    dataset = readers.open_dataset(pack, map=readers.fuse(v2.Compose([v2.CenterCrop(30)])))
    assert_reads_crops(readers.Loader(dataset, 3), photos)
    assert decoded_sizes == [(32, 32)] * 3


def test_workers_give_the_batches_of_a_pack_without_them(pack, tmp_path):
    def batches(pack, workers):
        crop = v2.Compose([v2.RandomResizedCrop(24), v2.RandomHorizontalFlip(), v2.PILToTensor()])
        dataset = readers.open_dataset(pack, shuffle=True, transform=readers.fuse(crop))
        return torch.cat([batch for batch, _ in readers.Loader(dataset, 4, num_workers=workers)])

    old = pack_of(tmp_path, PHOTOS, format_version=1, **SHARDS)
    assert torch.equal(batches(old, 0), batches(pack, 2))


def test_other_reads_get_plain_bytes_and_no_such_field(pack):
    samples = list(readers.open_dataset(pack, decode="bytes", as_dict=True))
    assert {type(sample["image"]) for sample in samples} == {bytes}
    assert NAME not in samples[0]
    with pytest.raises(UsageError, match="no field"):
        readers.open_dataset(pack, fields=[NAME])


@pytest.mark.slow
def test_they_come_from_s3_once_and_only_for_crops(pack, s3, cache, decoded_sizes):
    url, names = s3.publish(pack), [file.name for file in column_files(pack)]
    list(readers.Loader(readers.open_dataset(url, decode="bytes"), 4))
    assert not any(s3.sent(part=name) for name in names)

    assert_reads_crops(readers.Loader(cropped(url, shuffle=True), 4))
    assert all(s3.sent(part=name) for name in names)
    s3.requests.clear()
    assert_reads_crops(readers.Loader(cropped(url, shuffle=True), 4))
    assert not s3.sent() and set(decoded_sizes) == {(32, 32)}

    assert cli_json("verify", url, "--workers", 1)["ok"]
    assert len(s3.sent()) == len(head(pack).content.stored_shards)


@pytest.mark.slow
def test_a_pack_on_s3_is_upgraded_there(tmp_path, s3, cache):
    source = write(tmp_path / "source", PHOTOS)
    packer.build(source, "wds", s3.url, workers=1, format_version=1, **SHARDS)
    assert cli_json("update", s3.url, "--upgrade", "--workers", 1)["files_read"] == 0
    assert_complete(s3.url)
