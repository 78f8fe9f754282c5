"""Steps over the units of a scan without decoding them, and notes and uses entry points.

A file's entry points are evenly spaced among its units, and the first is at unit 0. So their number
tells their spacing. Each has 64 bits: the position in its low 31 bits, and then 11 bits for each
channel's last DC value, plus 1024. docs/internals/format.md specifies them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer.base.system.compiled import inner_kernel, kernel
from packer.media.image.scan import bits
from packer.media.image.scan.bits import FAILED
from packer.media.image.scan.tables import (
    BLOCK_VALUES,
    NO_SUCH_CODE,
    Tables,
    look_up,
    look_up_ac,
    read_tables,
)

_POSITION_BITS, _DC_BITS = 31, 11
_DC_LIMIT = 1 << (_DC_BITS - 1)  # no picture has DC values beyond this, to either side
MAX_FILE_BYTES = (1 << _POSITION_BITS) // 8 - 1

# A *cursor* is an array that says where a walk stands, between two units. It has each channel's
# last DC value, and then these. A restart marker at that place has not been passed yet.
UNIT, POSITION = 3, 4
CURSOR_LENGTH = 5


class Geometry(NamedTuple):
    """The numbers from a JPEG's header that the kernels need."""

    size_offset: int
    scan_header_offset: int
    scan_offset: int
    restart_interval: int
    units_down: int
    units_across: int


# The fields of a `Geometry`. Numba takes a plain tuple several times faster than a named one.
GeometryNumbers = tuple[int, int, int, int, int, int]


class Scan(NamedTuple):
    """The unstuffed bits of a scan, or of its first part, with all that it takes to walk them."""

    data: np.ndarray  # has `bits.SLACK` after the last bit
    bit_count: int  # negative if the file is unusual
    restart_interval: int
    restarts: np.ndarray  # where each restart marker was in `data`; 0 beyond its end
    tables: Tables


@inner_kernel(allocates=True)
def open_scan(file: np.ndarray, geometry: Geometry, wanted_bytes: int) -> Scan:
    """Read a JPEG's tables, and at least `wanted_bytes` of its scan unless that ends sooner."""
    tables = read_tables(file, geometry.size_offset, geometry.scan_header_offset)
    units, interval = geometry.units_down * geometry.units_across, geometry.restart_interval
    restarts = np.zeros((units - 1) // interval if interval else 0, np.int64)
    stuffed = file[geometry.scan_offset :]
    data = np.empty(len(stuffed) + bits.SLACK, np.uint8)
    length = bits.unstuff(stuffed, data, wanted_bytes, restarts) if len(tables.blocks) else FAILED
    return Scan(data, 8 * length, interval, restarts, tables)


@kernel
def note_entry_points(file: np.ndarray, numbers: GeometryNumbers, most: int) -> np.ndarray:
    """Return up to `most` entry points of a JPEG, or none unless its whole scan is faultless."""
    geometry = Geometry(*numbers)
    scan = open_scan(file, geometry, len(file))
    units = geometry.units_down * geometry.units_across
    spacing = -(-units // most)
    points = np.empty(-(-units // spacing), np.int64)
    cursor = np.zeros(CURSOR_LENGTH, np.int64)
    for i in range(len(points)):
        point = cursor[POSITION]
        for channel in range(3):
            point |= (cursor[channel] + _DC_LIMIT) << (_POSITION_BITS + channel * _DC_BITS)
        points[i] = point
        if not walk(scan, cursor, min((i + 1) * spacing, units)):
            return points[:0]
    has_bytes_left = scan.bit_count - cursor[POSITION] >= 8
    return points[:0] if has_bytes_left else points


@inner_kernel
def bytes_before(points: np.ndarray, units: int, unit: int) -> int:
    """Return a number of unstuffed bytes within which all units before this one lie."""
    following = -(-unit // -(-units // len(points)))
    if following >= len(points):
        return MAX_FILE_BYTES
    return (_position(points[following]) >> 3) + 2


@inner_kernel
def seek(scan: Scan, points: np.ndarray, units: int, cursor: np.ndarray, unit: int) -> bool:
    """Move a cursor forwards to a unit, from the nearest entry point. Return False on a fault."""
    spacing = -(-units // len(points))
    nearest = min(unit // spacing, len(points) - 1)
    if nearest * spacing > cursor[UNIT]:
        point = points[nearest]
        cursor[UNIT], cursor[POSITION] = nearest * spacing, _position(point)
        for channel in range(3):
            stored = point >> (_POSITION_BITS + channel * _DC_BITS) & (2 * _DC_LIMIT - 1)
            cursor[channel] = stored - _DC_LIMIT
    return walk(scan, cursor, unit)


@inner_kernel
def _position(point: int) -> int:
    return point & ((1 << _POSITION_BITS) - 1)


@inner_kernel
def walk(scan: Scan, cursor: np.ndarray, stop: int) -> bool:
    """Move a cursor over the units before `stop`. Return whether they are faultless."""
    while cursor[UNIT] < stop:
        if not pass_restart(scan, cursor):
            return False
        position = cursor[POSITION]
        for block in range(len(scan.tables.blocks)):
            position = pass_ac(scan, block, pass_dc(scan, block, position, cursor))
        if position == FAILED:
            return False
        cursor[POSITION] = position
        cursor[UNIT] += 1
    return bool(cursor[POSITION] <= scan.bit_count)


@inner_kernel
def pass_restart(scan: Scan, cursor: np.ndarray) -> bool:
    """Pass any restart marker that is due before a cursor's unit. Return False if it is absent."""
    unit, interval = cursor[UNIT], scan.restart_interval
    if not interval or not unit or unit % interval:
        return True
    marker = unit // interval - 1
    if marker >= len(scan.restarts) or scan.restarts[marker] != (cursor[POSITION] + 7) >> 3:
        return False
    cursor[POSITION] = 8 * scan.restarts[marker]
    cursor[0] = cursor[1] = cursor[2] = 0
    return True


@inner_kernel
def pass_dc(scan: Scan, block: int, position: int, cursor: np.ndarray) -> int:
    """Add a block's DC difference to the cursor, and return the position after it or `FAILED`."""
    if not 0 <= position <= scan.bit_count:
        return FAILED
    channel, table = scan.tables.blocks[block, 0], scan.tables.blocks[block, 1]
    word = bits.peek(scan.data, position)
    step = look_up(scan.tables, table, word)
    if step == NO_SUCH_CODE:
        return FAILED
    length, largest = step & 0xFF, (1 << (step >> 8)) - 1
    value = bits.leading(word, length) & largest
    is_negative = 2 * value <= largest  # those are stored as their sum with `largest`
    cursor[channel] += value - is_negative * largest
    return position + length if -_DC_LIMIT <= cursor[channel] < _DC_LIMIT else FAILED


@inner_kernel
def pass_ac(scan: Scan, block: int, position: int) -> int:
    """Return the position after a block's AC values, or `FAILED`."""
    if not 0 <= position <= scan.bit_count:
        return FAILED
    tables, passed = scan.tables, 1
    table = tables.blocks[block, 2] & 7  # which tells the compiler that it is not negative
    while passed < BLOCK_VALUES:
        # A word is sure to hold two steps, and fetching it takes longer than a lookup.
        word = bits.peek(scan.data, position)
        step = look_up_ac(tables, table, word, passed)
        position, passed = position + (step & 0xFF), passed + (step >> 8 & 0xFF)
        if passed < BLOCK_VALUES:
            step = look_up_ac(tables, table, word << (step & 63), passed)
            position, passed = position + (step & 0xFF), passed + (step >> 8 & 0xFF)
    return position if passed < NO_SUCH_CODE >> 8 and position <= scan.bit_count else FAILED
