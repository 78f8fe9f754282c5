"""Kills, damage and rivals during `packer.derive`."""

import itertools
import os
import shutil
import signal

import pytest

import packer
from packer.pack.history import History
from packer.storage import open_store
from tests.packer.commands.derive.support import (
    SMALL_SHARDS,
    Doubler,
    assert_doubled,
    head,
    values,
)
from tests.support.faults import Killed, fail_at
from tests.support.helpers import cli, cli_json, flip, numbers, pack_of, rebuild, tree, write


def stop_at(call, pack, **options):
    """Derive in batches of two until that call of the function, and return what it had seen."""
    function = Doubler({call: Killed.throw})
    with pytest.raises(Killed):
        packer.derive(pack, "double", function, batch_size=2, **options)
    return function.seen


def assert_no_wrong_value(pack):
    if head(pack).content.column("double"):
        for path, value in values(pack).items():
            assert value is None or value.tolist() == [2 * int(path[3:-4])]


@pytest.mark.slow
@pytest.mark.every_format
@pytest.mark.parametrize("fault", ["kill", "interrupt", "full"])
@pytest.mark.thinned
@pytest.mark.exhaustive
def test_a_fault_at_every_write(tmp_path, fmt, fault, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    saved, pack = pack_of(tmp_path, numbers(4), fmt), tmp_path / "copy"
    packer.derive(saved, "double", Doubler())
    pack_of(tmp_path, numbers(4, start=4), fmt)

    def derive():
        return packer.derive(pack, "double", Doubler(), batch_size=2)

    computed_again = set()
    for step in itertools.count():
        shutil.rmtree(pack, ignore_errors=True)
        shutil.copytree(saved, pack, symlinks=True)
        if not fail_at(step, fault, derive):
            break
        assert head(pack).content.missing("double") in (0, 4)
        assert_no_wrong_value(pack)
        if step % 2:
            cli("gc", pack, "--keep", 0)
        computed_again.add(derive().computed)
        assert_doubled(pack)
    assert computed_again == {0, 2, 4}


@pytest.mark.exhaustive
def test_a_fault_at_every_write_on_s3(tmp_path, fmt, s3, cache, monkeypatch):
    """From one write on, the server is out of reach, as it is for a process that was killed."""
    url, computed_again = s3.publish(pack_of(tmp_path, numbers(4), fmt)), set()
    monkeypatch.setenv("PACKER_RETRIES", "0")
    for step in itertools.count():
        writes, name = itertools.count(), f"double{step}"

        def refuse_late_writes(request, step=step, writes=writes):
            is_write = request.method not in ("GET", "HEAD") and "/lock" not in request.path
            return 403 if is_write and next(writes) >= step else None

        s3.rule = refuse_late_writes
        try:
            packer.derive(url, name, Doubler(), batch_size=2)
            break
        except packer.PackerError:
            s3.rule = lambda request: None
        computed_again.add(packer.derive(url, name, Doubler(), batch_size=2).computed)
        assert_doubled(url, name)
    assert computed_again == {0, 2, 4}


def test_finished_batches_outlive_a_kill_a_rebuild_and_gc(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(20), fmt)
    if not (child := os.fork()):
        try:
            kill = {7: lambda: os.kill(os.getpid(), signal.SIGKILL)}
            packer.derive(pack, "double", Doubler(kill), batch_size=2)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    (tmp_path / "source/c0").rename(tmp_path / "source/renamed")
    rebuild(tmp_path, fmt)
    cli("gc", pack, "--keep", 0)
    assert packer.derive(pack, "double", Doubler()).computed == 6
    assert_doubled(pack)


def test_gc_erases_the_saved_values_of_deleted_samples(tmp_path):
    def secrets(files):
        if len(seen) == 50:
            raise Killed
        seen.append(int(files[0]))
        return [f"secret of {seen[-1]}."]

    pack, seen = pack_of(tmp_path, numbers(60)), []
    with pytest.raises(Killed):
        packer.derive(pack, "secret", secrets, batch_size=1)
    for number in (seen[0], seen[40]):  # alone in its checkpoint, and among others
        (tmp_path / f"source/c{number % 3}/{number}.bin").unlink()
    rebuild(tmp_path)
    cli("gc", pack, "--keep", 0)
    everything = b"".join(tree(pack).values())
    assert [n for n in seen if b"secret of %d." % n not in everything] == [seen[0], seen[40]]
    assert packer.derive(pack, "secret", lambda files: ["new"] * len(files)).computed == 10
    assert all(
        value in ("new", f"secret of {p[3:-4]}.") for p, value in values(pack, "secret").items()
    )


def test_an_exception_loses_no_finished_batch(tmp_path):
    pack, failing = pack_of(tmp_path, numbers(60)), Doubler({50: lambda: 1 / 0})
    with pytest.raises(packer.PackerError, match="ZeroDivisionError") as caught:
        packer.derive(pack, "double", failing, batch_size=1)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert len(open_store(pack).names("ledger/derived")) < 2 * 50  # some hold several batches
    packer.derive(pack, "double", rest := Doubler())
    assert sorted(failing.seen + rest.seen) == list(range(60))
    assert f"/{rest.seen[0]}.bin" in str(caught.value)


def test_checkpoints_serve_only_their_own_version_and_bytes(tmp_path):
    pack = pack_of(tmp_path, numbers(6))
    packer.derive(pack, "double", Doubler())
    edited, kept = stop_at(1, pack, version="2")
    pack_of(tmp_path, {f"c{edited % 3}/{edited}.bin": b"100"})
    assert packer.derive(pack, "double", Doubler()).computed == 1
    packer.derive(pack, "double", function := Doubler(), version="2")
    assert set(function.seen) == {*range(6), 100} - {edited, kept}
    stop_at(1, pack, version="3")
    assert packer.derive(pack, "double", Doubler(), version="4").computed == 6
    assert_doubled(pack)


@pytest.mark.parametrize("part", ["values", "table"])
@pytest.mark.parametrize("damage", [lambda f: flip(f, 9), lambda f: os.truncate(f, 32), os.unlink])
def test_a_damaged_checkpoint_is_computed_again(tmp_path, part, damage):
    pack = pack_of(tmp_path, numbers(6))
    stop_at(2, pack)
    damage(min(pack.glob(f".packer/ledger/derived/*.{part}")))
    assert packer.derive(pack, "double", Doubler(), batch_size=2).computed == 4
    assert_doubled(pack)


@pytest.mark.parametrize("damage", [lambda file: flip(file, 600), os.unlink])
def test_damaged_values_are_computed_again(tmp_path, damage):
    pack = pack_of(tmp_path, numbers(12), **SMALL_SHARDS)
    packer.derive(pack, "double", Doubler())
    shard = head(pack).content.shards[0].column("double").shard
    damage(open_store(pack).path(shard.names[0]))
    cli("verify", pack, "--workers", 1, code=1)
    assert packer.derive(pack, "double", Doubler()).computed == shard.samples < 12
    assert_doubled(pack)
    assert cli_json("verify", pack, "--workers", 1)["ok"]


@pytest.mark.parametrize("when", ["computing", "committing"])
@pytest.mark.parametrize("with_gc", [False, True])
def test_a_build_that_commits_meanwhile(tmp_path, fmt, when, with_gc, monkeypatch):
    pack, commit = pack_of(tmp_path, numbers(30), fmt, **SMALL_SHARDS), History.commit

    def rival():
        monkeypatch.setattr(History, "commit", commit)
        write(tmp_path / "source", {"c0/new.bin": b"100"})
        (tmp_path / "source/c1").rename(tmp_path / "source/renamed")
        assert rebuild(tmp_path, fmt, **SMALL_SHARDS).committed
        if with_gc:
            cli("gc", pack, "--keep", 0)

    if when == "committing":
        monkeypatch.setattr(History, "commit", lambda *all: rival() or commit(*all))
    function = Doubler({1: rival} if when == "computing" else {})
    assert packer.derive(pack, "double", function, batch_size=2).samples == 31
    assert sorted(function.seen) == [*range(30), 100]
    assert_doubled(pack)


def test_a_gc_between_storing_and_committing(tmp_path, monkeypatch):
    pack, commit = pack_of(tmp_path, numbers(6)), History.commit

    def after_gc(*arguments):
        monkeypatch.setattr(History, "commit", commit)
        assert cli_json("gc", pack, "--keep", 0)["files_removed"] == 2
        commit(*arguments)

    monkeypatch.setattr(History, "commit", after_gc)
    assert packer.derive(pack, "double", Doubler()).computed == 6
    assert_doubled(pack)


def test_a_build_that_derive_overtakes_keeps_its_shards(tmp_path, monkeypatch):
    pack, commit = pack_of(tmp_path, numbers(6)), History.commit

    def after_derive(*arguments):
        monkeypatch.setattr(History, "commit", commit)
        packer.derive(pack, "double", Doubler())
        commit(*arguments)

    monkeypatch.setattr(History, "commit", after_derive)
    write(tmp_path / "source", numbers(2, start=6))
    report = rebuild(tmp_path)
    assert (report.snapshot, report.added, report.shards_written) == (3, 2, 0)
    assert packer.derive(pack, "double", Doubler()).computed == 2
    assert_doubled(pack)


@pytest.mark.parametrize("other", ["other", "double"])
def test_two_derives_at_once(tmp_path, other):
    pack = pack_of(tmp_path, numbers(8))
    function = Doubler({2: lambda: packer.derive(pack, other, Doubler())})
    packer.derive(pack, "double", function, batch_size=2)
    assert sorted(function.seen) == list(range(8))
    assert_doubled(pack)
    assert_doubled(pack, other)
