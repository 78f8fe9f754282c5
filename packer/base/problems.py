"""The record of a source file that a build did not simply pack, and the list of all such files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

import msgspec

from packer.base.text import decode_path, first_few_lines, printable


class Outcome(StrEnum):
    """What became of the file."""

    IGNORED = "ignored"  # hidden, or made by the operating system; a folder's path ends in /
    EXCLUDED = "excluded"  # left out by --include or --exclude
    NOT_A_SAMPLE = "not a sample"  # skipped although nothing is wrong with it, such as a README
    BAD = "bad"  # skipped, since it cannot be decoded, is over a limit or is no regular file
    UNREADABLE = "unreadable"  # skipped, since this file or folder cannot be read just now
    OUTDATED = "outdated"  # it cannot be read just now, so the pack keeps the copy that it has
    SUSPECT = "suspect"  # packed, but odd
    BAD_ANNOTATION = "bad annotation"  # a part of this file of `--boxes` was left out, or is odd


SKIPPED = (Outcome.NOT_A_SAMPLE, Outcome.BAD, Outcome.UNREADABLE)  # users see these as "skipped"
REST_OF_SAMPLE = "another file of its sample was skipped"  # the reason given for a sound file


class Problem(msgspec.Struct, frozen=True):
    """One file, its outcome and the reason. The ledger stores these between builds."""

    path: str
    outcome: Outcome = Outcome.BAD  # the first release's notes have no outcome
    reason: str = ""
    # The file's stamp (see `Listing`), if its content is at fault. While the stamp stays the
    # same, later builds skip the file without reading it again.
    stamp: int = 0

    def __str__(self) -> str:
        return f"{printable(self.path)}: {printable(self.reason)}"


class Problems:
    """An unchangeable list of problems. Each step of a build adds its own with `+`."""

    def __init__(self, problems: Iterable[Problem] = ()) -> None:
        self._problems = tuple(problems)

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._problems)

    def __len__(self) -> int:
        return len(self._problems)

    def __add__(self, others: Iterable[Problem]) -> Problems:
        return Problems((*self._problems, *others))

    def with_outcome(self, *outcomes: Outcome) -> list[Problem]:
        """Return these problems sorted by path, each once: samples can share a sidecar file."""
        found = {problem for problem in self._problems if problem.outcome in outcomes}
        return sorted(found, key=lambda problem: (problem.path, problem.reason, problem.stamp))

    def paths(self, outcome: Outcome) -> list[str]:
        return sorted({problem.path for problem in self._problems if problem.outcome == outcome})

    def skipped(self) -> list[Problem]:
        return self.with_outcome(*SKIPPED)


def problems_for(paths: Iterable[bytes], outcome: Outcome, reason: str = "") -> list[Problem]:
    """Return the same problem for each of several files."""
    return [Problem(decode_path(path), outcome, reason) for path in paths]


def rest_of_sample(paths: Iterable[bytes], cause: Problem) -> list[Problem]:
    """Return a problem for each other file of a sample that is skipped because of one file."""
    others = [path for path in paths if path and decode_path(path) != cause.path]
    return problems_for(others, cause.outcome, REST_OF_SAMPLE)


def listed(problems: Sequence[Problem], limit: int) -> str:
    """List the first few problems for a message, each on an indented line."""
    return first_few_lines(problems, limit, show=str)


def as_json(problems: Iterable[Problem]) -> list[dict[str, str]]:
    """Return skipped files as reports and `--json` show them."""
    return [{"path": problem.path, "reason": problem.reason} for problem in problems]
