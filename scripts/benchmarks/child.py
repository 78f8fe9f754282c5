"""Run a generator in a process of its own, one step at a time.

The process is a fork, which spares it the import of torch, unless another Python is named.
It sleeps between steps, so contenders can take turns without being set up again.
"""

import contextlib
import multiprocessing
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from benchmarks.settings import Failed

Task = Callable[[], Generator[Any, None, None]]


class Child:
    def __init__(
        self, task: Task, python: Path | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self._pipe, child_end = multiprocessing.Pipe()
        if python is None:
            fork = multiprocessing.get_context("fork").Process(
                target=_serve, args=[child_end, task]
            )
            fork.start()
            self._wait = fork.join
        else:
            command = [python, "-m", __name__, str(child_end.fileno())]
            self._wait = subprocess.Popen(command, pass_fds=[child_end.fileno()], env=env).wait
            # `send` would share a transform's tensors in a way that only a fork can open.
            self._pipe.send_bytes(pickle.dumps(task))
        child_end.close()

    def step(self) -> Any:
        try:
            self._pipe.send(True)
            value = self._pipe.recv()
        except (EOFError, OSError):
            raise Failed("a contender's process died") from None
        if isinstance(value, Failed):
            raise value
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(False)
        self._pipe.close()
        self._wait()


def first(task: Task) -> Any:
    """Return the first value that a task yields in a new process."""
    with Child(task) as child:
        return child.step()


def _serve(pipe: Connection, task: Task) -> None:
    sys.stdout = sys.stderr  # standard output is for the tables
    with contextlib.closing(task()) as steps:
        while pipe.recv():
            try:
                pipe.send(next(steps))
            except Exception:
                pipe.send(Failed(traceback.format_exc()))


if __name__ == "__main__":
    parent = Connection(int(sys.argv[1]))
    _serve(parent, parent.recv())
    os._exit(0)  # numba's finalizers raise at a normal exit
