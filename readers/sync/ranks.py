"""Finds this process's rank, and agrees with the other ranks without ever waiting for them.

A collective call would hang if only some ranks made it. So ranks agree through the key-value store
of torch's process group: the first rank to answer a question decides it for all.
"""

from __future__ import annotations

import operator
import os
from collections import Counter

import torch.distributed as dist

from packer.base.errors import UsageError

_topic_counts = Counter[str]()


def in_group() -> tuple[int, int] | None:
    """Return the rank and the world size in torch's process group, or None if there is none."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return None


def find(
    rank: int | None, world_size: int | None, parent: tuple[int, int] | None
) -> tuple[int, int]:
    """Return the rank and the world size to use, given the user's arguments of these names.

    `parent` is `in_group()` of the process that started this worker, which has no group itself.
    """
    try:
        rank, world_size = _optional_int(rank), _optional_int(world_size)
    except TypeError:
        raise UsageError(f"rank={rank!r} and world_size={world_size!r} must be integers.") from None
    default_rank, default_world_size = in_group() or parent or _from_environment() or (0, 1)
    if world_size is None:
        world_size = default_world_size
    if rank is None:
        if world_size == 1:
            rank = 0
        elif world_size == default_world_size:
            rank = default_rank
        else:
            raise UsageError(f"world_size={world_size} needs rank= too.")
    if not 0 <= rank < world_size:
        raise UsageError(f"rank={rank} must be at least 0 and below world_size={world_size}.")
    return rank, world_size


def _optional_int(number: int | None) -> int | None:
    return None if number is None else operator.index(number)


def _from_environment() -> tuple[int, int] | None:
    """Return the rank and the world size that a launcher such as torchrun has set, if any."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return None


def topic(*parts: object) -> str:
    """Return a new name for a question to `agree` on.

    Calls with equal parts are numbered. So all ranks get the same name for the same call, if they
    make such calls in the same order.
    """
    name = "/".join(map(ascii, parts))
    _topic_counts[name] += 1
    return f"{name}/{_topic_counts[name]}"


def agree(topic: str, proposal: str) -> str:
    """Propose an answer to a question, and return the proposal of the first rank that made one."""
    group = in_group()
    if group is None or group[1] == 1:
        return proposal
    return _group_store().compare_set(f"packer/{topic}", "", proposal).decode()


def _group_store() -> dist.Store:
    """Private API of torch: the key-value store through which the process group was set up.

    No documented function returns it, and a store of our own would need another address and port.
    """
    return dist.distributed_c10d._get_default_store()
