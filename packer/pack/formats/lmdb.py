"""LMDB shards: one file, with the key `<sample key>.<extension>` for each member.

The library does not tell where a value lies in the file, so `_value_offsets` reads that from the
pages of the finished B-tree.
"""

from __future__ import annotations

import errno
import mmap
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from packer.pack.formats import Sample
from packer.storage import map_file

SUFFIX = ".lmdb"

_COMMIT_BYTES = 8 << 20
_PENDING_OVERHEAD = 400  # the memory of a value and its key while they wait for the commit
_NODE_OVERHEAD = 36  # about the bytes that a value's key, header and pointer take in a page

# The layout of a file of LMDB 0.9. A *node* is one entry of a page. Names that end in `_AT` are
# offsets within a meta page, a page of the tree or a node.
_PAGE_HEADER, _NODE_HEADER = 16, 8
_META_PAGE_SIZE_AT, _META_ROOT_AT = 40, 128
_PAGE_FLAGS_AT, _PAGE_POINTERS_END_AT = 10, 12
_NODE_FLAGS_AT, _NODE_KEY_SIZE_AT = 4, 6
_BRANCH_PAGE = 1  # a page's flag: its nodes point at other pages
_OVERFLOW_NODE = 1  # a node's flag: its value has pages of its own


def weigh(sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Estimate each sample's bytes from the pages that its files take."""
    page = mmap.PAGESIZE
    node_sizes = sizes + _NODE_OVERHEAD
    # A value over half a page gets whole pages to itself. Others share a page if they fit, each
    # with the node of a class id beside it.
    on_own_pages = node_sizes + -(sizes + _PAGE_HEADER) % page
    per_page = np.maximum(1, (page - _PAGE_HEADER) // (node_sizes + _NODE_OVERHEAD))
    return np.where(node_sizes > page // 2, on_own_pages, page // per_page).sum(axis=1)


def write(path: str, fields: Sequence[str], samples: Iterable[Sample]) -> np.ndarray:
    """Write a database, and return the offset of each file's value."""
    import lmdb

    try:
        # The map grows with the content, so that a small address space is enough.
        with lmdb.open(
            path, subdir=False, lock=False, sync=False, map_size=1 << 20, mode=0o666, lib_version=0
        ) as env:
            positions = _put_samples(env, samples)
    except lmdb.Error as error:
        # LMDB reports a short write as an I/O error. One more write may tell the reason, such as a
        # quota. If it succeeds, another worker has just freed some of a full disk.
        if error.code == errno.EIO:
            with open(path, "ab") as file:
                file.write(bytes(mmap.PAGESIZE))
        code = errno.ENOSPC if error.code in (errno.EIO, errno.ENOSPC) else error.code
        raise OSError(code, os.strerror(code) if code > 0 else str(error)) from None
    if not positions:
        return np.empty(0, np.int64)
    return _value_offsets(map_file(path))[positions]


def members(path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each member's sample key and bytes."""
    import lmdb

    with lmdb.open(path, subdir=False, readonly=True, lock=False) as env, env.begin() as txn:
        for key, value in txn.cursor():
            yield key.partition(b".")[0].decode(), value


def _put_samples(env: Any, samples: Iterable[Sample]) -> list[int]:
    """Store all members, and return each file's position among the database's sorted keys."""
    positions: list[int] = []
    pending: list[tuple[bytes, bytes]] = []
    pending_bytes = 0
    committed = 0
    for key, class_id, files in samples:
        name, first = key.encode(), committed + len(pending)
        extensions, values = [], []
        for file in files:
            if file:
                extensions.append(file[0])
                values.append(file[1])
                pending_bytes += len(file[1]) + _PENDING_OVERHEAD
        in_key_order, places = _arrangement(class_id is not None, *extensions)
        if class_id is not None:
            values.append(b"%d" % class_id)  # `labels.class_id_file`, without the cost of a call
        for ending, member in in_key_order:
            pending.append((name + ending, values[member]))
        for place in places:
            positions.append(first + place)
        if pending_bytes > _COMMIT_BYTES:
            _commit(env, pending, pending_bytes)
            committed += len(pending)
            pending = []
            pending_bytes = 0
    _commit(env, pending, pending_bytes)
    return positions


@lru_cache(maxsize=1024)
def _arrangement(labelled: bool, *extensions: str) -> tuple[list[tuple[bytes, int]], list[int]]:
    """Sort a sample's members by key. They are its files, and then its class id if it has one.

    Return the ending of each key with its member's number, and the place that each file gets.
    """
    endings = [f".{extension}".encode() for extension in (*extensions, *["cls"] * labelled)]
    in_key_order = sorted((ending, member) for member, ending in enumerate(endings))
    members = [member for _, member in in_key_order]
    return in_key_order, [members.index(file) for file in range(len(extensions))]


def _commit(env: Any, items: list[tuple[bytes, bytes]], size: int) -> None:
    """Append sorted keys and their values, of about `size` bytes, after making room in the map."""
    used = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
    megabytes = (used + 4 * size + (2 << 20)) >> 20
    env.set_mapsize(megabytes << 20)
    with env.begin(write=True) as txn:
        _, added = txn.cursor().putmulti(items, append=True)
    if added != len(items):
        raise RuntimeError("LMDB dropped keys that were out of order")


def _value_offsets(data: mmap.mmap) -> np.ndarray:
    """Return where each value lies in the file, in key order.

    The caller checks every offset against its file's checksum.
    """
    (page_size,) = struct.unpack_from("=I", data, _META_PAGE_SIZE_AT)
    words = np.frombuffer(data, np.uint16)
    nodes = _leaf_nodes(words, _root_page(data, page_size), page_size)
    offsets = nodes + _NODE_HEADER + _numbers_at(words, nodes + _NODE_KEY_SIZE_AT)
    overflowing = np.flatnonzero(_numbers_at(words, nodes + _NODE_FLAGS_AT) & _OVERFLOW_NODE)
    # Such a node holds a page number in place of its value, not always at an even address.
    pointers = np.frombuffer(data, np.uint8)[offsets[overflowing, None] + np.arange(8)]
    offsets[overflowing] = pointers.view(np.int64)[:, 0] * page_size + _PAGE_HEADER
    return offsets


def _root_page(data: mmap.mmap, page_size: int) -> int:
    """Return the number of the root page, from the later of the file's two meta pages."""
    root_by_transaction: dict[int, int] = {}
    for start in (0, page_size):
        root, _last_page, transaction = struct.unpack_from("=QQQ", data, start + _META_ROOT_AT)
        root_by_transaction.setdefault(transaction, root)
    return root_by_transaction[max(root_by_transaction)]


def _leaf_nodes(words: np.ndarray, root: int, page_size: int) -> np.ndarray:
    """Descend the tree a level at a time, and return the offsets of the lowest level's nodes."""
    pages = np.array([root * page_size])
    while True:
        # After its header, a page has a pointer of two bytes to each of its nodes.
        counts = (_numbers_at(words, pages + _PAGE_POINTERS_END_AT) - _PAGE_HEADER) // 2
        page_of_node = pages.repeat(counts)
        slots = np.arange(len(page_of_node)) - (counts.cumsum() - counts).repeat(counts)
        nodes = page_of_node + _numbers_at(words, page_of_node + _PAGE_HEADER + 2 * slots)
        flags = _numbers_at(words, pages[:1] + _PAGE_FLAGS_AT)[0]
        if not flags & _BRANCH_PAGE:
            return nodes
        pages = _numbers_at(words, nodes, length=3) * page_size


def _numbers_at(words: np.ndarray, offsets: np.ndarray, length: int = 1) -> np.ndarray:
    """Return the numbers at these even byte offsets. Each has `length` words, the lowest first."""
    parts = [words[offsets // 2 + i].astype(np.int64) << 16 * i for i in range(length)]
    return sum(parts[1:], parts[0])
