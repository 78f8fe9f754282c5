"""Finds exact duplicates: samples whose first field had the same bytes in the source.

The samples that share their bytes form a *group*. A group is a *leak* if it lies in several splits,
and a *conflict* if its labels differ.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from packer.base.arrays import find_runs


@dataclass(frozen=True)
class Duplicates:
    """The groups of exact duplicates in a snapshot. Its length is the number of groups."""

    members: np.ndarray  # sample ids, group by group, and ascending within each group
    bounds: np.ndarray  # where each group starts in `members`, then the end
    leaks: np.ndarray  # for each group: whether it is a leak
    conflicts: np.ndarray  # for each group: whether it is a conflict
    shared: np.ndarray  # splits x splits: how many samples of the row have a copy in the column

    def __len__(self) -> int:
        return len(self.leaks)

    @property
    def sizes(self) -> np.ndarray:
        """The number of samples in each group."""
        return np.diff(self.bounds)

    def members_of(self, group: int) -> np.ndarray:
        return self.members[self.bounds[group] : self.bounds[group + 1]]

    def worst(self, limit: int) -> list[int]:
        """Return the gravest groups: leaks first, then conflicts, then the largest."""
        order = np.lexsort((-self.sizes, ~self.conflicts, ~self.leaks))
        groups: list[int] = order[:limit].tolist()
        return groups


def find_duplicates(
    hashes: np.ndarray, split_starts: np.ndarray, label_codes: Callable[[np.ndarray], np.ndarray]
) -> Duplicates:
    """Group the samples by `hashes`, which is 0 for a sample that lacks its first field.

    `split_starts` has the first id of each split, then the end. `label_codes` turns ascending ids
    into numbers that are equal where the labels are, and negative for a sample without a label.
    """
    split_count = len(split_starts) - 1
    repeated = _repeated(hashes)
    if not len(repeated):
        no_groups = np.zeros(0, bool)
        shared = np.zeros((split_count, split_count), np.int64)
        return Duplicates(
            np.zeros(0, np.int64), np.zeros(1, np.int64), no_groups, no_groups, shared
        )

    is_repeated = repeated.take(repeated.searchsorted(hashes), mode="clip") == hashes
    ids = np.flatnonzero(is_repeated)
    by_group = hashes[ids].argsort(kind="stable")
    members = ids[by_group]

    # These three have one value for each member.
    groups = repeated.searchsorted(hashes[members])
    splits = find_runs(split_starts, members)
    codes = label_codes(ids)[by_group]

    bounds = np.append(0, np.bincount(groups).cumsum())
    firsts, lasts = bounds[:-1], bounds[1:] - 1
    highest_code = np.maximum.reduceat(codes, firsts)
    has_other_label = (codes >= 0) & (codes != highest_code[groups])
    return Duplicates(
        members,
        bounds,
        leaks=splits[firsts] != splits[lasts],
        conflicts=np.logical_or.reduceat(has_other_label, firsts),
        shared=_count_shared(groups, splits, split_count),
    )


def _repeated(hashes: np.ndarray) -> np.ndarray:
    """Return, sorted, the hashes other than 0 that occur more than once."""
    ordered = np.sort(hashes)
    same_as_previous = ordered[1:] == ordered[:-1]
    return np.unique(ordered[1:][same_as_previous & (ordered[1:] != 0)])


def _count_shared(groups: np.ndarray, splits: np.ndarray, split_count: int) -> np.ndarray:
    """Compute `Duplicates.shared` from the group and the split of each member."""
    shared = np.zeros((split_count, split_count), np.int64)
    for other in range(split_count):
        group_is_in_other = np.zeros(groups[-1] + 1, bool)
        group_is_in_other[groups[splits == other]] = True
        has_copy_in_other = group_is_in_other[groups] & (splits != other)
        shared[:, other] = np.bincount(splits[has_copy_in_other], minlength=split_count)
    return shared
