"""Guesses: what a build took its source to mean where no flag said so.

The code that must guess declares a `Question`, works out an `Answer`, and hands both to the
build's `Guesses`. The snapshot stores the results, and every report prints from them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from packer.base.errors import PackerError
from packer.base.text import first_few, printable

Topic = Literal["layout", "pairing", "columns", "label type", "splits", "encoding"]


class Question(NamedTuple):
    """Something that a build may have to guess."""

    topic: Topic
    name: str  # snapshots store it, so that a rebuild finds the earlier answer
    flag: str = ""  # the flags that settle it


class Answer(NamedTuple):
    """What the source suggests about a question."""

    value: Any  # what the code acts on, as JSON would give it back
    meaning: str  # the same for people, such as `the folders are classes`
    evidence: str  # completes the sentence after `since`
    obvious: bool = False  # such as UTF-8 for a table; a summary leaves these out


class Guess(msgspec.Struct, frozen=True, omit_defaults=True):
    """A question with its answer, as a snapshot stores it."""

    topic: str
    question: str
    subject: str  # the table, split or field that it is about; empty for the whole source
    value: Any
    meaning: str
    evidence: str
    flag: str
    obvious: bool = False

    @classmethod
    def of(cls, question: Question, subject: str, answer: Answer) -> Guess:
        value, meaning, evidence, obvious = answer
        topic, name, flag = question
        return cls(topic, name, subject, value, meaning, evidence, flag, obvious)


class Guesses:
    """Collects the guesses of one build.

    `earlier` are those of the snapshot that the build continues. A rebuild keeps them, so that a
    few new files or rows cannot change what all the others mean. With `afresh` it does not.
    """

    def __init__(self, earlier: Iterable[Guess] = (), afresh: bool = False) -> None:
        self._earlier = {(guess.question, guess.subject): guess for guess in earlier}
        self._afresh = afresh
        self._made: dict[tuple[str, str], Guess] = {}
        self._warnings: dict[tuple[str, str], str] = {}

    def decide(
        self,
        question: Question,
        subject: str,
        guess: Callable[[], Answer],
        still_fits: Callable[[Any], bool],
    ) -> Any:
        """Return the value of the earlier answer if it `still_fits` the source, or else `guess`'s.

        If the two differ, warn. `guess` may raise `PackerError` where the source is unclear,
        which an earlier answer also settles.
        """
        earlier = self._earlier.get((question.name, subject))

        def may_keep() -> bool:
            return earlier is not None and not self._afresh and still_fits(earlier.value)

        try:
            fresh = guess()
        except PackerError:
            if earlier and may_keep():
                return self._keep(earlier, "this is no longer clear")
            raise
        if earlier and earlier.value != fresh.value:
            if may_keep():
                return self._keep(earlier, f"it now seems that {fresh.meaning}")
            change = f"{fresh.meaning}, whereas the last build guessed that {earlier.meaning}"
            self.note(question, subject, fresh)
            self.doubt(question, subject, f"this build guesses that {change}")
            return fresh.value
        self.note(question, subject, fresh)
        return fresh.value

    def note(self, question: Question, subject: str, answer: Answer) -> None:
        """Record an answer without comparing it with that of an earlier build."""
        self.add(Guess.of(question, subject, answer))

    def add(self, guess: Guess) -> None:
        self._made[guess.question, guess.subject] = guess
        self._warnings.pop((guess.question, guess.subject), None)

    def doubt(self, question: Question, subject: str, reason: str) -> None:
        """Warn that an answer may be wrong, and name the flag that settles it."""
        advice = f" If that is wrong, give {question.flag}." if question.flag else ""
        self._warnings[question.name, subject] = f"{_sentence(subject, reason)}{advice}"

    def withdraw(self, question: Question, subject: str | None = None) -> None:
        """Forget an answer that a later stage has made irrelevant; by default for all subjects."""
        for name, about in list(self._made):
            if name == question.name and subject in (None, about):
                del self._made[name, about]
                self._warnings.pop((name, about), None)

    def earlier_value(self, question: Question, subject: str = "") -> Any:
        """Return the answer that a rebuild would keep, or None."""
        earlier = self._earlier.get((question.name, subject))
        return None if earlier is None or self._afresh else earlier.value

    def made(self) -> tuple[Guess, ...]:
        return tuple(self._made.values())

    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def _keep(self, earlier: Guess, news: str) -> Any:
        self.add(msgspec.structs.replace(earlier, evidence="an earlier build guessed so"))
        kept = f"this build keeps the pack's guess that {earlier.meaning}, but {news}"
        advice = f", or settle it with {earlier.flag} too" if earlier.flag else ""
        self._warnings[earlier.question, earlier.subject] = (
            f"{_sentence(earlier.subject, kept)} Add --reconfigure to guess afresh{advice}."
        )
        return earlier.value


def as_json(guesses: Iterable[Guess]) -> list[dict[str, Any]]:
    """Return guesses as reports and `--json` show them."""
    return [msgspec.structs.asdict(guess) for guess in guesses]


def describe(guesses: Iterable[Mapping[str, Any]]) -> list[str]:
    """Word the guesses of a report, one to a line. Equal ones about several subjects share one."""
    subjects = defaultdict(list)
    for guess in guesses:
        if not guess["obvious"]:
            subjects[guess["meaning"], guess["evidence"], guess["flag"]].append(guess["subject"])
    lines = []
    for (meaning, evidence, flag), names in subjects.items():
        about = f"{first_few(names)}: " if any(names) else ""
        settled_by = f" [{flag}]" if flag else ""
        lines.append(about + printable(f"{meaning}, since {evidence}{settled_by}"))
    return lines


def _sentence(subject: str, text: str) -> str:
    return printable(f"{subject}: {text}." if subject else f"{text[0].upper()}{text[1:]}.")
