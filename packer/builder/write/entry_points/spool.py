"""Keeps the entry points of a shard's samples while the shard is written, and then stores them."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from packer.base.text.texts import Texts
from packer.builder.write.columns import ColumnSamples, write_column
from packer.builder.write.task import WriteSettings
from packer.media.image import entry_points
from packer.pack import formats
from packer.pack.index import Rows
from packer.pack.snapshot import Column, ColumnShard

_ABSENT = -1  # in place of a length, for a sample that lacks the field


class EntryPointSpool:
    """One column's values for one shard. They wait in a file, since a shard can be of any size."""

    def __init__(self, settings: WriteSettings, column: Column, file: BinaryIO) -> None:
        self._settings, self._column, self._file = settings, column, file
        self._field = [field.name for field in settings.fields].index(column.source)
        self._lengths = array("q")

    def collect_from(self, samples: Iterable[formats.Sample]) -> Iterator[formats.Sample]:
        """Pass the samples on, and keep the entry points of each."""
        for sample in samples:
            member = sample[2][self._field]
            points = None if member is None else entry_points.of(member[1])
            self._lengths.append(_ABSENT if points is None else self._file.write(points))
            yield sample

    def store(self, rows: Rows, paths: Texts) -> ColumnShard | None:
        """Store the values of the samples that have passed, unless none has any entry points.

        The pack may turn out to need no such column, and should then be left with no file of it.
        """
        if not self._file.tell():
            return None
        self._file.seek(0)
        values = (None if n == _ABSENT else self._file.read(n) for n in self._lengths)
        samples = ColumnSamples(rows.keys, paths, rows.checksums(self._field))
        store, names, options = self._settings.store, self._settings.names, self._settings.options
        return write_column(store, names, options.format, self._column, samples, values)
