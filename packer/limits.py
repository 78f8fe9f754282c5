"""The default limits on input. Most have a flag that raises them."""

from __future__ import annotations

from packer.errors import BadSample
from packer.units import show_size

MAX_PIXELS = 178_956_970  # where Pillow refuses an image too
MAX_FILE_SIZE = 2_000_000_000  # as stored, and as decoded audio or arrays
MAX_TABLE_SIZE = 1_000_000_000
MAX_EXPANSION = 200  # times an archive's own size
MAX_INDEX = 1_000_000  # class ids; each below the largest takes a name in the snapshot
FREE_EXPANSION = 1_000_000_000  # what any archive may hold, however small it is


class OverLimit(BadSample):
    """A file that a higher limit would let in, so the next build looks at it again."""

    @classmethod
    def size(cls, verb: str, size: int, limit: int) -> OverLimit:
        return cls(
            f"{verb} {show_size(size)}, over the limit of {show_size(limit)}; "
            "--max-file-size raises it"
        )

    @classmethod
    def pixels(cls, limit: int) -> OverLimit:
        return cls(f"has more than the limit of {limit:,} pixels; --max-pixels raises it")
