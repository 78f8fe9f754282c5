"""Joins the units under a crop into a small JPEG, which has the old header and the same pixels.

Tiles are copied whole, with new restart markers. Without tiles, each row of the crop is a *run* of
consecutive units, or several runs if restart markers lie within it. In a run's first unit the DC
differences are coded afresh, since other units now come before it. The rest of the run is copied
bit for bit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer.base.system.compiled import inner_kernel, kernel
from packer.media.image.scan import bits, walk
from packer.media.image.scan.bits import FAILED
from packer.media.image.scan.tables import (
    DC_SIZES,
    DC_TABLES,
    HUFFMAN_TABLES,
    LONGEST_CODE,
    TABLE_HEADER,
    Tables,
    count_symbols,
)
from packer.media.image.scan.walk import POSITION, UNIT, Geometry, GeometryNumbers, Scan

_NO_RESTARTS = np.array([0xFF, 0xDD, 0, 4, 0, 0], np.uint8)  # a segment, which overrules others
_ADDED_HEADER_BYTES = len(_NO_RESTARTS) + DC_TABLES * (4 + TABLE_HEADER + 256)
_GROWTH_PER_RUN = 40  # bytes; ten blocks, each with a DC code and value of up to 27 bits
# libjpeg-turbo takes a slower path through the last bytes of its input, so these follow the image.
_TRAILING_BYTES = 5120


class Box(NamedTuple):
    """The units under a crop, and their size in pixels."""

    top: int
    bottom: int
    left: int
    right: int
    height: int
    width: int


BoxNumbers = tuple[int, int, int, int, int, int]  # its fields; see `GeometryNumbers`


@kernel
def splice_tiles(file: np.ndarray, numbers: GeometryNumbers, box_numbers: BoxNumbers) -> np.ndarray:
    """Return a JPEG of only this box of whole tiles, or no bytes if a marker is out of place."""
    geometry, box = Geometry(*numbers), Box(*box_numbers)
    stuffed, tile = file[geometry.scan_offset :], geometry.restart_interval
    tiles_across = geometry.units_across // tile
    starts = np.zeros(geometry.units_down * tiles_across + 1, np.int64)
    data = np.empty(len(stuffed) + bits.SLACK, np.uint8)
    starts[-1] = bits.unstuff(stuffed, data, len(stuffed), starts[1:-1])
    out = np.empty(len(file) + bits.SLACK + _TRAILING_BYTES, np.uint8)  # a part is no longer
    if starts[-1] == FAILED:
        return out[:0]
    end = _copy_header(file[: geometry.scan_offset], geometry, box, out)
    count = 0
    for row in range(box.top, box.bottom):
        for column in range(box.left // tile, box.right // tile):
            i = row * tiles_across + column
            end = bits.stuff(data, starts[i], starts[i + 1], out, end) + 2
            out[end - 2], out[end - 1] = 0xFF, bits.FIRST_RESTART + (count & 7)
            count += 1
    return out[: _end_image(out, end - 2)]


@kernel
def splice_units(
    file: np.ndarray, numbers: GeometryNumbers, box_numbers: BoxNumbers, points: np.ndarray
) -> np.ndarray:
    """Return a JPEG of only this box, or no bytes if the file or its entry points are faulty."""
    geometry, box = Geometry(*numbers), Box(*box_numbers)
    nothing = np.empty(0, np.uint8)
    if not len(points):
        return nothing
    units = geometry.units_down * geometry.units_across
    last_stop = (box.bottom - 1) * geometry.units_across + box.right
    scan = walk.open_scan(file, geometry, walk.bytes_before(points, units, last_stop))
    if scan.bit_count < 0:
        return nothing

    runs = box.bottom - box.top + len(scan.restarts)
    joined = np.empty(scan.bit_count // 8 + runs * _GROWTH_PER_RUN + 2 * bits.SLACK, np.uint8)
    most_bytes = geometry.scan_offset + _ADDED_HEADER_BYTES + 2 * len(joined) + _TRAILING_BYTES
    out = np.empty(most_bytes, np.uint8)
    dc_codes = np.zeros((DC_TABLES, DC_SIZES, 2), np.int64)
    end = _write_header(file, geometry, scan.tables, box, out, dc_codes)
    if end == FAILED:
        return nothing
    length = _join_runs(scan, geometry, points, box, dc_codes, joined)
    if length == FAILED:
        return nothing
    return out[: _end_image(out, bits.stuff(joined, 0, length, out, end))]


@inner_kernel
def _copy_header(header: np.ndarray, geometry: Geometry, box: Box, out: np.ndarray) -> int:
    """Start a file with some of the old header, but the box's size. Return the offset after it."""
    end, size = bits.append(header, out, 0), geometry.size_offset
    out[size], out[size + 1] = box.height >> 8, box.height & 0xFF
    out[size + 2], out[size + 3] = box.width >> 8, box.width & 0xFF
    return end


@inner_kernel
def _end_image(out: np.ndarray, offset: int) -> int:
    """Write the marker that ends a file. Return its length, with bytes that are never read."""
    out[offset], out[offset + 1] = 0xFF, bits.END_OF_IMAGE
    return offset + 2 + _TRAILING_BYTES


@inner_kernel
def _write_header(
    file: np.ndarray,
    geometry: Geometry,
    tables: Tables,
    box: Box,
    out: np.ndarray,
    dc_codes: np.ndarray,
) -> int:
    """Write the header for joined runs and return its length, or `FAILED`. Fill `dc_codes`."""
    end = _copy_header(file[: geometry.scan_header_offset], geometry, box, out)
    for table in range(DC_TABLES):
        if tables.offsets[table]:
            length = _write_complete_table(file, tables.offsets[table], out[end:], dc_codes[table])
            if length == FAILED:
                return FAILED
            end += length
    end = bits.append(_NO_RESTARTS, out, end)
    return bits.append(file[geometry.scan_header_offset : geometry.scan_offset], out, end)


@inner_kernel
def _write_complete_table(file: np.ndarray, offset: int, out: np.ndarray, codes: np.ndarray) -> int:
    """Write a segment that defines a DC table again, with a code for every size.

    A table that was made for its image lacks the sizes that the image did not need. They get codes
    of the greatest length, after all others, which so stay as they are. `codes` gets each size's
    code and its length. Return the segment's length, or `FAILED` if the table has no room.
    """
    symbols = count_symbols(file[offset:])
    if symbols > 255 - DC_SIZES:
        return FAILED
    end = bits.append(file[offset : offset + TABLE_HEADER + symbols], out, 4)
    code, symbol_offset = 0, offset + TABLE_HEADER
    for length in range(1, LONGEST_CODE + 1):
        code <<= 1
        for size in file[symbol_offset : symbol_offset + file[offset + length]]:
            if size < DC_SIZES:
                codes[size, 0], codes[size, 1] = code, length
            code, symbol_offset = code + 1, symbol_offset + 1
    for size in range(DC_SIZES):
        if not codes[size, 1]:
            codes[size, 0], codes[size, 1] = code, LONGEST_CODE
            out[4 + LONGEST_CODE] += 1
            out[end] = size
            code, end = code + 1, end + 1
    out[0], out[1], out[2], out[3] = 0xFF, HUFFMAN_TABLES, (end - 2) >> 8, (end - 2) & 0xFF
    return end if code < 1 << LONGEST_CODE else FAILED


@inner_kernel(allocates=True)
def _join_runs(
    scan: Scan,
    geometry: Geometry,
    points: np.ndarray,
    box: Box,
    dc_codes: np.ndarray,
    out: np.ndarray,
) -> int:
    """Write the unstuffed scan of the new file, and return its length in bytes or `FAILED`."""
    units, interval = geometry.units_down * geometry.units_across, scan.restart_interval
    room = 8 * (len(out) - bits.SLACK)
    cursor = np.zeros(walk.CURSOR_LENGTH, np.int64)
    last_dc = np.zeros(3, np.int64)  # of each channel in the new file
    written = 0
    for row in range(box.top, box.bottom):
        start = row * geometry.units_across + box.left
        row_stop = start + box.right - box.left
        while start < row_stop:
            stop = min(row_stop, (start // interval + 1) * interval) if interval else row_stop
            if not walk.seek(scan, points, units, cursor, start):
                return FAILED
            written = _recode_unit(scan, cursor, dc_codes, last_dc, out, written, room)
            rest = cursor[POSITION]
            if written == FAILED or not walk.seek(scan, points, units, cursor, stop):
                return FAILED
            if not 0 <= cursor[POSITION] - rest <= room - written:
                return FAILED
            written = bits.copy(scan.data, rest, cursor[POSITION], out, written)
            for channel in range(3):
                last_dc[channel] = cursor[channel]
            start = stop
    return bits.write(out, written, 0x7F, 7) >> 3  # the last byte is filled with ones


@inner_kernel
def _recode_unit(
    scan: Scan,
    cursor: np.ndarray,
    dc_codes: np.ndarray,
    last_dc: np.ndarray,
    out: np.ndarray,
    written: int,
    room: int,
) -> int:
    """Pass one unit, and append it with DC differences from `last_dc`.

    `written` and `room` count the bits of `out`. Return the new `written`, or `FAILED`.
    """
    if not walk.pass_restart(scan, cursor):
        return FAILED
    blocks = scan.tables.blocks
    for block in range(len(blocks)):
        start = walk.pass_dc(scan, block, cursor[POSITION], cursor)
        stop = cursor[POSITION] = walk.pass_ac(scan, block, start)
        if stop == FAILED or written + LONGEST_CODE + DC_SIZES + stop - start > room:
            return FAILED
        channel, table = blocks[block, 0], blocks[block, 1]
        difference = cursor[channel] - last_dc[channel]  # the walk keeps both within 11 bits
        last_dc[channel] = cursor[channel]
        size = 0
        while abs(difference) >> size:
            size += 1
        value = difference if difference >= 0 else difference + (1 << size) - 1
        code, length = dc_codes[table, size, 0], dc_codes[table, size, 1]
        written = bits.write(out, written, code << size | value, length + size)
        written = bits.copy(scan.data, start, stop, out, written)
    cursor[UNIT] += 1
    return written
