"""Collects the bytes of one shard's samples, from the source and from older shards."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, repeat
from typing import cast

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.errors import BadSample, DamagedPack, NeedsExtra, Unreadable
from packer.base.limits import OverLimit
from packer.base.problems import Outcome, Problem, rest_of_sample
from packer.base.progress import advance
from packer.base.system.shortages import has_memory_for_threads, memory_caps
from packer.base.text import decode_path
from packer.builder.encode import FieldEncoder
from packer.builder.plan.groups import cut
from packer.builder.write.boxes import remark_on_boxes
from packer.builder.write.image_sizes import image_fields
from packer.builder.write.indexes import SizePolicy
from packer.builder.write.masks import MaskCheck
from packer.builder.write.task import ShardTask
from packer.layout.listing import UNREAD
from packer.media.image import entry_points
from packer.media.image.size import ImageSize, size_of, sizes_of
from packer.media.kind import UNMEASURED
from packer.pack import formats, index, labels
from packer.pack.index import Rows
from packer.pack.reading.columns import ColumnReader
from packer.sources import prefetch

_CHUNK_BYTES, _CHUNK_SAMPLES = 4 << 20, 512
_WORTH_THREADS = 16_000  # bytes per sample; below this, threads only compete for the interpreter

Member = tuple[str, bytes]  # what follows the key in its name, and its bytes


class SampleCollector:
    """Yields a task's samples for a format to write, holding only a chunk of them in memory.

    The public attributes are complete once `samples` is exhausted.
    """

    def __init__(self, task: ShardTask) -> None:
        fields, options = task.settings.fields, task.settings.options
        self._task = task
        columns = {column.source: column.name for column in task.settings.entry_points.columns}
        self._encoders = [
            FieldEncoder(field, options, len(fields) == 1, field.name in columns)
            for field in fields
        ]
        self._old_entry_points = {
            i: ColumnReader(task.copy_from, columns[field.name], i)
            for i, field in enumerate(fields)
            if field.name in columns and task.copy_from.shards
        }
        self._sized_fields = [] if task.settings.sizes is SizePolicy.NONE else image_fields(fields)
        # Of re-encoded images, by sample and field, until they are in the rows.
        self._source_sizes: dict[tuple[int, int], ImageSize] = {}
        self._masks = MaskCheck(fields)
        self._checks_masks = bool(self._masks.mask_fields) and options.check == "decode"
        self.metadata = task.metadata if any(task.metadata or ()) else None  # if a sample has some
        keys = index.hash_pairs(task.paths[0])
        self.rows = Rows.blank(keys, task.class_ids, len(fields))  # without their offsets
        self.packed = np.ones(len(keys), bool)  # False for a sample that was skipped
        self.opened = np.zeros(task.sizes.shape, bool)
        self.stamps = task.stamps.copy()  # as the files were when they were read
        self.suffixes: set[str] = set()  # of the members' names
        self.problems: list[Problem] = []

    def samples(self) -> Iterator[formats.Sample]:
        sizes = self._task.sizes.sum(axis=1)
        at_least = _CHUNK_BYTES // _CHUNK_SAMPLES
        chunks = cut(np.arange(len(sizes)), np.maximum(sizes, at_least), _CHUNK_BYTES)
        threads = self._task.settings.threads if sizes.mean() > _WORTH_THREADS else 1
        if not has_memory_for_threads(threads):
            threads = 1
        for first in range(0, len(chunks), threads):
            some = chunks[first : first + threads]
            for samples in map(self._chunk, some) if threads == 1 else self._in_threads(some):
                yield from samples
            self._task.copy_from.drop_pages()
            advance(sum(map(len, some)))

    def _in_threads(self, chunks: list[np.ndarray]) -> list[list[formats.Sample]]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(len(chunks)) as threads:
            return list(threads.map(self._chunk, chunks))

    def _chunk(self, chunk: np.ndarray) -> list[formats.Sample]:
        """Return the samples at these consecutive positions, without those that are skipped."""
        task, part = self._task, slice(int(chunk[0]), int(chunk[-1]) + 1)
        columns = [self._members(chunk, part, field) for field in range(len(self._encoders))]
        if self._checks_masks:
            self._check_masks(chunk, columns)
        if self.metadata:
            suffix = formats.METADATA_EXTENSION
            columns.append([(suffix, entry) if entry else None for entry in self.metadata[part]])
        keys = index.key_names(self.rows.keys[part])
        samples = zip(keys, labels.class_ids_or_none(task.class_ids[part]), zip(*columns))
        return list(compress(samples, self.packed[part].tolist()))

    def _check_masks(self, chunk: np.ndarray, columns: list[list[Member | None]]) -> None:
        for field in self._masks.mask_fields:
            for i, image, mask in zip(chunk.tolist(), columns[0], columns[field]):
                is_new = self.packed[i] and self.opened[i, [0, field]].any()
                if not (is_new and image and mask):
                    continue
                if remark := self._masks.remark(i, field, image[1], mask[1]):
                    path = decode_path(self._task.paths[field][i])
                    self.problems.append(Problem(path, Outcome.SUSPECT, remark))

    def _check_boxes(self, sample: int, path: bytes, image: bytes) -> None:
        if self.metadata and (remark := remark_on_boxes(image, self.metadata[sample])):
            self.problems.append(Problem(decode_path(path), Outcome.SUSPECT, remark))

    def _members(self, chunk: np.ndarray, part: slice, field: int) -> list[Member | None]:
        """Return one field of a chunk's samples, with None where a sample has no usable file."""
        paths = self._task.paths[field][part].tolist()
        needed = (self._task.paths[field][part].lengths() > 0) & self.packed[part]
        contents = self._copy(chunk[needed & ~self._task.changed[part, field]], field)
        needed[np.fromiter(contents, np.int64) - part.start] = False
        contents |= self._read(chunk[needed], list(compress(paths, needed.tolist())), field)
        if field in self._sized_fields:
            self._note_sizes(contents, field)

        encoder = self._encoders[field]
        stored = map(contents.get, range(part.start, part.stop))
        if len(contents) == len(paths) and (suffix := encoder.shared_suffix(paths)):
            self.suffixes.add(suffix)
            return list(zip(repeat(suffix), cast(Iterator[bytes], stored)))
        suffix_of, files = encoder.member_suffix, zip(paths, stored)
        members = [None if data is None else (suffix_of(path, data), data) for path, data in files]
        self.suffixes.update({member[0] for member in members if member})
        return members

    def _note_sizes(self, images: dict[int, bytes], field: int) -> None:
        """Put the size of each image into its row, unless that was copied with it."""
        samples = np.fromiter(images, np.int64, len(images))
        rows = self.rows[samples]
        # A re-encoded copy may have been shrunk. If it came without a size, an upgrade finds that.
        is_original = rows.source_hashes(field) == rows.checksums(field)
        was_read = self.opened[samples, field] & (self.stamps[samples, field] != UNREAD)
        samples = samples[~rows.has_image_size(field) & (is_original | was_read)]
        sizes = sizes_of(map(images.__getitem__, samples.tolist()))
        if self._encoders[field].recodes:
            for at, i in enumerate(samples.tolist()):
                width, height, _ = self._source_sizes.pop((i, field), sizes[at])
                sizes[at] = width, height, sizes[at][2]
        all_alike = bool(sizes) and sizes.count(sizes[0]) == len(sizes)
        self.rows.set_image_sizes(samples, field, sizes[:1] if all_alike else sizes)

    def _copy(self, samples: np.ndarray, field: int) -> dict[int, bytes]:
        """Return, by sample, the files that older shards hold undamaged."""
        reader, old_ids = self._task.copy_from, self._task.old_ids
        samples = samples[old_ids[samples] >= 0]
        if not len(samples):
            return {}
        try:
            old_rows = reader.locate(old_ids[samples])
            contents = reader.read(old_rows, field)
        except DamagedPack:
            if len(samples) == 1:
                return {}
            singly = (self._copy(sample, field) for sample in samples[:, None])
            return {i: data for copied in singly for i, data in copied.items()}
        self.rows.copy_files(samples, field, reader.with_image_sizes(old_rows))
        if column := self._old_entry_points.get(field):
            with suppress(DamagedPack):  # they will be computed again
                if self._task.settings.entry_points.unusable.isdisjoint(column.shards.shards):
                    contents = list(map(entry_points.attached, contents, column.read(old_rows)))
                    column.shards.drop_pages()
        return {i: data for i, data in zip(samples.tolist(), contents) if data is not None}

    def _read(self, samples: np.ndarray, paths: list[bytes], field: int) -> dict[int, bytes]:
        """Read and encode files from the source. Return, by sample, the bytes to store."""
        task, encoder = self._task, self._encoders[field]
        read, encode = task.settings.source.read, None if encoder.does_nothing else encoder.encode
        self.opened[samples, field] = True
        prefetch(task.settings.source, paths)

        contents: dict[int, bytes] = {}
        plain: dict[int, bytes] = {}  # the files that are stored as they are, and not measured
        encoded, files = [], []
        sizes, stamps = task.sizes[samples, field].tolist(), task.stamps[samples, field].tolist()
        for i, path, size, listed_stamp in zip(samples.tolist(), paths, sizes, stamps):
            try:
                data, stamp = read(path, size, listed_stamp)
                if stamp != listed_stamp:
                    self.stamps[i, field] = stamp
                stored, measurement = encode(data) if encode else (data, UNMEASURED)
            except Unreadable as error:
                contents |= self._keep_old_copy(i, field, str(error))
            except BadSample as error:
                final_stamp = stamp if _may_skip_next_time(error) else 0
                self._skip(i, Problem(decode_path(path), Outcome.BAD, str(error), final_stamp))
            else:
                if self._checks_masks:
                    self._masks.note_source_file(i, field, data)
                if task.settings.fields[field].has_boxes:
                    self._check_boxes(i, path, data)
                if stored is data and measurement is UNMEASURED:
                    plain[i] = data
                    continue
                if encoder.recodes and field in self._sized_fields:
                    self._source_sizes[i, field] = size_of(data)
                if remark := measurement.remark:
                    self.problems.append(Problem(decode_path(path), Outcome.SUSPECT, remark))
                contents[i], checksum = stored, xxh3_64_intdigest(stored)
                source_hash = checksum if stored is data else xxh3_64_intdigest(data)
                extent = index.measured_extent(measurement)
                encoded.append(i)
                files.append((len(stored), checksum, source_hash, extent))
        if encoded:
            self.rows.set_files(encoded, field, files)
        self._record_plain(plain, field)
        return contents | plain

    def _record_plain(self, files: dict[int, bytes], field: int) -> None:
        """Put files into their samples' rows, all at once, if each is its source's own bytes."""
        sizes = np.fromiter(map(len, files.values()), np.uint64, len(files))
        checksums = np.fromiter(map(xxh3_64_intdigest, files.values()), np.uint64, len(files))
        columns = np.column_stack([sizes, checksums, checksums, np.zeros_like(sizes)])
        self.rows.set_files(np.fromiter(files, np.int64, len(files)), field, columns)

    def _keep_old_copy(self, sample: int, field: int, reason: str) -> dict[int, bytes]:
        """Return the packed copy of a file that cannot be read. Without one, skip its sample."""
        path = decode_path(self._task.paths[field][sample])
        self.stamps[sample, field] = UNREAD
        copied = self._copy(np.array([sample]), field)
        if copied:
            self.problems.append(Problem(path, Outcome.OUTDATED, reason))
        else:
            self._skip(sample, Problem(path, Outcome.UNREADABLE, reason))
        return copied

    def _skip(self, sample: int, cause: Problem) -> None:
        self.packed[sample] = False
        paths = [column[sample] for column in self._task.paths]
        self.problems.extend([cause, *rest_of_sample(paths, cause)])


def _may_skip_next_time(error: BadSample) -> bool:
    """Return whether later builds may skip a bad file unread, as long as it does not change.

    A higher limit or an extra would let some files in. And under a cap on memory, a decoder may
    have called a good file broken, without any sign of the real cause.
    """
    return not isinstance(error, OverLimit | NeedsExtra) and not memory_caps()
