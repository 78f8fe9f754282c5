"""Run an action in a child process that has only a little of one resource to spare."""

import contextlib
import errno
import itertools
import os
import resource
import signal
import sys
import tempfile
import threading
import traceback
from typing import NamedTuple

import psutil

from tests.support.small_disk import fill_disk

TIMEOUT_SECONDS = 60
PAGE = 4096


class Outcome(NamedTuple):
    code: int  # negative for a signal, such as the alarm that ends a hang
    output: str


def descriptors(spare):
    """Leave `spare` file descriptors free."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    taken = []
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.dup(1))
    for descriptor in taken[:spare]:
        os.close(descriptor)


def memory(spare):
    """Leave `spare` times 4 MiB of address space."""
    cap = psutil.Process().memory_info().vms + spare * (4 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))


def threads(spare):
    """Let `spare` threads or processes start. It is simulated, since root ignores `ulimit -u`."""
    started = itertools.count()

    def limited(start, error):
        def call(*arguments):
            if next(started) >= spare:
                raise error
            return start(*arguments)

        return call

    os.fork = limited(os.fork, OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)))
    threading.Thread.start = limited(threading.Thread.start, RuntimeError("can't start new thread"))


def disk(spare):
    """Leave `spare` pages free on the disk of `on_small_disk`."""
    fill_disk()
    os.truncate("disk/filler", os.path.getsize("disk/filler") - spare * PAGE)


def run_short_of(limit, spare, action):
    """Call `action` under `limit(spare)`. It may end with `sys.exit`, as a command does."""
    with tempfile.TemporaryFile("w+") as output:
        if pid := os.fork():
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            output.seek(0)
            return Outcome(code, output.read())
        code = 0
        try:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            signal.alarm(TIMEOUT_SECONDS)
            limit(spare)
            action()
        except SystemExit as ending:
            code = ending.code
        except BaseException:
            code = 99
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)
