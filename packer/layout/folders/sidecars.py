"""Pairs the files of one folder that share a stem, such as `a.jpg` and its *sidecar* `a.txt`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from packer import media
from packer.base.arrays import groups
from packer.layout.folders import roles
from packer.layout.folders.pairing import (
    FileTable,
    PairedFiles,
    commonest_role,
    factorize,
    find_partners,
    make_samples,
)
from packer.layout.folders.roles import FileRole
from packer.layout.samples import NO_FILE
from packer.pack import formats
from packer.pack.snapshot import Field


class _SidecarType(NamedTuple):
    """What the sidecars of one field have in common. These sort in the order of the fields."""

    priority: int
    kind_name: str
    extension: str  # only for the kind `file`, whose files are alike only if their extensions are


def pair_sidecars(table: FileTable, usable: np.ndarray) -> PairedFiles:
    """Return a sample for each file of the leading role, with a field for each type of sidecar."""
    lead_role = _guess_lead_role(table, usable)
    is_lead = table.has_role(usable, lead_role)
    leads = usable[is_lead]
    others = usable[~is_lead & ~table.has_role(usable, roles.README)]

    types, columns, candidates = [], [], []
    for sidecar_type, files in _by_sidecar_type(table, others):
        partners = find_partners(table, leads, files)
        if (partners != NO_FILE).any():
            types.append(sidecar_type)
            columns.append(partners)
            candidates.append(files)

    if not types and not _others_are_strays(lead_role, table.count_roles(usable)):
        lead_role = roles.UNKNOWN
        leads = _files_of_any_type(table, usable)
    fields = _name_fields(lead_role.kind, types)
    return make_samples(table, fields, [leads, *columns], usable, candidates)


def _guess_lead_role(table: FileTable, files: np.ndarray) -> FileRole:
    """Return the commonest role, or an earlier one that has the commonest files as sidecars.

    So images lead although some captions have lost theirs and there are more captions.
    """
    counts = table.count_roles(files)
    commonest = commonest_role(counts)
    for role in roles.all_roles()[: roles.role_id(commonest)]:
        weight = counts[role] * role.weight
        if weight > 0 and 10 * weight >= counts[commonest] * commonest.weight:
            leads = table.with_role(files, role)
            partners = find_partners(table, leads, table.with_role(files, commonest))
            if (partners != NO_FILE).mean() >= 0.5:
                return role
    return commonest


def _others_are_strays(lead_role: FileRole, counts: dict[FileRole, int]) -> bool:
    """Guess whether the source is meant to hold only files of this role, and not of any type."""
    if lead_role is roles.UNKNOWN:
        return False
    rivals = [role for role in counts if role is lead_role or not role.is_documentation]
    share = counts[lead_role] / max(1, sum(counts[role] for role in rivals))
    return share >= (0.5 if lead_role.is_media else 0.8)


def _files_of_any_type(table: FileTable, files: np.ndarray) -> np.ndarray:
    """Return all the files but READMEs, and but the tables at the top of the source."""
    folder_is_top = np.array([folder == b"" for folder in table.folders], bool)
    is_top_table = table.has_role(files, roles.TABLE) & folder_is_top[table.folder[files]]
    samples: np.ndarray = files[~table.has_role(files, roles.README) & ~is_top_table]
    return samples


def _by_sidecar_type(table: FileTable, files: np.ndarray) -> list[tuple[_SidecarType, np.ndarray]]:
    """Divide files into those that would share a field, in the order of such fields."""
    types, type_of_extension = factorize(list(map(_sidecar_type, table.extensions)))
    type_of_file = type_of_extension[table.extension[files]]
    return [(types[i], files[members]) for i, members in groups(type_of_file)]


def _sidecar_type(extension: str) -> _SidecarType:
    kind = media.kind_of_extension(extension)
    return _SidecarType(kind.priority, kind.name, extension if kind is media.FILE else "")


def _name_fields(lead_kind: media.Kind, types: Sequence[_SidecarType]) -> list[Field]:
    """Name each field for its kind. If several have the kind `file`, extensions tell them apart."""
    kinds = [lead_kind, *(media.kind_named(sidecar.kind_name) for sidecar in types)]
    several_are_files = kinds.count(media.FILE) > 1
    fields = [Field(lead_kind.name, lead_kind.name)]
    for _, kind_name, extension in types:
        name = kind_name
        if extension and several_are_files:
            name = extension if formats.is_field_name(extension) else f"file_{extension}"
        fields.append(Field(name, kind_name))
    return fields
