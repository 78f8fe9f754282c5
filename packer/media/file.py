"""The `file` kind, for files of any type that no other kind claims. Readers get their bytes."""

from __future__ import annotations

from packer.base.limits import Limits
from packer.media.kind import UNMEASURED, DecodeOptions, Kind, Measurement


class FileKind(Kind):
    name = "file"
    priority = 80

    def check(self, data: bytes, limits: Limits) -> Measurement:
        return UNMEASURED

    def decode(self, data: bytes, options: DecodeOptions) -> bytes:
        return data


KIND = FileKind()
