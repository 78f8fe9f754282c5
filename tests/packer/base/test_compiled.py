"""Kernels are compiled once for a machine, and their cache can do no harm."""

import hashlib
import os
import sys
import time
import types

import numpy as np
import pytest

from packer.base.system.compiled import bounds_checked, cache, kernel
from tests.support.helpers import flip, python, write
from tests.support.small_disk import fill_disk, on_small_disk

KEY = hashlib.sha256(b"a kernel").hexdigest()

CALLEE = """
import numpy as np
from packer.base.system.compiled import inner_kernel

TABLE = np.array([1, 2, 3])
OFFSET = 10

@inner_kernel
def look_up(i):
    return TABLE[i] + OFFSET
"""

CALLER = """
import callee
from packer.base.system.compiled import kernel

@kernel
def double(i):
    return 2 * callee.look_up(i)

def run(_=None):
    return double(1), sum(double.dispatcher.stats.cache_misses.values())
"""

ALLOCATING = """
import sys, numpy as np
from packer.base.system.compiled import kernel

@kernel
def length(n):
    return len(np.empty(n))

print(length(3), "numba.np.arrayobj" in sys.modules)
"""

START_TOGETHER = """
import multiprocessing, sys, caller

def work(barrier, results):
    caller.double.dispatcher  # so that all have imported Numba
    barrier.wait()
    results.put(caller.run())

if __name__ == "__main__":
    methods = ["fork", "spawn", "forkserver"]
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(len(methods)), context.SimpleQueue()
    workers = [multiprocessing.get_context(m).Process(target=work, args=(barrier, results)) for m in methods]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert [worker.exitcode for worker in workers] == [0, 0, 0] and "numba" not in sys.modules
    print(sorted(results.get() for _ in workers))
"""  # noqa: E501


@pytest.fixture
def places(tmp_path, monkeypatch):
    """The two cache folders of a user with an empty home and an empty temporary folder."""
    for name in ("home", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("PACKER_KERNEL_DIR", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    return tmp_path / "home/.cache/packer-kernels", tmp_path / f"tmp/packer-kernels-{os.getuid()}"


@pytest.fixture
def run_afresh(monkeypatch):
    """Define the two modules anew, as a new process would. Return the result and the compiles."""

    def run(callee=CALLEE):
        for name, code in [("callee", callee), ("caller", CALLER)]:
            monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
            exec(code, vars(module))
        return module.run()

    return run


@pytest.mark.slow
def test_processes_that_start_together_compile_once_without_a_compiler(tmp_path):
    files = {"callee.py": CALLEE, "caller.py": CALLER, "job.py": START_TOGETHER}
    install = write(tmp_path / "install", {name: code.encode() for name, code in files.items()})
    env = {"PACKER_KERNEL_DIR": str(tmp_path / "kernels"), "PATH": "/nowhere"}
    said = python("-B", "job.py", cwd=install, env=env).stdout
    assert said.strip() == "[(24, 0), (24, 0), (24, 1)]"
    assert sorted(os.listdir(install)) == sorted(files)  # so it may be read-only
    assert {path.suffix for path in (tmp_path / "kernels").iterdir()} == {".kernel"}


@pytest.mark.slow
def test_cached_code_loads_without_numbas_implementation_of_arrays(tmp_path):
    env = {"PACKER_KERNEL_DIR": str(tmp_path / "kernels")}
    said = [python("-c", ALLOCATING, env=env).stdout.strip() for _ in range(2)]
    assert said == ["3 True", "3 False"]


@pytest.mark.slow
def test_a_change_in_another_file_is_compiled(places, run_afresh):
    assert [run_afresh(), run_afresh()] == [(24, 1), (24, 0)]
    assert run_afresh(CALLEE.replace("OFFSET = 10", "OFFSET = 20")) == (44, 1)
    assert run_afresh(CALLEE.replace("1, 2, 3", "1, 5, 3")) == (30, 1)
    assert run_afresh(CALLEE.replace("] + OFFSET", "] - OFFSET")) == (-16, 1)
    assert run_afresh("# a comment\n" + CALLEE) == (24, 0)


@pytest.mark.slow
def test_a_terminal_is_told_of_compiling_once_and_not_of_loading(tmp_path):
    job = f"import sys; sys.stderr.isatty = lambda: True{ALLOCATING}length(np.int8(3))"
    env = {"PACKER_KERNEL_DIR": str(tmp_path / "kernels")}
    said = [python("-c", job, env=env).stderr for _ in range(2)]
    assert [text.count("Compiling packer's kernels") for text in said] == [1, 0]


def test_a_damaged_entry_is_compiled_again(places, run_afresh):
    run_afresh()
    for entry in places[0].iterdir():
        flip(entry, entry.stat().st_size // 2)
    assert [run_afresh(), run_afresh()] == [(24, 1), (24, 0)]


def test_kernels_run_without_any_cache(places, run_afresh):
    (places[0].parent).touch()
    places[1].touch()
    assert [run_afresh(), run_afresh()] == [(24, 1), (24, 1)]


def test_bounds_checks_leave_the_usual_code_alone(places):
    def fourth(values):
        return values[3]

    first_three = np.arange(4)[:3]
    with bounds_checked(), pytest.raises(IndexError):
        kernel(fourth)(first_three)
    assert kernel(fourth)(first_three) == 3
    with bounds_checked(), pytest.raises(IndexError):
        kernel(fourth)(first_three)


@pytest.mark.parametrize("harm", ["cut", "emptied", "another's", "a folder", "a pipe"])
def test_only_what_was_saved_under_a_key_is_loaded(places, harm):
    cache.save(KEY, b"code")
    assert cache.load(KEY) == b"code"
    entry = places[0] / f"{KEY}.kernel"
    data = entry.read_bytes()
    entry.unlink()
    if harm == "another's":
        cache.save("0" * 64, b"code")
        (places[0] / f"{'0' * 64}.kernel").rename(entry)
    elif harm in ("cut", "emptied"):
        entry.write_bytes(data[:-1] if harm == "cut" else b"")
    else:
        (os.mkdir if harm == "a folder" else os.mkfifo)(entry)
    assert cache.load(KEY) is None
    cache.save(KEY, b"code")
    assert cache.load(KEY) == b"code"


@pytest.mark.parametrize("target", ["folder", "file"])
@pytest.mark.parametrize("change", ["group", "others", "owner"])
def test_nothing_is_loaded_that_another_user_could_write(places, target, change):
    cache.save(KEY, b"theirs")
    path = places[0] if target == "folder" else places[0] / f"{KEY}.kernel"
    if change != "owner":
        path.chmod(path.stat().st_mode | (0o020 if change == "group" else 0o002))
    elif os.getuid() == 0:
        os.chown(path, 12345, -1)
    else:
        pytest.skip("only root can give a file away")
    assert cache.load(KEY) is None
    cache.save(KEY, b"ours")
    assert cache.load(KEY) == b"ours"


def test_a_lax_umask_does_not_spoil_the_cache(places):
    before = os.umask(0)
    try:
        cache.save(KEY, b"code")
    finally:
        os.umask(before)
    assert cache.load(KEY) == b"code" and not places[1].exists()


def test_without_a_home_the_temporary_folder_serves(places, tmp_path):
    (tmp_path / "home").rmdir()
    cache.save(KEY, b"code")
    assert cache.load(KEY) == b"code"
    assert os.listdir(places[1]) == [f"{KEY}.kernel"] and not (tmp_path / "home").exists()


def test_entries_that_nothing_uses_are_deleted(places):
    cache.save(KEY, b"old")
    (places[0] / "notes.txt").touch()
    for path in places[0].iterdir():
        os.utime(path, (time.time() - 40 * 24 * 3600,) * 2)
    cache.save("0" * 64, b"new")
    assert sorted(os.listdir(places[0])) == [f"{'0' * 64}.kernel", "notes.txt"]


def home_fills_up_and_becomes_read_only():
    os.environ.update(HOME=os.path.abspath("disk"), TMPDIR=os.path.abspath("tmp"))
    for name in ("XDG_CACHE_HOME", "PACKER_KERNEL_DIR"):
        os.environ.pop(name, None)
    os.mkdir("tmp")
    keys = [digit * 64 for digit in "012"]
    cache.save(keys[0], b"before")
    fill_disk()
    with cache.turn_to_compile(keys[1]):
        cache.save(keys[1], bytes(100_000))
    assert os.system("mount -o remount,bind,ro disk") == 0
    with cache.turn_to_compile(keys[2]):
        cache.save(keys[2], b"after")
    assert list(map(cache.load, keys)) == [b"before", bytes(100_000), b"after"]
    assert os.listdir("disk/.cache/packer-kernels") == [f"{keys[0]}.kernel"]


@pytest.mark.slow
def test_a_full_or_read_only_home_does_no_harm(tmp_path):
    on_small_disk(tmp_path, "1m", home_fills_up_and_becomes_read_only)
