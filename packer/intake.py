"""What happens to a file's bytes on their way into a shard."""

from __future__ import annotations

from packer import decode, kinds, recode
from packer.options import Options
from packer.snapshot import Field


class Intake:
    """For one field."""

    def __init__(self, field: Field, options: Options) -> None:
        image = field.kind == "image"
        self._check = image and options.check == "decode"
        self._recode = options.recode() if image else None
        self.recodes = self._recode is not None

    def accept(self, data: bytes) -> tuple[bytes, int, str | None]:
        """Return the bytes to store, their extent and any remark; or raise `BadSample`."""
        remark = decode.check(data) if self._check else None
        return data if self._recode is None else self._recode.apply(data), 0, remark

    def stored_size(self, data: bytes) -> int:
        if self._recode and self._recode.decoded:
            return self._recode.stored_size(data)
        return len(self.accept(data)[0])

    def extension(self, path: bytes, stored: bytes) -> str:
        """What follows the sample's key in the member's name."""
        return (self.recodes and recode.extension(stored)) or kinds.extension(path)
