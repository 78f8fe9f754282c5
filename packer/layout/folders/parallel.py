"""Pairs the files of the parallel folders that `--field` names, such as `images` and `masks`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from packer import media
from packer.base.errors import PackerError
from packer.base.text import encode_path, printable
from packer.layout.folders.pairing import (
    FileTable,
    PairedFiles,
    commonest_role,
    factorize,
    find_partners,
    make_samples,
)
from packer.layout.samples import NO_FILE
from packer.options import parse_field
from packer.pack.snapshot import Field

_NO_FIELD = -1


class _FolderField(NamedTuple):
    """The field that one `--field` gives, and the files that it may hold."""

    field: Field
    files: np.ndarray


def pair_parallel_folders(
    table: FileTable, usable: np.ndarray, specs: Sequence[str]
) -> PairedFiles:
    """Return samples with a field for each of `specs`, which are the values of `--field`."""
    field_folders = [encode_path(parse_field(spec)[1]) for spec in specs]
    table, field_of_file = _strip_field_folders(table, field_folders)
    field_ids = field_of_file[usable]

    fields = [_read_field(table, spec, usable[field_ids == i]) for i, spec in enumerate(specs)]
    fields.sort(key=lambda entry: not media.kind_named(entry.field.kind).is_media)  # media first
    lead, *others = fields
    paired = make_samples(
        table,
        fields=[entry.field for entry in fields],
        columns=[lead.files, *(_pair_with_lead(table, lead, other) for other in others)],
        usable=usable[field_ids != _NO_FIELD],
        candidates=[entry.files for entry in fields],
    )
    outside = table.not_samples(usable[field_ids == _NO_FIELD], "outside the folders of --field")
    return replace(paired, problems=paired.problems + outside)


def _strip_field_folders(
    table: FileTable, field_folders: Sequence[bytes]
) -> tuple[FileTable, np.ndarray]:
    """Take the fields' folders out of the table's, so that partners seem to lie side by side.

    Both `images/train/` and `train/images/` become `train/`. Return that table, and each file's
    field as a position in `field_folders`, or `_NO_FIELD`.
    """
    field_ids = [_NO_FIELD] * len(table.folders)
    stripped = list(table.folders)
    # One field's folder may lie inside another's, so the longer one chooses first.
    for field_id, field_folder in sorted(enumerate(field_folders), key=lambda pair: -len(pair[1])):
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
            f"--field {name}={printable(folder)}: the source has no files in such a "
            f"folder. Spell it as in its paths, such as {printable(min(table.paths))}."
        )
    role = commonest_role(table.count_roles(files))
    can_be_mask = role.kind in (media.IMAGE, media.ARRAY)
    if marked_as_mask and not can_be_mask:
        raise PackerError(
            f"--field {name}={printable(folder)}:mask holds no images or arrays. Leave out :mask."
        )
    is_mask = can_be_mask and (marked_as_mask or name == media.MASK.name)
    kind = media.MASK if is_mask else role.kind
    return _FolderField(Field(name, kind.name), table.with_role(files, role))


def _pair_with_lead(table: FileTable, lead: _FolderField, other: _FolderField) -> np.ndarray:
    """Return each lead's partner. If no stems match, try without endings such as `_mask`."""
    for drop_endings in (False, True):
        partners = find_partners(table, lead.files, other.files, drop_endings)
        if (partners != NO_FILE).any():
            return partners

    def example(entry: _FolderField) -> str:
        return printable(min(table.paths[i] for i in entry.files.tolist()))

    raise PackerError(
        f"No file of the field {other.field.name}, such as {example(other)}, has the name of "
        f"one of {lead.field.name}, such as {example(lead)}. Below their folders, partners "
        "need the same path but for the extension."
    )
