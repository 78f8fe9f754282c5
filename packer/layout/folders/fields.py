"""Pairs the files that `--field` picks: by parallel folders such as `images`, or by patterns.

Either way, each file gets a path from which the field's own part is gone. Partners then seem to
lie side by side, with one stem.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from packer import media
from packer.base.errors import PackerError
from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import encode_path, printable
from packer.layout.folders.file_table import FileTable, factorize
from packer.layout.folders.file_types import with_joining_types
from packer.layout.folders.pairing import PairedFiles, commonest_role, find_partners, make_samples
from packer.layout.folders.patterns import is_pattern, match_patterns
from packer.layout.samples import NO_FILE
from packer.options import parse_field
from packer.pack.snapshot import Field

ENDINGS = Question("pairing", "endings", "--field NAME=PATTERN")

_NO_FIELD = -1


class _FolderField(NamedTuple):
    """The field that one `--field` gives, and the files that it may hold."""

    field: Field
    files: np.ndarray


def pair_fields(
    table: FileTable, usable: np.ndarray, specs: Sequence[str], guesses: Guesses
) -> PairedFiles:
    """Return samples with a field for each of `specs`, which are the values of `--field`."""
    places = dict(enumerate(encode_path(parse_field(spec)[1]) for spec in specs))
    patterns = {i: place for i, place in places.items() if is_pattern(place, table.folders)}
    folders = {i: place for i, place in places.items() if i not in patterns}
    matched, new_paths = match_patterns(table.paths, patterns)
    table, field_of_file = _strip_field_folders(table, folders)
    if matched:
        in_folders = np.flatnonzero(field_of_file != _NO_FIELD)
        stripped = zip(
            in_folders.tolist(), table.folder[in_folders].tolist(), table.names(in_folders)
        )
        table = table.renamed({i: table.folders[f] + name for i, f, name in stripped} | new_paths)
        field_of_file[list(matched)] = list(matched.values())
    field_ids = field_of_file[usable]

    fields = []
    for i, spec in enumerate(specs):
        files = usable[field_ids == i]
        table = with_joining_types(table, files, guesses, field_name=parse_field(spec)[0])
        fields.append(_read_field(table, spec, files))
    fields.sort(key=lambda entry: not media.kind_named(entry.field.kind).is_media)  # media first
    lead, *others = fields
    paired = make_samples(
        table,
        fields=[entry.field for entry in fields],
        columns=[lead.files, *(_pair_with_lead(table, lead, other, guesses) for other in others)],
        usable=usable[field_ids != _NO_FIELD],
        candidates=[entry.files for entry in fields],
    )
    outside = table.not_samples(usable[field_ids == _NO_FIELD], "outside the folders of --field")
    return replace(paired, problems=paired.problems + outside)


def _strip_field_folders(
    table: FileTable, field_folders: Mapping[int, bytes]
) -> tuple[FileTable, np.ndarray]:
    """Take the fields' folders out of the table's, so that partners seem to lie side by side.

    Both `images/train/` and `train/images/` become `train/`. Return that table, and each file's
    field as a key of `field_folders`, or `_NO_FIELD`.
    """
    field_ids = [_NO_FIELD] * len(table.folders)
    stripped = list(table.folders)
    # One field's folder may lie inside another's, so the longer one chooses first.
    for field_id, field_folder in sorted(field_folders.items(), key=lambda pair: -len(pair[1])):
        part = b"" if field_folder == b"." else field_folder + b"/"
        starts = [(b"/" + folder).find(b"/" + part) for folder in table.folders]
        at_top = 0 in starts  # otherwise it lies inside each split, as in `train/images`
        for i, start in enumerate(starts):
            belongs = start == 0 if at_top else start > 0
            if belongs and field_ids[i] == _NO_FIELD:
                field_ids[i] = field_id
                stripped[i] = stripped[i][:start] + stripped[i][start + len(part) :]
    folders, new_position = factorize(stripped)
    field_of_file = np.array(field_ids, np.int32)[table.folder]
    return replace(table, folders=folders, folder=new_position[table.folder]), field_of_file


def _read_field(table: FileTable, spec: str, files: np.ndarray) -> _FolderField:
    """Return the field of one `--field`, which takes the commonest of the `files` in its folder."""
    name, folder, marked_as_mask = parse_field(spec)
    if not len(files):
        raise PackerError(
            f"--field {name}={printable(folder)}: the source has no files "
            f"{'that match' if '*' in folder else 'in such a folder'}. Spell it as in its "
            f"paths, such as {printable(min(table.paths))}."
        )
    role = commonest_role(table.count_roles(files))
    can_be_mask = role.kind in (media.IMAGE, media.ARRAY, media.MASK)
    if marked_as_mask and not can_be_mask:
        raise PackerError(
            f"--field {name}={printable(folder)}:mask holds no images or arrays. Leave out :mask."
        )
    is_mask = can_be_mask and (marked_as_mask or name == media.MASK.name)
    kind = media.MASK if is_mask else role.kind
    return _FolderField(Field(name, kind.name), table.with_role(files, role))


def _pair_with_lead(
    table: FileTable, lead: _FolderField, other: _FolderField, guesses: Guesses
) -> np.ndarray:
    """Return each lead's partner. If no stems match, try without endings such as `_mask`."""
    partners = cache(partial(find_partners, table, lead.files, other.files))

    def pairs_any(drop_endings: bool) -> bool:
        return bool((partners(drop_endings) != NO_FILE).any())

    def guess() -> Answer:
        if pairs_any(False):
            return Answer(False, "files pair by their stems", "those match", obvious=True)
        if pairs_any(True):
            return Answer(True, "files pair without their shared endings", "no whole stems match")
        raise _no_pairs(table, lead, other)

    return partners(guesses.decide(ENDINGS, f"field {other.field.name}", guess, pairs_any))


def _no_pairs(table: FileTable, lead: _FolderField, other: _FolderField) -> PackerError:
    def example(entry: _FolderField) -> str:
        return printable(min(table.paths.take(entry.files)))

    return PackerError(
        f"No file of the field {other.field.name}, such as {example(other)}, has the name of "
        f"one of {lead.field.name}, such as {example(lead)}. Below their folders, partners "
        "need the same path but for the extension. If their names differ, give patterns, as in "
        "--field mask='masks/*_mask.png'."
    )
