"""Reads and writes a scan's bits, most significant first.

In a file, each coded byte 0xFF is followed by a *stuffed* zero, to tell it from a marker. The other
kernels work on the bytes without those zeros and without markers.
"""

from __future__ import annotations

import numpy as np

from packer.base.system.compiled import inner_kernel, vectors
from packer.base.system.compiled.vectors import ArrayArgument, Code, Intrinsic, Value, integer

# The spare bytes at the end of a buffer. A position is checked once for each block, which takes at
# most 64 codes of 31 bits, and bytes are read and written several at a time.
SLACK = 288
FAILED = -1  # in place of a position or a length

FIRST_RESTART = 0xD0  # the second byte of the first of eight markers, which are used in turn
END_OF_IMAGE = 0xD9

_CHUNK = 32


@Intrinsic
def _load_word(code: Code, data: ArrayArgument, offset: Value) -> Value:
    """Return eight bytes as one big-endian number."""
    builder = code.builder
    return builder.bswap(builder.bitcast(vectors.load(code, data, offset, 8), offset.type))


@Intrinsic
def _store_word(code: Code, out: ArrayArgument, offset: Value, word: Value) -> None:
    eight_bytes = code.builder.bitcast(code.builder.bswap(word), vectors.vector_type(8, 8))
    vectors.store(code, out, offset, eight_bytes)


@Intrinsic
def _copy_chunk(code: Code, data: ArrayArgument, at: Value, out: ArrayArgument, to: Value) -> Value:
    """Copy `_CHUNK` bytes, and return how many of them come before the first 0xFF."""
    builder, chunk = code.builder, vectors.load(code, data, at, _CHUNK)
    vectors.store(code, out, to, chunk)
    is_ff = builder.icmp_unsigned("==", chunk, vectors.repeat(code, integer(0xFF, 8), _CHUNK))
    flags = builder.bitcast(is_ff, integer(0, _CHUNK).type)
    return builder.zext(builder.cttz(flags, integer(0, 1)), at.type)


@inner_kernel
def peek(data: np.ndarray, position: int) -> int:
    """Return a word that starts with the bits from `position` on. At least 57 of them are valid."""
    word: int = _load_word(data, position >> 3)
    return word << (position & 7)


@inner_kernel
def leading(word: int, count: int) -> int:
    """Return the number in the first bits of a word. `count` is from 1 to 62."""
    return word >> (64 - count) & ((1 << count) - 1)


@inner_kernel
def write(out: np.ndarray, position: int, value: int, count: int) -> int:
    """Append a number of 1 to 56 bits, and return the position after it."""
    used = position & 7
    kept = out[position >> 3] & (0xFF00 >> used)
    _store_word(out, position >> 3, kept << 56 | value << (64 - used - count))
    return position + count


@inner_kernel
def copy(data: np.ndarray, start: int, stop: int, out: np.ndarray, position: int) -> int:
    """Append a range of bits, and return the position after it."""
    to_next_byte = 8 - (position & 7)
    offset = write(out, position, leading(peek(data, start), to_next_byte), to_next_byte) >> 3
    for source in range(start + to_next_byte, stop, 56):
        _store_word(out, offset, peek(data, source))
        offset += 7
    return position + stop - start


@inner_kernel
def append(data: np.ndarray, out: np.ndarray, offset: int) -> int:
    """Append some bytes, and return the offset after them."""
    rest = out[offset:]
    for i in range(len(data)):
        rest[i] = data[i]
    return offset + len(data)


@inner_kernel
def unstuff(scan: np.ndarray, out: np.ndarray, wanted: int, restarts: np.ndarray) -> int:
    """Copy coded bytes until the image ends or `out` has `wanted` of them. Return how many it has.

    `out` must be as long as `scan`. `restarts` has room for each restart marker that is expected,
    and gets the marker's offset in `out`. Return `FAILED` if a marker is out of place or missing.
    """
    read = written = markers = 0
    while written < wanted:
        if read + _CHUNK < len(scan):
            plain = _copy_chunk(scan, read, out, written)
            if plain == _CHUNK:
                read, written = read + _CHUNK, written + _CHUNK
                continue
            read, written = read + plain, written + plain
        elif read + 2 > len(scan):
            return FAILED
        elif scan[read] != 0xFF:
            out[written] = scan[read]
            read, written = read + 1, written + 1
            continue
        marker = scan[read + 1]
        read += 2
        if marker == 0:
            out[written] = 0xFF
            written += 1
        elif marker == FIRST_RESTART + (markers & 7) and markers < len(restarts):
            restarts[markers] = written
            markers += 1
        else:
            return written if marker == END_OF_IMAGE and markers == len(restarts) else FAILED
    return written


@inner_kernel
def stuff(data: np.ndarray, start: int, stop: int, out: np.ndarray, offset: int) -> int:
    """Append a range of coded bytes as a file holds them, and return the offset after them.

    `out` must have room for twice as many.
    """
    while start < stop:
        plain: int = _copy_chunk(data, start, out, offset)
        if start + plain >= stop:
            return offset + stop - start
        if plain == _CHUNK:
            start, offset = start + _CHUNK, offset + _CHUNK
        else:
            out[offset + plain + 1] = 0
            start, offset = start + plain + 1, offset + plain + 2
    return offset
