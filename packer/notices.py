"""The files that a build did not take as they are, and what else its user should hear."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from packer import kinds
from packer.guards import listed
from packer.ledger import Skipped
from packer.snapshot import Content
from packer.sources import Listing, text
from packer.units import count

if TYPE_CHECKING:
    from packer.writer import Written


class Notices:
    def __init__(self, listing: Listing, unseen: list[bytes]) -> None:
        """`unseen` are the packed files at or under the listing's unreadable paths."""
        covering = set(unseen)
        for folder in {path.rpartition(b"/")[0] for path in unseen}:
            while folder:
                covering.add(folder)
                folder = folder.rpartition(b"/")[0]
        problems = listing.refused | listing.unreadable
        self.ignored = sorted(map(text, listing.ignored))
        self.bad = [Skipped(text(p), why) for p, why in problems.items() if p not in covering]
        self.outdated = [Skipped(text(p), why) for p, why in problems.items() if p in covering]
        self.strays: list[Skipped] = []  # sound files that are not samples
        self.remarks: list[Skipped] = []
        self.warnings: list[str] = []

    def keep_old(self, unreadable: dict[bytes, str]) -> None:
        self.outdated += [Skipped(text(path), why) for path, why in unreadable.items()]

    def add(self, written: Written) -> None:
        self.bad += written.skipped
        self.outdated += written.outdated
        self.remarks += written.remarks

    def skipped(self) -> list[Skipped]:
        return sorted({*self.bad, *self.strays})  # samples can share a sidecar

    def all_warnings(self, content: Content) -> list[str]:
        found = [*self.warnings, *content_warnings(content)]
        if self.outdated:
            what = count(len(self.outdated), "path")
            found.append(f"Kept the packed copies for {what}:{listed(self.outdated, 10)}")
        if self.remarks:
            what = count(len(self.remarks), "suspect file")
            found.append(f"Packed {what} that can still be decoded:{listed(self.remarks, 10)}")
        return found


def content_warnings(content: Content) -> list[str]:
    """What holds for as long as the snapshot does."""
    by_field, names = defaultdict(set), [field.name for field in content.fields]
    for extension in {e for shard in content.shards for e in shard.extensions}:
        name = extension.rpartition(".")[0] or (
            extension if extension in names else kinds.kind(extension)
        )
        by_field[name if len(content.fields) > 1 else content.fields[0].name].add(extension)
    return [
        f"The field {name} has several extensions ({', '.join(sorted(found))}). Our readers and "
        "webdataset take that, but Hugging Face datasets needs one extension for each field."
        for name, found in sorted(by_field.items())
        if len(found) > 1 and content.format == "wds"
    ] + _mixed_rates(content)


def _mixed_rates(content: Content) -> list[str]:
    by_field = defaultdict(list)
    for field, rate in sorted({pair for shard in content.shards for pair in shard.rates}):
        by_field[content.fields[field].name].append(str(rate))
    return [
        f"The field {name} has audio at {', '.join(rates)} Hz. Readers need sample_rate= for that."
        for name, rates in by_field.items()
        if len(rates) > 1
    ]
