"""Read the text files that describe a source: label tables and class lists."""

from __future__ import annotations

import codecs
import os
from contextlib import suppress
from typing import NamedTuple

from packer.base.errors import BadSample, PackerError, Unreadable
from packer.base.text import decode_path, encode_path, printable
from packer.base.units import show_size
from packer.layout.listing import FileReader, Listing
from packer.media.text import WINDOWS_1252, decode_text
from packer.storage import is_url

_NOT_TEXT = {b"PK\x03\x04": "a spreadsheet or a zip file", b"PAR1": "a Parquet file"}
_NOT_TEXT |= {b"\xd0\xcf\x11\xe0": "a spreadsheet", b"\x1f\x8b": "compressed"}


class Document(NamedTuple):
    name: str  # for messages
    folder: str  # its folder inside the source, ending in `/`, or empty
    text: str


class Inputs:
    """An absolute path is a file of its own. A relative one lies in the source."""

    def __init__(self, source: FileReader, listing: Listing, limit: int) -> None:
        self._source, self._listing, self._limit = source, listing, limit
        self.used: list[int] = []  # places in the listing

    def read(self, path: str) -> Document:
        name = printable(path)
        if is_url(path):  # it can only be meant to lie in the source
            path = path.removeprefix(self._source.identity + "/")
        try:
            folder, data = ("", self._outside(path)) if os.path.isabs(path) else self._inside(path)
        except (OSError, Unreadable) as error:
            cause = getattr(error, "strerror", error)
            raise PackerError(f"Cannot read {name}: {cause}. Check the path.") from None
        kind = next((kind for magic, kind in _NOT_TEXT.items() if data.startswith(magic)), None)
        try:
            content = "\0" if kind else _decoded(data)
        except BadSample:
            content = "\0"
        content = content.rstrip("\0\x1a")  # old Windows programs end their files so
        if not content.strip() and not kind and not data.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe"):
            raise PackerError(f"{name} is empty. Check the path.")
        if not content or "\0" in content:
            raise PackerError(f"{name} is {kind or 'not text'}. Save it as plain CSV in UTF-8.")
        return Document(name, folder, content.replace("\r\n", "\n").replace("\r", "\n"))

    def _outside(self, path: str) -> bytes:
        with open(encode_path(path), "rb") as file:
            self._require_small(path, os.fstat(file.fileno()).st_size)
            data = bytearray()
            while piece := file.read(1 << 20):  # a pipe has no size
                data += piece
                self._require_small(path, len(data))
        return bytes(data)

    def _inside(self, path: str) -> tuple[str, bytes]:
        listing, wanted = self._listing, encode_path(path).removeprefix(self._listing.wrapper)
        if wanted not in listing.paths:
            raise PackerError(
                f"{printable(path)} is neither in the current folder nor in the source "
                f"{printable(self._source.identity)}. Check the path."
            )
        at = listing.paths.index(wanted)
        self._require_small(path, listing.sizes[at])
        self.used.append(at)
        data = self._source.read(wanted, int(listing.sizes[at]), int(listing.stamps[at]))[0]
        return decode_path(wanted[: wanted.rfind(b"/") + 1]), data

    def _require_small(self, path: str, size: int) -> None:
        if size > self._limit:
            raise PackerError(
                f"{printable(path)} is larger than the limit of {show_size(self._limit)} for "
                "tables. Raise it with --max-table-size."
            )


def _decoded(data: bytes) -> str:
    """Line by line if need be, since one program may have added rows to another's table."""
    with suppress(BadSample):
        content, encoding = decode_text(data)
        if encoding != WINDOWS_1252:
            return content
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadSample("not UTF-16")
    return "".join(decode_text(line)[0] for line in data.splitlines(keepends=True))
