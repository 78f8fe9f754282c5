"""Running the same build again."""

import errno
import os
import random
import shutil
import threading
from types import SimpleNamespace

import pytest

import packer
import readers
from packer.base.errors import PackerError
from packer.sources import folder
from tests.support.helpers import (
    cli,
    cli_json,
    images,
    labelled,
    links,
    numbers,
    pack_of,
    picture,
    rebuild,
    stored,
    tree,
    write,
)

pytestmark = pytest.mark.every_format


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """The source files that get opened."""
    paths, real, root = [], os.open, f"{tmp_path}/source/"

    def spy(path, flags, *more, **options):
        if os.fsdecode(path).startswith(root) and not flags & os.O_DIRECTORY:
            paths.append(os.fsdecode(path).removeprefix(root))
        return real(path, flags, *more, **options)

    monkeypatch.setattr(os, "open", spy)
    return paths


def counts(report):
    return report.added, report.edited, report.deleted, report.moved


def edit_keeping_size_and_mtime(file, data):
    before = file.stat()
    file.write_bytes(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size


def test_every_kind_of_change(tmp_path, fmt, opened):
    source, pack = tmp_path / "source", pack_of(tmp_path, numbers(1000), fmt)
    before = {link.name: (os.readlink(link), link.read_bytes()) for link in links(pack)}
    write(source, numbers(10, start=1000) | {"c1/1.bin": b"edited"})
    edit_keeping_size_and_mtime(source / "c2/500.bin", b"abc")
    for path in ("c0/3.bin", "c0/6.bin", "c0/9.bin"):
        (source / path).unlink()
    (source / "c0/12.bin").rename(source / "c1/12.bin")

    untouched = tree(pack)
    plan = rebuild(tmp_path, fmt, dry_run=True)
    assert tree(pack) == untouched
    opened.clear()
    report = rebuild(tmp_path, fmt)
    assert counts(report) == counts(plan) == (10, 2, 3, 1)
    assert plan.shards_written == report.shards_written <= 7
    assert set(opened) == {*numbers(10, start=1000), "c1/1.bin", "c2/500.bin", "c1/12.bin"}
    assert stored(pack) == labelled(tree(source))
    after = {link.name: (os.readlink(link), link.read_bytes()) for link in links(pack)}
    assert sum(after[name] == before[name] for name in before) == len(after) - report.shards_written


def test_dry_run_estimates_a_first_build_and_creates_nothing(tmp_path, fmt):
    source = write(tmp_path / "source", {f"a/{i}.bin": os.urandom(30_000) for i in range(200)})
    command = ["build", source, "--format", fmt, "-o", tmp_path / "pack", "--dry-run"]
    assert "to write  16 shards" in cli(*command).stdout
    report = cli_json(*command)
    estimate = report["bytes_written"]
    assert report["size"] == estimate
    assert not (tmp_path / "pack").exists()
    assert estimate == pytest.approx(rebuild(tmp_path, fmt).bytes_written, rel=0.05)


def test_no_change_opens_nothing_and_writes_nothing(tmp_path, fmt, opened):
    pack = pack_of(tmp_path, images(30) | {"cat/bad.jpg": b"junk"}, fmt)
    (pack / ".packer/lock").unlink()
    before = tree(pack)
    opened.clear()
    report = rebuild(tmp_path, fmt)
    (pack / ".packer/lock").unlink()
    assert (opened, report.committed, tree(pack)) == ([], False, before)
    assert report.skipped == [{"path": "cat/bad.jpg", "reason": "not an image"}]

    write(tmp_path / "source", {"cat/bad.jpg": picture(50), "dog/1.jpg": b"now junk"})
    assert counts(rebuild(tmp_path, fmt)) == (1, 0, 1, 0)


def test_a_new_mtime_is_read_once_and_rewrites_nothing(tmp_path, fmt, opened):
    pack_of(tmp_path, numbers(30), fmt)
    os.utime(tmp_path / "source/c0/0.bin", (1, 1))
    opened.clear()
    reports = [rebuild(tmp_path, fmt), rebuild(tmp_path, fmt)]
    assert opened == ["c0/0.bin"]
    assert [(r.shards_written, r.snapshot) for r in reports] == [(0, 1), (0, 1)]


def test_one_edit_rewrites_one_shard(tmp_path, fmt):
    pack_of(tmp_path, numbers(200), fmt)
    write(tmp_path / "source", {"c0/0.bin": b"edited"})
    assert rebuild(tmp_path, fmt).shards_written == 1


def test_rehash_catches_what_no_time_shows(tmp_path, fmt, monkeypatch):
    monkeypatch.setattr("packer.sources.folder._stamp", lambda status: status.st_mtime_ns)
    pack = pack_of(tmp_path, numbers(30), fmt)
    edit_keeping_size_and_mtime(tmp_path / "source/c0/0.bin", b"x")
    assert rebuild(tmp_path, fmt).edited == 0
    assert rebuild(tmp_path, fmt, rehash=True).edited == 1
    assert stored(pack)["c0/0.bin"] == (b"x", "c0")


@pytest.mark.parametrize(
    "harm", [shutil.rmtree, lambda d: write(d, dict.fromkeys(tree(d), b"?" * 99))]
)
def test_the_ledger_is_disposable(tmp_path, fmt, harm):
    pack = pack_of(tmp_path, numbers(30), fmt)
    harm(pack / ".packer/ledger")
    write(tmp_path / "source", {"c0/0.bin": b"x"})
    report = rebuild(tmp_path, fmt)
    assert (counts(report), report.shards_written) == ((0, 1, 0, 0), 1)
    assert rebuild(tmp_path, fmt).files_read == 0


def test_class_ids_never_shift(tmp_path, fmt):
    pack = pack_of(tmp_path, images(12, "abc"), fmt)
    shutil.rmtree(tmp_path / "source/b")
    write(tmp_path / "source", images(2, ["aa"], start=20))
    assert rebuild(tmp_path, fmt).classes == ["a", "b", "c", "aa"]
    assert stored(pack) == labelled(tree(tmp_path / "source"))


@pytest.mark.parametrize("packed_before", [False, True])
def test_a_file_that_changes_during_the_read_waits_for_the_next_build(
    tmp_path, fmt, monkeypatch, packed_before
):
    pack = pack_of(tmp_path, numbers(9) | ({"c0/hot.bin": b"old"} if packed_before else {}), fmt)
    hot, real = write(tmp_path / "source", {"c0/hot.bin": b"A" * 100}) / "c0/hot.bin", os.read

    def tear(file, size):
        data = real(file, size)
        if data == b"A" * 100:
            hot.write_bytes(b"B" * 100)
            return b"A" * 50 + b"B" * 50
        return data

    with monkeypatch.context() as patch:
        patch.setattr(os, "read", tear)
        report = rebuild(tmp_path, fmt)
    assert stored(pack).get("c0/hot.bin") == ((b"old", "c0") if packed_before else None)
    assert "changed while" in str(report.warnings if packed_before else report.skipped)
    rebuild(tmp_path, fmt)
    assert stored(pack)["c0/hot.bin"][0] == b"B" * 100


def test_a_real_writer_never_gets_a_torn_file_packed(tmp_path):
    pack = pack_of(tmp_path, numbers(9) | {"c0/hot.bin": bytes(1 << 20)})
    stop = threading.Event()

    def overwrite():
        with open(tmp_path / "source/c0/hot.bin", "r+b", buffering=0) as file:
            while not stop.is_set():
                value = bytes([random.randrange(256)])
                file.seek(0)
                for _ in range(256):
                    file.write(value * 4096)

    writer = threading.Thread(target=overwrite)
    writer.start()
    try:
        for _ in range(10):
            rebuild(tmp_path)
            assert len(set(stored(pack)["c0/hot.bin"][0])) == 1
    finally:
        stop.set()
        writer.join()


def test_unreadable_is_not_deleted(tmp_path, fmt, monkeypatch):
    files = numbers(30)
    pack, real = pack_of(tmp_path, files, fmt, shard_size="1GB"), os.open

    def deny(path, *more, **options):  # root ignores real permissions
        if os.fsdecode(path).endswith(("source/c1/", "source/c0/0.bin", "source/c0/new.bin")):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *more, **options)

    (tmp_path / "source/c0/0.bin").chmod(0o600)
    write(tmp_path / "source", {"c0/new.bin": b"new", "c2/2.bin": b"edited"})
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", deny)
        report = rebuild(tmp_path, fmt, shard_size="1GB")
        with pytest.raises(PackerError, match="--strict"):
            rebuild(tmp_path, fmt, shard_size="1GB", strict=True)
    assert counts(report) == (0, 1, 0, 0)
    assert [s["path"] for s in report.skipped] == ["c0/new.bin"]
    assert "c1: unreadable" in report.warnings[0]
    assert "c0/0.bin: unreadable" in report.warnings[0]
    assert stored(pack) == labelled(files | {"c2/2.bin": b"edited"})
    assert counts(rebuild(tmp_path, fmt, shard_size="1GB")) == (1, 0, 0, 0)


def test_a_link_to_a_lost_mount_is_not_a_deletion(tmp_path):
    (write(tmp_path / "source", numbers(3)) / "far").symlink_to(
        write(tmp_path / "mnt", {"a.bin": b"a"})
    )
    rebuild(tmp_path)
    shutil.rmtree(tmp_path / "mnt")
    report = rebuild(tmp_path)
    assert (report.samples, report.committed) == (4, False)
    assert "far" in report.warnings[0]


def test_losing_over_half_needs_allow_shrink(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(30), fmt)
    shutil.rmtree(tmp_path / "source/c0")
    shutil.rmtree(tmp_path / "source/c1")
    with pytest.raises(PackerError, match=r"10 samples, but the pack has 30.*--allow-shrink"):
        rebuild(tmp_path, fmt)
    assert len(stored(pack)) == 30
    assert rebuild(tmp_path, fmt, allow_shrink=True).deleted == 20


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "--check"),
        ({"check": "none", "max_side": 8}, "--max-side"),
        ({"check": "none", "fmt": "lmdb"}, "--format"),
    ],
)
def test_other_options_need_reconfigure(tmp_path, options, named):
    pack = pack_of(tmp_path, images(20), check="none")
    with pytest.raises(PackerError, match=f"(?s){named}.*--reconfigure"):
        rebuild(tmp_path, **options)
    assert rebuild(tmp_path, reconfigure=True, **options).snapshot == 2
    assert not rebuild(tmp_path, **options).committed
    assert cli_json("verify", pack)["stale_links"] == []


def test_another_source_needs_reconfigure_but_no_rewrite(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(20), fmt)
    moved = shutil.copytree(tmp_path / "source", tmp_path / "moved")
    with pytest.raises(PackerError, match="source: the pack has"):
        packer.build(moved, fmt, pack)
    assert packer.build(moved, fmt, pack, reconfigure=True).shards_written == 0
    assert packer.build(moved, fmt, pack).files_read == 0


def test_a_source_of_another_shape_needs_reconfigure(tmp_path):
    pack_of(tmp_path, numbers(4))
    write(tmp_path / "source", {f"{i}.bin": b"loose" for i in range(9)})
    report = rebuild(tmp_path)
    assert (report.samples, len(report.skipped)) == (4, 9)
    assert "keeps the pack's guess that the folders are classes" in report.warnings[0]
    for name in ("c0", "c1", "c2"):
        shutil.rmtree(tmp_path / "source" / name)
    with pytest.raises(PackerError, match="labels: only the pack has them"):
        rebuild(tmp_path)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.exhaustive
def test_a_year_of_nights_leaves_few_shards(tmp_path, fmt, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr("packer.sources.folder._FINE_TICK", 0)
    rng, source, files = random.Random(0), tmp_path / "source", numbers(300)
    pack = pack_of(tmp_path, files, fmt)
    most = 0
    for night in range(365):
        gone, edited = rng.sample(sorted(files), 2)
        (source / gone).unlink()
        del files[gone]
        change = numbers(3, start=1000 + 3 * night) | {edited: b"edit %09d" % night + b"." * night}
        files |= change
        write(source, change)
        most = max(most, rebuild(tmp_path, fmt).shards)
    fresh = packer.build(source, fmt, tmp_path / "fresh", workers=1)
    assert most <= 1.25 * fresh.shards + 1
    assert stored(pack) == labelled(files)
    assert [link.stem[-6:] for link in links(pack)] == [f"{n:06d}" for n in range(len(links(pack)))]
    assert len(list(readers.open_dataset(pack, shuffle=True))) == len(files)


@pytest.mark.parametrize(
    "options",
    [{"max_side": 20}, {"quality": 80, "tiled": True}, {"tiled": True}, {"decoded": True}],
)
def test_a_rebuild_encodes_only_what_changed(tmp_path, fmt, opened, options):
    files = {f"a/{i}.jpg": picture(i, (48, 32)) for i in range(30)}
    pack = pack_of(tmp_path, files | {"a/p.png": picture(0, (48, 32), "PNG")}, fmt, **options)
    assert stored(pack)["a/0.jpg"][0] != files["a/0.jpg"]
    change = {"a/1.jpg": picture(91, (48, 32)), "a/new.jpg": picture(92, (48, 32))}
    write(tmp_path / "source", change)
    os.utime(tmp_path / "source/a/2.jpg")
    opened.clear()
    assert counts(rebuild(tmp_path, fmt, **options)) == (1, 1, 0, 0)
    assert set(opened) == {*change, "a/2.jpg"}
    packer.build(tmp_path / "source", fmt, tmp_path / "fresh", **options)
    assert stored(pack) == stored(tmp_path / "fresh")
    assert cli_json("verify", pack)["ok"]
    batch, _ = next(iter(readers.Loader(readers.open_dataset(pack), 32)))
    assert batch.shape == (32, 3, *((13, 20) if "max_side" in options else (32, 48)))


def test_decoded_states_its_size_and_refuses_what_will_not_fit(tmp_path, monkeypatch):
    import webdataset

    source = write(tmp_path / "source", {f"a/{i}.jpg": picture(i, (100, 100)) for i in range(20)})
    with monkeypatch.context() as patch:
        patch.setattr("packer.storage.LocalStore.free_space", lambda _: 100_000)
        error = cli("build", source, "-o", tmp_path / "p", "--decoded", code=1).stderr
    assert "about 6" in error
    assert "100.0 kB free" in error
    assert "will write about 6" in cli("build", source, "-o", tmp_path / "p", "--decoded").stderr
    stock = webdataset.WebDataset(list(map(str, links(tmp_path / "p"))), shardshuffle=False)
    assert [s["ppm"].size for s in stock.decode("pil")] == [(100, 100)] * 20


def test_swapped_folders_of_like_files_are_noticed(tmp_path, monkeypatch):
    real = folder._stamp

    def in_one_tick(status):
        like = {"st_size": status.st_size, "st_ino": status.st_ino}
        return real(SimpleNamespace(**like, st_mtime_ns=1, st_ctime_ns=1))

    monkeypatch.setattr(folder, "_stamp", in_one_tick)
    source, pack = tmp_path / "source", pack_of(tmp_path, {"a/0.bin": b"a", "b/0.bin": b"b"})
    for old, new in ("at", "ba", "tb"):
        (source / old).rename(source / new)
    assert rebuild(tmp_path).edited == 2
    assert stored(pack) == labelled(tree(source))


def test_a_vanished_split_needs_allow_shrink(tmp_path):
    pack_of(
        tmp_path,
        {f"train/{path}": data for path, data in numbers(9).items()} | {"val/c0/a.bin": b"a"},
    )
    shutil.rmtree(tmp_path / "source/val")
    with pytest.raises(PackerError, match=r"no sample in val.*--allow-shrink"):
        rebuild(tmp_path)
    assert rebuild(tmp_path, allow_shrink=True).splits == {"train": 9}


def test_reconfigure_does_not_drop_what_it_cannot_read(tmp_path):
    far = write(tmp_path / "mnt", {"a.bin": b"a"})
    (write(tmp_path / "source", numbers(3)) / "far").symlink_to(far)
    rebuild(tmp_path)
    shutil.rmtree(far)
    with pytest.raises(PackerError, match=r"(?s)would lose.*far"):
        rebuild(tmp_path, reconfigure=True, shard_size="1MB")


def test_a_rollback_forgets_which_files_were_bad(tmp_path):
    pack = pack_of(tmp_path, images(4) | {"cat/bad.jpg": b"junk"}, check="none")
    rebuild(tmp_path, reconfigure=True)
    cli("rollback", pack, 1)
    cli("rollback", pack, "--release")
    assert rebuild(tmp_path, check="none").samples == 5
