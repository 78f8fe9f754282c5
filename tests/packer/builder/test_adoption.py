"""`packer index`, and converting WebDataset tars. Stock webdataset is the oracle."""

import io
import json
import os
import shutil
import subprocess
import tarfile

import msgspec
import numpy as np
import pytest

import packer
import readers
from packer.base.errors import DamagedPack
from packer.pack import snapshot
from packer.pack.history import History, record_name
from packer.sources.tars import parse
from packer.storage import open_store
from tests.packer.media.test_values import tone
from tests.support.helpers import cli, cli_json, flip, pack_of, picture, tree, write
from tests.support.tars import link, ours, pickles, sample, stock, write_shards, write_tar

LONG = "d" * 70 + "/" + "é日本" * 8 + "/" + "n" * 60


def index(*arguments, code=0):
    if code:
        return cli("index", *arguments, "--workers", 1, code=code).stderr
    return cli_json("index", *arguments, "--workers", 1)


def read(pack, **options):
    return ours(readers.open_dataset(pack, as_dict=True, decode="bytes", **options))


def without_keys(found):
    return sorted((one[1:] for one in found), key=repr)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tars")
    samples = [sample(i, txt=f"caption {i}", json={"n": i}) for i in range(25)]
    del samples[3]["json"]
    write_shards(folder, samples)
    return folder


@pytest.fixture
def data(written, tmp_path):
    return shutil.copytree(written, tmp_path / "data")


def tars(folder):
    return sorted(folder.glob("*.tar"))


def test_adopted_tars_read_like_stock_and_stay_as_they_were(data, tmp_path):
    before = tree(data)
    report = cli_json("index", data / "data-{000..002}.tar", "--workers", 2)
    assert (report["samples"], report["fields"]) == (25, ["image", "text", "json"])
    assert "json is missing from 1 sample" in report["warnings"][0]
    moved = data.rename(tmp_path / "moved")
    assert read(moved) == stock(tars(moved), "jpg", "txt", "json")
    image, caption, facts, label = readers.MapDataset(moved)[4]
    assert (image.size, caption, facts, label) == ((16, 16), "caption 4", {"n": 4}, 1)

    for command in (["info"], ["log"], ["gc", "--keep", 0], ["tag", "v1"], ["rollback", 1]):
        cli(command[0], moved, *command[1:])
    cli("preview", moved, "-o", tmp_path / "page.html")
    assert cli_json("verify", moved, "--workers", 1)["stale_links"] == []
    assert cli("shards", moved).stdout.split() == list(map(str, tars(moved)))
    cli("unpack", moved, tmp_path / "loose", "--workers", 1)
    for tar in tars(moved):
        with tarfile.open(tar) as archive:
            members = {m.name: archive.extractfile(m).read() for m in archive}
        assert tree(tmp_path / "loose" / tar.name) == members
    assert {p: d for p, d in tree(moved).items() if not p.startswith(".packer")} == before


def test_ranks_take_equal_steps_and_resume(data):
    index(data)

    def loader(rank):
        options = {"fields": ["text"], "shuffle": True, "rank": rank, "world_size": 2}
        return readers.Loader(readers.open_dataset(data, **options), 4)

    passes = [[captions for captions, _ in loader(rank)] for rank in range(2)]
    assert len(passes[0]) == len(passes[1]) == len(loader(0))
    seen = [caption for batches in passes for batch in batches for caption in batch]
    assert seen != sorted(seen) == sorted(f"caption {i}" for i in range(25))
    first, second = loader(0), loader(0)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert [captions for captions, _ in second] == passes[0][1:]


@pytest.mark.parametrize("kind", ["gnu", "posix", "ustar", "tarfile"])
def test_long_and_foreign_names(tmp_path, kind):
    keys = [LONG, "v1.5/plain", "ü"] + ["x" * 200] * (kind != "ustar")
    files = {f"{k}.{e}": f"{k}{e}".encode() for k in keys for e in ("JPG", "seg.png")}
    tar = tmp_path / "t" / "a.tar"
    if kind == "tarfile":
        write_tar(tar, files, pax_headers={"comment": "global"})
    else:
        tar.parent.mkdir()
        command = ["tar", f"--format={kind}", "--sort=name", "-cf", tar, "."]
        subprocess.run(command, cwd=write(tmp_path / "loose", files), check=True)
    assert index(tar)["fields"] == ["image", "seg"]
    expected = [(key.removeprefix("./"), *rest) for key, *rest in stock([tar], "jpg", "seg.png")]
    assert read(tar.parent) == read(tar) == expected
    assert len(expected) == len(keys)


def test_a_size_beyond_the_header_field_is_read():
    for kind in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        info = tarfile.TarInfo("big.bin")
        info.size = 9 << 30
        header, piece = io.BytesIO(info.tobuf(kind)), bytes(1 << 20)
        (_, _, _, size, _) = next(
            parse.read_members(lambda n, h=header, p=piece: h.read(n) or p, 0)
        )
        assert size == 9 << 30


@pytest.mark.parametrize(
    ("shapes", "fields"),
    [
        (["jpg", "png", "jpeg"], ["image"]),
        (["png jpg"], ["jpg", "png"]),
        (["right.jpg left.jpg meta.json"], ["left", "right", "meta_json"]),
        (["1.jpg 2.jpg json.gz"], ["image_1_jpg", "image_2_jpg", "json_gz"]),
        (["txt", "txt", "txt jpg"], ["text", "image"]),
        (["a-b.txt a_b.txt"], ["a_b_txt", "a_b_txt_2"]),
    ],
)
def test_fields_follow_extensions(tmp_path, shapes, fields):
    members = {f"{i}.{e}": e.encode() for i, shape in enumerate(shapes) for e in shape.split()}
    assert index(write_tar(tmp_path / "a.tar", members))["fields"] == fields
    assert sorted(v for s in read(tmp_path) for v in s[1:] if v) == sorted(members.values())


def test_what_is_not_a_sample_is_named(tmp_path):
    members = [(f"{i}.{e}", b"1") for i in range(4) for e in ("jpg", "cls")]
    members += [("orphan.cls", b"0"), ("bare.jpg", b"x"), ("README", b""), ("._0.jpg", b"")]
    members += [link("hard.jpg", "0.jpg", tarfile.LNKTYPE), ("hard.cls", b"2\n")]
    members += [link("d/soft.jpg", "../bare.jpg"), link("d/soft.cls", "../0.cls")]
    members += [link("lost.jpg", "/etc/hosts"), link("pipe.jpg", "", tarfile.FIFOTYPE)]
    members += [("../up.jpg", b"up"), ("../up.cls", b"0")]
    tar = write_tar(tmp_path / "t" / "a.tar", members)
    assert "5 files" in index(tar, "--strict", code=1)
    report = index(tar)
    lost = ["README", "bare.jpg", "lost.jpg", "orphan.cls", "pipe.jpg"]
    assert [s["path"] for s in report["skipped"]] == [f"a.tar/{name}" for name in lost]
    assert report["ignored"] == ["a.tar/._0.jpg"]
    assert cli_json("info", tar.parent)["skipped"] == report["skipped"]
    assert read(tar.parent)[4:] == [("hard", b"1", 2), ("d/soft", b"x", 1), ("%2E%2E/up", b"up", 0)]
    assert "labels" in index(tar, "--no-labels", code=1)
    report = index(tar, "--no-labels", "--reconfigure")
    assert (report["samples"], report["fields"]) == (8, ["image", "class"])


def test_scattered_files_are_regrouped_and_repeated_keys_stay_apart(tmp_path):
    scattered = [(f"{i}.{e}", f"{i}{e}".encode()) for e in ("jpg", "txt") for i in "ab"]
    repeated = [
        (f"{k}.{e}", f"{i}{e}".encode()) for i, k in enumerate("aba") for e in ("jpg", "txt")
    ]
    write_tar(tmp_path / "0.tar", scattered)
    write_tar(tmp_path / "1.tar", repeated)
    first, second = index(tmp_path)["warnings"]
    assert "regrouped" in first and "repeats 1 key" in second
    paired = [("a", b"ajpg", b"atxt"), ("b", b"bjpg", b"btxt")]
    assert read(tmp_path) == paired + stock([tmp_path / "1.tar"], "jpg", "txt")
    assert len(set(readers.open_dataset(tmp_path).paths)) == 5
    packer.build(tmp_path / "*.tar", out=tmp_path / "built", check="none", workers=1)
    assert without_keys(read(tmp_path / "built")) == without_keys(read(tmp_path))
    assert "twice" in index(write_tar(tmp_path / "x" / "2.tar", repeated[:1] * 2), code=1)


def test_pickles_stay_bytes(tmp_path):
    tar = write_tar(tmp_path / "t" / "a.tar", pickles(0) | pickles(1))
    expected = [tuple(pickles(0).values())] * 2
    assert list(readers.open_dataset(tar)) == expected
    index(tar)
    for number, source in enumerate([tar, tar.parent]):
        packer.build(source, out=tmp_path / str(number), workers=1)
    for pack in (tar.parent, tmp_path / "0", tmp_path / "1"):
        assert list(readers.open_dataset(pack)) == expected


def test_audio_and_arrays_are_measured(tmp_path):
    rates = [8000, 16000]
    samples = [{"__key__": str(r), "wav": tone(rate=r), "npy": np.arange(3)} for r in rates]
    (tar,) = write_shards(tmp_path, samples)
    index(tmp_path)
    for source in (tar, tmp_path):
        with pytest.raises(ValueError, match="sample_rate="):
            list(readers.open_dataset(source))
        found = readers.open_dataset(source, sample_rate=8000)
        assert [array.tolist() for _, array in found] == [[0, 1, 2]] * 2


def test_names_give_splits_and_classes_keep_their_names(tmp_path):
    write_shards(tmp_path, map(sample, range(6)), pattern="set-train-%03d.tar")
    write_shards(tmp_path, [sample(9, cls=-1)], pattern="set-test-%03d.tar")
    names = write(tmp_path, {"names.txt": b"ant\nbee\ncat\n", "few.txt": b"ant\nbee\n"})
    assert "label 2 occurs" in index(tmp_path, "--classes", names / "few.txt", code=1)
    assert index(tmp_path, "--classes", names / "names.txt")["splits"] == {"train": 6, "test": 1}
    assert read(tmp_path, split="test") == [("0009", picture(9))]
    assert not index(tmp_path)["committed"]
    assert readers.open_dataset(tmp_path, split="train").classes == ["ant", "bee", "cat"]
    assert "split test" in index(tmp_path / "set-train-*", code=1)
    assert index(tmp_path / "set-train-*", "--allow-shrink")["tars_dropped"] == ["set-test-000.tar"]


def test_no_cut_and_no_damaged_header_passes(tmp_path):
    members = {"a.txt": b"a" * 600, f"{LONG}.txt": b"b", "c.txt": b"c"}
    whole = write_tar(tmp_path / "whole", members).read_bytes()
    end, tar = len(whole.rstrip(b"\0")) + 511, tmp_path / "t" / "a.tar"
    cases = [whole[:size] for size in range(0, end + 512, 256)] + [whole + whole]
    for at in (0, 1536, 2560, 3584):
        cases += [whole[: at + 9] + b"?" + whole[at + 10 :]]
        cases += [whole[:at] + bytes(512) + whole[at + 512 :]]
    for case in cases:
        write(tar.parent, {"a.tar": case})
        assert str(tar) in index(tar, code=1)
        with pytest.raises(DamagedPack, match=r"a\.tar"):
            list(readers.open_dataset(tar))
    assert not (tar.parent / ".packer").exists()


def test_a_failed_run_names_every_bad_tar_and_keeps_its_work(data):
    for tar in tars(data)[1:]:
        os.truncate(tar, 5000)
    message = index(data, code=1)
    assert "data-001.tar is cut short" in message and "data-002.tar is cut short" in message
    source = write(data.parent / "source", {"a/0.bin": b"0"})
    assert "holds tars" in cli("build", source, "--out", data, code=1).stderr
    assert index(data / "data-000.tar")["tars_read"] == 0


def test_sparse_and_compressed_tars_are_sent_to_build(tmp_path):
    files = write(tmp_path / "loose", {"0.bin": b"start", "0.cls": b"1"})
    os.truncate(files / "0.bin", 1 << 20)
    expected = [((files / "0.bin").read_bytes(), 1)]
    for number, flags in enumerate([["-S"], ["-S", "--format=posix"], ["-z"], ["-Sz"]]):
        tar = tmp_path / f"{number}.tar"
        subprocess.run(["tar", *flags, "-cf", tar, "0.bin", "0.cls"], cwd=files, check=True)
        assert "`packer build`" in index(tar, code=1)
        packer.build(tar, out=tmp_path / str(number), workers=1)
        assert without_keys(read(tmp_path / str(number))) == without_keys(read(tar)) == expected


@pytest.mark.parametrize("change", ["label", "image", "grown", "gone"])
def test_a_changed_tar_is_noticed_and_indexed_again(data, change):
    index(data)
    tar = data / "data-001.tar"
    with tarfile.open(tar) as archive:
        places = {member.name: member.offset_data for member in archive}
    times = tar.stat()
    if change == "label":
        flip(tar, places["0012.cls"])
    elif change == "image":
        flip(tar, places["0012.jpg"] + 400)
        os.utime(tar, ns=(times.st_atime_ns, times.st_mtime_ns))
    elif change == "grown":
        write_tar(tar, {"new.jpg": picture(99), "new.cls": b"0"}, "a")
    else:
        tar.unlink()
    with pytest.raises(DamagedPack, match=r"data-001\.tar.*`packer index` again"):
        read(data)
    with pytest.raises(DamagedPack, match="`packer index` again"):
        read(data, cache_dir=data.parent / "cache")
    verdict = cli("verify", data, "--workers", 1, code=1).stdout
    assert "data-001.tar" in verdict and "`packer index` again" in verdict
    report = index(data)
    assert (report["snapshot"], report["tars_read"]) == (2, int(change != "gone"))
    cli("gc", data, "--keep", 0)
    assert read(data) == stock(tars(data), "jpg", "txt", "json")
    assert cli_json("verify", data, "--workers", 1)["ok"]


def test_an_appended_sample_is_noticed_without_labels(tmp_path):
    tar = write_tar(tmp_path / "a.tar", {"0.txt": b"0"})
    index(tar)
    os.utime(tar, (0, 0))
    assert read(tmp_path) == [("0", b"0")]
    size = tar.stat().st_size
    assert write_tar(tar, {"1.txt": b"1"}, "a").stat().st_size == size
    with pytest.raises(DamagedPack, match="has changed"):
        read(tmp_path)


def test_a_copy_with_new_times_or_no_ledger_reads_the_same(data, tmp_path):
    index(data)
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copy)
    assert read(copy) == read(data)
    shutil.rmtree(copy / ".packer" / "ledger")
    assert read(copy) == read(data)
    assert not index(copy)["committed"]


def test_only_new_tars_are_read_even_when_fields_change(data):
    index(data)
    next((data / ".packer" / "indexes").iterdir()).write_bytes(b"lost")
    again = index(data)
    assert (again["committed"], again["tars_read"], len(read(data))) == (False, 0, 25)
    write_shards(data, [sample(0, bin=b"extra")], pattern="more-%03d.tar")
    assert "--reconfigure" in index(data, code=1)
    report = index(data, "--reconfigure")
    assert (report["tars_read"], report["samples"]) == (0, 26)
    assert read(data) == stock(tars(data), "jpg", "txt", "json", "bin")


def test_out_leaves_the_tars_folder_alone(data, tmp_path):
    before = tree(data)
    index(data / "data-00[01].tar", data / "data-002.tar", "--out", tmp_path / "pack")
    moved = (tmp_path / "pack").rename(tmp_path / "moved")
    assert read(moved) == stock(tars(data), "jpg", "txt", "json")
    assert tree(data) == before and os.listdir(moved) == [".packer"]


def test_wrong_requests_are_explained(data, tmp_path):
    built = pack_of(tmp_path, {"a/0.bin": b"0"})
    many = write_tar(tmp_path / "m" / "a.tar", {f"cat.{i}.jpg": b"" for i in range(101)})
    for arguments, code, words in [
        ([data / "data-{000..003}.tar"], 1, "data-003.tar does not exist"),
        ([data / "data-{000.tar"], 2, "braces"),
        ([data / "x*"], 1, "No tar matches"),
        ([data, data / "data-000.tar"], 2, "given twice"),
        (["pipe:cat data.tar"], 2, "never"),
        (["s3://user:secret@bucket/a.tar"], 2, "s3://bucket/a.tar is a URL"),
        ([built], 1, "opens as it is"),
        ([many], 1, "first dot"),
        ([write_tar(tmp_path / "e" / "a.tar", {})], 1, "no samples"),
    ]:
        assert words in index(*arguments, code=code)
    index(data)
    refusal = cli("build", tmp_path / "source", "--out", data, "--reconfigure", code=1).stderr
    assert "`packer index` adopted" in refusal


def rewritten(pack, change):
    """Change each shard of the latest snapshot, as a crafted pack would."""
    store, replace = open_store(pack), msgspec.structs.replace
    head = History(store).head
    splits = tuple(replace(s, shards=tuple(map(change, s.shards))) for s in head.content.splits)
    crafted = replace(head, content=replace(head.content, splits=splits))
    store.write(record_name(head.number), snapshot.encode(crafted))


def test_a_crafted_path_is_never_written_or_deleted(data, tmp_path):
    index(data)
    victim = write(tmp_path, {"victim": b"mine"}) / "victim"
    rewritten(data, lambda s: msgspec.structs.replace(s, outside=str(victim), adopted="../victim"))
    cli("verify", data, "--workers", 1, code=1)
    cli("unpack", data, tmp_path / "loose", "--workers", 1, code=1)
    cli("gc", data, "--keep", 0)
    index(data)
    assert cli_json("gc", data, "--keep", 0)["snapshots_removed"] == [1]
    assert not victim.is_symlink() and victim.read_bytes() == b"mine"
    rewritten(data, lambda s: msgspec.structs.replace(s, outside="../../victim"))
    assert "is damaged" in cli("info", data, code=1).stderr


def test_a_copy_stores_the_tars_and_never_comes_back_over_them(data, tmp_path):
    index(data)
    write_tar(data / "data-001.tar", {"new.jpg": picture(99), "new.cls": b"0"})
    index(data)
    copy, before = tmp_path / "copy", tree(data)
    cli("copy", data, copy, "--workers", 1)
    verdict = cli_json("verify", copy, "--workers", 1)
    assert (verdict["ok"], verdict["stale_links"]) == (True, [])
    assert read(copy) == stock(tars(copy), "jpg", "txt", "json") == read(data)
    assert "adopted" in cli("copy", copy, data, "--force", code=1).stderr
    assert [tar.read_bytes() for tar in tars(data)] == [before[tar.name] for tar in tars(data)]


def test_an_adopted_pack_converts(data, tmp_path, fmt):
    index(data)
    packer.build(data, fmt, tmp_path / "out", workers=1)
    assert without_keys(read(tmp_path / "out")) == without_keys(read(data))
    assert cli_json("verify", tmp_path / "out", "--workers", 1)["ok"]


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tgz", "tar.xz", "tar.bz2"])
def test_compressed_tars_convert(tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    mode = "w:" + suffix.replace("tgz", "tar.gz")[4:]
    for n in range(2):
        members = {}
        for i in range(3):  # the keys are the same in both, and the folders are not classes
            members |= {f"d{i}/k.jpg": picture(3 * n + i), f"d{i}/k.cls": b"%d" % (10 - i)}
            members |= {f"d{i}/k.mask.png": picture(i, format="PNG")}
            members |= {f"d{i}/k.json": json.dumps([n, i]).encode()}
        write_tar(tmp_path / f"data-{n}.{suffix}", members, mode)
    files = sorted(tmp_path.iterdir())
    for source, out, its in [
        ("data-{0..1}", "data-wds", files),
        ("data-0", "data-0-wds", files[:1]),
    ]:
        report = packer.build(f"{source}.{suffix}", workers=2 if suffix == "tar" else 1)
        assert (report.pack, report.fields) == (out, ["image", "mask", "json"])
        assert without_keys(read(out)) == without_keys(stock(its, "jpg", "mask.png", "json"))
        assert not packer.build(f"{source}.{suffix}", workers=1).committed
    os.truncate(files[1], 3000 if suffix == "tar" else files[1].stat().st_size - 20)
    assert f"data-1.{suffix} is damaged" in cli("build", f"data-{{0..1}}.{suffix}", code=1).stderr


def test_a_folder_of_tars_is_not_packed_without_a_word(data, tmp_path):
    assert "packer index" in packer.build(data, out=tmp_path / "out", workers=1).warnings[0]
