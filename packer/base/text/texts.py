"""`Texts`: many byte strings in one buffer, so that a million paths need no Python objects."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, overload

import numpy as np

from packer.base.arrays import groups, slices
from packer.base.text.texts_builder import TextsBuilder


@dataclass(frozen=True, eq=False)
class Texts(Sequence[bytes]):
    """A sequence whose text i is `data[starts[i]:ends[i]]`. No text holds a zero byte.

    Looking up a single text is slow. For many, `take` them and loop over the result.
    """

    data: bytes
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[bytes]) -> Texts:
        """Copy texts into a buffer that holds nothing else."""
        builder = TextsBuilder()
        builder.extend(texts)
        return cls.built(builder)

    @classmethod
    def built(cls, builder: TextsBuilder) -> Texts:
        """Return the texts that a builder has collected, without a copy."""
        data, lengths = builder.contents()
        bounds = np.zeros(len(lengths) + 1, np.int64)
        bounds[1:] = lengths
        bounds.cumsum(out=bounds)
        return cls(data, bounds[:-1], bounds[1:])

    @classmethod
    def like(cls, texts: Sequence[bytes]) -> Texts:
        """Like `of`, but without a copy if these are `Texts` already."""
        return texts if isinstance(texts, Texts) else cls.of(texts)

    @classmethod
    def join(cls, parts: Sequence[Texts]) -> Texts:
        """Return the texts of all the parts, in order."""
        shifts = np.cumsum([0, *(len(part.data) for part in parts)])
        starts = np.concatenate([part.starts + shift for part, shift in zip(parts, shifts)])
        ends = np.concatenate([part.ends + shift for part, shift in zip(parts, shifts)])
        return cls(b"".join(part.data for part in parts), starts, ends)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only these texts, and not the rest of a buffer that they share with others."""
        builder = TextsBuilder()
        builder.extend(self)
        return Texts.built, (builder,)

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, which: int) -> bytes: ...

    @overload
    def __getitem__(self, which: slice) -> Texts: ...

    def __getitem__(self, which: int | slice) -> bytes | Texts:
        if isinstance(which, slice):
            return self.take(which)
        return self.data[self.starts.item(which) : self.ends.item(which)]

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(batch.tolist() for batch in self.batches())

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        # The inherited method would look up each text singly.
        return range(len(self))[start:stop][operator.indexOf(self[start:stop], value)]

    def take(self, which: Any) -> Texts:
        """Select texts by a slice, a mask or an array of positions. They share the buffer."""
        return Texts(self.data, self.starts[which], self.ends[which])

    def tolist(self) -> list[bytes]:
        data = self.data
        return [data[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist())]

    def tobytes(self) -> bytes:
        """Return the texts end to end."""
        if len(self) and (self.starts[1:] == self.ends[:-1]).all():
            return self.data[self.starts.item(0) : self.ends.item(-1)]
        return b"".join(self.tolist())

    def batches(self) -> Iterator[Texts]:
        """Yield all the texts in order, a few thousand at a time."""
        return map(self.take, slices(len(self)))

    def span(self) -> tuple[int, int]:
        """Return the start and the end of the part of the buffer in which all these texts lie."""
        return (int(self.starts.min()), int(self.ends.max())) if len(self) else (0, 0)

    def lengths(self) -> np.ndarray:
        lengths: np.ndarray = self.ends - self.starts
        return lengths

    def repeats_previous(self) -> np.ndarray:
        """Return which texts are equal to the one before them."""
        lengths = self.lengths()
        repeats = np.append(False, lengths[1:] == lengths[:-1])[: len(self)]
        for length, some in groups(np.where(repeats, lengths, 0)):
            if length:
                at = np.ndarray(len(self.data) - length + 1, f"S{length}", self.data, strides=(1,))
                repeats[some] = at[self.starts[some]] == at[self.starts[some - 1]]
        return repeats

    def rfind(self, byte: bytes) -> np.ndarray:
        """Return where in the buffer each text has this byte last, or -1 if it has none."""
        start, end = self.span()
        places = np.flatnonzero(np.frombuffer(self.data, np.uint8)[start:end] == ord(byte))
        places = np.append(-1, start + places)
        last = places[places.searchsorted(self.ends) - 1]
        return np.where(last >= self.starts, last, -1)

    def rpartition(self, separator: bytes) -> tuple[Texts, Texts]:
        """Return what comes before and after each text's last `separator`, which is one byte.

        As with `bytes.rpartition`, a text that has none counts as coming after it.
        """
        last = self.rfind(separator)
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
        starts, left = self.starts, self.lengths()  # of the bytes not yet compared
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
