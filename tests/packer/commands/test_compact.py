"""`packer compact`, and what stock readers see while rewrites are deferred (promise 11)."""

import errno
import fcntl
import itertools
import os
import shutil

import pytest

import packer
from packer.base.pool import Pool
from packer.commands import compact as compacting
from packer.pack.history import History
from packer.storage import open_store
from tests.support.deferring import (
    SHARD_SIZE,
    change_a_little,
    defer,
    deferred_pack,
    head,
    move,
    shard_files,
    start,
    stock_view,
    true_view,
)
from tests.support.faults import fail_at
from tests.support.helpers import cli, cli_json, labelled, links, stored, tree, write
from tests.support.loops import loader, seen
from tests.support.padded_packs import pack_size, padded

pytestmark = pytest.mark.every_format


def compact(pack):
    return cli_json("compact", pack, "--workers", 1)


def assert_nothing_stale(pack):
    """A kill may leave only some of the links, but each sample that they show is current."""
    shown = stock_view(pack)
    assert shown.items() <= true_view(pack).items()
    assert not (shown and head(pack).content.needs_compact)


def test_compact_needs_no_source_and_keeps_the_stamps(tmp_path, fmt):
    pack, expected = deferred_pack(tmp_path, fmt), labelled(tree(tmp_path / "source"))
    true_shards = {shard for shard in head(pack).content.shards if not shard.deferred}
    reading = loader(pack, 8)
    os.rename(tmp_path / "source", tmp_path / "away")
    result = cli_json("compact", pack, "--workers", 2)
    assert result["committed"] and 0 < result["shards_written"] < result["shards"]
    assert true_shards < set(head(pack).content.shards)
    assert stored(pack) == expected and stock_view(pack) == true_view(pack)
    assert cli_json("verify", pack, "--workers", 1)["ok"]
    with pytest.warns(UserWarning, match="superseded"):
        assert len(seen(reading)) == 90
    (latest, *_) = cli_json("log", pack)
    assert (latest["action"], latest["moved"], latest["edited"]) == ("compact", 0, 0)
    assert not compact(pack)["committed"] and not open_store(pack).names("ledger/finished")

    os.rename(tmp_path / "away", tmp_path / "source")
    report = defer(tmp_path, fmt)
    assert (report.committed, report.files_read) == (False, 0)


@pytest.mark.long
def test_rollbacks_move_the_links_and_compact_keeps_their_hold(tmp_path, fmt):
    pack = deferred_pack(tmp_path, fmt)
    cli("rollback", pack, 1)
    assert stock_view(pack) == true_view(pack) and stored(pack) == labelled(padded(90))
    cli("rollback", pack, 2)
    assert links(pack) == []
    compact(pack)
    assert stock_view(pack) == true_view(pack)
    with pytest.raises(packer.PackerError, match="rolled back"):
        defer(tmp_path, fmt)
    cli("rollback", pack, "--release")
    assert not defer(tmp_path, fmt).committed


@pytest.mark.long
def test_links_that_are_copies_go_too(tmp_path, fmt):
    shutil.copytree(start(tmp_path, padded(90), fmt), copy := tmp_path / "copy")
    (copy / "notes-000000.tar").write_bytes(b"the user's own")
    old_link = links(copy)[-1]
    old_bytes = old_link.read_bytes()
    change_a_little(tmp_path / "source")
    defer(tmp_path, fmt)
    cli("copy", tmp_path / "pack", copy, "--workers", 1)
    assert [link.name for link in links(copy)] == ["notes-000000.tar"]

    old_link.write_bytes(old_bytes)  # as a sync without --delete leaves it
    assert cli_json("verify", copy, "--workers", 1)["stale_links"] == [old_link.name]
    cli("gc", copy)
    assert not old_link.exists()


@pytest.mark.slow
def test_stock_tools_find_nothing_until_compact(tmp_path):
    import datasets

    def load():
        return datasets.load_dataset(str(pack), streaming=True)["train"]

    pack = deferred_pack(tmp_path)
    with pytest.raises(FileNotFoundError):
        load()
    cli("index", pack, "--out", tmp_path / "adopted", code=1)
    cli("build", pack / "*.tar", "--out", tmp_path / "converted", code=1)
    compact(pack)
    assert {sample["__key__"] for sample in load()} == set(true_view(pack))


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "interrupt", "full"])
@pytest.mark.parametrize("command", ["build", "compact"])
@pytest.mark.thinned
@pytest.mark.long
def test_a_fault_at_every_write(tmp_path, fmt, command, fault, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    pack, saved = start(tmp_path, padded(24), fmt, shard_size="50kB"), tmp_path / "saved"
    old = stored(pack)
    change_a_little(tmp_path / "source")
    new = labelled(tree(tmp_path / "source"))

    def build():
        return defer(tmp_path, fmt, shard_size="50kB").shards_written

    def compact_here():
        with Pool(1) as pool:
            return compacting.compact(open_store(pack), pool)["shards_written"]

    action = build
    if command == "compact":
        action, old = compact_here, new
        build()
    shutil.copytree(pack, saved, symlinks=True)
    all_shards, unbroken = action(), head(pack).id
    assert all_shards and head(pack).content.needs_compact == (command == "build")

    written = set()
    for step in itertools.count():
        shutil.rmtree(pack)
        shutil.copytree(saved, pack, symlinks=True)
        if not fail_at(step, fault, action):
            break
        assert stored(pack) in (old, new)
        assert_nothing_stale(pack)
        written.add(action())
        assert head(pack).id == unbroken and stored(pack) == new
        assert stock_view(pack) == ({} if command == "build" else true_view(pack))
        assert os.listdir(pack / ".packer/tmp") == []
    assert written == set(range(all_shards + 1))  # so finished shards were kept


@pytest.mark.long
@pytest.mark.parametrize("rival", ["build", "compact", "gc"])
def test_compact_survives_a_rival(tmp_path, fmt, rival, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def commit_after_rival(history, record):
        monkeypatch.setattr(History, "commit", real)
        if rival == "build":
            move(tmp_path / "source", "c0/3.bin", "c1/3.bin")
            defer(tmp_path, fmt)
        else:
            cli(rival, pack, *(["--keep", 0] if rival == "gc" else ["--workers", 1]))
        real(history, record)

    pack, real = deferred_pack(tmp_path, fmt), History.commit
    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(History, "commit", commit_after_rival)
    assert compact(pack)["committed"] == (rival != "compact")
    cli("gc", pack, "--keep", 0)
    assert stored(pack) == labelled(tree(tmp_path / "source"))
    assert stock_view(pack) == true_view(pack)


@pytest.mark.long
@pytest.mark.usefixtures("cache")
def test_copies_and_caches_fetch_only_the_new_files(tmp_path, fmt, web):
    pack, copy = start(tmp_path, padded(300), fmt), tmp_path / "copy"
    url = web.publish(pack)
    cli("copy", pack, copy, "--workers", 1)
    assert len(seen(loader(url, 300))) == 300
    size, old_files = pack_size(pack), shard_files(pack)

    change_a_little(tmp_path / "source")
    defer(tmp_path, fmt)
    (new_file,) = shard_files(pack) - old_files
    assert cli_json("copy", pack, copy, "--workers", 1)["bytes_sent"] == pack_size(pack) - size
    assert stored(copy) == stored(pack) and links(copy) == []
    web.requests.clear()
    assert sorted(seen(loader(url, 300))) == [0, *range(3, 300), 1000, 1002]
    assert {os.path.basename(request.path) for request in web.sent()} == {new_file}


def bucket_links(url):
    return sorted(name for name in open_store(url).links() if name.startswith("shard-"))


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.usefixtures("cache")
@pytest.mark.exhaustive
def test_a_fault_at_every_write_to_s3(tmp_path, fmt, s3, monkeypatch):
    """The pack was uploaded with its links. Each run gets one write further than the last."""
    monkeypatch.setenv("PACKER_RETRIES", "0")
    local, remote = start(tmp_path, padded(24), fmt, shard_size="50kB"), open_store(s3.url)
    remote.each(lambda item: remote.write(f"../{item[0]}", item[1]), tree(local).items())
    old = stored(local)
    change_a_little(tmp_path / "source")
    new = labelled(tree(tmp_path / "source"))
    build = "build", tmp_path / "source", "--format", fmt, "--shard-size", "50kB"
    succeeded = set()

    def fail_after_one_new_write(request):
        write = request.method, request.path.partition("?")[0]
        if request.method in ("GET", "HEAD") or write in succeeded or "/lock" in request.path:
            return None
        if not allowance:
            return 503
        succeeded.add(write)
        return allowance.pop()

    for command in [(*build, "--defer-rewrites", "-o", s3.url), ("compact", s3.url)]:
        succeeded.clear()
        for run in itertools.count():
            allowance, s3.rule = [None], fail_after_one_new_write
            code = cli(*command, "--workers", 1, code=None).exit_code
            s3.rule = lambda _: None
            content = head(s3.url).content
            assert stored(s3.url) in (old, new) and run < 50
            for name in bucket_links(s3.url):
                shard = content.shards[int(name[6:12])]
                assert not content.needs_compact and remote.digest(f"../{name}") == shard.digest
            if code == 0:
                break
        assert run > 5 and stored(s3.url) == new
    assert len(bucket_links(s3.url)) == len(content.shards)
    assert cli_json("verify", s3.url, "--workers", 1)["stale_links"] == []


@pytest.mark.slow
@pytest.mark.usefixtures("cache")
def test_a_bucket_without_links_gets_none(tmp_path, s3):
    source = write(tmp_path / "source", padded(90))
    options = {"out": s3.url, "shard_size": SHARD_SIZE, "defer_rewrites": True, "workers": 1}
    packer.build(source, **options)
    move(source, "c0/0.bin", "c1/0.bin")
    s3.requests.clear()
    assert packer.build(source, **options).needs_compact
    assert not s3.sent("PUT") and not s3.sent("GET")
    compact(s3.url)
    assert stored(s3.url) == labelled(tree(source)) and bucket_links(s3.url) == []
