"""`packer diff --html`: one page of what changed, whose size does not grow with the change.

The page has a section for each type of change. An *entry* there is one sample: its card, or for an
edit, its cards before and after.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from packer.base.limits import Limits
from packer.builder.report import describe_limit
from packer.commands.info.diff import Diff, PackState, without_samples
from packer.commands.info.statistics import Statistics
from packer.commands.preview import page
from packer.commands.preview.gallery import TileMaker
from packer.commands.preview.reading import MOST_DAMAGE_WARNINGS, PreviewReader, some_positions
from packer.media.image import decode
from packer.pack.changes import ComparedSamples
from packer.pack.labels import show_change
from packer.storage import Store

_MOST_ENTRIES = 200  # in one section
_MOST_CLASS_ROWS = 1000
_MOST_LABEL_CHANGES = 10
_MOST_CHANGES_ON_A_CARD = 5

Card = dict[str, Any]


def write_diff_page(diff: Diff, out: str) -> dict[str, Any]:
    """Write the page, and return its path, its size and warnings of any damage that was met."""
    target, overview = page.checked_path(out, "--html"), diff.overview()
    old = _Side(diff.before or diff.after, diff.old, diff.describe_old)
    new = _Side(diff.after, diff.new, diff.describe_new)
    decode.allow(max(old.limits.max_pixels, new.limits.max_pixels))
    sections = _sections(diff, old, new)
    damage = [*old.reader.damage, *new.reader.damage][:MOST_DAMAGE_WARNINGS]
    exceeded = [check for check in overview["limits"] if check["exceeded"]]
    html = page.render_template(
        "diff.html",
        pack=diff.store.given,
        overview=overview,
        samples_before=diff.before.content.samples if diff.before else 0,
        samples_after=diff.after.content.samples,
        warnings=[*(f"Held back for {describe_limit(check)}" for check in exceeded), *damage],
        classes=_class_table(diff),
        label_changes=_label_changes(diff),
        sections=sections,
    )
    return page.write(target, html) | {"warnings": damage}


class _Side:
    """Makes the cards of the samples before the change, or of those after it."""

    def __init__(
        self,
        state: PackState,
        samples: ComparedSamples,
        describe: Callable[[np.ndarray], list[Card]],
    ) -> None:
        self.limits = Limits.from_recorded(state.options)
        self.reader = PreviewReader(samples.reader)
        self.describe = describe
        self._shards = samples.reader
        self._tiles = TileMaker(state.content.fields, self.reader, self.limits)
        size = sum(shard.size for shard in state.content.shards)
        self.most_cards = self._tiles.most_cards(state.content.samples, size)

    def cards(self, ids: np.ndarray) -> list[Card]:
        samples = self.describe(ids)
        tiles = self._tiles.of(self._shards.locate(ids), [sample["label"] for sample in samples])
        return [
            {"split": None, "metadata": {}, **described, "tiles": its_tiles}
            for described, its_tiles in zip(samples, tiles)
        ]


def _sections(diff: Diff, old: _Side, new: _Side) -> list[dict[str, Any]]:
    def deleted(ids: np.ndarray) -> list[list[Card]]:
        return [[card] for card in old.cards(ids)]

    def added(ids: np.ndarray) -> list[list[Card]]:
        return [[card] for card in new.cards(ids)]

    def edited(pairs: np.ndarray) -> list[list[Card]]:
        return [list(cards) for cards in zip(old.cards(pairs[:, 0]), new.cards(pairs[:, 1]))]

    def otherwise_changed(pairs: np.ndarray) -> list[list[Card]]:
        cards = zip(old.describe(pairs[:, 0]), new.cards(pairs[:, 1]))
        return [[_with_changes(was, card)] for was, card in cards]

    by_path, relabelled = diff.by_path, diff.traced.relabelled
    all_sections = [
        ("Relabelled", relabelled, otherwise_changed),
        ("Deleted", by_path.deleted, deleted),
        ("Edited", by_path.edited, edited),
        ("Added", by_path.added, added),
        ("Changed split", diff.traced.split_changes, otherwise_changed),
        ("Moved", without_samples(by_path.moved, relabelled), otherwise_changed),
        ("Other metadata", without_samples(by_path.relabelled, relabelled), otherwise_changed),
    ]
    present = [section for section in all_sections if len(section[1])]
    share = min(old.most_cards, new.most_cards) // (len(present) + 1)  # an edit takes two cards
    sections = []
    for title, samples, make_entries in present:
        shown = min(len(samples), _MOST_ENTRIES, max(1, share))
        entries = make_entries(samples[some_positions(len(samples), shown)])
        entries.sort(key=lambda cards: cards[-1]["path"])
        anchor = title.lower().replace(" ", "-")
        sections.append({"id": anchor, "title": title, "samples": len(samples), "entries": entries})
    return sections


def _with_changes(was: Card, card: Card) -> Card:
    """Return a card that shows the values which changed, in place of all its metadata."""
    values = [(name, *show_change(was.get(name), card[name])) for name in ("label", "split")]
    old_metadata, new_metadata = was.get("metadata", {}), card["metadata"]
    for name in old_metadata | new_metadata:
        values.append((name, old_metadata.get(name), new_metadata.get(name)))
    changes = [(name, _or_none(old), _or_none(new)) for name, old, new in values if old != new]
    label = card["label"] if was["label"] == card["label"] else None
    moved = {} if was["path"] == card["path"] else {"was at": was["path"]}
    return card | {"label": label, "metadata": moved, "changes": changes[:_MOST_CHANGES_ON_A_CARD]}


def _or_none(value: Any) -> Any:
    return "none" if value is None or value == [] else value


def _class_table(diff: Diff) -> dict[str, Any]:
    """Return each class's samples before and after, with the largest changes first."""
    before, after = (_class_counts(diff.store, state) for state in (diff.before, diff.after))
    rows = [(name, before[name], after[name]) for name in after | before]  # none that stays empty
    rows.sort(key=lambda row: -abs(row[2] - row[1]))
    return {"rows": rows[:_MOST_CLASS_ROWS], "left_out": max(0, len(rows) - _MOST_CLASS_ROWS)}


def _class_counts(store: Store, state: PackState | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    if state and state.content.classes:
        totals = Statistics(store, state.content).class_counts.sum(axis=0)
        for name, total in zip(state.content.classes, totals.tolist()):
            counts[name] += total  # a name may repeat
    return counts


def _label_changes(diff: Diff) -> list[tuple[Any, Any, int]]:
    """Return the commonest pairs of an old and a new label. A swap changes no class's count."""
    old, new, pairs = diff.old_labels, diff.new_labels, diff.traced.relabelled
    if not len(pairs) or {"float", "boxes"} & {old.label_type, new.label_type}:
        return []
    hashes = np.stack([old.label_hashes(pairs[:, 0]), new.label_hashes(pairs[:, 1])], axis=1)
    _, firsts, counts = np.unique(hashes, axis=0, return_index=True, return_counts=True)
    commonest = (-counts).argsort(kind="stable")[:_MOST_LABEL_CHANGES]
    in_old, in_new = pairs[firsts[commonest]].T
    return list(zip(old.labels(in_old), new.labels(in_new), counts[commonest].tolist()))
