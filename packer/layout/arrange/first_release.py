"""The guesses of a pack from the first release, which stored none.

That release guessed otherwise in a few places. What it took the source to mean can be told from
the pack, so that a nightly rebuild goes on as before and warns, as it does for any other pack.
"""

from __future__ import annotations

from collections.abc import Iterator

from packer import media
from packer.base.guesses import Answer, Guess, Question
from packer.base.text import printable
from packer.layout.folders.file_types import JOINS, subject_of_type
from packer.layout.folders.masks import MASKS
from packer.layout.folders.placing import SPLIT_FOLDERS
from packer.layout.splits import split_in_name
from packer.pack.labels import label_type_of
from packer.pack.snapshot import Snapshot


def implied_guesses(head: Snapshot) -> Iterator[Guess]:
    """Yield the guesses that the first release must have made to build this snapshot."""
    content = head.content
    yield _guess(MASKS, "", False, "no image is a mask")
    if sum(split_in_name(name) is not None for name in content.classes) > 1:
        yield _guess(SPLIT_FOLDERS, "", "none", "no folder is a split")

    undecoded = [field for field in content.fields if media.kind_named(field.kind) is media.FILE]
    for field in undecoded:
        field_name = field.name if "field" in head.options else ""
        for extension in (name for kind in media.all_kinds() for name in kind.joining_extensions):
            subject = subject_of_type(extension, field_name)
            yield _guess(JOINS, subject, False, "they are packed as bytes")

    if tables := head.options.get("labels"):
        from packer.layout.tables.apply.splits import TABLE_SPLIT
        from packer.layout.tables.labels import LABEL_TYPE, label_type_answer

        if label_type := label_type_of(content):
            yield Guess.of(LABEL_TYPE, "", label_type_answer(label_type, ""))
        if not content.splits[0].name:
            for table in tables:
                yield _guess(TABLE_SPLIT, printable(table), False, "it lists no split of its own")


def _guess(question: Question, subject: str, value: object, meaning: str) -> Guess:
    return Guess.of(question, subject, Answer(value, meaning, evidence=""))
