"""`packer verify`: checks every byte of a snapshot, and notes any damage for the next build.

This file makes a task of each shard and column, and `checks` carries one out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from packer.base.errors import Unreachable
from packer.base.pool import Pool
from packer.commands.verify.checks import ShardDamage, VerifyTask, check_files, check_group
from packer.pack import links
from packer.pack.history import History
from packer.pack.ledger import Ledger
from packer.pack.reading.damage import repair
from packer.pack.snapshot import Content, Shard
from packer.storage import Store, explained


def verify(
    store: Store, snapshot: int | str | None, pool: Pool, trusted: Collection[Shard] = ()
) -> dict[str, Any]:
    """Check a snapshot's shards and their columns, except the `trusted` ones, and the links."""
    history = History(store)
    resolved = history.resolve(snapshot)
    content = resolved.content
    tasks = [task for task in _tasks(store, content) if task.shard not in trusted]
    own_shards = [task.shard for task in tasks if task.column is None]
    # A file may be trusted because an earlier index was checked with it, and this one is new.
    reindexed = [t for t in _tasks(store, content) if t.shard.deferred and t.shard in trusted]
    with explained(f"verify {store.name}"):
        with pool.stage("Verifying", sum(task.shard.samples for task in tasks), "samples"):
            groups = [list(group) for _, group in groupby(tasks, lambda t: (t.owner or t).title)]
            damages = [damage for found in pool.map(check_group, groups) for damage in found]
        for task in reindexed:
            if damage := check_files(store, task.shard):
                tasks.append(task)
                damages.append(damage)
        stale_links = links.stale(store, history.head.content)
    _update_ledger(Ledger(store), [task.shard for task in tasks], damages)

    damaged = [
        {
            "shard": task.title,
            "file": store.path(task.shard.names[0]),
            "problem": damage.problem,
            "samples": list(damage.paths),
        }
        for task, damage in zip(tasks, damages)
        if damage
    ]
    return {
        "pack": store.given,
        "snapshot": resolved.number,
        "ok": not damaged,
        "shards": len(own_shards),
        "samples": sum(shard.samples for shard in own_shards),
        "damaged": damaged,
        "stale_links": stale_links,
        "repair": _advice([task for task, damage in zip(tasks, damages) if damage]),
    }


def _tasks(store: Store, content: Content) -> Iterator[VerifyTask]:
    fields = [field.name for field in content.fields]
    for link, shard in links.wanted(content).items():
        owner = VerifyTask(store, link, shard.with_columns(()), content.format, fields)
        yield owner
        for column in content.columns:
            if values := shard.column(column.name):
                title = f"{column.name} of {link}"
                yield VerifyTask(
                    store, title, values.shard, content.format, [column.name], column, owner
                )


def _advice(damaged: list[VerifyTask]) -> str | None:
    """Say how to repair these, unless it is enough to build again."""
    for task in damaged:
        if task.shard.adopted:
            return repair(task.shard)
    if any(task.column and task.column.is_derived for task in damaged):
        return (
            "Run the command that made the pack again, which drops the damaged values of derived "
            "fields. Then packer.derive computes those anew."
        )
    return None


def _update_ledger(ledger: Ledger, shards: list[Shard], damages: list[ShardDamage | None]) -> None:
    """Note the shards that the next build must repair, and forget those that are whole again."""
    # Deferred shards may share a file, and damage to any of them counts.
    whole_again = ledger.damaged() - {s.file for s, damage in zip(shards, damages) if damage}
    for shard, damage in zip(shards, damages):
        with suppress(OSError, Unreachable):  # the pack may be read-only
            if damage:
                ledger.note_damaged(shard)
            elif shard.file in whole_again:
                ledger.forget_damaged(shard.file)
