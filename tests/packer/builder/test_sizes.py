"""The sizes of images in the index."""

from itertools import product

import pytest
from PIL import Image

import packer
import readers
from packer.media.image import decode
from packer.media.image.size import UNKNOWN, size_of, sizes_of
from packer.pack.history import History
from packer.storage import open_store
from tests.support.helpers import cli, images, links, pack_of, picture, rebuild, write


def mixed(count, start=0):
    return {f"cat/m{i}.jpg": picture(i, (20 + i, 10)) for i in range(start, start + count)}


def noted(pack):
    table = readers.open_dataset(pack).table()
    return dict(zip(table["path"], zip(table["width"], table["height"])))


def true_sizes(source):
    return {str(p.relative_to(source)): Image.open(p).size for p in source.rglob("*.jpg")}


def history(pack):
    return History(open_store(pack))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "GIF"])
def test_a_header_gives_the_size_that_decoding_gives(format):
    for orientation in 1, 3, 6:
        exif = Image.Exif()
        exif[0x0112] = orientation
        options = {"exif": exif} if orientation > 1 else {}
        data = picture(0, (30, 20), format, progressive=orientation == 3, **options)
        width, height, on_its_side = size_of(data)
        assert decode.to_pil(data).size == (width, height)
        assert (decode.to_pil(data, exif=False).size != (width, height)) == on_its_side
        assert {size_of(data[:cut]) for cut in range(0, 200, 3)} <= {
            UNKNOWN,
            size_of(data),
            (30, 20, False),
        }


def test_a_run_of_small_files_is_measured_like_single_ones():
    exif = Image.Exif()
    exif[0x0112] = 6
    files = [
        picture(0, (8, 16)),
        picture(1, (16, 8)),
        picture(2, (8, 16), exif=exif),
        b"\xff\xd8\xff",
    ]
    files.append(picture(3, (9, 9), "PNG"))
    run = [data for pair in product(files, repeat=2) for data in pair]
    assert sizes_of(run) == list(map(size_of, run))


def test_real_photos_are_measured_upright(exif_photos):
    photos = [path.read_bytes() for path in exif_photos.rglob("*_[16].jpg")]
    assert photos and all(size_of(data)[:2] == decode.to_pil(data).size for data in photos)


def test_images_of_one_size_leave_the_pack_in_format_1(tmp_path):
    pack = pack_of(tmp_path, images(6))
    assert history(pack).version == 1 and noted(pack) == true_sizes(tmp_path / "source")
    write(tmp_path / "source", mixed(1))
    rebuild(tmp_path)
    assert history(pack).version == 1


def test_an_upgrade_reads_no_source_and_gives_what_a_new_pack_has(tmp_path, fmt):
    pack = pack_of(tmp_path, mixed(12), fmt, format_version=1)
    shards = [link.resolve() for link in links(pack)]
    rebuild(tmp_path, fmt)
    assert history(pack).version == 1 and "width" not in readers.open_dataset(pack).table()
    assert rebuild(tmp_path, fmt, format_version=2).files_read == 0
    assert noted(pack) == true_sizes(tmp_path / "source")
    assert [link.resolve() for link in links(pack)] == shards
    again = rebuild(tmp_path, fmt)
    assert (again.files_read, history(pack).head.number) == (0, 2)
    packer.build(tmp_path / "source", fmt, tmp_path / "new", workers=1)
    assert history(pack).head.id == history(tmp_path / "new").head.id
    cli("verify", pack, "--workers", 1)


@pytest.mark.parametrize("defers", [False, True])
def test_an_upgrade_takes_the_sizes_of_shrunk_images_from_the_source(tmp_path, fmt, defers):
    files, source = mixed(12), tmp_path / "source"
    pack = pack_of(tmp_path, files, fmt, max_side=24, format_version=1)
    (source / next(iter(files))).unlink()  # so that the others are copied to a new shard
    if defers:
        rebuild(tmp_path, fmt, max_side=24, defer_rewrites=True, reconfigure=True)
        cli("compact", pack, "--workers", 1)
        assert "width" not in readers.open_dataset(pack).table()
    cli("update", pack, "--upgrade", "--workers", 1)
    assert noted(pack) == true_sizes(source)


@pytest.mark.parametrize("first", [images, mixed])
def test_original_sizes_last_through_deferred_rebuilds_and_compact(tmp_path, fmt, first):
    files, source = first(20), tmp_path / "source"
    pack = pack_of(tmp_path, files, fmt, max_side=12, defer_rewrites=True)
    (source / next(iter(files))).unlink()
    write(source, mixed(2, start=50))
    assert rebuild(tmp_path, fmt, max_side=12, defer_rewrites=True).shards_reindexed
    assert noted(pack) == true_sizes(source)
    cli("compact", pack, "--workers", 1)
    assert noted(pack) == true_sizes(source)


def test_an_unchecked_bad_file_has_no_size(tmp_path):
    pack = pack_of(tmp_path, mixed(2) | {"cat/bad.jpg": b"<html>"}, check="none")
    assert noted(pack)["cat/bad.jpg"] == (None, None)
    dataset = readers.open_dataset(pack, on_error="skip")
    loader = readers.Loader(dataset, 2, bucket_by=readers.aspect_buckets(16**2, 8))
    assert sum(len(batch[0]) for batch in loader) == 2


def test_format_1_takes_the_sizes_out_of_an_interrupted_builds_shards(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("packer.builder.steps.publish", lambda *_: 1 / 0)
        pack_of(tmp_path, mixed(5))
    assert rebuild(tmp_path, format_version=1).files_read == 0
    packer.build(tmp_path / "source", "wds", tmp_path / "new", workers=1, format_version=1)
    assert history(tmp_path / "pack").version == 1
    assert history(tmp_path / "pack").head.content == history(tmp_path / "new").head.content


def test_sizes_choose_buckets(tmp_path):
    files = {f"cat/{i}.jpg": picture(i, (20 + i % 3, 10 + i % 2)) for i in range(12)}
    dataset = readers.open_dataset(pack_of(tmp_path, files), as_dict=True)
    for column, modulus in ("width", 3), ("height", 2):
        loader = readers.Loader(dataset, 99, bucket_by=column, collate_fn=list)
        batches = sorted(sorted(int(s["path"][4:-4]) for s in batch) for batch in loader)
        assert batches == [list(range(first, 12, modulus)) for first in range(modulus)]
