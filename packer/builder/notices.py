"""The files that a build did not take as they are, and what else its user should hear."""

from __future__ import annotations

from typing import TYPE_CHECKING

from packer.base.problems import Outcome, Problem
from packer.base.text import count, decode_path
from packer.builder.guards import listed
from packer.layout.listing import Listing
from packer.pack.snapshot import Content
from packer.pack.warnings import snapshot_warnings

if TYPE_CHECKING:
    from packer.builder.write import Written


class Notices:
    def __init__(self, listing: Listing, unseen: list[bytes]) -> None:
        """`unseen` are the packed files at or under the listing's unreadable paths."""
        covering = set(unseen)
        for folder in {path.rpartition(b"/")[0] for path in unseen}:
            while folder:
                covering.add(folder)
                folder = folder.rpartition(b"/")[0]
        problems = listing.refused | listing.unreadable
        self.ignored = sorted(map(decode_path, listing.ignored))
        self.bad = [
            Problem(decode_path(p), Outcome.BAD, why)
            for p, why in problems.items()
            if p not in covering
        ]
        self.outdated = [
            Problem(decode_path(p), Outcome.BAD, why)
            for p, why in problems.items()
            if p in covering
        ]
        self.strays: list[Problem] = []  # sound files that are not samples
        self.remarks: list[Problem] = []
        self.warnings: list[str] = []

    def keep_old(self, unreadable: dict[bytes, str]) -> None:
        self.outdated += [
            Problem(decode_path(path), Outcome.BAD, why) for path, why in unreadable.items()
        ]

    def add(self, written: Written) -> None:
        self.bad += written.skipped
        self.outdated += written.outdated
        self.remarks += written.remarks

    def skipped(self) -> list[Problem]:
        return sorted({*self.bad, *self.strays})  # samples can share a sidecar

    def all_warnings(self, content: Content) -> list[str]:
        found = [*self.warnings, *snapshot_warnings(content)]
        if self.outdated:
            what = count(len(self.outdated), "path")
            found.append(f"Kept the packed copies for {what}:{listed(self.outdated, 10)}")
        if self.remarks:
            what = count(len(self.remarks), "suspect file")
            found.append(f"Packed {what} that can still be decoded:{listed(self.remarks, 10)}")
        return found
