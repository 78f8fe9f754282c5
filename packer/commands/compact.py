"""`packer compact`: does the rewrites that builds have deferred, so that the links can return.

It copies each deferred shard's samples into a new shard, and needs no source for that. The samples
and their labels stay the same, but the new snapshot has another id and another shuffled order.
"""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

import msgspec
import numpy as np

from packer import media
from packer.base.pool import Pool
from packer.base.text.texts import Texts
from packer.builder.plan.content import make_content
from packer.builder.plan.groups import cut, in_link_order, shard_limit
from packer.builder.plan.rewrites import is_small
from packer.builder.publish import NextSnapshot, publish
from packer.builder.write.carry import carry_columns
from packer.builder.write.shard import write_shard
from packer.builder.write.task import ShardTask, WriteSettings
from packer.layout.wanted import PackSchema
from packer.options import Options
from packer.pack.history import History, Overtaken, retrying
from packer.pack.index import Rows, key_order
from packer.pack.ledger import Ledger
from packer.pack.reading.damage import damaged_among
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content, Field, FileNames, Shard, Snapshot, Split
from packer.storage import Store, explained

_RECODING_OPTIONS = {"max_side", "quality", "tiled", "decoded"}
_KEY_PREFIX = "compact "


class _Rewrite(NamedTuple):
    """One new shard, and the deferred ones whose samples it takes."""

    split: str
    link_number: int
    shards: list[Shard]

    @property
    def key(self) -> str:
        """Marks the result in the ledger, where a later run finds it if this one is killed."""
        return _KEY_PREFIX + " ".join(shard.index for shard in self.shards)


class _CompactTask(NamedTuple):
    store: Store
    options: Options
    fields: tuple[Field, ...]
    names: FileNames
    rewrite: _Rewrite


def compact(store: Store, pool: Pool) -> dict[str, Any]:
    """Publish the latest snapshot's samples in shards that agree with their indexes."""
    written: list[Shard] = []  # over all attempts

    def attempt() -> dict[str, Any]:
        history = History(store)
        head, snapshots = history.head, []
        if head.content.needs_compact:
            with history.reading_files():
                content = _compacted(history, pool, written)
            snapshots.append(NextSnapshot.following(head, "compact", content))
        head = publish(history, snapshots).head or head
        _forget_finished(Ledger(store))
        return {
            "pack": store.given,
            "snapshot": head.number,
            "committed": bool(snapshots),
            "samples": head.samples,
            "shards": len(head.content.shards),
            "size": head.content.size,
            "shards_written": len(written),
            "bytes_written": sum(shard.size for shard in written),
        }

    with explained(f"compact {store.name}"), History.writing(store, "compact"):
        return retrying(store, attempt)


def _compacted(history: History, pool: Pool, written: list[Shard]) -> Content:
    """Store the new shards and their columns, and add to `written` those that had to be written."""
    store, head, old = history.store, history.head, history.head.content
    options, fields = _write_options(head)
    rewrites = [each for split in old.splits for each in _plan(split, options.shard_size)]
    results = _finished_earlier(history)
    names = FileNames(history.generation, {})
    tasks = [
        _CompactTask(store, options, fields, names, r) for r in rewrites if r.key not in results
    ]
    samples = sum(shard.samples for task in tasks for shard in task.rewrite.shards)
    with pool.stage("Compacting", samples, "samples"):
        for task, shard in zip(tasks, pool.map(_rewrite, tasks)):
            results[task.rewrite.key] = shard
            written.append(shard)

    numbered: dict[str, list[tuple[int | None, Shard]]] = {
        split.name: [(n, shard) for n, shard in enumerate(split.shards) if not shard.deferred]
        for split in old.splits
    }
    for rewrite in rewrites:
        numbered[rewrite.split].append((rewrite.link_number, results[rewrite.key]))
    by_split = {split: in_link_order(shards) for split, shards in numbered.items()}
    content = make_content(old.format, PackSchema.of(old), by_split)
    return carry_columns(store, history.generation, pool, content, old)


def _plan(split: Split, shard_size: int | None) -> list[_Rewrite]:
    """Give each deferred shard a rewrite of its own, unless it is so small that it can share."""
    sizes, counts = np.array([(shard.live_size, shard.samples) for shard in split.shards]).T
    sizes, limit = shard_limit(sizes, shard_size, counts)
    deferred = np.flatnonzero([shard.deferred for shard in split.shards])
    small = is_small(sizes[deferred], limit)
    runs = [*deferred[~small, None], *cut(deferred[small], sizes, limit)]
    return [_Rewrite(split.name, int(run[0]), [split.shards[n] for n in run]) for run in runs]


def _write_options(head: Snapshot) -> tuple[Options, tuple[Field, ...]]:
    """Return options and fields under which stored files get the names that a build gives them.

    The image options are left out, since nothing is encoded. The fields say that images were.
    """
    recorded, fields = head.options, head.content.fields
    if not _RECODING_OPTIONS.isdisjoint(recorded):
        fields = tuple(
            msgspec.structs.replace(field, recoded=True)
            if isinstance(media.kind_named(field.kind), media.ImageKind)
            else field
            for field in fields
        )
    given = {name: recorded.get(name) for name in ("shard_size", "field")}
    return Options.parse(format=head.content.format, **given), fields


def _finished_earlier(history: History) -> dict[str, Shard]:
    """Return the shards that a killed or overtaken run has left, by the key of their rewrite."""
    notes = [n for n in Ledger(history.store).finished() if n.generation == history.generation]
    lost = damaged_among(history.store, [note.shard for note in notes])
    return {note.build_key: note.shard for note in notes if note.shard not in lost}


def _forget_finished(ledger: Ledger) -> None:
    for note in ledger.finished():
        if note.build_key.startswith(_KEY_PREFIX):
            ledger.forget("finished", note.shard.index)


def _rewrite(task: _CompactTask) -> Shard:
    """Write one shard as a build does in which no file has changed. This runs in a worker."""
    store, rewrite = task.store, task.rewrite
    reader = ShardReader(store, rewrite.shards, len(task.fields))
    positions = range(len(rewrite.shards))
    rows = Rows.join([reader.shard_rows(position) for position in positions])
    paths, metadata = zip(*map(reader.shard_descriptions, positions))
    stamps = np.concatenate([Ledger(store).stamps(s, reader.fields) for s in rewrite.shards])
    order = key_order(rows.keys)
    source = _NoSource(reader)
    result = write_shard(
        ShardTask(
            settings=WriteSettings(
                store, source, task.options, task.fields, rewrite.key, task.names, threads=1
            ),
            split=rewrite.split,
            link_number=rewrite.link_number,
            class_ids=rows.class_ids[order],
            metadata=Texts.join(metadata).take(order),
            paths=[Texts.join(parts).take(order) for parts in zip(*paths)],
            sizes=rows.sizes()[order].astype(np.int64),
            stamps=stamps[order],
            changed=np.zeros(stamps.shape, bool),
            copy_from=reader,
            old_ids=order,
        )
    )
    assert result.shard is not None
    return result.shard


class _NoSource:
    """Stands in for the `Source`. The shard writer reads from it only if a stored file is bad."""

    identity = name = ""

    def __init__(self, reader: ShardReader) -> None:
        self._reader = reader

    def scan(self, pool: Pool) -> NoReturn:
        raise TypeError("compact scans no source")

    def read(self, path: bytes, size: int, stamp: int) -> NoReturn:
        """Read the old shards again, which raises an error that names the damage and its repair."""
        for rows in self._reader.scan_for_reading():
            for field in range(self._reader.fields):
                self._reader.read(rows, field)
        raise Overtaken  # it could be read this time, so another attempt may succeed
