"""The errors for a shard or an index that is not as it was written. Each names the repair.

A shard's two files are its *parts*: `SHARD` and `INDEX`. A *problem* completes the sentence
"The shard X ...", as `MISSING` does.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from packer.base.errors import DamagedPack
from packer.base.text import count, printable
from packer.pack.ledger import Ledger
from packer.pack.reading import adopted
from packer.pack.snapshot import FileNames, Shard
from packer.storage import UNKNOWN_SIZE, Store, explained

SHARD, INDEX = range(2)  # positions in `Shard.names`
MISSING = "is missing, either lost or removed by `packer gc` with an old snapshot"

_MOST_SHARDS_CHECKED = 128  # in a store that cannot list, and so takes a request for each file


def damaged(store: Store, shard: Shard, part: int, problem: str) -> DamagedPack:
    """Return the error that names a file, its problem and the repair."""
    return DamagedPack(f"{_describe(store, shard, part, problem)}. {repair(shard)}")


def repair(shard: Shard) -> str:
    """Return the sentence that says how to repair this shard or its index."""
    if not shard.adopted:
        return "Run `packer verify`, then the pack's `packer build` command to repair it."
    return adopted.REPAIR if shard.outside else "Copy the pack again with `packer copy`."


def wrong_size(size: int | None, expected: int) -> str:
    """Return the problem of a file that has this size, or is missing if that is None."""
    return "is missing" if size is None else f"has {size:,} bytes instead of {expected:,}"


def incomplete(store: Store, shards: Sequence[Shard]) -> list[tuple[Shard, int, str]]:
    """Return the shard, the part and the problem of each file that is missing or of wrong size."""
    sizes = iter(store.sizes([name for shard in shards for name in shard.names]))
    faults = []
    for shard in shards:
        for part, expected in ((SHARD, shard.size), (INDEX, shard.index_size)):
            size = next(sizes)
            if size not in (expected, UNKNOWN_SIZE):
                faults.append((shard, part, wrong_size(size, expected)))
    return faults


def damaged_among(store: Store, shards: Sequence[Shard]) -> set[Shard]:
    """Return the shards in which `verify` found damage, or whose files are missing or cut short.

    Deferred shards may share a file. Damage to one of them counts for all.
    """
    if not shards:
        return set()
    files = Ledger(store).damaged() | {shard.file for shard, _, _ in incomplete(store, shards)}
    return {shard for shard in shards if shard.file in files}


def names_for_repair(damaged_shards: Iterable[Shard], generation: int) -> FileNames:
    """Return the names for new files, among which some may replace these damaged shards.

    A repaired file usually has its old bytes. It then gets its old name, so that it also repairs
    the older snapshots that list it.
    """
    names = (name for shard in damaged_shards for name in (shard.file, shard.index))
    return FileNames.reusing(names, generation)


def require_complete(store: Store, shards: Sequence[Shard]) -> None:
    """Raise `DamagedPack` for a partial copy of a pack now, rather than hours into an epoch."""
    step = 1 if store.lists else len(shards) // _MOST_SHARDS_CHECKED + 1
    with explained(f"read {store.name}"):
        faults = incomplete(store, shards[::step])
    if faults:
        shard, part, problem = faults[0]
        others = f", and {count(len(faults) - 1, 'more file')} too" if len(faults) > 1 else ""
        raise DamagedPack(
            f"{store.name} is incomplete. {_describe(store, shard, part, problem)}{others}. If "
            f"this is a copy, finish it or use `packer copy`. Otherwise: {repair(shard)}"
        )


def _describe(store: Store, shard: Shard, part: int, problem: str) -> str:
    shard_path, index_path = (printable(store.path(name)) for name in shard.names)
    if part == INDEX:
        return f"The index {index_path} of shard {shard_path} {problem}"
    return f"The shard {shard_path} {problem}"
