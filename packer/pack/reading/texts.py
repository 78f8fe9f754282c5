"""`Texts`: many byte strings in one buffer, so that a million paths need no Python objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Texts(NamedTuple):
    """Text i is `data[starts[i]:ends[i]]`. No text holds a zero byte."""

    data: bytes
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Texts]) -> Texts:
        """Return the texts of all the parts, in order."""
        shifts = np.cumsum([0, *(len(part.data) for part in parts)])
        starts = np.concatenate([part.starts + shift for part, shift in zip(parts, shifts)])
        ends = np.concatenate([part.ends + shift for part, shift in zip(parts, shifts)])
        return cls(b"".join(part.data for part in parts), starts, ends)

    def take(self, which: Any) -> Texts:
        """Select texts by a slice, a mask or an array of positions."""
        return Texts(self.data, self.starts[which], self.ends[which])

    def tolist(self) -> list[bytes]:
        data = self.data
        return [data[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist())]

    def rpartition(self, separator: bytes) -> tuple[Texts, Texts]:
        """Return what comes before and after each text's last `separator`, which is one byte.

        As with `bytes.rpartition`, a text that has none counts as coming after it.
        """
        places = np.append(-1, np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord(separator)))
        last = places[places.searchsorted(self.ends) - 1]
        before = Texts(self.data, self.starts, np.maximum(last, self.starts))
        return before, Texts(self.data, np.maximum(last + 1, self.starts), self.ends)

    def ranks(self, major: np.ndarray) -> np.ndarray:
        """Return how many texts sort before each one: by their `major` numbers, then by bytes.

        Equal ones share a rank. The result can be the `major` of a further sort.
        """
        count = len(major)
        # Each round sorts the texts that are still tied by one number: their rank so far in its
        # high bytes, and their next few bytes in the rest.
        width = (64 - max(count, int(major.max())).bit_length()) // 8
        words = np.ndarray(len(self.data) + 1, ">u8", self.data + bytes(8), strides=(1,))
        keep_first = np.array([2 ** (8 * width) - 2 ** (8 * n) for n in range(width, -1, -1)], "u8")

        ranks = np.zeros(count, np.int64)
        tied, high = np.arange(count), major
        starts, left = self.starts, self.ends - self.starts  # of the bytes not yet compared
        while len(tied):
            following = words[starts] >> np.uint64(64 - 8 * width)
            following &= keep_first[np.minimum(left, width)]
            keys = high.astype(np.uint64) << np.uint64(8 * width) | following
            if (keys[1:] < keys[:-1]).any():
                order = keys.argsort()
                keys, tied, starts, left = keys[order], tied[order], starts[order], left[order]
            old_ranks = ranks[tied]
            first_of_key = _run_starts(keys)
            high = old_ranks + first_of_key - _run_starts(old_ranks)
            ranks[tied] = high

            has_equal = first_of_key != np.arange(len(keys))
            has_equal[:-1] |= has_equal[1:]
            go_on = np.flatnonzero(has_equal & (left >= width))
            tied, high = tied[go_on], high[go_on]
            starts, left = starts[go_on] + width, left[go_on] - width
        return ranks


def _run_starts(values: np.ndarray) -> np.ndarray:
    """Return, for each position, where its run of equal values starts."""
    starts = np.arange(len(values))
    starts[1:] *= values[1:] != values[:-1]
    return np.maximum.accumulate(starts)
