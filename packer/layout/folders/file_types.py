"""Decides which files of the less usual types, such as AVIF and Opus, are decoded.

Alone, such files are packed as bytes, as they were before packer could decode them. Among files of
the usual types of their kind, they *join* those and are decoded too. `--kind` overrules both.
"""

from __future__ import annotations

import numpy as np

from packer import media
from packer.base.guesses import Answer, Guesses, Question
from packer.layout.folders import roles
from packer.layout.folders.file_table import FileTable
from packer.layout.folders.pairing import PairedFiles, find_partners
from packer.layout.samples import NO_FILE

JOINS = Question("pairing", "file type", "--kind")
UNDECODED = Question("pairing", "undecoded field", "--kind")


def with_joining_types(
    table: FileTable, files: np.ndarray, guesses: Guesses, field_name: str = ""
) -> FileTable:
    """Return the table with a new role for those of `files` that join a kind."""
    for position, extension in enumerate(table.extensions):
        kind = media.kind_joined_by(extension)
        if kind is None or extension in table.given_kinds:
            continue
        unusual = files[table.extension[files] == position]
        if len(unusual) and _joins(table, files, unusual, kind, guesses, field_name):
            table = table.with_new_role(unusual, roles.role_of_kind(kind))
    return table


def note_undecoded_fields(table: FileTable, paired: PairedFiles, guesses: Guesses) -> None:
    """Name the flag that would decode each field that gives bytes."""
    for field, files in zip(paired.fields, paired.files.T):
        if media.kind_named(field.kind) is media.FILE and (files != NO_FILE).any():
            commonest = np.bincount(table.extension[files[files != NO_FILE]]).argmax()
            extension = table.extensions[commonest]
            if extension not in table.given_kinds:
                kind = media.kind_joined_by(extension)
                flag = f"--kind {extension}={kind.name if kind else 'KIND'}"
                answer = Answer(extension, "it is read as bytes", f"its files are .{extension}")
                guesses.note(UNDECODED._replace(flag=flag), f"field {field.name}", answer)


def subject_of_type(extension: str, field_name: str) -> str:
    """Return what a guess calls the files of one type, in all the source or in one `--field`."""
    return f".{extension} files" + (f" of {field_name}" if field_name else "")


def _joins(
    table: FileTable,
    files: np.ndarray,
    unusual: np.ndarray,
    kind: media.Kind,
    guesses: Guesses,
    field_name: str,
) -> bool:
    """Decide whether the `unusual` ones among `files`, which have one extension, join `kind`."""
    given = [name for name, its_kind in table.given_kinds.items() if its_kind == kind.name]
    is_usual = np.array([name in (*kind.extensions, *given) for name in table.extensions])
    of_kind = table.with_role(files, roles.role_of_kind(kind))
    usual = of_kind[is_usual[table.extension[of_kind]]]

    def guess() -> Answer:
        as_bytes = "they are packed as bytes"
        if not len(usual):
            return Answer(False, as_bytes, f"there are no other {kind.name} files", obvious=True)
        if not field_name and (find_partners(table, unusual, usual) != NO_FILE).mean() >= 0.5:
            return Answer(False, as_bytes, f"they share their stems with {kind.name} files")
        return Answer(True, f"they are {kind.name} files", "they lie among others of that kind")

    extension = table.extensions[table.extension[unusual[0]]]
    subject = subject_of_type(extension, field_name)
    return bool(guesses.decide(JOINS, subject, guess, still_fits=lambda _: True))
