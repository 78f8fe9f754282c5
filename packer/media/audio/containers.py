"""Looks at the structure of WAV, AIFF and Ogg files, for what libsndfile passes over in silence.

It plays what there is of a file that is cut short, and only the first stream of a *chained* Ogg
file, which is several whole files one after another, as a recording of web radio is.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

OGG_MAGIC = b"OggS"

_UNKNOWN_SIZE = 0x7F000000  # programs that write to a pipe leave about this size, or more
_PAGE_HEADER_SIZE = 27
_BEGINS_STREAM, _ENDS_STREAM = 2, 4


class _OggPage(NamedTuple):
    start: int
    end: int
    flags: int


def is_cut(data: bytes) -> bool:
    """Return whether a file is shorter than its own structure says."""
    if data.startswith(b"RIFF"):
        return _has_cut_chunk(data, b"data", "little")
    if data.startswith(b"FORM"):
        return _has_cut_chunk(data, b"SSND", "big")
    if data.startswith(OGG_MAGIC):
        pages = list(_ogg_pages(data))
        return not pages or pages[-1].end > len(data) or not pages[-1].flags & _ENDS_STREAM
    return False


def ogg_streams(data: bytes) -> list[bytes]:
    """Divide an Ogg file where a new stream begins after the pages of an earlier one."""
    starts = [
        page.start
        for previous, page in pairwise(_ogg_pages(data))
        if page.flags & _BEGINS_STREAM and not previous.flags & _BEGINS_STREAM
    ]
    return [data[start:end] for start, end in pairwise([0, *starts, len(data)])]


def _has_cut_chunk(data: bytes, name: bytes, byte_order: Literal["little", "big"]) -> bool:
    chunk = 12
    while chunk + 8 <= len(data):
        size = int.from_bytes(data[chunk + 4 : chunk + 8], byte_order)
        if data[chunk : chunk + 4] == name:
            return len(data) - chunk < size < _UNKNOWN_SIZE
        chunk += 8 + size + size % 2
    return False


def _ogg_pages(data: bytes) -> Iterator[_OggPage]:
    start = 0
    while data[start : start + 4] == OGG_MAGIC and start + _PAGE_HEADER_SIZE <= len(data):
        sizes_start = start + _PAGE_HEADER_SIZE
        sizes_end = sizes_start + data[sizes_start - 1]  # it has a size for each of its segments
        end = sizes_end + sum(data[sizes_start:sizes_end])
        yield _OggPage(start, end, flags=data[start + 5])
        start = end
