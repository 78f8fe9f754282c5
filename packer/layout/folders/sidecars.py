"""Pairs the files of one folder that share a stem, such as `a.jpg` and its *sidecar* `a.txt`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from packer import media
from packer.base.arrays import groups, spot_check
from packer.base.errors import PackerError
from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import first_few
from packer.layout.folders import roles
from packer.layout.folders.file_table import FileTable
from packer.layout.folders.pairing import (
    PairedFiles,
    commonest_role,
    find_partners,
    make_samples,
    named_like_a_lead,
)
from packer.layout.folders.roles import FileRole
from packer.layout.samples import NO_FILE
from packer.pack import formats
from packer.pack.snapshot import Field

LEADS = Question("pairing", "leads", "--include or --field")

_ANY_FILE = "any file"  # in place of the name of a role
_FEW_TYPES = 8  # of sidecars; with more, it pays to rule out first those that cannot pair
_MOST_TYPES = 256
_SEPARATOR = re.compile(rb"[-_. ]")


class _SidecarType(NamedTuple):
    """What the sidecars of one field have in common. These sort in the order of the fields."""

    priority: int
    kind_name: str
    extension: str  # only for the kind `file`, whose files are alike only if their extensions are


class _Pairing(NamedTuple):
    """The sidecars that the leads of one role have. See `make_samples` for the arrays."""

    types: list[_SidecarType]
    columns: list[np.ndarray]
    candidates: list[np.ndarray]


def pair_sidecars(table: FileTable, usable: np.ndarray, guesses: Guesses) -> PairedFiles:
    """Return a sample for each file of the leading role, with a field for each type of sidecar."""
    counts = table.count_roles(usable)
    role_by_name = {role.name: role for role in counts}
    pair = cache(partial(_pair_with, table, usable))

    def guess() -> Answer:
        role, evidence = _guess_lead_role(table, usable)
        has_sidecars = bool(pair(role).types)
        is_commonest = role is commonest_role(counts)
        if is_commonest and not has_sidecars and not _others_are_strays(role, counts):
            return Answer(_ANY_FILE, "each file is a sample", "no type prevails", obvious=True)
        meaning = f"the {role.name} are the samples"
        if has_sidecars:
            return Answer(role.name, f"{meaning}, with the files that share their stems", evidence)
        return Answer(role.name, meaning, evidence, obvious=counts[role] == len(usable))

    def still_fits(name: str) -> bool:
        return name == _ANY_FILE or (name in role_by_name and counts[role_by_name[name]] > 0)

    name = guesses.decide(LEADS, "", guess, still_fits)
    kind: media.Kind
    if name == _ANY_FILE:
        kind, found = media.FILE, _Pairing([], [_files_of_any_type(table, usable)], [])
    else:
        kind, found = role_by_name[name].kind, pair(role_by_name[name])
    fields = _name_fields(kind, found.types)
    return make_samples(table, fields, found.columns, usable, found.candidates)


def _pair_with(table: FileTable, usable: np.ndarray, lead_role: FileRole) -> _Pairing:
    is_lead = table.has_role(usable, lead_role)
    leads = usable[is_lead]
    others = usable[~is_lead & ~table.has_role(usable, roles.README)]
    found = _Pairing([], [leads], [])
    by_type = _by_sidecar_type(table, others)
    if len(by_type) > _FEW_TYPES:  # each costs a pass over the leads
        has_lead = np.zeros(len(table.paths), bool)
        has_lead[others] = named_like_a_lead(table, leads, others)
        by_type = [(key, files) for key, files in by_type if has_lead[files].any()]
    if len(by_type) > _MOST_TYPES:
        examples = first_few([table.paths[files[0]] for _, files in by_type])
        raise PackerError(
            f"Files with {len(by_type):,} different endings are named after samples, such as "
            f"{examples} Each ending would be a field, and the limit is {_MOST_TYPES}. Remove "
            "leftovers, or choose the files with --include or --exclude."
        )
    for sidecar_type, files in by_type:
        partners = find_partners(table, leads, files)
        if (partners != NO_FILE).any():
            found.types.append(sidecar_type)
            found.columns.append(partners)
            found.candidates.append(files)
    return found


def _guess_lead_role(table: FileTable, files: np.ndarray) -> tuple[FileRole, str]:
    """Return the role of the files that are the samples, and the evidence for it.

    That is the commonest role, unless its files are sidecars of an earlier role. So images lead
    even if a few are missing, and their captions outnumber them.
    """
    counts = table.count_roles(files)
    commonest = commonest_role(counts)
    for role in roles.all_roles()[: roles.role_id(commonest)]:
        weight = counts[role] * role.weight
        if weight > 0 and 10 * weight >= counts[commonest] * commonest.weight:
            leads, others = table.with_role(files, role), table.with_role(files, commonest)
            if (find_partners(table, leads, others) != NO_FILE).mean() >= 0.5:
                return role, f"the {commonest.name} accompany them"
            if role.is_media and _are_named_after(table, others, leads):
                return role, f"the {commonest.name} are named after them"
    return commonest, "they are the commonest"


def _are_named_after(table: FileTable, files: np.ndarray, leads: np.ndarray) -> bool:
    """Return whether most files have a lead's stem and more, as the cache `a_latent.npz` has."""
    stems = {path.rpartition(b".")[0] for path in table.paths.take(leads)}
    paths = [table.paths[i] for i in spot_check(files)]
    named_after = sum(
        any(path[: mark.start()] in stems for mark in _SEPARATOR.finditer(path)) for path in paths
    )
    return 2 * named_after > len(paths)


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
    by_type = defaultdict(list)
    for _, of_role in groups(table.role[files]):
        same_role = files[of_role]
        kind = roles.all_roles()[table.role[same_role[0]]].kind
        for position, members in groups(table.extension[same_role]):
            extension = table.extensions[position] if kind is media.FILE else ""
            by_type[_SidecarType(kind.priority, kind.name, extension)].append(same_role[members])
    return [(key, np.concatenate(by_type[key])) for key in sorted(by_type)]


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
