"""Chooses the samples that the preview shows, and makes a card for each.

A *card* is a sample's path, split, label and metadata, with a tile for each of its fields.
"""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from packer import media
from packer.base.arrays import groups
from packer.base.errors import BadSample, UsageError
from packer.base.limits import Limits
from packer.base.text import printable
from packer.commands.info.statistics import NO_CLASS, Statistics
from packer.commands.preview import boxes
from packer.commands.preview.reading import READ_BUDGET, PreviewReader
from packer.layout.tables.paths import listed_samples
from packer.pack.boxes import NamedObjects
from packer.pack.index import Rows
from packer.pack.snapshot import Field

_FEWEST_CARDS = 12  # however large the samples are
_MOST_DUPLICATE_GROUPS = 24
_CARDS_PER_DUPLICATE_GROUP = 4
_CLASSLESS_WEIGHT = 5


class _Heading(NamedTuple):
    """A heading among the samples on the page, with all the samples that could go below it."""

    title: str
    ids: np.ndarray
    weight: int = 1  # its share of the page, in classes


class Gallery:
    """The page's samples. The same pack always gives the same ones."""

    def __init__(self, statistics: Statistics, reader: PreviewReader, limits: Limits) -> None:
        self._statistics = statistics
        self._tiles = TileMaker(statistics.content.fields, reader, limits)
        self._random = np.random.default_rng(0)
        size = int(statistics.field_bytes.sum())
        self._most_cards = self._tiles.most_cards(statistics.content.samples, size)

    def sample_groups(
        self, per_class: int, only: Sequence[str]
    ) -> tuple[list[dict[str, Any]], int]:
        """Return samples by class, then those without one by split; `only` names the classes.

        Also return the number of classes for which the page has no room.
        """
        totals = self._statistics.class_counts.sum(axis=0)
        wanted = self._class_ids(only) if only else np.flatnonzero(totals)
        chosen = largest_and_smallest(wanted, totals[wanted], self._most_cards)
        headings = self._class_headings(chosen)
        if not only:
            headings += self._classless_headings()

        total_weight = max(1, sum(heading.weight for heading in headings))
        cards_per_class = max(1, min(per_class, self._most_cards // total_weight))
        picks = [self._pick(heading.ids, cards_per_class * heading.weight) for heading in headings]
        cards = iter(self._cards(np.concatenate(picks)))
        shown = [
            {"title": title, "samples": len(ids), "cards": list(islice(cards, len(picked)))}
            for (title, ids, _), picked in zip(headings, picks)
        ]
        return shown, len(wanted) - len(chosen)

    def listed_group(self, file: str) -> tuple[dict[str, Any], list[str]]:
        """Return the samples that a list or a table names, in its order, and any warnings."""
        shards = self._statistics.reader
        paths = [path for rows in shards.scan() for path in shards.paths(rows)]
        ids, warnings = listed_samples(file, paths)
        if len(ids) > self._most_cards:
            warnings.append(
                f"The page has room for the first {self._most_cards:,} of the {len(ids):,} listed "
                "samples. For the others, preview the rest of the list."
            )
        cards = self._cards(np.array(ids[: self._most_cards], np.int64))
        return {"title": os.path.basename(file), "samples": len(ids), "cards": cards}, warnings

    def duplicate_groups(self) -> list[dict[str, Any]]:
        """Return the gravest groups of exact duplicates, with a few samples of each."""
        duplicates = self._statistics.duplicates
        limit = min(_MOST_DUPLICATE_GROUPS, self._most_cards // _CARDS_PER_DUPLICATE_GROUP)
        return [
            {
                "copies": len(duplicates.members_of(group)),
                "leak": duplicates.leaks[group],
                "conflict": duplicates.conflicts[group],
                "cards": self._cards(
                    self._statistics.duplicate_examples(group, _CARDS_PER_DUPLICATE_GROUP)
                ),
            }
            for group in duplicates.worst(limit)
        ]

    def _class_ids(self, names: Sequence[str]) -> np.ndarray:
        classes = self._statistics.content.classes
        for name in names:
            if name not in classes:
                raise self._unknown_class(name)
        return np.array([classes.index(name) for name in dict.fromkeys(names)], np.int64)

    def _unknown_class(self, name: str) -> UsageError:
        classes = self._statistics.content.classes
        suggestions = difflib.get_close_matches(name, classes) or classes[:3]
        if suggestions:
            others = ", among others" if len(suggestions) < len(classes) else ""
            fix = f"It has {', '.join(map(printable, suggestions))}{others}"
        else:
            fix = "Leave out --class"
        return UsageError(f"{self._statistics.reader.store.name} has no class {name!r}. {fix}.")

    def _class_headings(self, chosen: np.ndarray) -> list[_Heading]:
        ids, class_ids = self._statistics.class_members()
        in_chosen_class = np.isin(class_ids, chosen)
        ids, class_ids = ids[in_chosen_class], class_ids[in_chosen_class]
        members = {class_id: ids[positions] for class_id, positions in groups(class_ids)}
        names = self._statistics.content.classes
        no_members = np.zeros(0, np.int64)
        return [_Heading(names[i], members.get(i, no_members)) for i in chosen.tolist()]

    def _classless_headings(self) -> list[_Heading]:
        """Return a heading for each split that has samples without a class."""
        content, starts = self._statistics.content, self._statistics.split_starts
        headings = []
        for split, start, end in zip(content.splits, starts, starts[1:]):
            ids = start + np.flatnonzero(self._statistics.first_class[start:end] == NO_CLASS)
            if not len(ids):
                continue
            if content.classes:
                lacking = "no objects" if content.label_type == "boxes" else "no class"
                title = f"{split.name}, {lacking}" if split.name else lacking
            else:
                title = split.name or "all samples"
            headings.append(_Heading(title, ids, _CLASSLESS_WEIGHT))
        return headings

    def _pick(self, ids: np.ndarray, limit: int) -> np.ndarray:
        """Choose some of these samples at random, from each split in turn."""
        if not len(ids):
            return ids
        by_split = [
            self._random.choice(ids[positions], min(limit, len(positions)), replace=False)
            for _, positions in groups(self._statistics.split_of(ids))
        ]
        turns = np.concatenate([np.arange(len(drawn)) for drawn in by_split])
        return np.sort(np.concatenate(by_split)[turns.argsort(kind="stable")[:limit]])

    def _cards(self, ids: np.ndarray) -> list[dict[str, Any]]:
        content, shards = self._statistics.content, self._statistics.reader
        rows = shards.locate(ids)
        cards = self._statistics.describe(ids)
        tiles = self._tiles.of(rows, [card["label"] for card in cards])
        for card, metadata, its_tiles in zip(cards, shards.metadata(rows), tiles):
            card["metadata"] = {name: metadata.get(name) for name in content.metadata}
            card["tiles"] = its_tiles
        return cards


class TileMaker:
    """Draws the tiles of samples, one for each field."""

    def __init__(self, fields: Sequence[Field], reader: PreviewReader, limits: Limits) -> None:
        self._fields, self._reader, self._limits = fields, reader, limits
        self._kinds = [media.kind_named(field.kind) for field in fields]

    def most_cards(self, samples: int, size: int) -> int:
        """Return how many cards fit on a page, if so many samples have this size in all."""
        fit_on_page = min(kind.tiles_per_page for kind in self._kinds) // len(self._kinds)
        if self._fields[0].has_boxes:
            fit_on_page //= boxes.TILES_IN_ONE
        fit_in_budget = READ_BUDGET * samples // max(1, size)
        return max(_FEWEST_CARDS, min(fit_on_page, fit_in_budget))

    def of(self, rows: Rows, labels: Sequence[Any]) -> list[list[dict[str, Any]]]:
        """Return each sample's tiles. `labels` are the samples' labels, with class names."""
        self._reader.read_ahead(rows, list(range(len(self._fields))))
        return [
            [
                {"field": field.name, **self._tile(rows[i : i + 1], position, labels[i])}
                for position, field in enumerate(self._fields)
            ]
            for i in range(len(rows))
        ]

    def _tile(self, row: Rows, field: int, label: Any) -> Mapping[str, Any]:
        """Return the tile that the field's kind draws, or else the `problem` with the file."""
        try:
            data = self._reader.read(row, field)
            if field == 0 and isinstance(label, NamedObjects):
                return boxes.tile_with_boxes(data, label)
            return self._kinds[field].preview(data, self._limits)
        except BadSample as error:
            return {"problem": str(error)}


def largest_and_smallest(class_ids: np.ndarray, totals: np.ndarray, limit: int) -> np.ndarray:
    """Return all these classes if they are within `limit`, and otherwise those at both ends."""
    if len(class_ids) <= limit:
        return class_ids
    ranked = class_ids[(-totals).argsort(kind="stable")]
    largest = limit // 2
    smallest = limit - largest
    return np.concatenate([ranked[:largest], ranked[-smallest:]])
