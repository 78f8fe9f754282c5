"""What the scan of an archive finds, whatever its format, and the limit on how much that is."""

from __future__ import annotations

import tarfile
from typing import NamedTuple

from packer.base import limits
from packer.base.errors import PackerError
from packer.base.progress import advance
from packer.base.units import show_size

# The values of `Member.storage`.
IN_PLACE = 0  # the offset is that of the bytes in the archive
SPOOLED = 1  # the offset is that of a copy in the spool; see `Scratch`
ZIPPED = 2  # plus the number of the compression method; the offset is that of the member's header


class Member(NamedTuple):
    """A regular file in an archive. Its location in the `Scratch` is all from `storage` on."""

    size: int
    stamp: int
    storage: int  # how its bytes are read
    offset: int
    compressed_size: int = 0  # in a zip file only
    crc: int = 0  # in a zip file only


class Link(NamedTuple):
    """A hard or symbolic link in an archive."""

    target: bytes  # relative to the top of the archive
    is_hard: bool = False  # then it means the last member of that name before it


# A name, and what has it: a file, a link, or the reason why it is of no use. Folders have no entry.
Entry = tuple[bytes, Member | Link | str]


class ExpansionLimit:
    """Adds up what an archive holds, and stops a small one that would fill the disk or memory."""

    def __init__(self, shown: str, archive_size: int, max_ratio: int) -> None:
        self._shown = shown
        self._archive_size = archive_size
        self._max_ratio = max_ratio
        self._max_total = max(limits.FREE_EXPANSION, max_ratio * archive_size)
        self._total = 0

    def add_bytes(self, size: int) -> None:
        self._total += size
        if self._total > self._max_total:
            raise PackerError(
                f"{self._shown} has {show_size(self._archive_size)} but holds "
                f"{show_size(self._total)} or more, over {self._max_ratio} times as much. If that "
                "is right, raise --max-expansion."
            )

    def add_member(self, size: int) -> None:
        """Count a member, also as progress. Its header counts too, so an empty one is not free."""
        advance(1)
        self.add_bytes(size + tarfile.BLOCKSIZE)

    def start_over(self) -> None:
        self._total = 0
