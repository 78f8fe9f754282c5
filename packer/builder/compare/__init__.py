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

from packer.base.arrays import narrow
from packer.base.errors import DamagedPack, Unreadable
from packer.base.problems import Outcome, Problem, Problems, rest_of_sample
from packer.base.progress import advance
from packer.base.text import decode_path, encode_path
from packer.builder.compare.existing import ExistingSamples
from packer.builder.compare.match import match_samples
from packer.builder.compare.moves import UnclaimedSamples
from packer.builder.context import BuildContext
from packer.layout.listing import UNREAD
from packer.layout.wanted import SampleFiles, WantedSamples
from packer.sources import Source, prefetch

_FILES_PER_TASK, _BYTES_PER_TASK = 4096, 64 << 20


@dataclass(frozen=True)
class Comparison:
    """How each wanted sample relates to the existing ones.

    The arrays about files are samples x fields.
    """

    wanted: WantedSamples  # the opened files have the stamps with which they were read
    existing: ExistingSamples  # those whose indexes are sound
    match: np.ndarray  # for each sample, the existing one with the same path, or -1
    up_to_date: np.ndarray  # for each sample, whether that one is exactly as it should be
    known_bad: np.ndarray  # for each sample, whether it has a bad file that has not changed
    changed: np.ndarray  # the files that must be read from the source, being new or edited
    read: HashedFiles  # the files that were read for this comparison
    problems: Problems  # those of the earlier steps too
    # Only with `--defer-rewrites`: for each sample, an existing one with the same files under any
    # paths, or -1.
    stored_at: np.ndarray | None = None


def compare(
    context: BuildContext, wanted: WantedSamples, keys: np.ndarray, existing: ExistingSamples
) -> Comparison:
    """Find which samples are new, changed or up to date. `keys` are the wanted samples'."""
    try:
        packed = match_samples(wanted, keys, existing)
    except DamagedPack:
        existing = existing.without_lost_indexes()
        packed = match_samples(wanted, keys, existing)

    trust_stamps = _can_trust_stamps(context, wanted)
    known_bad, skipped = _find_known_bad(wanted.files, existing.known_bad if trust_stamps else ())
    may_differ = (packed.source_hashes != 0) & ~known_bad[:, None]
    if trust_stamps:
        may_differ &= ~packed.same_stamps
    files, read = hash_files(context, wanted.files, may_differ)

    changed = packed.source_hashes == 0
    changed[read.opened] = (read.hashes != 0) & (read.hashes != packed.source_hashes[read.opened])
    changed &= files.present
    comparison = Comparison(
        wanted=replace(wanted, files=files),
        existing=existing,
        match=packed.ids,
        up_to_date=packed.same_description & ~changed.any(axis=1),
        known_bad=known_bad,
        changed=changed,
        read=read,
        problems=wanted.problems + skipped + read.problems,
    )
    if not context.options.defer_rewrites:
        return comparison
    lost_a_file = ((packed.source_hashes != 0) & ~files.present).any(axis=1)
    stored_at = np.where(changed.any(axis=1) | lost_a_file | known_bad, -1, packed.ids)
    return _with_moves(context, comparison, stored_at)


def _with_moves(context: BuildContext, comparison: Comparison, stored_at: np.ndarray) -> Comparison:
    """Complete `stored_at`, which has the samples that kept their paths, with those that moved."""
    files, read = comparison.wanted.files, comparison.read
    unclaimed = UnclaimedSamples.find(comparison.existing, stored_at[stored_at >= 0])
    may_have_moved = (stored_at < 0) & ~comparison.known_bad
    if context.options.recode() is None:  # sizes spare most new files from being read twice
        may_have_moved[may_have_moved] = np.isin(files.sizes[may_have_moved, 0], unclaimed.sizes)
    if not len(unclaimed.ids) or not may_have_moved.any():
        return replace(comparison, stored_at=stored_at)

    # A file that cannot be read matches nothing, and is named when its sample is written.
    files, more = hash_files(context, files, may_have_moved[:, None] & files.present & ~read.opened)
    hashes, opened = read.hash_table() | more.hash_table(), read.opened | more.opened
    may_have_moved &= ((hashes != 0) == files.present).all(axis=1)
    stored_at[may_have_moved] = unclaimed.with_content(hashes[may_have_moved])
    has_moved = (may_have_moved & (stored_at >= 0))[:, None]
    files = replace(files, stamps=np.where(has_moved, files.stamps, comparison.wanted.files.stamps))
    return replace(
        comparison,
        wanted=replace(comparison.wanted, files=files),
        read=HashedFiles(opened, hashes[opened], read.problems),
        stored_at=stored_at,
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
    """The source files that `hash_files` has read, and their hashes."""

    opened: np.ndarray  # a mask of samples x fields
    hashes: np.ndarray  # one for each opened file; 0 if it could not be read
    problems: list[Problem]

    def hash_table(self) -> np.ndarray:
        """Return the hashes as samples x fields, with 0 for a file that was not opened."""
        table = np.zeros(self.opened.shape, np.uint64)
        table[self.opened] = self.hashes
        return table


def hash_files(
    context: BuildContext, files: SampleFiles, which: np.ndarray
) -> tuple[SampleFiles, HashedFiles]:
    """Read and hash some files in the pool. `which` is a mask of samples x fields.

    The files are returned too, with new stamps for those that were opened.
    """
    opened = which & (files.stamps != UNREAD)
    cells = narrow(np.flatnonzero(opened))  # counted along the rows, as `take` does
    tasks = (
        _HashTask(
            files.all_paths.take(files.positions.take(part)).tolist(),
            files.sizes.take(part).tolist(),
            files.stamps.take(part).tolist(),
        )
        for part in np.split(cells, _task_starts(files.sizes[opened]))
    )
    with context.pool.stage("Comparing", len(cells)):
        results = context.pool.map(partial(_hash, context.source), tasks)

    if len(cells):
        files = replace(files, stamps=files.stamps.copy())
        files.stamps[opened] = np.concatenate([result.stamps for result in results])
    hashes = np.concatenate([result.hashes for result in results])
    return files, HashedFiles(opened, hashes, [p for result in results for p in result.problems])


def _task_starts(sizes: np.ndarray) -> np.ndarray:
    """Return the positions among files of these sizes at which each further task starts."""
    effort = np.maximum(sizes, _BYTES_PER_TASK // _FILES_PER_TASK)
    task_numbers = effort.cumsum() // _BYTES_PER_TASK
    return np.flatnonzero(np.diff(task_numbers)) + 1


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
