"""Decode part of a JPEG by handing libjpeg-turbo a smaller one.

A JPEG codes its pixels in units (MCUs) of 8 to 32 pixels a side, row by row. Each unit
depends on the one before it, unless a restart marker lies between them. So any baseline
file can stop after a crop's last row, and a *tiled* file, whose markers cut every row at
the same places, can be spliced down to the tiles under the crop.

Nothing here raises for bad data. Whatever looks unusual gives None, and the caller
leaves the verdict to a full decode.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np
import simplejpeg

from packer.media.image.decode import JPEG_MAGIC, MAX_PIXELS

Span = tuple[int, int]  # start and stop

_SEQUENTIAL = (0xC0, 0xC1)
_PROGRESSIVE = 0xC2
_SCAN, _RESTART_INTERVAL, _APP1 = 0xDA, 0xDD, 0xE1
_SKIPPED = frozenset((0xC4, 0xDB, 0xFE, *range(0xE0, 0xF0)))  # tables, comments, metadata
_RESTARTS = bytes(range(0xD0, 0xD8))
_END = b"\xd9"
_UNWRITTEN = b"\x01\xfe\x02\xfd\x03\xfc\x04\xfb"


class Layout(NamedTuple):
    """What a JPEG's header says about where its pixels lie."""

    height: int
    width: int
    channels: int
    unit_height: int
    unit_width: int
    interval: int  # units between restart markers, or 0
    sequential: bool  # one scan holds everything, from top to bottom
    may_turn: bool  # has a segment that can hold an orientation
    size_at: int
    scan_at: int

    @property
    def tiled(self) -> bool:
        units = -(-self.width // self.unit_width)
        return self.sequential and self.interval > 0 and units % self.interval == 0


def parse(data: bytes) -> Layout | None:
    """Read the header of an 8-bit, Huffman-coded, grey or colour JPEG."""
    if not data.startswith(JPEG_MAGIC):
        return None
    at, frame_at, interval, may_turn = 2, 0, 0, False
    try:
        while True:
            lead, marker, length = struct.unpack_from(">BBH", data, at)
            if lead != 0xFF or length < 2:
                return None
            if marker in _SKIPPED:
                may_turn |= marker == _APP1
            elif marker == _RESTART_INTERVAL:
                (interval,) = struct.unpack_from(">H", data, at + 4)
            elif not frame_at and (marker in _SEQUENTIAL or marker == _PROGRESSIVE):
                frame_at = at
            elif frame_at and marker == _SCAN:
                break
            else:
                return None
            at += 2 + length
        bits, height, width, channels = struct.unpack_from(">BHHB", data, frame_at + 4)
        if bits != 8 or channels not in (1, 3) or not 0 < height * width <= MAX_PIXELS:
            return None
        down = across = 1  # a lone channel is never interleaved, whatever it declares
        if channels == 3:
            y, cb, cr = struct.unpack_from("xBxxBxxB", data, frame_at + 10)
            down, across = max(y & 15, cb & 15, cr & 15), max(y, cb, cr) >> 4
        sequential = data[frame_at + 1] in _SEQUENTIAL and data[at + 4] == channels
    except (struct.error, IndexError):
        return None
    scan_at = at + 2 + length
    if not (0 < down <= 4 and 0 < across <= 4 and scan_at < len(data)):
        return None
    unit = (8 * down, 8 * across)
    return Layout(
        height, width, channels, *unit, interval, sequential, may_turn, frame_at + 5, scan_at
    )


def decode(
    data: bytes, layout: Layout, rows: Span, columns: Span, colorspace: str, reduce: int = 1
) -> np.ndarray | None:
    """Return these rows and columns of the image at 1/`reduce` scale (1, 2, 4 or 8).

    The pixels equal those of a full decode at that scale.
    """
    top, bottom = _cover(rows, reduce, layout.unit_height, layout.height)
    left, right = 0, layout.width
    part = None
    if layout.tiled:
        tile = layout.unit_width * layout.interval
        left, right = _cover(columns, reduce, layout.unit_width, layout.width)
        left, right = left - left % tile, min(right + -right % tile, layout.width)
        if (bottom - top, right - left) != (layout.height, layout.width):
            part = _splice(data, layout, (top, bottom), (left, right))
    stopped = layout.sequential and not layout.interval and bottom < layout.height
    if stopped:
        top = 0
        part = _resized(memoryview(data), layout, bottom, layout.width)
    elif part is None:
        part, top, bottom, left, right = data, 0, layout.height, 0, layout.width
    pixels = _pixels(part, bottom - top, right - left, colorspace, reduce, stopped)
    if pixels is None:
        return None
    y, x = top // reduce, left // reduce
    return pixels[rows[0] - y : rows[1] - y, columns[0] - x : columns[1] - x]


def _cover(span: Span, reduce: int, unit: int, size: int) -> Span:
    """Widen a span of reduced pixels to whole units, in stored pixels."""
    start, stop = span[0] * reduce, span[1] * reduce
    if unit > 8:  # subsampled colour is interpolated from the next pixel on each side
        start, stop = start - reduce, stop + reduce
    stop = min(stop + -stop % unit, size)
    # libjpeg-turbo does not interpolate in a sliver, and picks its scale from the size.
    start = max(min(start, stop - 8 * reduce), 0)
    stop = min(max(stop, 8 * reduce + -8 * reduce % unit), size)
    return start - start % unit, stop


def _resized(data: memoryview, layout: Layout, height: int, width: int, *rest: memoryview) -> bytes:
    at = layout.size_at
    return b"".join((data[:at], struct.pack(">HH", height, width), data[at + 4 :], *rest))


def _splice(data: bytes, layout: Layout, rows: Span, columns: Span) -> bytes | None:
    """Build the JPEG that holds only these tiles, if every marker is in its place."""
    tile_height, tile_width = layout.unit_height, layout.unit_width * layout.interval
    down, across = -(-layout.height // tile_height), -(-layout.width // tile_width)
    scan = np.frombuffer(data, np.uint8, offset=layout.scan_at)
    # In coded data 0xFF is followed by zero. Anything else is a marker, which ends a tile.
    codes = np.flatnonzero((scan[:-1] == 0xFF) & (scan[1:] != 0))[: down * across]
    codes += 1
    if scan[codes].tobytes() != _markers(down * across):
        return None
    top, bottom = rows[0] // tile_height, -(-rows[1] // tile_height)
    left, right = columns[0] // tile_width, -(-columns[1] // tile_width)
    edges = np.concatenate(((-1,), codes))
    starts = edges[top * across + left : bottom * across : across] + 1
    ends = codes.reshape(down, across)[top:bottom, left:right]
    stops = ends[:, -1] + 1
    coded = scan.copy()
    coded[ends.ravel()] = np.frombuffer(_markers(ends.size), np.uint8)
    view = coded.data
    strips = [view[start:stop] for start, stop in zip(starts.tolist(), stops.tolist())]
    header = memoryview(data)[: layout.scan_at]
    return _resized(header, layout, rows[1] - rows[0], columns[1] - columns[0], *strips)


def _markers(tiles: int) -> bytes:
    """The second byte of the marker after each tile."""
    return (_RESTARTS * (tiles // 8 + 1))[: tiles - 1] + _END


def _pixels(
    data: bytes, height: int, width: int, colorspace: str, reduce: int, stopped: bool
) -> np.ndarray | None:
    if reduce > 1 and max(height, width) < 8:  # several scales give the same size
        return None
    height, width = -(-height // reduce), -(-width // reduce)
    shape = (height, width, 1 if colorspace == "GRAY" else len(colorspace))
    pixels = np.empty(shape, np.uint8)
    end = pixels.reshape(-1).data[-len(_UNWRITTEN) :]
    end[:] = unwritten = _UNWRITTEN[: len(end)]
    try:
        found = simplejpeg.decode_jpeg(
            data, colorspace, min_height=height, min_width=width, buffer=pixels
        )
    except ValueError as error:
        # The rows below the stop are left over. That is noticed after the last pixel is
        # written, and only the first complaint is reported, so nothing else was wrong.
        left_over = stopped and str(error).endswith("extraneous bytes before marker 0xd9")
        return pixels if left_over and end != unwritten else None
    except KeyError:  # a chroma layout that simplejpeg has no name for
        return None
    return pixels if found.shape == shape else None
