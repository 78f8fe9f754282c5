"""Finds this process's rank, and agrees with the other ranks without ever waiting for them.

A collective call would hang if only some ranks made it. So ranks agree through the key-value store
of torch's process group: the first rank to answer a question decides it for all.

That store outlives the ranks when torchrun restarts them. So each key belongs to one *attempt*, a
number that is kept in the store too. torchrun's own count can differ between nodes.
"""

from __future__ import annotations

import operator
import os
from collections import Counter

import torch.distributed as dist

from packer.base.errors import PackerError, UsageError

_topic_counts = Counter[str]()
_process_token = os.urandom(8).hex()  # with the pid, it tells this process from a restarted one
_answers: dict[str, tuple[str, str]] = {}  # by topic: the attempt in which it was asked, and answer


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
            raise UsageError(
                f"world_size={world_size} needs rank= too, to say which share to read."
            )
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
    if group is None or group[1] == 1 or dist.get_backend() == "mpi":  # MPI has no real store
        return proposal
    attempt = _join_attempt(rank=group[0])
    _carry_answers_over(attempt)
    answer = _first_value(f"{attempt}/{topic}", proposal)
    _answers[topic] = attempt, answer
    return answer


def _join_attempt(rank: int) -> str:
    """Return the running attempt. Start the next if this rank or its node has been restarted."""
    node = os.environ.get("GROUP_RANK", "0")
    claims = {
        f"rank {rank}": f"{_process_token}-{os.getpid()}",
        f"node {node}": os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"),
    }
    while True:
        attempt = _first_value("attempt", "0")
        if all(_first_value(f"{attempt}/{key}", value) == value for key, value in claims.items()):
            return attempt
        _group_store().compare_set("packer/attempt", attempt, str(int(attempt) + 1))


def _carry_answers_over(attempt: str) -> None:
    """Propose again the answers that this rank took from an earlier attempt.

    A node that had asked nothing before a restart cannot tell that there was one, until a rank of
    another node starts the next attempt.
    """
    for topic, (asked_in, answer) in _answers.items():
        if asked_in != attempt:
            if _first_value(f"{attempt}/{topic}", answer) != answer:
                raise PackerError(
                    "This rank took its snapshot or seed from before the job's restart, and the "
                    "others did not, so their shares would overlap. Start the job again."
                )
            _answers[topic] = attempt, answer


def _first_value(key: str, value: str) -> str:
    """Store a value unless the key has one, and return the key's value."""
    return _group_store().compare_set(f"packer/{key}", "", value).decode()


def _group_store() -> dist.Store:
    """Private API of torch: the key-value store through which the process group was set up.

    No documented function returns it, and a store of our own would need another address and port.
    """
    return dist.distributed_c10d._get_default_store()
