"""Choose the samples that the page shows, and read them."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from packer import media
from packer.base.arrays import groups
from packer.base.errors import BadSample, DamagedPack, UsageError
from packer.base.limits import Limits
from packer.base.text import printable
from packer.base.units import show_size
from packer.commands.statistics import Statistics
from packer.pack import index
from packer.pack.index import Rows

READ_BUDGET = 200_000_000
_LARGEST = 100_000_000  # a file over this is not read
_TILES, _CLIPS = 1000, 100  # a sound takes ten times the bytes of a thumbnail
_UNGROUPED = 5  # samples without classes get this many classes' share of the page


class Gallery:
    def __init__(self, census: Statistics, limit: int) -> None:
        self._census, self._limit = census, limit
        fields = census.content.fields
        room = (_CLIPS if any(f.kind == "audio" for f in fields) else _TILES) // len(fields)
        affordable = READ_BUDGET * len(census.shards) // max(1, int(census.bytes.sum()))
        self.room = max(12, min(room, affordable))  # in samples
        self.damage: list[str] = []
        self._reads = 0
        self._random = np.random.default_rng(0)

    def groups(self, per_class: int, only: Sequence[str]) -> tuple[list[dict[str, Any]], int]:
        """Samples by class, then those without one by split; and how many classes had no room."""
        census, content = self._census, self._census.content
        totals, wanted = census.counts.sum(axis=0), self._named(only)
        if not only:
            wanted = np.flatnonzero(totals)
        chosen = extremes(wanted, totals[wanted], self.room)
        members, nobody = self._by_class(chosen), np.zeros(0, np.int64)
        found = [
            (content.classes[i], int(totals[i]), members.get(i, nobody), 1) for i in chosen.tolist()
        ]
        for split, start, end in zip(content.splits, census.starts, census.starts[1:]):
            if not only and len(ids := start + np.flatnonzero(census.classes[start:end] < 0)):
                words = [split.name, "no class" * bool(content.classes)]
                title = ", ".join(filter(None, words)) or "all samples"
                found.append((title, len(ids), ids, _UNGROUPED))
        each = max(1, min(per_class, self.room // max(1, sum(group[3] for group in found))))
        picks = [self._pick(ids, each * share) for _, _, ids, share in found]
        cards = iter(self.cards(np.concatenate(picks)))
        shown = [
            {"title": title, "samples": total, "cards": [next(cards) for _ in ids]}
            for (title, total, _, _), ids in zip(found, picks)
        ]
        return shown, len(wanted) - len(chosen)

    def cards(self, ids: np.ndarray) -> list[dict[str, Any]]:
        rows, fields = self._census.shards.locate(ids), self._census.content.fields
        cards = self._census.describe(ids)
        self.expect(rows, range(len(fields)))
        for at, card in enumerate(cards):
            card["tiles"] = [
                {"field": field.name, **self._tile(rows[at : at + 1], place, field.kind)}
                for place, field in enumerate(fields)
            ]
        return cards

    def expect(self, rows: Rows, fields: Sequence[int]) -> None:
        """Let slow storage start on all of them at once."""
        lengths = index.columns(rows.table, index.LENGTH)[:, fields]
        with suppress(DamagedPack):  # reading reports it
            self._census.shards.read_ahead(rows[(lengths <= _LARGEST).all(axis=1)], list(fields))

    def read(self, row: Rows, field: int) -> bytes:
        """One sample's field. `BadSample` says in a few words why there is none to show."""
        if (size := int(row.table[0, index.column(field, index.LENGTH)])) > _LARGEST:
            raise BadSample(f"{show_size(size)}, too large to show")
        self._reads += 1
        if not self._reads % 64:  # a mapped page counts as our memory, and so do its neighbours
            self._census.shards.close()
        try:
            (data,) = self._census.shards.read(row, field)
        except DamagedPack as error:
            if str(error) not in self.damage:
                self.damage.append(str(error))
            raise BadSample("damaged in its shard") from None
        if data is None:
            raise BadSample("missing")
        return bytes(data)

    def _tile(self, row: Rows, field: int, kind: str) -> dict[str, Any]:
        try:
            return dict(
                media.kind_named(kind).preview(
                    self.read(row, field), Limits(max_file_size=self._limit)
                )
            )
        except BadSample as error:
            return {"problem": str(error)}

    def _named(self, only: Sequence[str]) -> np.ndarray:
        classes = self._census.content.classes
        for name in only:
            if name not in classes:
                near = difflib.get_close_matches(name, classes) or classes[:3]
                fix = f"It has {', '.join(map(printable, near))}, among others"
                raise UsageError(
                    f"{self._census.shards.store.name} has no class {name!r}. "
                    f"{fix if near else 'Leave out --class'}."
                )
        return np.array([classes.index(name) for name in dict.fromkeys(only)], np.int64)

    def _by_class(self, chosen: np.ndarray) -> dict[int, np.ndarray]:
        census = self._census
        if census.carried:
            ids, classes = np.concatenate(census.carried, axis=1)
        else:
            ids, classes = np.arange(len(census.classes)), census.classes
        wanted = np.isin(classes, chosen)
        ids = ids[wanted]
        return {name: ids[places] for name, places in groups(classes[wanted])}

    def _pick(self, ids: np.ndarray, wanted: int) -> np.ndarray:
        """At random, from each split in turn."""
        if not len(ids):
            return ids
        sides = [
            self._random.choice(ids[places], min(wanted, len(places)), replace=False)
            for _, places in groups(self._census.split_of(ids))
        ]
        turns = np.concatenate([np.arange(len(side)) for side in sides])
        return np.sort(np.concatenate(sides)[turns.argsort(kind="stable")[:wanted]])


def extremes(ids: np.ndarray, totals: np.ndarray, room: int) -> np.ndarray:
    """All classes if there is room, and otherwise the largest and the smallest."""
    if len(ids) <= room:
        return ids
    ranked = ids[(-totals).argsort(kind="stable")]
    return np.concatenate([ranked[: room // 2], ranked[room // 2 - room :]])
