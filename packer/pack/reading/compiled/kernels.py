"""Kernels that copy a whole batch out of memory maps and check it, in one pass.

Each returns whether all went well. If not, its results are void: `ShardReader` then reads the
batch in its ordinary way, which maps further files or names the damage.

The first arguments say where some ranges of bytes lie: `regions` has the address and the size of
each mapped file, and each range has a position in that table, an offset and a size. Those come from
an index and may be forged, so each range goes through `_address_of` before it is touched.

Small samples in random order mostly wait for memory. So each kernel asks the processor to fetch
later samples while it works on the present one.

Importing this module imports Numba.
"""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numba.types import ExternalFunction, int64, intc, uint8, uint64, uintp, void, voidptr

from packer.base.system.compiled import inner_kernel, kernel
from packer.pack.index import CHECK_SHIFT

_CACHE_LINE = 64
_FILES_AHEAD, _ROWS_AHEAD = 4, 16
_MOST_PREFETCHED = 2048  # bytes of one file; the processor follows a longer copy by itself
_NOWHERE = np.uint64(0)

# With these types, one compiled version takes any array, strided or read-only.
_NUMBERS = types.Array(int64, 1, "A", readonly=True)
_WORDS = types.Array(uint64, 1, "A", readonly=True)
_RANGES = uint64[:, ::1], _NUMBERS, _WORDS, _WORDS
FILES = *_RANGES, _WORDS  # ranges, and their checksums


def _link_checksum(symbol: str) -> Any:
    """Private API of xxhash: its extension exports the C library's functions on most platforms.

    Raise `ImportError` where it does not.
    """
    library = ctypes.CDLL(importlib.import_module("xxhash._xxhash").__file__)
    for name in ("XXH3_64bits_dispatch", "XXH3_64bits"):  # the first picks the widest vectors
        if function := getattr(library, name, None):
            llvmlite.binding.add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
            return ExternalFunction(symbol, uint64(voidptr, uintp))
    raise ImportError("xxhash does not export XXH3_64bits")


_checksum = _link_checksum("packer_xxh3_64bits")
_memcpy = ExternalFunction("memcpy", voidptr(voidptr, voidptr, uintp))

# From Python's C API, for a kernel that holds the GIL. An object is known by its `id`.
_new_bytes = ExternalFunction("PyBytes_FromStringAndSize", uintp(voidptr, uintp))
_contents_of_bytes = ExternalFunction("PyBytes_AsString", voidptr(voidptr))
_set_list_item = ExternalFunction("PyList_SetItem", intc(voidptr, uintp, voidptr))
_clear_error = ExternalFunction("PyErr_Clear", void())


@intrinsic
def _prefetch_line(_: Any, address: Any) -> Any:
    """LLVM's `prefetch` instruction, which Numba does not offer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], context.get_value_type(voidptr))
        # For reading, into the second level of the cache, as data.
        values = [pointer, *(ir.IntType(32)(option) for option in (0, 2, 1))]
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], function_type)
        builder.call(function, values)

    return void(int64), generate


@inner_kernel
def _address_of(regions: np.ndarray, file: int, offset: np.uint64, size: np.uint64) -> np.uint64:
    """Return where a range of a file starts in memory, or `_NOWHERE` unless all of it is there."""
    address, mapped = regions[file, 0], regions[file, 1]
    if offset < mapped and size <= mapped - offset:
        return np.uint64(address + offset)
    return _NOWHERE


@inner_kernel
def _prefetch(address: np.uint64, size: np.uint64) -> None:
    """Start loading a range into the processor's cache. That never faults, at any address."""
    end = np.int64(address) + np.int64(min(size, np.uint64(_MOST_PREFETCHED)))
    for line in range(np.int64(address) & -_CACHE_LINE, end, _CACHE_LINE):
        _prefetch_line(line)


@inner_kernel
def copy_checked(
    regions: np.ndarray,
    files: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    checksums: np.ndarray,
    i: int,
    target: np.ndarray,
) -> bool:
    """Copy range `i` into a contiguous uint8 array of its size, and check the copy."""
    size = np.uint64(len(target))
    later = min(i + _FILES_AHEAD, len(files) - 1)
    _prefetch(regions[files[later], 0] + offsets[later], size)
    address = _address_of(regions, files[i], offsets[i], size)
    if address == _NOWHERE or sizes[i] != size:
        return False
    return bool(_checksum(_memcpy(target.ctypes.data, address, size), size) == checksums[i])


@kernel(signature=(*FILES, uintp), nogil=False)
def copy_to_list(
    regions: np.ndarray,
    files: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    checksums: np.ndarray,
    list_id: int,
) -> bool:
    """Put each range, as `bytes`, into a list with a place for each. An absent file is left out."""
    for i in range(len(files)):
        later = min(i + _FILES_AHEAD, len(files) - 1)
        _prefetch(regions[files[later], 0] + offsets[later], sizes[later])
        if sizes[i] == 0 and checksums[i] == 0:
            continue
        address = _address_of(regions, files[i], offsets[i], sizes[i])
        if address == _NOWHERE:
            return False
        copy = _new_bytes(address, sizes[i])
        if not copy:  # for lack of memory, which the ordinary way reports
            _clear_error()
            return False
        _set_list_item(list_id, i, copy)
        if _checksum(_contents_of_bytes(copy), sizes[i]) != checksums[i]:
            return False
    return True


@kernel(signature=(*FILES, uint8[:, ::1]))
def copy_to_matrix(
    regions: np.ndarray,
    files: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    checksums: np.ndarray,
    matrix: np.ndarray,
) -> bool:
    """Copy each range into a row of a matrix, which it must fill exactly."""
    for i in range(len(matrix)):
        if not copy_checked(regions, files, offsets, sizes, checksums, i, matrix[i]):
            return False
    return True


@kernel(signature=(*_RANGES, _NUMBERS, _WORDS, _WORDS, uint64[:, ::1]))
def copy_rows(
    regions: np.ndarray,
    files: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    numbers: np.ndarray,
    salts: np.ndarray,
    factors: np.ndarray,
    table: np.ndarray,
) -> bool:
    """Copy index rows into a table, and check them as `Rows.fail_check` does."""
    words = table.shape[1]
    width = np.uint64(8 * words)
    for i in range(len(table)):
        later = min(i + _ROWS_AHEAD, len(table) - 1)
        _prefetch(regions[files[later], 0] + offsets[later], width)
        address = _address_of(regions, files[i], offsets[i], width)
        if address == _NOWHERE or sizes[i] != width:
            return False
        _memcpy(table.ctypes.data + np.uint64(i) * width, address, width)
        check = salts[i] + np.uint64(numbers[i]) * factors[-1]
        for word in range(words - 1):
            check += (table[i, word] ^ (table[i, word] >> CHECK_SHIFT)) * factors[word]
        if check != table[i, -1]:
            return False
    return True


@kernel(signature=(_NUMBERS, _NUMBERS, int64[::1]))
def find_shards(starts: np.ndarray, ids: np.ndarray, shards: np.ndarray) -> None:
    """Fill `shards` with `starts.searchsorted(ids, "right") - 1`.

    All the binary searches take each step together, so that none waits for its last comparison.
    """
    shards[:] = 0
    candidates = len(starts)
    while candidates > 1:
        half = candidates // 2
        for i in range(len(ids)):
            is_before = (ids[i] - starts[np.uint64(shards[i] + half)]) >> 63  # all ones, or zero
            shards[i] += half & ~is_before
        candidates -= half
