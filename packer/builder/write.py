"""Write one shard and its index, from the source and from older shards."""

from __future__ import annotations

import mmap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_hexdigest

from packer.base.errors import BadSample, DamagedPack, Unreadable
from packer.base.limits import OverLimit
from packer.base.problems import Outcome, Problem
from packer.base.progress import advance
from packer.base.text import decode_path
from packer.builder import plan
from packer.builder.encode import FieldEncoder
from packer.builder.existing import UNREAD
from packer.options import Options
from packer.pack import formats, index
from packer.pack.index import CHECKSUM, EXTENT, LENGTH, OFFSET, ORIGIN
from packer.pack.ledger import Finished, Ledger
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Field, Shard, file_name
from packer.sources import Source, announce
from packer.storage import Store, map_file

_CHUNK_BYTES, _CHUNK_SAMPLES = 4 << 20, 512
_SEAL_BYTES = 16 << 20
_WORTH_THREADS = 16_000  # bytes per sample; below this, threads only fight over the interpreter


@dataclass(frozen=True)
class Job:
    """What all shards of one build share."""

    store: Store
    source: Source
    options: Options
    fields: tuple[Field, ...]
    recipe: str
    generation: int
    repairs: dict[str, str]  # by digest, the names of damaged files that equal bytes replace
    threads: int


@dataclass(frozen=True)
class Task:
    """One shard's samples in key order. Arrays about files are samples x fields."""

    job: Job
    split: str
    slot: int | None
    keys: np.ndarray
    labels: np.ndarray
    paths: list[list[bytes]]  # fields x samples
    metadata: list[bytes]
    sizes: np.ndarray
    stamps: np.ndarray
    changed: np.ndarray  # the files that must come from the source
    donors: ShardReader
    donor: np.ndarray  # each sample's older self in `donors`, or -1


@dataclass
class Written:
    read: np.ndarray  # which of the task's files were opened
    shard: Shard | None = None  # None if every sample was skipped
    skipped: list[Problem] = field(default_factory=list)
    outdated: list[Problem] = field(default_factory=list)  # unreadable, so the old copy stays
    remarks: list[Problem] = field(default_factory=list)  # packed, but odd


def write_shard(task: Task) -> Written:
    job, gathering = task.job, _Gathering(task)
    store, result = job.store, gathering.result
    with store.temporary() as path:
        names = [f.name for f in job.fields] + [formats.METADATA] * gathering.described
        offsets = formats.load(job.options.format).write(path, names, gathering.samples())
        packed = gathering.packed
        if not packed.any():
            return result
        table = gathering.table[packed]
        present = index.columns(table, ORIGIN) != 0
        if gathering.described:  # the index has its own copy of the metadata
            written = np.column_stack(
                [present, np.fromiter(map(bool, task.metadata), bool)[packed]]
            )
            offsets = np.asarray(offsets)[np.nonzero(written)[1] < len(job.fields)].tolist()
        index.columns(table, OFFSET)[present] = offsets
        digest, size = _seal(path, table)
        file = _name(job, digest, formats.SUFFIXES[job.options.format])
        store.put(path, f"shards/{file}")

    descriptions = map(index.describe, zip(*task.paths), task.metadata)
    data = index.encode(
        index.Rows(packed, packed, table), list(compress(descriptions, packed.tolist())), digest
    )
    extensions = tuple(sorted(gathering.extensions))
    its_index = _name(job, xxh3_128_hexdigest(data), "")
    shard = Shard(file, its_index, len(table), size, len(data), extensions, index.rates(table))
    store.write(shard.names[1], data)
    ledger = Ledger(store)
    ledger.note_stamps(shard, gathering.stamps[packed])
    ledger.forget("damaged", shard.file)
    note = Finished(job.recipe, job.generation, task.split, task.slot, shard, result.skipped)
    ledger.note_finished(note)
    result.shard = shard
    return result


def companions(paths: Sequence[bytes], bad: Problem) -> list[Problem]:
    """The other files of a sample that is skipped for one of them."""
    reason = "another file of its sample was skipped"
    return [
        Problem(decode_path(path), Outcome.BAD, reason)
        for path in paths
        if path and decode_path(path) != bad.path
    ]


def _name(job: Job, digest: str, suffix: str) -> str:
    return job.repairs.get(digest, file_name(digest, job.generation, suffix))


def _seal(path: str, table: np.ndarray) -> tuple[str, int]:
    """Check that each field is where the format said, and return the file's digest and size."""
    present = index.columns(table, ORIGIN) != 0
    starts, lengths, sums = (index.columns(table, c)[present] for c in (OFFSET, LENGTH, CHECKSUM))
    digest, ends = xxh3_128(), starts + lengths
    with map_file(path) as data:
        # In pieces, because mapped pages count as this process's memory.
        for at in range(0, len(data), _SEAL_BYTES):
            with memoryview(data) as view:
                digest.update(view[at : at + _SEAL_BYTES])
            here = (starts >= at) & (starts < at + _SEAL_BYTES)
            spans = zip(starts[here].tolist(), ends[here].tolist())
            if [xxh3_64_intdigest(data[a:b]) for a, b in spans] != sums[here].tolist():
                raise DamagedPack(f"{path} does not hold what was written to it. Check the disk.")
            data.madvise(mmap.MADV_DONTNEED)
        return digest.hexdigest(), len(data)


class _Gathering:
    """Fetches a task's files a chunk at a time, and fills in their index rows."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._intakes = [
            FieldEncoder(f, task.job.options, len(task.paths) == 1) for f in task.job.fields
        ]
        self.described = any(task.metadata)
        self.table = np.zeros((len(task.keys), index.width(len(task.paths))), np.uint64)
        self.table[:, :2], self.table[:, index.LABEL] = task.keys, task.labels
        self.stamps = task.stamps.copy()
        self.packed = np.ones(len(task.keys), bool)
        self.extensions: set[str] = set()
        self.result = Written(np.zeros(task.sizes.shape, bool))

    def samples(self) -> Iterator[formats.Sample]:
        task, sizes = self._task, self._task.sizes.sum(axis=1)
        weights = np.maximum(sizes, _CHUNK_BYTES // _CHUNK_SAMPLES)
        chunks = plan.cut(np.arange(len(sizes)), weights, _CHUNK_BYTES)
        threads = task.job.threads if sizes.mean() > _WORTH_THREADS else 1
        for at in range(0, len(chunks), threads):
            some = chunks[at : at + threads]
            for samples in map(self._chunk, some) if threads == 1 else self._together(some):
                yield from samples
            advance(sum(map(len, some)))

    def _together(self, chunks: list[np.ndarray]) -> list[list[formats.Sample]]:
        from concurrent.futures import ThreadPoolExecutor

        # Decoders change the warning filters for a moment, which threads would leave changed.
        with warnings.catch_warnings(), ThreadPoolExecutor(len(chunks)) as threads:
            return list(threads.map(self._chunk, chunks))

    def _chunk(self, chunk: np.ndarray) -> list[formats.Sample]:
        part = slice(int(chunk[0]), int(chunk[-1]) + 1)
        columns = [self._column(chunk, part, field) for field in range(len(self._intakes))]
        if self.described:
            entries = self._task.metadata[part]
            columns.append([(formats.METADATA_EXTENSION, e) if e else None for e in entries])
        labels = [None if n == index.NO_LABEL else n for n in self._task.labels[part].tolist()]
        samples = zip(index.key_names(self._task.keys[part]), labels, zip(*columns))
        return list(compress(samples, self.packed[part].tolist()))

    def _column(self, chunk: np.ndarray, part: slice, field: int) -> list[tuple[str, bytes] | None]:
        task, paths = self._task, self._task.paths[field][part]
        values: dict[int, bytes] = {}
        present = np.fromiter(map(bool, paths), bool) & self.packed[part]
        self._copy(chunk[present & ~task.changed[part, field]], field, values)
        self._read([i for i in chunk[present].tolist() if i not in values], field, values)
        extension = self._intakes[field].member_suffix
        found = zip(paths, map(values.get, range(part.start, part.stop)))
        members = [None if data is None else (extension(path, data), data) for path, data in found]
        self.extensions.update({member[0] for member in members if member})
        return members

    def _copy(self, samples: np.ndarray, field: int, values: dict[int, bytes]) -> None:
        """Take these files from their old shards, unless they are damaged there."""
        donors, at = self._task.donors, index.column(field, OFFSET)
        samples = samples[self._task.donor[samples] >= 0]
        if not len(samples):
            return
        try:
            rows = donors.locate(self._task.donor[samples])
            found = zip(samples.tolist(), donors.read(rows, field))
        except DamagedPack:
            for one in samples[:, None] if len(samples) > 1 else ():
                self._copy(one, field, values)
            return
        values.update({i: data for i, data in found if data is not None})
        self.table[samples, at + LENGTH : at + EXTENT + 1] = rows.table[
            :, at + LENGTH : at + EXTENT + 1
        ]

    def _read(self, samples: list[int], field: int, values: dict[int, bytes]) -> None:
        task, accept, done, cells = self._task, self._intakes[field].encode, [], []
        read, paths = task.job.source.read, task.paths[field]
        self.result.read[samples, field] = True
        announce(task.job.source, map(paths.__getitem__, samples))
        stamps = task.stamps[samples, field].tolist()
        for i, size, stamp in zip(samples, task.sizes[samples, field].tolist(), stamps):
            try:
                data, seen = read(paths[i], size, stamp)
                if seen != stamp:
                    self.stamps[i, field] = seen
                stored, (length, rate, remark) = accept(data)
            except Unreadable as error:
                self._copy(np.array([i]), field, values)
                self.stamps[i, field] = UNREAD
                if i in values:
                    self.result.outdated.append(
                        Problem(decode_path(paths[i]), Outcome.BAD, str(error))
                    )
                else:
                    self._skip(i, Problem(decode_path(paths[i]), Outcome.BAD, str(error)))
            except BadSample as error:
                final = not isinstance(error, OverLimit)
                self._skip(i, Problem(decode_path(paths[i]), Outcome.BAD, str(error), seen * final))
            else:
                if remark:
                    self.result.remarks.append(Problem(decode_path(paths[i]), Outcome.BAD, remark))
                values[i], checksum = stored, xxh3_64_intdigest(stored)
                origin = checksum if stored is data else xxh3_64_intdigest(data)
                done.append(i)
                cells.append((len(stored), checksum, origin, index.extent(length, rate)))
        if done:
            at = index.column(field, OFFSET)
            self.table[done, at + LENGTH : at + EXTENT + 1] = np.array(cells, np.uint64)

    def _skip(self, sample: int, bad: Problem) -> None:
        self.packed[sample] = False
        self.result.skipped.extend([bad, *companions([p[sample] for p in self._task.paths], bad)])
