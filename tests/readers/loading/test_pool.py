"""Workers that die, hang, fail or are left behind."""

import copy
import multiprocessing
import os
import pickle
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import packer
import readers
from tests.support.helpers import corrupt, numbers, pack_of, python
from tests.support.loops import dataset, seen


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return pack_of(tmp_path_factory.mktemp("pool"), numbers(40))


def own_pid(_):
    return os.getpid()


def has_ended(pid, seconds=20):
    deadline = time.monotonic() + seconds
    try:
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass
    return True


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_killed_worker_gives_our_error_and_the_pass_can_go_on(pack, in_thread):
    def with_pid(samples):
        return os.getpid(), [x for x, _ in samples], bytes(500_000)  # more than a pipe holds

    options = {"num_workers": 2, "persistent_workers": True, "collate_fn": with_pid}
    data, found = readers.Loader(dataset(pack), 2, **options), []

    def kill_one():
        for step, (pid, batch, _) in enumerate(data):
            found.extend(batch)
            if step == 3:
                os.kill(pid, signal.SIGKILL)
                assert has_ended(pid), "and nothing is raised inside the loop's own code"

    with pytest.raises(packer.PackerError, match=r"Worker 1 .* killed.* memory.*num_workers"):
        ThreadPoolExecutor(1).submit(kill_one).result() if in_thread else kill_one()
    data.load_state_dict(data.state_dict())
    assert sorted(found + [x for _, batch, _ in data for x in batch]) == list(range(40))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda _: sys.exit(3), "exited unexpectedly with code 3"),
        (lambda _: os.kill(os.getpid(), signal.SIGTERM), "killed by SIGTERM"),
    ],
)
def test_the_way_that_a_worker_ended_is_named(pack, transform, message):
    previous = signal.signal(signal.SIGTERM, lambda *_: None)  # as trainers do
    try:
        with pytest.raises(packer.PackerError, match=message):
            list(readers.Loader(dataset(pack, transform=transform), 4, num_workers=1))
    finally:
        signal.signal(signal.SIGTERM, previous)


class NeedsTwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raise_unpicklable(_):
    raise NeedsTwoArguments("this", "that")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"collate_fn": lambda _: {}["absent"]}, KeyError, r"(?s)absent.*worker 0.*test_pool\.py"),
        ({"worker_init_fn": lambda _: 1 / 0}, ZeroDivisionError, "worker 0"),
        ({"collate_fn": raise_unpicklable}, RuntimeError, "NeedsTwoArguments: this and that"),
        ({"collate_fn": lambda _: lambda: None}, Exception, "(?i)pickle|local object"),
    ],
)
def test_an_error_in_a_worker_is_raised_with_its_traceback(pack, options, error, message):
    with pytest.raises(error, match=message):
        list(readers.Loader(dataset(pack), 4, num_workers=1, **options))


def test_our_own_error_is_the_same_with_and_without_workers(tmp_path):
    pack = pack_of(tmp_path, numbers(4, start=10**12))
    corrupt(pack, b"%d" % 10**12)
    errors = []
    for workers in (0, 1):
        with pytest.raises(packer.PackerError) as caught:
            list(readers.Loader(dataset(pack), 4, num_workers=workers))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


class DiesWhenUnpickled:
    def __reduce__(self):
        return os._exit, (5,)


class LargeFunction:
    def __init__(self):
        self.first, self.table = DiesWhenUnpickled(), bytes(1 << 20)

    def __call__(self, samples):
        return samples


@pytest.mark.slow
def test_a_worker_that_dies_before_it_has_read_its_dataset(pack):
    options = {"collate_fn": LargeFunction(), "multiprocessing_context": "forkserver"}
    with pytest.raises(packer.PackerError, match="with code 5"):
        list(readers.Loader(dataset(pack), 4, num_workers=1, **options))


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_end_with_their_pass_or_their_loader(pack, persistent):
    me, opened = psutil.Process(), []
    for _ in range(3):
        options = {"num_workers": 2, "persistent_workers": persistent, "collate_fn": own_pid}
        data = readers.Loader(dataset(pack), 4, **options)
        pids = {next(iter(data)), *data}
        assert all(map(psutil.pid_exists, pids)) == persistent
        del data
        assert not any(map(psutil.pid_exists, pids))
        opened.append(me.num_fds())
    assert opened[-1] <= opened[0]


KILLED_WITH_TWO_LOADERS = """
import os, signal, sys, readers
options = {"num_workers": 2, "persistent_workers": True, "collate_fn": lambda _: os.getpid()}
loaders = [readers.Loader(readers.open_dataset(sys.argv[1]), 4, **options) for _ in range(2)]
print(*{pid for loader in loaders for pid in loader}, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_workers_end_with_a_killed_training_process(pack):
    pids = python("-c", KILLED_WITH_TWO_LOADERS, pack, code=-signal.SIGKILL).stdout.split()
    assert len(pids) == 4 and all(has_ended(int(pid)) for pid in pids)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_position_and_workers_of_its_own(pack, duplicate):
    data = readers.Loader(dataset(pack), 4, num_workers=1, persistent_workers=True)
    first = seen(data)
    other = duplicate(data)
    assert seen(other) == seen(data) != first
    other.sampler.set_epoch(0)
    assert seen(other) == first != seen(data)


def test_a_forked_child_starts_workers_of_its_own(pack):
    data = readers.Loader(dataset(pack), 4, num_workers=1, persistent_workers=True)
    seen(data)
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe()
    child = fork.Process(target=lambda: theirs.send(seen(data)))
    child.start()
    child.join()
    assert ours.poll() and ours.recv() == seen(data)


def test_more_workers_than_the_cpu_quota_warn(pack, monkeypatch):
    monkeypatch.setattr("packer.base.system.cores._quotas", lambda: [1])
    with pytest.warns(UserWarning, match="only 1 core.*num_workers=1"):
        readers.Loader(dataset(pack), 4, num_workers=2)
