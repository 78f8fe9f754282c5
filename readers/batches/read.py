"""The read stage: gets samples from a pack or an unindexed tar as a `RawBatch` of stored bytes."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from packer import media
from packer.base.errors import BadSample, DamagedPack, UsageError
from packer.base.limits import Limits
from packer.base.problems import Problem
from packer.base.text import decode_path, printable
from packer.media.image import entry_points
from packer.pack import labels
from packer.pack.index import Rows
from packer.sources.tars import samples, schema, stream
from readers.selection.selection import Selection

log = logging.getLogger("readers")


@dataclass(slots=True)
class RawBatch:
    """Some samples as they are stored, by column. Nothing in it says where they came from."""

    # For each field that is read: every sample's bytes, or None where a sample lacks the field.
    files: list[list[Any]]
    # As `packer.pack.labels` reads them, or None. Class ids may be an int64 array.
    labels: np.ndarray | list[Any] | None
    # What only a dict sample has: the columns `path` and `key`, and those of the metadata.
    details: dict[str, list[Any]]


class PackReader:
    """Reads some `fields`, given as positions among its pack's, from one part of a selection.

    Of the `cropped` field only parts will be decoded, so its JPEGs come with their entry points.
    """

    def __init__(
        self, selection: Selection, part: int, fields: Sequence[int], cropped: int | None = None
    ) -> None:
        self.part = selection.parts[part]
        self.fields = fields
        self._cropped = cropped
        self._entry_points = None if cropped is None else self.part.entry_points_of(cropped)
        # The positions of all that is read.
        self.stored_fields = fields if self._entry_points is None else [*fields, self._entry_points]
        self._has_warned = False
        self._metadata_columns = selection.metadata_columns
        self._is_predecoded = bool(self.part.snapshot.options.get("decoded"))
        self._new_class_ids: np.ndarray | None = None
        if selection.new_class_ids is not None and selection.changes_labels_of(part):
            self._new_class_ids = np.array(selection.new_class_ids[part], np.int64)

    def read(self, rows: Rows, details: bool, allow_matrix: bool = False) -> RawBatch:
        """Read and check these samples, or raise `DamagedPack`.

        With `allow_matrix`, the pre-decoded images of the pack's first field, which has no gaps,
        may come as one `raw.FileMatrix`. That spares a `bytes` object for each.
        """
        shards = self.part.shards
        files = []
        for field in self.fields:
            if allow_matrix and self._is_predecoded and field == 0:
                files.append(shards.read_pixels(rows, field))
            elif field == self._cropped:
                files.append(self._with_entry_points(self.part.read(rows, field), rows))
            else:
                files.append(self.part.read(rows, field))
        return self.with_files(files, rows, details)

    def with_files(self, files: list[list[Any]], rows: Rows, details: bool) -> RawBatch:
        """Return the batch of these samples, given the files that have been read for them."""
        return RawBatch(files, self._labels(rows), self._details(rows) if details else {})

    def _with_entry_points(self, files: list[Any], rows: Rows) -> list[Any]:
        """Attach any entry points. Damage to those costs only time, so it is just a warning."""
        if self._entry_points is None:
            return files
        try:
            # In place, so that each copy can take the memory of the file before it.
            for i, points in enumerate(self.part.read(rows, self._entry_points)):
                files[i] = entry_points.attached(files[i], points)
        except DamagedPack as error:
            if not self._has_warned:
                self._has_warned = True
                log.warning("Decoding whole JPEGs, as their entry points are damaged. %s", error)
        return files

    def _labels(self, rows: Rows) -> np.ndarray | list[Any] | None:
        """Return the labels, with the selection's class ids."""
        label_type, new_ids = self.part.label_type, self._new_class_ids
        if label_type is None:
            return None
        if labels.is_class_id(label_type):
            class_ids = rows.class_ids.astype(np.int64)
            return class_ids if new_ids is None else new_ids[class_ids]
        stored = self.part.labels(rows)
        return stored if new_ids is None else labels.renumber(stored, label_type, new_ids.tolist())

    def _details(self, rows: Rows) -> dict[str, list[Any]]:
        details: dict[str, list[Any]] = {"path": self.part.paths(rows), "key": self.part.keys(rows)}
        metadata = self.part.metadata(rows)
        for name in self._metadata_columns:  # in a mix, also those that only other packs have
            details[name] = metadata[name] if name in metadata else [None] * len(rows)
        return details

    def sample_name(self, row: Rows, field: int = 0) -> str:
        """Name one sample in a message, by the path of one of its fields and by its key."""
        is_derived = field >= len(self.part.fields)
        path = self.part.shards.paths(row, 0 if is_derived else field)[0]
        return f"{printable(path)} (key {self.part.keys(row)[0]})"

    def explain_undecodable(self, row: Rows, field: int, error: BadSample) -> str:
        """Return the message for a sample with a file that cannot be decoded."""
        shard = self.part.split.shards[row.shard[0]]
        shard_path = printable(self.part.store.path(shard.names[0]))
        if shard.adopted:
            fix = "`packer build` converts these tars and leaves out such files."
        else:
            fix = "Fix or remove the file and run `packer build` again, with its checks on."
        return f"Cannot decode {self.sample_name(row, field)} in {shard_path}: {error}. {fix}"


class UnindexedReader:
    """Gives each sample of unindexed tars the fields that it would have in a pack.

    `fields` are the positions among the schema's fields of those to read. Each of the
    `fields_of_one_rate` must have the same sample rate in all samples.
    """

    def __init__(
        self, tar_schema: schema.TarSchema, fields: Sequence[int], fields_of_one_rate: Sequence[int]
    ) -> None:
        self._schema = tar_schema
        self._labelled = tar_schema.labelled[""]
        self._fields = fields
        self._fields_of_one_rate = fields_of_one_rate
        self._schemas: dict[tuple[bytes, ...], schema.TarSchema] = {}  # by a sample's extensions
        self._first_rates: dict[int, int] = {}  # by field

    def read(self, sample: stream.Sample, details: bool) -> tuple[RawBatch, list[Any]]:
        """Return a batch of this one sample, and the path of each of its files.

        Raise `BadSample` if it lacks its first field or its label.
        """
        key, members = sample
        class_file = members.get(samples.CLS)
        class_id = samples.class_id(class_file[1]) if class_file else samples.NO_CLASS
        problems: list[Problem] = []
        by_field = self._schema_for(members).members_by_field("", members, class_id, problems)
        if by_field is None or by_field[0] is None:
            raise BadSample(f"Cannot use {printable(problems[0].path)}: {problems[0].reason}.")
        for field in self._fields_of_one_rate:
            if member := by_field[field]:
                self._require_first_rate(field, *member)

        paths, files = [], []
        for field in self._fields:
            path, data = by_field[field] or (None, None)
            paths.append(path)
            files.append([data])
        raw = RawBatch(files, [class_id] if self._labelled else None, {})
        if details:
            raw.details = {"path": [decode_path(by_field[0][0])], "key": [decode_path(key)]}
        return raw, paths

    @staticmethod
    def undecodable(path: bytes, error: BadSample) -> BadSample:
        """Return the error for a file that cannot be decoded, with its name."""
        return BadSample(f"Cannot decode {printable(path)}: {error}.")

    def _require_first_rate(self, field: int, path: bytes, data: bytes) -> None:
        """Without an index, differing sample rates show only when they are met."""
        kind = media.kind_named(self._schema.fields[field].kind)
        try:
            rate = kind.measure(data, Limits()).sample_rate
        except BadSample as error:
            raise self.undecodable(path, error) from None
        first_rate = self._first_rates.setdefault(field, rate)
        if rate != first_rate:
            raise UsageError(
                f"{printable(path)} has audio at {rate} Hz, and earlier samples at "
                f"{first_rate} Hz. Pass sample_rate= to resample it."
            )

    def _schema_for(self, members: stream.Members) -> schema.TarSchema:
        extensions = tuple(members)
        if extensions not in self._schemas:
            self._schemas[extensions] = self._fit_schema(members)
        return self._schemas[extensions]

    def _fit_schema(self, members: stream.Members) -> schema.TarSchema:
        """Return the schema for a sample with these extensions, and warn of those it leaves out.

        An extension that the first samples lacked joins its field, as `png` joins that of `jpg`.
        """
        field_of: dict[bytes, int] = {}
        known_first = sorted(
            members, key=lambda extension: extension not in self._schema.field_numbers
        )
        for extension in known_first:
            field = self._schema.field_for(extension)
            is_label = extension == samples.CLS and self._labelled
            if field is not None and field not in field_of.values():
                field_of[extension] = field
            elif not is_label:
                log.warning(
                    "Leaving out %s and others like it, since the first samples have no such "
                    "field. `packer index` finds every field.",
                    printable(members[extension][0]),
                )
        return replace(self._schema, field_numbers=field_of)
