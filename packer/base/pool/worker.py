"""A worker process as the pool sees it: how it starts, answers and ends."""

from __future__ import annotations

import os
import pickle
import signal
import sys
from collections.abc import Collection
from contextlib import closing, suppress
from typing import Any, Protocol

from packer.base.errors import PackerError
from packer.base.pool.channel import Channel
from packer.base.pool.serving import serve

_SPAWNED_MAIN = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from packer.base.pool.serving import serve_descriptor; serve_descriptor(int(sys.argv[1]))"
)


class Worker:
    """A running worker. Its methods raise `PackerError` if it has died."""

    def __init__(self, descriptors: Collection[int]) -> None:
        """Start the process, which has these open files under the same numbers."""
        self._channel, its_end = Channel.pair()
        with closing(its_end):
            try:
                self._process = _start(its_end, descriptors)
            except BaseException:
                self._channel.close()
                raise

    def fileno(self) -> int:
        """Return the descriptor that is readable when the worker has answered or died."""
        return self._channel.fileno()

    def send(self, task: bytes) -> None:
        with suppress(ConnectionError):  # `receive` tells why
            self._channel.send(task)

    def receive(self) -> tuple[int, Any]:
        """Return the worker's next message; see `serving`."""
        try:
            message = self._channel.receive()
        except (EOFError, ConnectionError):
            self.kill()
            raise _death(self._process.wait()) from None
        kind, value = pickle.loads(message)
        return kind, value

    def kill(self) -> None:
        self._channel.close()
        self._process.kill()

    def wait(self) -> None:
        self._process.wait()


class _Process(Protocol):
    def kill(self) -> None: ...

    def wait(self) -> int:
        """Return the exit code, or the negative number of the signal that ended the process."""


def _start(channel: Channel, descriptors: Collection[int]) -> _Process:
    """Fork, which is quick, except on macOS.

    There, system libraries can crash in a forked child, such as when a cloud client looks up the
    proxy settings. Neither way runs the user's script again, so that needs no `__main__` guard.
    """
    if sys.platform != "darwin":
        return _ForkedProcess(channel)
    import subprocess

    return subprocess.Popen(
        [sys.executable, "-c", _SPAWNED_MAIN, str(channel.fileno()), *map(str, sys.path)],
        stdin=subprocess.DEVNULL,
        pass_fds=[channel.fileno(), *descriptors],
        process_group=0,  # Ctrl-C must not reach it while it is still starting
    )


class _ForkedProcess:
    """A forked worker, with the methods that `subprocess.Popen` has for a spawned one."""

    def __init__(self, channel: Channel) -> None:
        self._code: int | None = None
        self._pid = os.fork()
        if not self._pid:
            serve(channel)

    def kill(self) -> None:
        if self._code is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> int:
        if self._code is None:
            try:
                self._code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            except ChildProcessError:  # the user's program ignores SIGCHLD
                self._code = -signal.SIGKILL
        return self._code


def _death(code: int) -> PackerError:
    if code == -signal.SIGKILL:
        return PackerError(
            "A worker process was killed, perhaps for lack of memory. Run the command "
            "again with fewer --workers; finished work is kept."
        )
    how = f"by a signal ({signal.strsignal(-code)})" if code < 0 else f"with exit code {code}"
    if code == -signal.SIGBUS:
        cause = "A file was cut short or became unreadable while it was in use"
    else:
        cause = "A library may have run out of memory, or crashed on a file"
    return PackerError(
        f"A worker process ended {how}. {cause}. Run the command again; finished work is kept."
    )
