"""The `text` kind: captions, transcripts and documents, decoded to `str`."""

from __future__ import annotations

import codecs

from packer.base.errors import BadSample
from packer.base.limits import Limits
from packer.media.kind import DecodeOptions, Kind, Measurement
from packer.media.tiles import Tile, shorten

WINDOWS_1252 = "Windows-1252"
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),  # first, since one starts like UTF-16's
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


class TextKind(Kind):
    name = "text"
    extensions = ("txt",)
    priority = 60

    def check(self, data: bytes, limits: Limits) -> Measurement:
        return self.measure(data, limits)  # counting the characters decodes them

    def measure(self, data: bytes, limits: Limits) -> Measurement:
        text, encoding = decode_text(data)
        remark = f"not UTF-8; read as {encoding}" if encoding == WINDOWS_1252 else None
        return Measurement(len(text), remark=remark)

    def decode(self, data: bytes, options: DecodeOptions) -> str:
        return decode_text(data)[0]

    def preview(self, data: bytes, limits: Limits) -> Tile:
        return {"text": shorten(decode_text(data)[0])}


KIND = TextKind()


def decode_text(data: bytes) -> tuple[str, str]:
    """Return the text and its encoding.

    Packs store text files unchanged, so these rules are part of the stored format.
    """
    for encoding in _possible_encodings(data):
        try:
            return data.decode(encoding), encoding
        except UnicodeDecodeError:
            continue
    raise BadSample("not text in UTF-8, UTF-16 or Windows-1252")


def _possible_encodings(data: bytes) -> list[str]:
    if marked := [name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)]:
        return marked
    every_other_byte_is_zero = data[:4].count(0) == 2 and data[0:4:2].count(0) in (0, 2)
    if every_other_byte_is_zero:
        return ["utf-16-le" if data[0] else "utf-16-be"]
    return ["utf-8", WINDOWS_1252]
