"""Name a shard or index that is not as it was written, and its repair."""

from __future__ import annotations

from collections.abc import Sequence

from packer.base.errors import DamagedPack
from packer.base.text import count, printable
from packer.pack.reading import adopted as seen
from packer.pack.snapshot import Shard
from packer.storage import Store, explained

SHARD, INDEX = range(2)  # places in `Shard.names`
MISSING = "is missing, either lost or removed by `packer gc` with an old snapshot"
_MOST_ASKED = 128  # shards, of a store that takes a request for each file


def damaged(store: Store, shard: Shard, part: int, problem: str) -> DamagedPack:
    return DamagedPack(f"{_describe(store, shard, part, problem)}. {repair(shard)}")


def repair(shard: Shard) -> str:
    if shard.adopted:
        return seen.REPAIR if shard.outside else "Copy the pack again with `packer copy`."
    return "Run `packer verify`, then the pack's `packer build` command to repair it."


def wrong_size(found: int | None, expected: int) -> str:
    return "is missing" if found is None else f"has {found:,} bytes instead of {expected:,}"


def incomplete(store: Store, shards: Sequence[Shard]) -> list[tuple[Shard, int, str]]:
    """Each file that is missing or has the wrong size: its shard, which part, and the problem."""
    found = iter(store.sizes([name for shard in shards for name in shard.names]))
    return [
        (shard, part, wrong_size(size, expected))
        for shard in shards
        for part, expected in enumerate((shard.size, shard.index_size))
        if (size := next(found)) != expected
    ]


def require_complete(store: Store, shards: Sequence[Shard]) -> None:
    """Name a partial copy now, rather than hours into an epoch."""
    with explained(f"read {store.name}"):
        found = incomplete(store, shards[:: 1 if store.lists else len(shards) // _MOST_ASKED + 1])
    if found:
        others = f", and {count(len(found) - 1, 'more file')} too" if len(found) > 1 else ""
        raise DamagedPack(
            f"{store.name} is incomplete. {_describe(store, *found[0])}{others}. If this is a "
            f"copy, finish it or use `packer copy`. Otherwise: {repair(found[0][0])}"
        )


def _describe(store: Store, shard: Shard, part: int, problem: str) -> str:
    file, its_index = (printable(store.path(name)) for name in shard.names)
    what = f"The index {its_index} of shard {file}" if part == INDEX else f"The shard {file}"
    return f"{what} {problem}"
