"""The pool ends whatever happens to its workers, and works with as many as it can start."""

import errno
import os
import resource
import signal
import sys
import tarfile
import threading
import time

import psutil
import pytest

import packer
from packer.base.errors import PackerError
from packer.base.pool import Pool
from packer.base.system.shortages import Shortage
from tests.support.helpers import labelled, numbers, stored, write, zipped


def pid_and(task):
    return os.getpid(), task


def end_by(signal_number):
    signal.signal(signal.SIGBUS, signal.SIG_DFL)  # pytest's handler would print the stack
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal_number) if signal_number else time.sleep(100)


class Stubborn(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fail(how):
    if how == "memory":
        try:
            bytearray(2**62)
        except MemoryError:
            raise ValueError("a library's own words") from None
    raise Stubborn("cannot", "be unpickled")


def test_results_keep_their_order_and_workers_end():
    tasks = [bytes([i]) * (i * 100_000) for i in range(20)]
    with Pool(3) as pool:
        pids, results = zip(*pool.map(pid_and, tasks))
    assert list(results) == tasks
    assert len(set(pids) - {os.getpid()}) == 3
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.parametrize(
    ("ending", "words"), [(signal.SIGKILL, "fewer --workers"), (signal.SIGBUS, "cut short")]
)
def test_a_dead_worker_gives_our_error_and_ends_the_others(ending, words):
    before = psutil.Process().children()
    with Pool(2) as pool:
        with pytest.raises(PackerError, match=words):
            pool.map(end_by, [0, ending])
        assert psutil.Process().children() == before


def test_a_worker_that_is_killed_halfway_through_its_answer():
    def tasks():
        yield from [1, 50_000_000]
        # The pool draws a task while it reads no answer, so the large one is stuck in its socket.
        workers = set(psutil.Process().children()) - before
        while not any(w.memory_info().rss > size + 50_000_000 for w in workers):
            time.sleep(0.01)
        while any(w.status() != psutil.STATUS_SLEEPING for w in workers):
            time.sleep(0.01)
        for worker in workers:
            worker.kill()

    before = set(psutil.Process().children())
    with Pool(2) as pool, pytest.raises(PackerError, match="was killed"):
        size = psutil.Process(pool.map(pid_and, [0, 0])[0][0]).memory_info().rss
        pool.map(bytearray, tasks())


def test_errors_arrive_with_their_meaning():
    with Pool(2) as pool:
        with pytest.raises(Shortage, match="Out of memory"):
            pool.map(fail, ["memory"] * 2)
        with pytest.raises(RuntimeError, match="Stubborn: cannot and be unpickled"):
            pool.map(fail, ["stubborn"] * 2)


def test_a_task_runs_beside_a_block_or_else_here(monkeypatch):
    with Pool(2) as pool:
        with pool.running(pid_and, 7) as result:
            pid, value = result()
        assert pid != os.getpid() and value == 7
        with pytest.raises(Shortage), pool.running(fail, "memory") as result:
            result()

        def no_fork():
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

        monkeypatch.setattr(os, "fork", no_fork)
        with pool.running(pid_and, 7) as result:
            assert result() == (os.getpid(), 7)


@pytest.mark.parametrize("allowed", [0, 5])
def test_it_works_with_few_processes_and_no_threads(monkeypatch, allowed):
    def limited_fork():
        if next(forks, None) is None:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        return real_fork()

    forks, real_fork = iter(range(allowed)), os.fork
    monkeypatch.setattr(os, "fork", limited_fork)
    monkeypatch.delattr(threading.Thread, "start")
    with Pool(8) as pool:
        pids, results = zip(*pool.map(pid_and, range(9)))
    assert results == tuple(range(9))
    assert len(set(pids) - {os.getpid()}) == allowed // 2


@pytest.mark.slow
@pytest.mark.parametrize("source", ["zip", "tar.gz"])
def test_workers_are_not_forked_on_macos(tmp_path, monkeypatch, source):
    """These sources are read through files that only this process has opened."""
    files, path = numbers(60), tmp_path / f"source.{source}"
    if source == "zip":
        zipped(path, files)
    else:
        with tarfile.open(path, "w:gz") as archive:
            archive.add(write(tmp_path / "source", files), ".")
    packer.build(path, out=tmp_path / "here", workers=1)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delattr(os, "fork")
    spent = os.times().children_user
    packer.build(path, out=tmp_path / "spawned", workers=2)
    assert os.times().children_user > spent
    assert stored(tmp_path / "spawned") == stored(tmp_path / "here") == labelled(files)
