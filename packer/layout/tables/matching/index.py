"""Looks texts up among millions, with sorted hashes in place of a dict or a set.

A dict of paths takes about 150 bytes for each, and its lookups cannot be done in bulk.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np

from packer.base.arrays import is_in_sorted, narrow, search_sorted, slices
from packer.base.text.texts import Texts

ABSENT = -1  # no text is equal to the one that was looked up
SEVERAL = -2  # more than one may be

_BATCH = 1 << 15  # texts whose arrays fit into the processor's cache
_FIRST_BYTES = np.array([256**n - 1 for n in range(9)], np.uint64)  # masks, by count of bytes


class TextIndex:
    """Finds the positions of texts. Each hit is confirmed by comparing the bytes.

    An empty text is never found, so it can stand for an entry that is not wanted.
    """

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._hashes = hash_texts(texts)
        self._positions = narrow(self._hashes.argsort())
        self._hashes.sort()

    def find(self, text: bytes) -> list[int]:
        """Return all the positions of one text."""
        if not text:
            return []
        same_hash = self._positions[_places_of(text, self._hashes)].tolist()
        return [i for i in same_hash if self._texts[i] == text]

    def find_all(self, wanted: Texts) -> np.ndarray:
        """Return the one position of each wanted text, or else `ABSENT` or `SEVERAL`."""
        hashes = hash_texts(wanted)
        places = search_sorted(self._hashes, hashes)
        positions = self._positions.take(places, mode="clip")
        positions[~are_equal(self._texts.take(positions), wanted)] = ABSENT
        positions[self._hashes.take(places + 1, mode="wrap") == hashes] = SEVERAL
        positions[wanted.lengths() == 0] = ABSENT
        return positions


class TextFilter:
    """Rules out texts that are not in a collection. Very rarely it lets another text pass."""

    def __init__(self, *parts: Texts) -> None:
        self._hashes = np.concatenate(list(map(hash_texts, parts)))
        self._hashes.sort()

    def may_have(self, text: bytes) -> bool:
        places = _places_of(text, self._hashes)
        return places.stop > places.start

    def may_have_each(self, wanted: Texts) -> np.ndarray:
        return is_in_sorted(self._hashes, hash_texts(wanted))


def are_equal(first: Texts, second: Texts) -> np.ndarray:
    """Return, for each position, whether the two have the same text there."""
    equal = np.asarray(first.lengths() == second.lengths())
    same_length = np.flatnonzero(equal)
    pairs = zip(_words(first.take(same_length)), _words(second.take(same_length)))
    for (which, words), (_, other_words) in pairs:
        equal[same_length[which[words != other_words]]] = False
    return equal


def hash_texts(texts: Texts) -> np.ndarray:
    """Return `hash_text` of each text."""
    hashes = _mix(texts.lengths().astype(np.uint64))
    for which, words in _words(texts):
        hashes[which] = _mix(hashes[which] ^ words)
    return np.asarray(hashes)


def hash_text(text: bytes) -> int:
    """Return a 64-bit hash that NumPy can compute too. It is never stored."""
    result: int = _mix(len(text))
    for start in range(0, len(text), 8):
        result = _mix(result ^ int.from_bytes(text[start : start + 8], "little"))
    return result


def _mix(value: Any) -> Any:
    """Scramble a 64-bit number, or an array of them."""
    value = value * 0x9E3779B97F4A7C15 & 0xFFFFFFFFFFFFFFFF
    return value ^ value >> 32


def _words(texts: Texts) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions of some texts, and the next 8 bytes of each as a number.

    Each text comes once for each of its words, from its start on. The last is filled with zeros.
    """
    data = texts.data.ljust(8)
    word_at = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    for part in slices(len(texts), _BATCH):
        batch = texts[part]
        lengths = batch.lengths()
        for offset in range(0, int(lengths.max()), 8):
            which = np.flatnonzero(lengths > offset)
            starts = batch.starts[which].astype(np.int64) + offset
            # A word that would reach beyond the buffer is read further left, and shifted.
            inside = np.minimum(starts, len(word_at) - 1)
            words = word_at[inside] >> (8 * (starts - inside)).astype(np.uint64)
            yield (
                part.start + which,
                words & _FIRST_BYTES.take(lengths[which] - offset, mode="clip"),
            )


def _places_of(text: bytes, sorted_hashes: np.ndarray) -> slice:
    hashes, wanted = sorted_hashes.data, hash_text(text)  # for one number, `bisect` beats NumPy
    start = bisect_left(hashes, wanted)
    is_there = start < len(hashes) and hashes[start] == wanted
    return slice(start, bisect_right(hashes, wanted, start) if is_there else start)
