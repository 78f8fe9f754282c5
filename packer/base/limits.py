"""The limits on input. Most are defaults, which a flag of `packer build` raises."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from packer.base.errors import BadSample
from packer.base.units import show_size

MAX_PIXELS = 178_956_970  # where Pillow refuses an image too
MAX_FILE_SIZE = 2_000_000_000  # as stored, and as decoded audio, arrays or frames
MAX_TABLE_SIZE = 1_000_000_000
MAX_EXPANSION = 200  # times an archive's own size
MAX_SAMPLE_RATE = 2**24 - 1  # what an index row has room for
MAX_VIDEO_FRAMES, MAX_VIDEO_SIDE = 500_000, 8192  # likewise
# The limit on class ids that a source gives as numbers. Every id up to the largest that is used
# takes a name in the snapshot.
MAX_INDEX = 1_000_000
FREE_EXPANSION = 1_000_000_000  # the bytes that any archive may hold, however small it is


class OverLimit(BadSample):
    """A file that a higher limit would let in, so the next build looks at it again."""

    @classmethod
    def size(cls, verb: str, size: int, limit: int) -> OverLimit:
        """Return the error for a file with too many bytes. `verb` starts the message."""
        return cls(
            f"{verb} {show_size(size)}, over the limit of {show_size(limit)}; "
            "--max-file-size raises it"
        )

    @classmethod
    def pixels(cls, limit: int) -> OverLimit:
        """Return the error for an image with too many pixels."""
        return cls(f"has more than the limit of {limit:,} pixels; --max-pixels raises it")


class Limits(NamedTuple):
    """The limits that apply to decoding one file."""

    max_pixels: int = MAX_PIXELS
    max_file_size: int = MAX_FILE_SIZE

    @classmethod
    def from_recorded(cls, options: Mapping[str, Any]) -> Limits:
        """Return the limits under which a pack was built, from its snapshot's `options`."""
        return cls(**{name: options[name] for name in cls._fields if name in options})

    def require_decoded_size(self, size: int) -> None:
        """Raise `OverLimit` unless a file may decode to this many bytes."""
        if size > self.max_file_size:
            raise OverLimit.size("decodes to", size, self.max_file_size)
