"""`packer copy` between folders, and copies made by other tools."""

import contextlib
import itertools
import shutil
import subprocess

import pytest

import packer
from packer.commands.gc import collect
from packer.pack.history import History
from packer.pack.reading import transfer
from packer.storage import LocalStore, open_store
from tests.support.faults import fail_at
from tests.support.helpers import (
    cli,
    cli_json,
    corrupt,
    labelled,
    links,
    numbers,
    pack_of,
    rebuild,
    stored,
    tree,
    write,
)
from tests.support.loops import batches, dataset, loader, seen

pytestmark = pytest.mark.every_format


@pytest.mark.parametrize(
    "command",
    [
        "cp -r pack copy",
        "cp -rL pack copy",
        "rsync -a pack/ copy",
        "mkdir copy && tar -C pack -c . | tar -C copy -x",
    ],
)
def test_an_ordinary_copy_reads_the_same(tmp_path, fmt, command):
    if not shutil.which(command.split()[0]):
        pytest.skip("needs rsync")
    pack, copy = pack_of(tmp_path, numbers(40), fmt, shard_size=5000), tmp_path / "copy"
    expected = batches(loader(pack, 6))
    subprocess.run(command, shell=True, check=True, cwd=tmp_path)
    shutil.rmtree(pack)
    assert batches(loader(copy, 6)) == expected
    assert cli_json("verify", copy)["stale_links"] == []
    links(copy)[0].unlink()
    assert len(cli_json("verify", copy)["stale_links"]) == 1


def test_a_partial_copy_is_named_when_it_is_opened(tmp_path, fmt, caplog):
    pack = pack_of(tmp_path, numbers(300), fmt, shard_size=5000)
    shard, its_index = links(pack)[1].resolve(), next((pack / ".packer/indexes").iterdir())
    for file in (its_index, shard):
        data = file.read_bytes()
        file.write_bytes(data[:-1])
        with pytest.raises(packer.DamagedPack, match=f"incomplete.*{file.name}.*packer copy"):
            loader(pack, 6)
        file.write_bytes(data)
    shard.unlink()
    assert 0 < len(seen(loader(pack, 6, on_error="skip"))) < 300
    assert "incomplete" in caplog.text

    bare = write(tmp_path / "bare", {"shard-000000.lmdb": b"without .packer"})
    assert ".packer" in cli("info", bare, code=1).stderr


def test_a_copy_follows_its_pack_through_history(tmp_path, fmt):
    files, copy = numbers(30), tmp_path / "copy"
    pack = pack_of(tmp_path, files, fmt)
    cli("tag", pack, "first")
    running = loader(pack, 4)
    steps = iter(running)
    next(steps)

    for night in range(4):
        edit = {"c0/0.bin": b"%d" % (night % 2)}  # so that old shards come back after a gc
        write(tmp_path / "source", edit | numbers(1, start=30 + night))
        rebuild(tmp_path, fmt)
        cli("copy", pack, copy, "--workers", 1)
        cli("gc", copy if night % 2 else pack, "--keep", 0)
        assert stored(copy) == stored(pack)
        assert [link.read_bytes() for link in links(copy)] == [x.read_bytes() for x in links(pack)]
        assert all(link.is_symlink() for link in links(copy))
    assert stored(copy, "first") == labelled(numbers(30))
    resumed = loader(copy, 4)
    resumed.load_state_dict(running.state_dict())
    with pytest.warns(UserWarning, match="superseded"):
        assert batches(resumed) == batches(steps)

    before = tree(copy)
    assert "up to date" in cli("copy", pack, copy).stdout and tree(copy).keys() == before.keys()
    assert packer.build(tmp_path / "source", fmt, copy).files_read <= 1  # c0/0.bin


def test_a_copy_does_not_go_backwards_or_sideways_by_accident(tmp_path):
    pack, copy = pack_of(tmp_path, numbers(10)), tmp_path / "copy"
    cli("copy", pack, copy)
    write(tmp_path / "source", numbers(12))
    rebuild(tmp_path)
    assert "newer, or another pack" in cli("copy", copy, pack, code=1).stderr
    assert "itself" in cli("copy", pack, f"{pack}/.", code=2).stderr
    assert "other files" in cli("copy", pack, tmp_path / "source", code=1).stderr
    assert "not a pack" in cli("copy", tmp_path / "source", tmp_path / "new", code=1).stderr
    assert len(stored(pack)) == 12 and not (tmp_path / "new").exists()

    one = cli_json("copy", pack, tmp_path / "one", "--snapshot", 2)
    assert one["snapshots"] == [{"from": 2, "to": 1}]
    cli("copy", copy, pack, "--force")
    assert len(stored(pack)) == 10 and len(stored(pack, 2)) == 12


def test_damage_is_not_passed_on_and_is_repaired_from_a_whole_pack(tmp_path, fmt):
    files = numbers(20) | {"c0/odd.bin": b"some bytes to spoil"}
    pack, copy = pack_of(tmp_path, files, fmt), tmp_path / "copy"
    cli("copy", pack, copy, "--workers", 1)
    shard = corrupt(copy, files["c0/odd.bin"]).resolve().name
    assert shard in cli("copy", copy, tmp_path / "third", "--workers", 1, code=1).stderr
    cli("info", tmp_path / "third", code=1)
    cli("verify", copy, code=1)
    assert cli_json("copy", pack, copy, "--workers", 1)["shards_sent"] == 1
    assert cli_json("verify", copy)["ok"]


@pytest.mark.slow
def test_a_copy_may_be_killed_at_any_write(tmp_path):
    old, new = numbers(6), numbers(8) | {"c0/0.bin": b"9"}
    pack = pack_of(tmp_path, old, shard_size=8000)
    cli("copy", pack, tmp_path / "before")
    write(tmp_path / "source", new)
    rebuild(tmp_path, shard_size=8000)
    for step in itertools.count():
        copy = shutil.copytree(tmp_path / "before", tmp_path / str(step), symlinks=True)
        if not fail_at(step, "kill", lambda to=copy: cli("copy", pack, to, "--workers", 1)):
            break
        assert stored(copy) in (labelled(old), labelled(new))
        cli("copy", pack, copy, "--workers", 1)
        assert stored(copy) == labelled(new)
        assert cli_json("verify", copy, "--workers", 1)["stale_links"] == []
    assert step > 10


def test_a_copy_goes_on_when_gc_takes_an_old_snapshot_from_under_it(tmp_path, monkeypatch):
    pack, copy, send = pack_of(tmp_path, numbers(6)), tmp_path / "copy", transfer.send
    write(tmp_path / "source", {"c0/0.bin": b"9"})
    rebuild(tmp_path)

    def after_gc(*arguments):
        collect(open_store(pack), 0, False)
        return send(*arguments)

    monkeypatch.setattr(transfer, "send", after_gc)
    assert cli_json("copy", pack, copy, "--workers", 1)["snapshots"] == [{"from": 2, "to": 1}]
    assert stored(copy) == stored(pack)


def test_a_copy_leaves_no_tag_on_a_snapshot_that_gc_is_removing(tmp_path, monkeypatch):
    pack, copy, create = pack_of(tmp_path, numbers(6)), tmp_path / "copy", LocalStore.create
    cli("tag", pack, "first")
    write(tmp_path / "source", numbers(7))
    rebuild(tmp_path)

    def after_gc(store, name, data):
        if name.startswith("tags/"):
            collect(store, 0, False)
        return create(store, name, data)

    monkeypatch.setattr(LocalStore, "locked", lambda *_: contextlib.nullcontext())  # as in a bucket
    monkeypatch.setattr(LocalStore, "create", after_gc)
    assert cli_json("copy", pack, copy, "--workers", 1)["tags"] == []
    assert History(open_store(copy)).tags() == {}


def test_copying_an_older_snapshot_frees_no_class_id(tmp_path):
    pack, copy = pack_of(tmp_path, numbers(6)), tmp_path / "copy"
    write(tmp_path / "source", {"later/6.bin": b"6"})
    rebuild(tmp_path)
    cli("copy", pack, copy, "--workers", 1)
    running = dataset(copy)
    cli("copy", pack, copy, "--snapshot", 1, "--workers", 1)
    assert running.refresh() and running.total == 6

    shutil.rmtree(tmp_path / "source/later")
    write(tmp_path / "source", {"last/7.bin": b"7"})
    assert packer.build(tmp_path / "source", out=copy, workers=1).classes.index("last") == 4


def test_a_pack_is_not_copied_into_itself(tmp_path):
    pack = pack_of(tmp_path, numbers(3))
    (tmp_path / "alias").symlink_to(pack)
    for inside in (pack / "sub", tmp_path / "alias/a/b"):
        assert "lies inside" in cli("copy", pack, inside, code=2).stderr
        assert not inside.exists()
    cli("copy", pack, f"{pack}-copy")
