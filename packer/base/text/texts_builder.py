"""`TextsBuilder`. Unlike `Texts` it needs no NumPy, so a scan can run while that is loading."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from io import BytesIO
from itertools import islice

_JOINED_AT_ONCE = 4096


class TextsBuilder:
    """Collects texts one after another. `Texts.built` turns them into `Texts`."""

    def __init__(self) -> None:
        self._data = BytesIO()  # unlike a bytearray, it becomes bytes without a copy
        self._lengths = array("I")

    def __len__(self) -> int:
        return len(self._lengths)

    def append(self, text: bytes) -> None:
        self._lengths.append(self._data.write(text))

    def extend(self, texts: Iterable[bytes] | TextsBuilder) -> None:
        if isinstance(texts, TextsBuilder):
            self._data.write(texts._data.getvalue())
            self._lengths += texts._lengths
            return
        remaining = iter(texts)
        while batch := list(islice(remaining, _JOINED_AT_ONCE)):
            self._data.write(b"".join(batch))
            self._lengths.fromlist(list(map(len, batch)))

    def contents(self) -> tuple[bytes, array[int]]:
        """Return the texts end to end, and the length of each."""
        return self._data.getvalue(), self._lengths
