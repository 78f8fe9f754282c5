"""Write the index of one adopted tar."""

from __future__ import annotations

import json
from dataclasses import dataclass

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from packer.base.errors import PackerError
from packer.base.problems import Problem
from packer.base.progress import advance
from packer.base.text import decode_path
from packer.builder.adoption.scan import Facts, Indexed, Notes, scan
from packer.pack import index
from packer.pack.index import CHECKSUM, EXTENT, LENGTH, OFFSET, ORIGIN
from packer.pack.snapshot import Shard, file_name
from packer.sources.tars.locate import Tar
from packer.sources.tars.schema import Schema
from packer.storage import Store

_ABSENT = b"", (0, 0, 0, 0)


@dataclass(frozen=True)
class Task:
    store: Store
    schema: Schema
    generation: int
    tar: Tar
    split: str
    facts: Facts
    before: Shard | None  # the tar in the latest snapshot


def index_tar(task: Task) -> Indexed:
    """The shard in the result does not say yet where the tar lies."""
    notes, schema, store = Notes(task.store), task.schema, task.store
    places = sorted((decode_path(extension), place) for extension, place in schema.places.items())
    shape = msgspec.to_builtins(schema.fields), places, schema.labelled[task.split]
    recipe = json.dumps([task.facts.digest, *shape])
    done = notes.indexed(task.tar.name)
    # Only the latest snapshot's files are safe from gc.
    if not (done and done.recipe == recipe and _is_whole(store, done.shard, task.before)):
        done = _write(task, notes, recipe)
        notes.note_indexed(task.tar.name, done)
    advance(1)
    return done


def _is_whole(store: Store, shard: Shard | None, before: Shard | None) -> bool:
    if not shard or not before or shard.index != before.index:
        return False
    return xxh3_128_hexdigest(store.read(shard.names[1]) or b"") == shard.index[:32]


def _write(task: Task, notes: Notes, recipe: str) -> Indexed:
    schema, digest, name = task.schema, task.facts.digest, task.tar.name
    if (table := notes.table(name, digest)) is None:
        facts, table = scan(task.store, task.tar)
        if facts.digest != digest:
            raise PackerError(f"{task.tar.shown} has changed. Run `packer index` again.")
    skipped, rows, labels = list[Problem](), [], []
    for sample, label in zip(*table):
        if row := schema.arrange(task.split, sample, label, skipped):
            rows.append([member or _ABSENT for member in row])
            labels.append(label)
    if not rows:
        return Indexed(recipe, None, skipped, [0] * len(schema.fields))

    found = np.zeros((len(rows), index.width(len(schema.fields))), np.uint64)
    found[:, :2] = index.hash_pairs([row[0][0] for row in rows])
    found[:, index.LABEL] = labels if schema.labelled[task.split] else index.NO_LABEL
    cells = np.array([place for row in rows for _, place in row], np.uint64)
    for part, at in ((OFFSET, 0), (LENGTH, 1), (CHECKSUM, 2), (ORIGIN, 2), (EXTENT, 3)):
        index.columns(found, part)[:] = cells[:, at].reshape(len(rows), -1)
    data = index.encode(
        index.Rows(found, found, found),
        [index.describe([path for path, _ in row]) for row in rows],
        digest,
    )

    file = file_name(xxh3_128_hexdigest(data), task.generation, "")
    if task.before and task.before.index[:32] == file[:32]:
        file = task.before.index
    used = {decode_path(extension) for extension in schema.places}
    extensions = tuple(sorted(used & {e for shape, _ in task.facts.shapes for e in shape}))
    sizes = len(rows), task.facts.size, len(data)
    shard = Shard(f"{digest}.tar", file, *sizes, extensions, index.rates(found), adopted=name)
    task.store.write(shard.names[1], data)
    return Indexed(recipe, shard, skipped, (index.columns(found, ORIGIN) == 0).sum(axis=0).tolist())
