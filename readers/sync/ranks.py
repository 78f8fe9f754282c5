"""Find this process's rank, and agree with the other ranks without ever waiting for them."""

from __future__ import annotations

import operator
import os
from collections import Counter

import torch.distributed as dist

from packer.base.errors import UsageError

_topics = Counter[str]()


def in_group() -> tuple[int, int] | None:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return None


def find(
    rank: int | None, world_size: int | None, parent: tuple[int, int] | None
) -> tuple[int, int]:
    """`parent` is the group of the process that started this worker, which has none itself."""
    try:
        rank, world_size = (None if n is None else operator.index(n) for n in (rank, world_size))
    except TypeError:
        raise UsageError(f"rank={rank!r} and world_size={world_size!r} must be integers.") from None
    default = in_group() or parent
    if default is None and "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        default = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    default = default or (0, 1)
    world_size = default[1] if world_size is None else world_size
    if rank is None:
        if world_size not in (1, default[1]):
            raise UsageError(f"world_size={world_size} needs rank= too.")
        rank = 0 if world_size == 1 else default[0]
    if not 0 <= rank < world_size:
        raise UsageError(f"rank={rank} must be at least 0 and below world_size={world_size}.")
    return rank, world_size


def topic(*parts: object) -> str:
    """A name that every rank gives to the same call, if they make such calls in one order."""
    name = "/".join(map(ascii, parts))
    _topics[name] += 1
    return f"{name}/{_topics[name]}"


def agree(topic: str, mine: str) -> str:
    """Return the answer of the first rank that gave one."""
    group = in_group()
    if group is None or group[1] == 1:
        return mine
    store = dist.distributed_c10d._get_default_store()
    return store.compare_set(f"packer/{topic}", "", mine).decode()
