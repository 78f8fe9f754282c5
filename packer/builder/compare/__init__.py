"""Compares the samples that a source should give with those that the pack already holds.

A file whose stamp is the one in the ledger counts as unchanged, and is not opened. Other packed
files are read and hashed, since a new stamp often comes with the same bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from packer.base.errors import Unreadable
from packer.base.problems import Outcome, Problem, Problems, rest_of_sample
from packer.base.progress import advance
from packer.base.text import decode_path, encode_path
from packer.builder.compare.existing import ExistingSamples
from packer.builder.context import BuildContext
from packer.layout.listing import UNREAD
from packer.layout.wanted import SampleFiles, WantedSamples
from packer.pack.changes import SampleTable, find_keys
from packer.sources import Source, prefetch

_FILES_PER_TASK, _BYTES_PER_TASK = 4096, 64 << 20


@dataclass(frozen=True)
class Comparison:
    """How each wanted sample relates to the existing ones.

    The arrays about files are samples x fields.
    """

    wanted: WantedSamples
    existing: ExistingSamples
    match: np.ndarray  # for each sample, the existing one with the same path, or -1
    up_to_date: np.ndarray  # for each sample, whether that one is exactly as it should be
    known_bad: np.ndarray  # for each sample, whether it has a bad file that has not changed
    changed: np.ndarray  # the files that must be read from the source, being new or edited
    opened: np.ndarray  # the files that were read for this comparison
    files: SampleFiles  # the wanted files, with the stamps that they had when they were opened
    table: SampleTable  # the wanted table, with a source hash for each file that the pack has too
    problems: Problems  # those of the earlier steps too


def compare(context: BuildContext, wanted: WantedSamples, existing: ExistingSamples) -> Comparison:
    match = find_keys(wanted.table.keys, existing.table.keys)
    matched = np.flatnonzero(match >= 0)

    def of_match(column: np.ndarray) -> np.ndarray:
        """Return an existing column's value for each wanted sample, or 0 for a new sample."""
        values = np.zeros((len(match), *column.shape[1:]), column.dtype)
        values[matched] = column[match[matched]]
        return values

    trust_stamps = _can_trust_stamps(context, wanted)
    known_bad, skipped = _find_known_bad(wanted.files, existing.known_bad if trust_stamps else ())
    packed_hashes = of_match(existing.table.source_hashes)
    may_differ = (packed_hashes != 0) & ~known_bad[:, None]
    if trust_stamps:
        may_differ &= wanted.files.stamps != of_match(existing.stamps)
    read = hash_files(context, wanted.files, may_differ)

    present = wanted.files.present
    hashes = np.where(read.hashes != 0, read.hashes, packed_hashes * present)
    changed = present & ((packed_hashes == 0) | (hashes != packed_hashes))
    up_to_date = (match >= 0) & ~changed.any(axis=1)
    up_to_date &= wanted.table.class_ids == of_match(existing.table.class_ids)
    up_to_date &= wanted.table.description_hashes == of_match(existing.table.description_hashes)
    return Comparison(
        wanted=wanted,
        existing=existing,
        match=match,
        up_to_date=up_to_date,
        known_bad=known_bad,
        changed=changed,
        opened=read.opened,
        files=read.files,
        table=replace(wanted.table, source_hashes=hashes),
        problems=wanted.problems + skipped + read.problems,
    )


def _can_trust_stamps(context: BuildContext, wanted: WantedSamples) -> bool:
    if context.switches.rehash or context.source_changed:
        return False
    # A sample's later fields may now be other files, and two files can have the same stamp.
    if context.head and len(wanted.schema.fields) > 1:
        return not context.options.regroups(context.head.options)
    return True


def _find_known_bad(
    files: SampleFiles, skipped_before: Sequence[Problem]
) -> tuple[np.ndarray, list[Problem]]:
    """Return which samples have a file that was bad and has not changed, and their problems."""
    by_file = {(encode_path(p.path), p.stamp): p for p in skipped_before if p.stamp}
    known_bad, problems = np.zeros(len(files.stamps), bool), list[Problem]()
    if not by_file:
        return known_bad, problems
    has_bad_stamp = np.isin(files.stamps, [stamp for _, stamp in by_file])
    for sample, field in np.argwhere(has_bad_stamp).tolist():
        paths = [column[0] for column in files.paths(np.array([sample]))]
        if problem := by_file.get((paths[field], int(files.stamps[sample, field]))):
            known_bad[sample] = True
            problems += [problem, *rest_of_sample(paths, problem)]
    return known_bad, problems


class HashedFiles(NamedTuple):
    opened: np.ndarray  # samples x fields
    hashes: np.ndarray  # samples x fields; 0 for a file that was not opened or could not be read
    files: SampleFiles  # with new stamps for the opened files
    problems: list[Problem]


def hash_files(context: BuildContext, files: SampleFiles, which: np.ndarray) -> HashedFiles:
    """Read and hash some files in the pool. `which` is a mask of samples x fields."""
    opened = which & (files.stamps != UNREAD)
    positions, sizes, stamps = files.positions[opened], files.sizes[opened], files.stamps[opened]
    effort = np.maximum(sizes, _BYTES_PER_TASK // _FILES_PER_TASK)
    task_numbers = effort.cumsum() // _BYTES_PER_TASK
    tasks = (
        _HashTask(
            files.all_paths.take(positions[part]).tolist(),
            sizes[part].tolist(),
            stamps[part].tolist(),
        )
        for part in np.split(np.arange(len(positions)), np.flatnonzero(np.diff(task_numbers)) + 1)
    )
    with context.pool.stage("Comparing", len(positions)):
        results = context.pool.map(partial(_hash, context.source), tasks)

    hashes = np.zeros(opened.shape, np.uint64)
    if len(positions):
        hashes[opened] = np.concatenate([result.hashes for result in results])
        files = replace(files, stamps=files.stamps.copy())
        files.stamps[opened] = np.concatenate([result.stamps for result in results])
    return HashedFiles(opened, hashes, files, [p for result in results for p in result.problems])


class _HashTask(NamedTuple):
    paths: list[bytes]
    sizes: list[int]
    stamps: list[int]


class _HashResult(NamedTuple):
    hashes: np.ndarray
    stamps: np.ndarray
    problems: list[Problem]


def _hash(source: Source, task: _HashTask) -> _HashResult:
    hashes, stamps, problems = [], [], []
    prefetch(source, task.paths)
    for path, size, stamp in zip(*task):
        try:
            data, stamp = source.read(path, size, stamp)
            hashes.append(xxh3_64_intdigest(data))
            stamps.append(stamp)
        except Unreadable as error:
            problems.append(Problem(decode_path(path), Outcome.OUTDATED, str(error)))
            hashes.append(0)
            stamps.append(UNREAD)
    advance(len(hashes))
    return _HashResult(np.array(hashes, np.uint64), np.array(stamps, np.int64), problems)
