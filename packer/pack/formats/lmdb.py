"""LMDB shards: one file, with the key `<sample>.<extension>` for each field."""

from __future__ import annotations

import errno
import mmap
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from packer.pack.formats import Sample
from packer.storage import map_file

_COMMIT_BYTES = 8 << 20
_OVERHEAD = 400  # of a value and its key while they wait for the commit
_PAGE_HEADER, _NODE_HEADER = 16, 8
_BRANCH_PAGE, _OVERFLOW_NODE = 1, 1


def weigh(sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    page, node = mmap.PAGESIZE, sizes + 36
    # A value over half a page gets whole pages to itself. Others share a page if they fit.
    own_pages = node + -(sizes + _PAGE_HEADER) % page
    shared = page // np.maximum(1, (page - _PAGE_HEADER) // (node + 36))
    return np.where(node > page // 2, own_pages, shared).sum(axis=1)


def write(path: str, fields: Sequence[str], samples: Iterable[Sample]) -> np.ndarray:
    import lmdb

    places: list[int] = []  # of each member among all the keys
    pending: list[tuple[bytes, bytes]] = []
    stored = size = 0
    try:
        # The map grows with the content, so that a small address space is enough.
        with lmdb.open(
            path, subdir=False, lock=False, sync=False, map_size=1 << 20, mode=0o666, lib_version=0
        ) as env:
            for key, label, members in samples:
                own = [(f"{key}.{m[0]}".encode(), m[1]) for m in members if m]
                items = own if label is None else [*own, (f"{key}.cls".encode(), b"%d" % label)]
                items = sorted(items)
                for item in own:
                    places.append(stored + len(pending) + items.index(item))
                    size += len(item[1]) + _OVERHEAD
                pending += items
                if size > _COMMIT_BYTES:
                    stored += _append(env, pending, size)
                    pending, size = [], 0
            stored += _append(env, pending, size)
    except lmdb.Error as error:
        # LMDB reports a short write, as on a full disk, as an I/O error.
        code = errno.ENOSPC if error.code in (errno.EIO, errno.ENOSPC) else error.code
        raise OSError(code, os.strerror(code) if code > 0 else str(error)) from None
    return _value_offsets(map_file(path))[places] if stored else np.empty(0, np.int64)


def members(path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    import lmdb

    with lmdb.open(path, subdir=False, readonly=True, lock=False) as env, env.begin() as txn:
        for key, value in txn.cursor():
            yield key.partition(b".")[0].decode(), value


def _append(env: Any, items: list[tuple[bytes, bytes]], size: int) -> int:
    used = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
    env.set_mapsize((used + 4 * size + (2 << 20)) >> 20 << 20)
    with env.begin(write=True) as txn:
        _, added = txn.cursor().putmulti(items, append=True)
    if added != len(items):
        raise RuntimeError("LMDB dropped keys that were out of order")
    return len(items)


def _value_offsets(data: mmap.mmap) -> np.ndarray:
    """Walk the B-tree of an engine 0.9 file, a level at a time, to each value in key order.

    The library has no call for this. The caller checks every offset against its checksum.
    """
    words = np.frombuffer(data, np.uint16)

    def number(at: np.ndarray, count: int = 1) -> np.ndarray:
        parts = [words[at // 2 + i].astype(np.int64) << 16 * i for i in range(count)]
        return sum(parts[1:], parts[0])

    (page_size,) = struct.unpack_from("=I", data, 40)
    # Of the two meta pages, the one with the later transaction holds the root.
    metas = [struct.unpack_from("=QQQ", data, page * page_size + 128) for page in (0, 1)]
    pages = np.array([max(metas, key=lambda meta: meta[2])[0] * page_size])
    while True:
        counts = (number(pages + 12) - _PAGE_HEADER) // 2
        page = pages.repeat(counts)
        slot = np.arange(len(page)) - (counts.cumsum() - counts).repeat(counts)
        nodes = page + number(page + _PAGE_HEADER + 2 * slot)
        if not number(pages[:1] + 10)[0] & _BRANCH_PAGE:
            break
        pages = number(nodes, 3) * page_size
    offsets = nodes + _NODE_HEADER + number(nodes + 6)
    large = np.flatnonzero(number(nodes + 4) & _OVERFLOW_NODE)
    # Such a node holds a page number in place of its value, not always at an even address.
    pointers = np.frombuffer(data, np.uint8)[offsets[large, None] + np.arange(8)]
    offsets[large] = pointers.view(np.int64)[:, 0] * page_size + _PAGE_HEADER
    return offsets
