"""Names the temporary files in a pack's `tmp` folder, and removes those of killed commands.

Holding the pack's lock does not prove that no other command is writing: NFS with `nolock` and
Lustre with `localflock` grant the lock once on each machine. So a file's name starts with its
*writer*, which is the machine and the process of its command.
"""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from packer.storage.local.files import remove

_SUFFIX = ".part"
_ABANDONED_AFTER = 24 * 3600  # seconds after which a temporary file surely has no living writer


def this_writer() -> str:
    return f"{_machine()}-{os.getpid()}"


def new_name(writer: str) -> str:
    return f"{writer}-{os.urandom(12).hex()}{_SUFFIX}"


def remove_abandoned(folder: str, holds_lock: bool) -> None:
    """Remove the files whose writer is known to have ended, and those that are a day old."""
    for path in Path(folder).glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):
            is_old = time.time() - path.lstat().st_mtime > _ABANDONED_AFTER
            if is_old or (holds_lock and _writer_has_ended(path.name)):
                remove(str(path))


def _writer_has_ended(name: str) -> bool:
    """Judge a file while the lock is held. Of another machine's writer, nothing is known.

    The lock shuts out this machine's other builds. But `verify` and readers leave notes without
    it, so the process must be gone too.
    """
    if "-" not in name:  # earlier releases name no writer, and rely on the lock alone
        return True
    found = re.match(rf"{_machine()}-([0-9]{{1,9}})-", name)
    if not found:
        return False
    pid = int(found[1])
    if pid == os.getpid():  # our own, or those of an earlier container
        return True
    try:
        with suppress(PermissionError):  # it runs as another user
            os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@cache
def _machine() -> str:
    """Return an id of the running kernel, whose locks all its containers share."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except (FileNotFoundError, PermissionError):
        identity = os.fsencode(os.uname().nodename)
    return xxh3_64_hexdigest(identity)
