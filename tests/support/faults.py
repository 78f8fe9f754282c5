"""Make the n-th write of an action fail."""

import errno
import itertools
import os
import signal
import traceback
from pathlib import Path

from packer.base.errors import PackerError
from packer.builder.encode import FieldEncoder

# Every way in which a pack's files change, and the middle of a shard.
WRITES = [
    *((os, name) for name in ("fsync", "replace", "link", "symlink", "unlink")),
    (Path, "write_bytes"),
    (FieldEncoder, "encode"),
]


class Killed(BaseException):
    @classmethod
    def throw(cls, *_):
        raise cls


def fail_at(step, fault, action):
    """Run `action` in a child process, and return whether it got as far as that write."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL if fault == "kill" else 7)
        return code != 0
    code, writes, seen = 1, itertools.count(), []

    def counted(real):
        def call(*arguments, **options):
            # A few points inside a shard are enough.
            if real is accept and (seen.append(1) or len(seen) % 5):
                return real(*arguments, **options)
            if next(writes) == step:
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise KeyboardInterrupt if fault == "interrupt" else OSError(errno.ENOSPC, "full")
            return real(*arguments, **options)

        return call

    try:
        accept = FieldEncoder.encode
        for owner, name in WRITES:
            setattr(owner, name, counted(getattr(owner, name)))
        action()
        code = 7 if next(writes) > step else 0
    except KeyboardInterrupt:
        code = 7
    except PackerError as error:
        code = 7 if "Free some space" in str(error) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)
