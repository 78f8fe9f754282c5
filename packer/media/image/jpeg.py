"""Decodes part of a JPEG, by handing libjpeg-turbo a smaller JPEG that holds that part.

A JPEG is a series of *segments*, each of which starts with a *marker*: 0xFF and one more byte. The
*frame* segment gives the image's size, and the coded pixels follow the *scan* segment.

Pixels are coded in *units* (MCUs) of 8 to 32 pixels a side, row by row. Each unit depends on the
one before it, unless a *restart marker* lies between them. So any baseline file can stop after a
crop's last row. In a *tiled* file, restart markers cut every row of units at the same places, into
*tiles*. Such a file can be spliced down to the tiles under the crop. And a file that comes with its
`entry_points` can be spliced down to the units under the crop.

Nothing here raises for bad data. Whatever looks unusual gives None, and the caller leaves the
verdict to a full decode.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import simplejpeg

from packer.media.image.decode import JPEG_MAGIC, MAX_PIXELS
from packer.media.image.scan import splice, walk

Span = tuple[int, int]  # the start and the stop of some rows or columns

# The second bytes of markers.
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_FRAMES = (*_SEQUENTIAL_FRAMES, 0xC2)  # the last is progressive
_SCAN = 0xDA
_RESTART_INTERVAL = 0xDD
_APP1 = 0xE1  # EXIF or XMP
_SKIPPED = frozenset((0xC4, 0xDB, 0xFE, *range(0xE0, 0xF0)))  # tables, comments, metadata
_LARGEST_FRACTION = 0.93  # of an image; a larger part is no quicker to decode than the whole
_WIDEST_QUICK_TILE = 32  # pixels; tiles up to this width splice faster than entry points

# Put at the end of a buffer, to show whether the decoder wrote that far.
_SENTINEL = b"\x01\xfe\x02\xfd\x03\xfc\x04\xfb"


class JpegWithEntryPoints(bytes):
    """A JPEG's bytes that carry its entry points, through code that need not know of them."""

    entry_points: bytes

    @classmethod
    def of(cls, data: bytes, entry_points: bytes) -> JpegWithEntryPoints:
        both = cls(data)
        both.entry_points = entry_points
        return both


class JpegHeader(NamedTuple):
    """What a JPEG's header says about where its pixels lie."""

    height: int
    width: int
    channels: int
    unit_height: int
    unit_width: int
    restart_interval: int  # the units between restart markers, or 0 if it has none
    sequential: bool  # one scan holds everything, from top to bottom
    may_have_orientation: bool
    size_offset: int  # where the file states its height and width
    scan_header_offset: int  # where its scan segment starts
    scan_offset: int  # where its coded pixels start

    @property
    def geometry(self) -> walk.GeometryNumbers:
        offsets = self.size_offset, self.scan_header_offset, self.scan_offset
        units = -(-self.height // self.unit_height), -(-self.width // self.unit_width)
        return *offsets, self.restart_interval, *units

    @property
    def tiled(self) -> bool:
        if not self.sequential or not self.restart_interval:
            return False
        units_across = -(-self.width // self.unit_width)
        return units_across % self.restart_interval == 0


def parse(data: bytes) -> JpegHeader | None:
    """Read the header of an 8-bit, Huffman-coded, grey or colour JPEG. Give None for other data."""
    if not data.startswith(JPEG_MAGIC):
        return None
    try:
        return _parse_segments(data)
    except (struct.error, IndexError):  # it ends within the header
        return None


def _parse_segments(data: bytes) -> JpegHeader | None:
    offset = 2
    frame_offset = restart_interval = 0
    has_app1 = False
    while True:
        lead, marker, length = struct.unpack_from(">BBH", data, offset)
        if lead != 0xFF or length < 2:
            return None
        if marker in _SKIPPED:
            has_app1 |= marker == _APP1
        elif marker == _RESTART_INTERVAL:
            (restart_interval,) = struct.unpack_from(">H", data, offset + 4)
        elif marker in _FRAMES and not frame_offset:
            frame_offset = offset
        elif marker == _SCAN and frame_offset:
            break
        else:
            return None
        offset += 2 + length
    channels_in_scan = data[offset + 4]
    scan_offset = offset + 2 + length

    bits, height, width, channels = struct.unpack_from(">BHHB", data, frame_offset + 4)
    if bits != 8 or channels not in (1, 3) or not 0 < height * width <= MAX_PIXELS:
        return None
    unit_height, unit_width = _unit_size(data, frame_offset, channels)
    if not (0 < unit_height <= 32 and 0 < unit_width <= 32 and scan_offset < len(data)):
        return None
    sequential = data[frame_offset + 1] in _SEQUENTIAL_FRAMES and channels_in_scan == channels
    size_offset = frame_offset + 5
    return JpegHeader(
        height,
        width,
        channels,
        unit_height,
        unit_width,
        restart_interval,
        sequential,
        has_app1,
        size_offset,
        offset,
        scan_offset,
    )


def _unit_size(data: bytes, frame_offset: int, channels: int) -> tuple[int, int]:
    """Return a unit's height and width: those of the channel that has most 8x8 blocks in it."""
    if channels == 1:  # a lone channel is never interleaved, whatever it declares
        return 8, 8
    # One byte for each channel: its blocks across in the high four bits, and down in the low four.
    y, cb, cr = struct.unpack_from("xBxxBxxB", data, frame_offset + 10)
    return 8 * max(y & 15, cb & 15, cr & 15), 8 * (max(y, cb, cr) >> 4)


class Part(NamedTuple):
    """Some rows and columns of a JPEG, and how to decode them without the rest."""

    corner: tuple[int, int]  # the row and the column of its first pixel, at the decoded scale
    size: tuple[int, int]  # its height and width in stored pixels
    make_file: Callable[[], bytes | np.ndarray]  # a JPEG of that size; empty if that fails
    stops_early: bool = False  # whether that file has more coded rows than its header states

    def decode(self, colorspace: str, reduce: int) -> np.ndarray | None:
        """Return H x W x C pixels equal to a full decode's, at the scale that was planned.

        `colorspace` is "RGB" or "GRAY".
        """
        file = self.make_file()
        if not len(file):
            return None
        return _decompress(file, *self.size, colorspace, reduce, self.stops_early)


def plan_part(data: bytes, header: JpegHeader, rows: Span, columns: Span, reduce: int = 1) -> Part:
    """Return the quickest part with these rows and columns at 1/`reduce` scale (1, 2, 4 or 8)."""
    top, bottom = _whole_units(rows, reduce, header.unit_height, header.height)
    left, right = _whole_units(columns, reduce, header.unit_width, header.width)
    points = data.entry_points if isinstance(data, JpegWithEntryPoints) else None
    tile_width = header.unit_width * header.restart_interval
    by_tiles = header.tiled and (tile_width <= _WIDEST_QUICK_TILE or not points)
    if by_tiles:
        left, right = left - left % tile_width, min(_round_up(right, tile_width), header.width)

    whole_size = header.height, header.width
    fraction = (bottom - top) * (right - left) / (header.height * header.width)
    if header.sequential and fraction <= _LARGEST_FRACTION:
        if by_tiles or points:
            edges = (top, bottom), (left, right)
            return _spliced_part(data, header, None if by_tiles else points, *edges, reduce)
        if not header.restart_interval and bottom < header.height:
            shortened = partial(_with_height, data, header, bottom)
            return Part((0, 0), (bottom, header.width), shortened, stops_early=True)
    return Part((0, 0), whole_size, lambda: data)


def can_splice(data: bytes, header: JpegHeader, points: bytes) -> bool:
    """Return whether libjpeg-turbo decodes the first unit, spliced out with these entry points."""
    height, width = min(header.unit_height, header.height), min(header.unit_width, header.width)
    part = _spliced_part(data, header, points, (0, height), (0, width), 1)
    return part.decode("RGB", 1) is not None


def _whole_units(span: Span, reduce: int, unit: int, size: int) -> Span:
    """Widen a span of reduced pixels to whole units, in stored pixels, on an axis of `size`."""
    start, stop = span[0] * reduce, span[1] * reduce
    if unit > 8:  # subsampled colour is interpolated from the next pixel on each side
        start, stop = start - reduce, stop + reduce
    stop = min(_round_up(stop, unit), size)
    # libjpeg-turbo does not interpolate in a sliver, and picks its scale from the size.
    min_length = 8 * reduce
    start = max(min(start, stop - min_length), 0)
    stop = min(max(stop, _round_up(min_length, unit)), size)
    return start - start % unit, stop


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _with_height(data: bytes, header: JpegHeader, height: int) -> bytes:
    view, offset = memoryview(data), header.size_offset
    return b"".join((view[:offset], struct.pack(">H", height), view[offset + 2 :]))


def _spliced_part(
    data: bytes, header: JpegHeader, points: bytes | None, rows: Span, columns: Span, reduce: int
) -> Part:
    """Return the part with these edges. They lie between units, or without `points` tiles."""
    (top, bottom), (left, right) = rows, columns
    size = bottom - top, right - left
    unit_rows = top // header.unit_height, -(-bottom // header.unit_height)
    unit_columns = left // header.unit_width, -(-right // header.unit_width)
    arguments = np.frombuffer(data, np.uint8), header.geometry, (*unit_rows, *unit_columns, *size)
    if points is None:
        make_file = partial(splice.splice_tiles, *arguments)
    else:
        numbers = np.frombuffer(points, np.int64, len(points) // 8)
        make_file = partial(splice.splice_units, *arguments, numbers)
    return Part((top // reduce, left // reduce), size, make_file)


def _decompress(
    data: bytes | np.ndarray,
    height: int,
    width: int,
    colorspace: str,
    reduce: int,
    stops_early: bool,
) -> np.ndarray | None:
    """Decode a JPEG of this size at 1/`reduce` scale. Return None if the decoder complains.

    `stops_early` says that it has more rows of coded pixels than its header states.
    """
    if reduce > 1 and max(height, width) < 8:  # several scales give the same size
        return None
    height, width = -(-height // reduce), -(-width // reduce)
    shape = (height, width, 1 if colorspace == "GRAY" else len(colorspace))
    pixels = np.empty(shape, np.uint8)
    if stops_early:
        last_bytes = pixels.reshape(-1).data[-len(_SENTINEL) :]
        last_bytes[:] = sentinel = _SENTINEL[: len(last_bytes)]
    try:
        decoded = simplejpeg.decode_jpeg(
            data, colorspace, min_height=height, min_width=width, buffer=pixels
        )
    except ValueError as error:
        # The rows below the stop are left over. That is noticed after the last pixel is
        # written, and only the first complaint is reported, so nothing else was wrong.
        expected = stops_early and str(error).endswith("extraneous bytes before marker 0xd9")
        return pixels if expected and last_bytes != sentinel else None
    except KeyError:  # a chroma layout that simplejpeg has no name for
        return None
    return pixels if decoded.shape == shape else None
