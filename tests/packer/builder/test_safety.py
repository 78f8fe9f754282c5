"""Kills, full disks and rivals."""

import errno
import fcntl
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

import packer
from packer.base.errors import PackerError
from packer.pack.history import History
from packer.storage import digest_file, open_store
from tests.support.faults import Killed, fail_at
from tests.support.helpers import (
    cli,
    cli_json,
    labelled,
    links,
    numbers,
    pack_of,
    python,
    rebuild,
    stored,
    tree,
    write,
)

pytestmark = pytest.mark.every_format


def visible(pack):
    return [link.read_bytes() for link in links(pack)]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "interrupt", "full"])
@pytest.mark.parametrize("first", [True, False])
def test_a_fault_at_every_write(tmp_path, fmt, fault, first, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    source, pack, saved = (
        write(tmp_path / "source", numbers(17)),
        tmp_path / "pack",
        tmp_path / "saved",
    )
    saved.mkdir()
    old = None
    if not first:
        packer.build(source, fmt, saved, workers=1)
        old = stored(saved)
        write(source, numbers(3, start=50) | {"c0/0.bin": b"edited"})
    new = labelled(tree(source))
    shutil.copytree(saved, pack, symlinks=True)
    whole = rebuild(tmp_path, fmt)
    unbroken = visible(pack)

    rewritten = set()
    for step in itertools.count():
        shutil.rmtree(pack)
        shutil.copytree(saved, pack, symlinks=True)
        if not fail_at(step, fault, lambda: rebuild(tmp_path, fmt)):
            break
        if History(open_store(pack)).numbers:
            assert stored(pack) in (old, new)
        assert all(digest_file(link) == link.resolve().stem for link in links(pack))
        finished = len(open_store(pack).names("ledger/finished"))
        report = rebuild(tmp_path, fmt)
        assert report.shards_written <= whole.shards_written - finished
        rewritten.add(report.shards_written)
        assert (stored(pack), visible(pack)) == (new, unbroken)
        assert os.listdir(pack / ".packer/tmp") == []
    assert rewritten == set(range(whole.shards_written + 1))


def test_finished_shards_outlive_a_change_of_the_source(tmp_path, fmt, monkeypatch):
    source = write(tmp_path / "source", numbers(200))
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(History, "commit", Killed.throw)
        rebuild(tmp_path, fmt)
    write(source, {"c0/new.bin": b"new", "c0/0.bin": b"edited"})
    report = rebuild(tmp_path, fmt)
    assert (report.added, report.shards_written) == (201, 2)
    assert stored(tmp_path / "pack") == labelled(tree(source))


def test_a_write_that_the_kernel_refuses(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(9), fmt)
    write(tmp_path / "source", {"c0/big.bin": os.urandom(500_000), "c0/0.bin": os.urandom(500_000)})
    command = ["-m", "packer", "build", tmp_path / "source", "--format", fmt, "-o", pack]
    run = python(
        *command,
        code=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99_000,) * 2),
    )
    assert "Raise `ulimit -f`" in run.stderr
    assert "Traceback" not in run.stderr
    assert stored(pack) == labelled(numbers(9))
    assert rebuild(tmp_path, fmt).snapshot == 2


STALLING = """
import sys, time, packer.cli, packer.builder.encode
def stall(*_):
    open(sys.argv[1], "w").close()
    time.sleep(100)
packer.builder.encode.FieldEncoder.encode = stall
packer.cli.main(sys.argv[2:])
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_second_build_is_turned_away_until_the_first_dies(tmp_path, fmt, ending):
    source, pack, flag = tmp_path / "source", pack_of(tmp_path, numbers(9), fmt), tmp_path / "flag"
    write(source, numbers(90))
    command = ["build", source, "--format", fmt, "-o", pack, "--workers", "2"]
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, flag, *command],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        try:
            while not flag.exists() and first.poll() is None:
                time.sleep(0.02)
            workers = psutil.Process(first.pid).children()
            assert f"packer build (pid {first.pid} on" in cli(*command, code=3).stderr
            cli("gc", pack, code=3)
        finally:
            first.send_signal(ending)
        assert b"Traceback" not in first.communicate(timeout=30)[1]
    assert len(workers) == 2
    assert cli_json(*command)["added"] == 81


@pytest.fixture
def before_commit(monkeypatch):
    """On a file system without locks, let a rival act just before or after the next commit."""

    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def arrange(rival, after=False):
        def commit(history, record):
            monkeypatch.setattr(History, "commit", real)
            for act in [lambda: real(history, record), rival][:: 1 if after else -1]:
                act()

        monkeypatch.setattr(History, "commit", commit)

    real = History.commit
    monkeypatch.setattr(fcntl, "flock", refuse)
    return arrange


@pytest.mark.parametrize("hard_links", [True, False])
def test_two_commits_cannot_both_win(tmp_path, fmt, before_commit, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def rival():
        write(tmp_path / "source", {"c0/rival.bin": b"rival"})
        assert rebuild(tmp_path, fmt).snapshot == 2

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    pack = pack_of(tmp_path, numbers(20), fmt)
    write(tmp_path / "source", {"c0/0.bin": b"edited"})
    before_commit(rival)
    assert not rebuild(tmp_path, fmt).committed
    assert stored(pack) == labelled(tree(tmp_path / "source"))


@pytest.fixture
def edited(tmp_path, fmt):
    """A pack whose second snapshot replaced a shard."""
    pack = pack_of(tmp_path, numbers(20), fmt)
    write(tmp_path / "source", {"c0/0.bin": b"edited"})
    rebuild(tmp_path, fmt)
    return pack


@pytest.mark.parametrize("gc_first", [True, False])
def test_gc_beside_a_build_that_brings_an_old_shard_back(
    tmp_path, fmt, edited, before_commit, gc_first
):
    write(tmp_path / "source", numbers(1))
    acts = [lambda: cli("gc", edited, "--keep", "0"), lambda: rebuild(tmp_path, fmt)]
    outer, inner = acts if gc_first else acts[::-1]
    before_commit(inner, after=gc_first)
    outer()
    assert cli_json("verify", edited)["stale_links"] == []
    assert stored(edited) == labelled(numbers(20))


def test_gc_beats_a_rollback(edited, before_commit):
    before_commit(lambda: cli("gc", edited, "--keep", "0"))
    assert "removed it" in cli("rollback", edited, 1, code=1).stderr
    assert cli_json("verify", edited)["snapshot"] == 2


def test_an_announced_gc_turns_away_rollbacks_and_tags(edited, before_commit):
    def rivals():
        assert "is removing" in cli("rollback", edited, 1, code=1).stderr
        assert "is removing" in cli("tag", edited, "late", 1, code=1).stderr

    before_commit(rivals, after=True)
    assert cli_json("gc", edited, "--keep", "0")["snapshots_removed"] == [1]
    assert History(open_store(edited)).tags() == {}


@pytest.mark.parametrize("rival", [("rollback", 1), ("tag", "just-in-time", 1)])
def test_gc_spares_what_a_rival_claimed_first(edited, before_commit, rival):
    before_commit(lambda: cli(rival[0], edited, *rival[1:]))
    cli("gc", edited, "--keep", "0")
    assert stored(edited, rival[1] if rival[0] == "tag" else None) == labelled(numbers(20))


def test_gc_killed_at_every_write(tmp_path, fmt, edited):
    expected = stored(edited)
    for step in itertools.count():
        pack = shutil.copytree(edited, tmp_path / str(step), symlinks=True)
        if not fail_at(step, "kill", lambda pack=pack: cli("gc", pack, "--keep", "0")):
            break
        assert stored(pack) == expected
        cli("gc", pack, "--keep", "0")
        assert len(os.listdir(pack / ".packer/shards")) == len(links(pack))
        with pytest.raises(PackerError, match="removed it"):
            stored(pack, 1)
    assert step > 5
