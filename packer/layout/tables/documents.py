"""Reads *documents*, the files that describe a source: label tables and class lists."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Any

from packer.base import limits
from packer.base.errors import PackerError, Unreadable
from packer.base.guesses import Answer, Guesses, Question
from packer.base.system.shortages import raise_if_shortage
from packer.base.text import decode_path, encode_path, printable
from packer.base.units import show_size
from packer.layout.listing import FileReader, Listing
from packer.layout.splits import split_in_name
from packer.storage import is_url

ENCODING = Question("encoding", "encoding", "--encoding")

PARQUET_MAGIC = b"PAR1"
ZIP_MAGIC = b"PK\x03\x04"  # .xlsx and .ods files are zip files
_SPREADSHEET_MAGIC = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")
_GZIP_MAGIC = b"\x1f\x8b"
_BLANK_BYTES = b" \t\r\n\0" + codecs.BOM_UTF8 + codecs.BOM_UTF16_LE

# Other code pages cannot be told apart in a short table, so they need `--encoding`.
_LIKELY_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
]
_SHOWN_ENCODINGS = {"ascii": "UTF-8", "utf-8-sig": "UTF-8", "cp1252": "Windows-1252"}
# Western words have an accent here and there. A run of them is another alphabet, misread.
_GARBLED_WORD = re.compile(r"\S*[^\x00-\x7f\s]{3}\S*")


@dataclass(frozen=True)
class Document:
    """The content of a label table or a class list, and where it lies.

    It has one of `text`, `binary` and `frame`.
    """

    name: str  # for messages
    text: str = ""  # its lines end in \n
    binary: bytes = b""  # a Parquet file or a spreadsheet
    frame: Any = None  # a DataFrame
    folder: str = ""  # inside the source, ending in /; empty at the top or outside
    position: int | None = None  # in the listing, if it lies in the source
    given_split: str = ""  # from `--labels SPLIT=FILE`

    @property
    def file_name(self) -> str:
        return os.path.basename(self.name)

    @property
    def split(self) -> str | None:
        """The split that the table was given for, or else is named for, as `train.csv` is."""
        return self.given_split or split_in_name(self.file_name)


@dataclass(frozen=True)
class DocumentReader:
    """Reads documents. A relative path lies in the source, and an absolute one anywhere."""

    source: tuple[FileReader, Listing] | None = None  # None outside a build
    max_size: int = limits.MAX_TABLE_SIZE
    encoding: str | None = None
    guesses: Guesses = field(default_factory=Guesses)
    frames: Mapping[str, Any] = field(default_factory=dict)  # by the names that options record
    storage_options: Mapping[str, Any] | None = None

    @property
    def source_name(self) -> str:
        return self.source[0].name if self.source else ""

    def read(self, path: str) -> Document:
        name = printable(path)
        if path in self.frames:
            return Document(name, frame=self.frames[path])
        if self.source and is_url(path):
            path = path.removeprefix(self.source[0].identity + "/")
        with _explained(name):
            if is_url(path):
                return self._parse(name, self._download(path))
            if self.source is None or os.path.isabs(path):
                return self._parse(name, self._read_outside(path))
            return self._read_inside(path, name, *self.source)

    def read_bytes(self, path: str, position: int | None) -> bytes:
        """Return a file as it is. `position` is its place in the listing, if it has one."""
        assert self.source is not None
        source, listing = self.source
        with _explained(printable(path)):
            if position is not None:
                return self._read_listed(path, position, source, listing)
            if is_url(path) or os.path.isabs(path):
                return self._download(path) if is_url(path) else self._read_outside(path)
        raise _not_found(path, source)

    def require_small(self, name: str, size: int) -> None:
        if size > self.max_size:
            raise PackerError(
                f"{printable(name)} is larger than the limit of {show_size(self.max_size)} for "
                "tables. Raise it with --max-table-size."
            )

    def _download(self, url: str) -> bytes:
        from packer.storage.remote.clients import open_client

        client = open_client(url, self.storage_options)
        size = client.info("").size
        self.require_small(url, size or 0)  # a web server need not say
        data = client.read("")
        self.require_small(url, len(data))
        return data

    def _read_outside(self, path: str) -> bytes:
        with open(encode_path(path), "rb") as file:
            self.require_small(path, os.fstat(file.fileno()).st_size)
            data = bytearray()
            while piece := file.read(1 << 20):  # a pipe has no size
                data += piece
                self.require_small(path, len(data))
        return bytes(data)

    def _read_inside(self, path: str, name: str, source: FileReader, listing: Listing) -> Document:
        listed_path = listing.listed_path(path)
        if listed_path not in listing.paths:
            raise _not_found(path, source)
        position = listing.paths.index(listed_path)
        data = self._read_listed(path, position, source, listing)
        folder = decode_path(listed_path[: listed_path.rfind(b"/") + 1])
        return replace(self._parse(name, data), folder=folder, position=position)

    def _read_listed(self, path: str, position: int, source: FileReader, listing: Listing) -> bytes:
        size, stamp = int(listing.sizes[position]), int(listing.stamps[position])
        self.require_small(path, size)
        data, _ = source.read(listing.paths[position], size, stamp)
        return bytes(data)

    def _parse(self, name: str, data: bytes) -> Document:
        """Refuse a file that is empty, or is neither text nor a binary table."""
        is_parquet = data.startswith(PARQUET_MAGIC) and data.endswith(PARQUET_MAGIC)
        if is_parquet or data.startswith(_SPREADSHEET_MAGIC):
            return Document(name, binary=data)
        if data.startswith(_GZIP_MAGIC):
            raise PackerError(f"{name} is compressed. Unpack it, and give the plain file.")
        if not data.strip(_BLANK_BYTES):
            raise PackerError(f"{name} is empty. Check the path.")
        text = self._decode(name, data).removeprefix("\ufeff")
        text = text.rstrip("\0\x1a")  # old Windows programs end their files so
        if "\0" in text:
            raise PackerError(f"{name} is not text. Save it as plain CSV in UTF-8.")
        return Document(name, text.replace("\r\n", "\n").replace("\r", "\n"))

    def _decode(self, name: str, data: bytes) -> str:
        encoding = self.encoding or _detect_encoding(data)
        try:
            text = data.decode(encoding)
        except UnicodeError:
            raise PackerError(
                f"{name} is not text in {self.encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save "
                "it as plain CSV in UTF-8, or name its encoding with --encoding."
            ) from None
        if self.encoding:
            return text

        shown = _SHOWN_ENCODINGS.get(encoding, encoding.upper())
        is_utf8 = shown == "UTF-8"
        evidence = "it is valid as such" if is_utf8 else "its bytes fit that, and not UTF-8"
        self.guesses.note(ENCODING, name, Answer(shown, f"it is in {shown}", evidence, is_utf8))
        if encoding == "cp1252":
            import ftfy

            # Some rows may be UTF-8, if two programs wrote the file.
            lines = [
                line if line.isascii() else ftfy.fix_encoding(line) for line in text.split("\n")
            ]
            text = "\n".join(lines)
            if garbled := _GARBLED_WORD.search("\n".join(filterfalse(str.isascii, lines))):
                reason = f"it is not UTF-8, and Windows-1252 gives such text as {garbled[0]:.40}"
                self.guesses.doubt(ENCODING, name, reason)
        return text


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, Unreadable) as error:
        raise_if_shortage(error, f"read {name}")
        cause = getattr(error, "strerror", error) or "there is no such file"
        raise PackerError(f"Cannot read {name}: {cause}. Check the path.") from None


def _not_found(path: str, source: FileReader) -> PackerError:
    return PackerError(
        f"{printable(path)} is neither in the current folder nor in the source "
        f"{printable(source.identity)}. Check the path."
    )


def _detect_encoding(data: bytes) -> str:
    """Return Python's name for the likeliest encoding."""
    import chardet

    found = chardet.detect(data, include_encodings=_LIKELY_ENCODINGS, max_bytes=len(data))
    return codecs.lookup(found["encoding"] or "utf-8").name
