"""Run and time whole commands, start-up included."""

import contextlib
import json
import resource
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.files import remove
from benchmarks.settings import Failed

PACKER = Path(sys.executable).with_name("packer")


@dataclass(frozen=True)
class Run:
    seconds: float
    output: str
    peak: int  # bytes of PSS over the whole process tree, if asked for
    disk: int  # bytes that were read from the disk, not from the page cache


def run(
    command: Sequence[object],
    *,
    memory: bool = False,
    quiet: bool = False,
    env: Mapping[str, str] | None = None,
) -> Run:
    """Run a command to its end. `quiet` discards its standard output."""
    words = [str(word) for word in command]
    samples, done = [0], threading.Event()

    def watch(root: psutil.Process) -> None:
        while not done.wait(0.1):
            with contextlib.suppress(psutil.Error):
                tree = [root, *root.children(recursive=True)]
                samples.append(sum(member.memory_full_info().pss for member in tree))

    disk, start = _disk_reads(), time.perf_counter()
    stdout = subprocess.DEVNULL if quiet else subprocess.PIPE
    with psutil.Popen(words, stdout=stdout, stderr=subprocess.PIPE, text=True, env=env) as process:
        if memory:
            threading.Thread(target=watch, args=[process], daemon=True).start()
        output, errors = process.communicate()
    seconds = time.perf_counter() - start
    done.set()
    if process.returncode:
        raise Failed(f"`{shlex.join(words)}` exited with {process.returncode}:\n{errors[-3000:]}")
    return Run(seconds, output, max(samples), _disk_reads() - disk)


def build(source: Path, out: Path, *options: object, memory: bool = False) -> Run:
    return run([PACKER, "build", source, "--out", out, "--json", *options], memory=memory)


def fresh_build(source: Path, count: int, out: Path, *options: object, memory: bool = False) -> Run:
    """Build a pack from nothing, and check that it holds `count` samples."""
    remove(out)
    result = build(source, out, *options, memory=memory)
    expect(f"samples in {out}", json.loads(result.output)["samples"], count)
    return result


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failed(f"{what}: expected {wanted}, found {found}")


def _disk_reads() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
