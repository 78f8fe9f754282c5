"""Reads *documents*, the text files that describe a source: label tables and class lists."""

from __future__ import annotations

import codecs
import os
from contextlib import suppress
from dataclasses import dataclass

from packer.base.errors import BadSample, PackerError, Unreadable
from packer.base.text import decode_path, encode_path, printable
from packer.base.units import show_size
from packer.layout.listing import FileReader, Listing
from packer.layout.splits import split_in_name
from packer.media.text import WINDOWS_1252, decode_text
from packer.storage import is_url

# How files start that people mistake for tables in text, and what a message calls them.
_BINARY_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or a zip file",
    b"PAR1": "a Parquet file",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed",
}
_BLANK_BYTES = b" \t\r\n\0" + codecs.BOM_UTF8 + codecs.BOM_UTF16_LE


@dataclass(frozen=True)
class Document:
    """The text of a label table or a class list, and where it lies."""

    name: str  # for messages
    text: str  # its lines end in \n
    folder: str = ""  # inside the source, ending in /; empty at the top or outside
    position: int | None = None  # in the listing, if it lies in the source

    @property
    def file_name(self) -> str:
        return os.path.basename(self.name)

    @property
    def split(self) -> str | None:
        """The split that the file is named for, as `train.csv` is."""
        return split_in_name(self.file_name)


@dataclass(frozen=True)
class DocumentReader:
    """Reads documents. A relative path lies in the source, and an absolute one anywhere."""

    source: FileReader
    listing: Listing
    max_size: int

    def read(self, path: str) -> Document:
        name = printable(path)
        if is_url(path):  # it can only be meant to lie in the source
            path = path.removeprefix(self.source.identity + "/")
        try:
            if os.path.isabs(path):
                return Document(name, _to_text(self._read_outside(path), name))
            return self._read_inside(path, name)
        except (OSError, Unreadable) as error:
            cause = getattr(error, "strerror", error)
            raise PackerError(f"Cannot read {name}: {cause}. Check the path.") from None

    def _read_outside(self, path: str) -> bytes:
        with open(encode_path(path), "rb") as file:
            self._require_small(path, os.fstat(file.fileno()).st_size)
            data = bytearray()
            while piece := file.read(1 << 20):  # a pipe has no size
                data += piece
                self._require_small(path, len(data))
        return bytes(data)

    def _read_inside(self, path: str, name: str) -> Document:
        listed_path = encode_path(path).removeprefix(self.listing.wrapper)
        if listed_path not in self.listing.paths:
            raise PackerError(
                f"{printable(path)} is neither in the current folder nor in the source "
                f"{printable(self.source.identity)}. Check the path."
            )
        position = self.listing.paths.index(listed_path)
        size = int(self.listing.sizes[position])
        self._require_small(path, size)
        data, _ = self.source.read(listed_path, size, int(self.listing.stamps[position]))
        folder = decode_path(listed_path[: listed_path.rfind(b"/") + 1])
        return Document(name, _to_text(data, name), folder, position)

    def _require_small(self, path: str, size: int) -> None:
        if size > self.max_size:
            raise PackerError(
                f"{printable(path)} is larger than the limit of {show_size(self.max_size)} for "
                "tables. Raise it with --max-table-size."
            )


def _to_text(data: bytes, name: str) -> str:
    """Return a document's text. Refuse a file that is empty, or is not text."""
    for magic, description in _BINARY_FORMATS.items():
        if data.startswith(magic):
            raise PackerError(f"{name} is {description}. Save it as plain CSV in UTF-8.")
    try:
        text = _decode(data).rstrip("\0\x1a")  # old Windows programs end their files so
    except BadSample:
        text = ""
    if not text.strip() and not data.strip(_BLANK_BYTES):
        raise PackerError(f"{name} is empty. Check the path.")
    if not text or "\0" in text:
        raise PackerError(f"{name} is not text. Save it as plain CSV in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    """Guess the encoding: for each line if need be, since two programs may have written rows."""
    with suppress(BadSample):
        text, encoding = decode_text(data)
        if encoding != WINDOWS_1252:
            return text
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadSample("not UTF-16")
    return "".join(decode_text(line)[0] for line in data.splitlines(keepends=True))
