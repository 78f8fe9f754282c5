"""What a worker process does: it runs the tasks that arrive, until the pool has gone.

A task arrives as `(function, argument, whether to report progress)`. The worker answers with any
number of `(PROGRESS, count)`, and then with `(RESULT, value)` or `(ERROR, exception)`.
"""

from __future__ import annotations

import fcntl
import os
import pickle
import signal
import socket
from typing import NoReturn

from packer.base.errors import PackerError
from packer.base.pool.channel import Channel, pickled
from packer.base.progress import reporting
from packer.base.system.shortages import as_shortage

PROGRESS, RESULT, ERROR = range(3)


def serve(channel: Channel) -> NoReturn:
    """Answer tasks. A forked worker must never return into its parent's code, so this exits."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the pool handles Ctrl-C
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not a handler of the user's program
        _exit_with_pool(channel)
        while True:
            channel.send(_run_next(channel))
    except (EOFError, ConnectionError):
        pass
    except BaseException as error:
        channel.send(_pickled_error(error))  # the pool raises it, and ends all workers
    finally:
        os._exit(1)


def serve_descriptor(descriptor: int) -> NoReturn:
    """Like `serve`, in a new interpreter that has inherited its end of the channel."""
    os.set_inheritable(descriptor, False)
    serve(Channel(socket.socket(fileno=descriptor)))


def _run_next(channel: Channel) -> bytes:
    def report(count: int) -> None:
        channel.send(pickled(PROGRESS, count))

    message = channel.receive()
    try:
        function, argument, shows_progress = pickle.loads(message)
        del message
        with reporting(report if shows_progress else None):
            return pickled(RESULT, function(argument))
    except BaseException as error:
        return _pickled_error(error)


def _pickled_error(error: BaseException) -> bytes:
    """Pickle an error. That drops its causes and traceback, so what they say is added first."""
    if shortage := as_shortage(error):
        return pickled(ERROR, shortage)
    if not isinstance(error, PackerError):
        import traceback

        error.add_note("In a worker:\n" + "".join(traceback.format_exception(error)))
    try:
        message = pickled(ERROR, error)
        pickle.loads(message)
        return message
    except Exception:  # not every library's errors can be pickled
        return pickled(ERROR, RuntimeError(*getattr(error, "__notes__", [str(error)])))


def _exit_with_pool(channel: Channel) -> None:
    """Have this process end in the middle of a task if the pool's process is killed.

    The kernel sends SIGIO when the other end of the channel closes. Unlike a thread that watches
    the parent, this works at a limit on threads.
    """

    def on_activity(*_: object) -> None:
        if channel.is_broken():
            os._exit(1)

    signal.set_wakeup_fd(-1)  # an event loop of the parent must not hear of our signals
    signal.signal(signal.SIGIO, on_activity)
    fcntl.fcntl(channel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(channel, fcntl.F_SETFL, fcntl.fcntl(channel, fcntl.F_GETFL) | os.O_ASYNC)
