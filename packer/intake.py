"""What happens to a file's bytes on their way into a shard."""

from __future__ import annotations

from packer import decode, kinds
from packer.options import Options
from packer.snapshot import Field


class Intake:
    """For one field."""

    def __init__(self, field: Field, options: Options) -> None:
        self._check = options.check == "decode" and field.kind == "image"

    def accept(self, data: bytes) -> tuple[bytes, int, str | None]:
        """Return the bytes to store, their extent and any remark; or raise `BadSample`."""
        return data, 0, decode.check(data) if self._check else None

    def extension(self, path: bytes, stored: bytes) -> str:
        """What follows the sample's key in the member's name."""
        return kinds.extension(path)
