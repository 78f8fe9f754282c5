"""Which samples go into which shard. These functions touch no file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from packer.base.arrays import groups
from packer.pack.snapshot import Shard, Split

_LARGEST_DEFAULT = 256_000_000
_MOST_SAMPLES = 100_000  # in a shard of default size, which bounds a worker's memory
_SMALL_SET_SHARDS = 16

T = TypeVar("T")


@dataclass(frozen=True)
class ExistingShard:
    """A shard that already exists."""

    shard: Shard
    split: str
    slot: int | None  # the link number that it has, or that the shard it replaces has
    committed: bool  # otherwise an interrupted build left it
    sound: bool  # otherwise samples may be copied from it, but it cannot stay


@dataclass(frozen=True)
class Group:
    """The samples of one shard in the next snapshot."""

    members: np.ndarray  # ascending, which is key order
    slot: int | None = None
    keeps: ExistingShard | None = None  # otherwise the shard is to be written


def plan_split(
    weights: np.ndarray,
    holder: np.ndarray,
    current: np.ndarray,
    bad: np.ndarray,
    holdings: Sequence[ExistingShard],
    shard_size: int | None,
) -> list[Group]:
    """Group the samples of one split, which come in key order and so with classes mixed.

    For each sample, `holder` is its place in `holdings` or -1, `current` says whether that
    shard has it as it should be, and `bad` says whether it is known to be unusable.
    """
    if shard_size is None:
        weights = np.maximum(weights, _LARGEST_DEFAULT // _MOST_SAMPLES)
        wanted = max(1, min(_SMALL_SET_SHARDS, len(weights) // 8))
        shard_size = min(_LARGEST_DEFAULT, int(weights.sum() / wanted + weights.mean()))
    good = np.flatnonzero(~bad)
    planned = []
    for which, members in groups(holder[good] + 1):
        if which:
            holding, members = holdings[which - 1], good[members]
            whole = len(members) == holding.shard.samples and current[members].all()
            if whole and holding.sound:
                planned.append(Group(members, holding.slot, holding))
            elif weights[members].sum() <= 2 * shard_size:
                planned.append(Group(members, holding.slot))
            else:
                planned += [Group(part, holding.slot) for part in cut(members, weights, shard_size)]

    # After an interruption, cutting where that build cut gives the shards of an unbroken one.
    new = (holder < 0) & ~bad
    done = [i for i, h in enumerate(holdings) if not h.committed and h.slot is None]
    cuttable = new | bad | np.isin(holder, done) if done else new
    parts = (part[new[part]] for part in cut(np.flatnonzero(cuttable), weights, shard_size))
    planned += [Group(part) for part in parts if len(part)]

    if any(group.keeps is None for group in planned):
        planned = _merge(planned, weights, shard_size, len(cut(good, weights, shard_size)))
    return sorted(planned, key=lambda group: group.members[0])


def cut(members: np.ndarray, weights: np.ndarray, limit: int) -> list[np.ndarray]:
    """Consecutive runs that weigh at most `limit`, or that are a single sample."""
    totals = np.append(0, weights[members].cumsum())
    parts, start = [], 0
    while start < len(members):
        end = max(start + 1, int(totals.searchsorted(totals[start] + limit, side="right")) - 1)
        parts.append(members[start:end])
        start = end
    return parts


def _merge(planned: list[Group], weights: np.ndarray, limit: int, fresh: int) -> list[Group]:
    """Once there are clearly more shards than a fresh build makes, join the smallest."""
    if len(planned) <= fresh + max(3, fresh // 4):
        return planned
    by_size = sorted(planned, key=lambda group: weights[group.members].sum())
    total = taken = 0
    while taken < len(planned) and len(planned) - taken - (-total // limit) > fresh + 1:
        total += int(weights[by_size[taken].members].sum())
        taken += 1
    parts = cut(np.sort(np.concatenate([g.members for g in by_size[:taken]])), weights, limit)
    return by_size[taken:] + [Group(part) for part in parts] if len(parts) < taken else planned


def number_without_gaps(items: Sequence[tuple[int | None, T]]) -> list[T]:
    """Order items so that each has the slot that it asks for, where that is possible."""
    placed: dict[int, T] = {}
    others = []
    for slot, item in items:
        if slot is not None and slot < len(items) and slot not in placed:
            placed[slot] = item
        else:
            others.append(item)
    rest = iter(others)
    return [placed[slot] if slot in placed else next(rest) for slot in range(len(items))]


def make_split(name: str, labelled: bool, shards: Sequence[Shard]) -> Split:
    order = order_parameters(sum(s.samples for s in shards), sum(s.size for s in shards))
    return Split(name, labelled, *order, tuple(shards))


def order_parameters(samples: int, size: int) -> tuple[int, int]:
    """The samples in a block and in a window of the shuffle; see `readers.order.shares`.

    A block is one read of up to a megabyte, and there are thousands even in a small pack.
    A window fits easily in the page cache.
    """
    each = size / samples
    block = _power_of_two(min(64, 2**20 / each, samples / 2048))
    window = _power_of_two(min(8192, max(1024, samples / 32), 2**29 / each))
    return block, max(window, 16 * block)


def _power_of_two(at_most: float) -> int:
    return 1 << max(0, int(at_most).bit_length() - 1)
