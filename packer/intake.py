"""What happens to a file's bytes on their way into a shard."""

from __future__ import annotations

from functools import lru_cache

from packer import decode, index, kinds, recode, values
from packer.errors import BadSample
from packer.options import Options
from packer.snapshot import Field


class Intake:
    """For one field. `alone` says that a sample has no other."""

    def __init__(self, field: Field, options: Options, alone: bool = True) -> None:
        self._field, self._options, self._alone = field, options, alone
        self._check = options.check == "decode"
        self._mask = field.kind == "mask"
        self._image = self._mask or field.kind == "image"
        self._recode = options.recode() if self._image else None
        self.recodes = self._recode is not None
        self._sniffs = self.recodes or field.recoded
        self._member = lru_cache(maxsize=256)(self._name_member)
        decode.allow(options.max_pixels)
        if field.kind == "audio":
            values.audio_library()

    def __reduce__(self) -> tuple[object, ...]:
        return Intake, (self._field, self._options, self._alone)

    def accept(self, data: bytes) -> tuple[bytes, int, str | None]:
        """Return the bytes to store, their extent and any remark; or raise `BadSample`."""
        if self._mask and data.startswith(values.NPY_MAGIC):
            if self._options.max_side:
                raise BadSample("--max-side cannot shrink a mask that is an array; save it as PNG")
            return data, *self._measure("array", data)
        if self._image:
            remark = decode.check(data, self._options.max_pixels) if self._check else None
            return self._recode.apply(data, mask=self._mask) if self._recode else data, 0, remark
        if self._field.kind == "file":
            return data, 0, None
        return data, *self._measure(self._field.kind, data)

    def stored_size(self, data: bytes) -> int:
        if self._recode and self._recode.decoded:
            return self._recode.stored_size(data)
        return len(self.accept(data)[0])

    def extension(self, path: bytes, stored: bytes) -> str:
        """What follows the sample's key in the member's name, such as `jpg` or `mask.png`."""
        sniffed = self._sniffs and recode.extension(stored)
        return self._member(sniffed or None, path[path.rfind(b".") :])

    def _name_member(self, sniffed: str | None, ending: bytes) -> str:
        extension = sniffed or kinds.extension(ending)
        name, kind = self._field.name, kinds.kind(extension)
        named_for_it = name == extension and kind == "file" and not self._options.field
        return extension if self._alone or name == kind or named_for_it else f"{name}.{extension}"

    def _measure(self, kind: str, data: bytes) -> tuple[int, str | None]:
        """Without checks, a file that cannot be measured is stored with no extent."""
        limit = self._options.max_file_size
        try:
            if kind == "text":
                text, encoding = values.text(data)
                remark = f"not UTF-8; read as {encoding}" if encoding == values.WESTERN else None
                return len(text), remark
            if kind == "audio":
                if self._check:
                    sound, rate = values.audio(data, limit)
                frames, rate = (
                    (len(sound), rate) if self._check else values.audio_header(data, limit)
                )
                if rate >> (64 - index.LENGTH_BITS):
                    raise BadSample(f"has the impossible sample rate {rate}")
                return frames | rate << index.LENGTH_BITS, None
            if self._check:
                values.parsed(data) if kind == "json" else values.arrays(data, limit)
            return values.array_rows(data, limit) if kind == "array" else 0, None
        except BadSample:
            if self._check:
                raise
            return 0, None
