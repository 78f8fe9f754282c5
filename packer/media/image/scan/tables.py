"""Reads a JPEG's Huffman tables, and which of them each block of a unit uses.

A table is stored as its id, the number of codes of each length from 1 to 16, and the codes'
*symbols*. A DC symbol is the *size*, in bits, of the difference that follows the code. An AC symbol
is a run of zeros in its high four bits, and the size of the next value in its low four.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer.base.system.compiled import inner_kernel
from packer.media.image.scan.bits import leading

HUFFMAN_TABLES = 0xC4  # the second byte of their segment's marker
DC_TABLES = 4  # numbered from 0. We number the AC tables after them.
DC_SIZES = 12  # that 8-bit samples need
LONGEST_CODE = 16
TABLE_HEADER = 1 + LONGEST_CODE  # the bytes before its symbols
BLOCK_VALUES = 64

_TABLES = 2 * DC_TABLES
_MOST_BLOCKS = 10  # in a unit
_PEEKED = 11  # bits; a code up to this length is found with one lookup
_SIXTEEN_ZEROS = 0xF0  # the one AC symbol without a value that does not end its block

# A *step* says what to do on meeting a code. Its low byte counts the bits of the code and its
# value. The next is a DC value's size, or how many AC values are passed. The third is the length of
# the code alone.
NO_SUCH_CODE = 2 * BLOCK_VALUES << 8


class Tables(NamedTuple):
    """How the units of one scan are coded. All but `blocks` have a row for each table."""

    blocks: np.ndarray  # for each block of a unit: its channel, its DC table and its AC table
    offsets: np.ndarray  # where the file defines the table, or 0 if no block uses it
    steps: np.ndarray  # of all codes, in ascending order
    code_stops: np.ndarray  # by length: the last code, plus one
    step_stops: np.ndarray  # by length: the position in `steps` after that code's
    # By the next `_PEEKED` bits: the step of the code that they start with, or 0 if it is longer.
    quick_steps: np.ndarray
    # Likewise, the sum of the steps of two AC codes where both are that short. Its third byte is
    # how many values the first passes. This halves the lookups, each of which waits for the last.
    double_steps: np.ndarray


@inner_kernel(allocates=True)
def read_tables(data: np.ndarray, size_offset: int, scan_header_offset: int) -> Tables:
    """Read the header of a JPEG. The result has no `blocks` if anything in it is unusual."""
    blocks = np.empty((_MOST_BLOCKS, 3), np.int64)
    count = _list_blocks(data[size_offset + 4 :], data[scan_header_offset + 4 :], blocks)
    defined_at, offsets = np.zeros(_TABLES, np.int64), np.zeros(_TABLES, np.int64)
    if not _find_tables(data[:scan_header_offset], defined_at):
        count = 0
    steps = np.empty((_TABLES, 256), np.int32)
    code_stops = np.empty((_TABLES, 1 + LONGEST_CODE), np.int32)
    step_stops = np.empty((_TABLES, 1 + LONGEST_CODE), np.int32)
    quick = np.empty((_TABLES, 1 << _PEEKED), np.int32)
    double = np.empty((_TABLES, 1 << _PEEKED), np.int32)
    for block in range(count):
        offsets[blocks[block, 1]] = offsets[blocks[block, 2]] = 1
    for table in range(_TABLES):
        if offsets[table]:
            offsets[table] = defined_at[table]
            rows = steps[table], code_stops[table], step_stops[table], quick[table]
            if not defined_at[table] or not _read_table(data[offsets[table] :], *rows):
                count = 0
            elif table >= DC_TABLES:
                _add_second_steps(quick[table], double[table])
    return Tables(blocks[:count], offsets, steps, code_stops, step_stops, quick, double)


@inner_kernel
def look_up(tables: Tables, table: int, word: int) -> int:
    """Return the step for the code with which a word starts."""
    step: int = tables.quick_steps[table, leading(word, _PEEKED)]
    length = _PEEKED
    while not step:
        length += 1
        if length > LONGEST_CODE:
            return NO_SUCH_CODE
        before_stop = tables.code_stops[table, length] - leading(word, length)
        if before_stop > 0:
            step = tables.steps[table, tables.step_stops[table, length] - before_stop]
    return step


@inner_kernel
def look_up_ac(tables: Tables, table: int, word: int, passed: int) -> int:
    """Return the step for the next one or two AC codes of a block that has `passed` values."""
    step: int = tables.double_steps[table, leading(word, _PEEKED)]
    if step and passed + (step >> 16) < BLOCK_VALUES:
        return step
    return look_up(tables, table, word)


@inner_kernel
def _list_blocks(frame: np.ndarray, scan: np.ndarray, blocks: np.ndarray) -> int:
    """Fill `Tables.blocks` and count them. Give 0 unless the scan has all channels, in order.

    `frame` and `scan` start at the number of channels in those segments.
    """
    channels = frame[0] if len(frame) else 0
    if channels > 3 or min(len(frame), len(scan)) < 1 + 3 * channels:
        return 0
    count = 0
    for channel in range(channels):
        channel_id, sampling = frame[1 + 3 * channel], frame[2 + 3 * channel]
        id_in_scan, table_ids = scan[1 + 2 * channel], scan[2 + 2 * channel]
        dc_table, ac_table = table_ids >> 4, table_ids & 15
        if id_in_scan != channel_id or max(dc_table, ac_table) >= DC_TABLES:
            return 0
        for earlier in range(channel):
            if frame[1 + 3 * earlier] == channel_id:
                return 0
        own_blocks = 1 if channels == 1 else (sampling >> 4) * (sampling & 15)
        if not 0 < own_blocks <= _MOST_BLOCKS - count:
            return 0
        for _ in range(own_blocks):
            blocks[count, 0] = channel
            blocks[count, 1] = dc_table
            blocks[count, 2] = DC_TABLES + ac_table
            count += 1
    return count


@inner_kernel
def _find_tables(header: np.ndarray, offsets: np.ndarray) -> bool:
    """Note the offset of each table's last definition. Return whether all lie within `header`."""
    segment = 2
    while segment + 4 <= len(header):
        end = segment + 2 + 256 * header[segment + 2] + header[segment + 3]
        offset = segment + 4
        while header[segment + 1] == HUFFMAN_TABLES and offset < end:
            symbols = count_symbols(header[offset:])
            next_offset = offset + TABLE_HEADER + symbols
            if symbols > 256 or next_offset > min(end, len(header)):
                return False
            is_ac, number = header[offset] >> 4, header[offset] & 15
            if is_ac > 1 or number >= DC_TABLES:
                return False
            offsets[is_ac * DC_TABLES + number] = offset
            offset = next_offset
        segment = end
    return True


@inner_kernel
def count_symbols(table: np.ndarray) -> int:
    count = 0
    for length in range(1, min(TABLE_HEADER, len(table))):
        count += table[length]
    return count


@inner_kernel
def _read_table(
    table: np.ndarray,
    steps: np.ndarray,
    code_stops: np.ndarray,
    step_stops: np.ndarray,
    quick_steps: np.ndarray,
) -> bool:
    """Fill a table's rows of `Tables`. Return False if it has more codes than fit their lengths."""
    is_dc = table[0] < DC_TABLES
    code = count = filled = 0
    for length in range(1, LONGEST_CODE + 1):
        code <<= 1
        if code + table[length] >= 1 << length:  # no code may be all ones
            return False
        for _ in range(table[length]):
            step = steps[count] = _step(table[TABLE_HEADER + count], length, is_dc)
            code, count = code + 1, count + 1
            if length <= _PEEKED:
                _fill(quick_steps[filled : code << (_PEEKED - length)], step)
                filled = code << (_PEEKED - length)
        code_stops[length], step_stops[length] = code, count
    _fill(quick_steps[filled:], 0)
    return True


@inner_kernel
def _fill(array: np.ndarray, value: int) -> None:
    for i in range(len(array)):
        array[i] = value


@inner_kernel
def _step(symbol: int, code_length: int, is_dc: bool) -> int:
    zeros, size = symbol >> 4, symbol & 15
    if is_dc:
        return symbol << 8 | (code_length + size) if symbol < DC_SIZES else NO_SUCH_CODE
    passed = zeros + 1 if size or symbol == _SIXTEEN_ZEROS else BLOCK_VALUES
    return code_length << 16 | passed << 8 | (code_length + size)


@inner_kernel
def _add_second_steps(quick_steps: np.ndarray, double_steps: np.ndarray) -> None:
    for peeked in range(1 << _PEEKED):
        first = quick_steps[peeked]
        used, passed = first & 0xFF, first >> 8 & 0xFF
        second = quick_steps[peeked << used & ((1 << _PEEKED) - 1)]
        is_pair = (first != 0) & (passed < BLOCK_VALUES) & (used + (second >> 16) <= _PEEKED)
        double_steps[peeked] = (first & 0xFFFF) + is_pair * ((second & 0xFFFF) + (passed << 16))
