"""Pairs files into samples. Both `sidecars` and `fields` use these functions.

A sample's first file is its *lead*. The sample's other files are the lead's *partners*, which are
found by their *stem*, the name without its extension. A file that finds no lead is an *orphan*.

As in `FileTable`, files are named by their positions in the listing.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from packer import media
from packer.base.problems import Outcome, Problem, Problems
from packer.base.text import common_prefix, decode_path
from packer.base.text.texts import Texts
from packer.layout.folders import roles
from packer.layout.folders.file_table import FileTable
from packer.layout.folders.roles import FileRole
from packer.layout.samples import NO_FILE
from packer.pack.index import find_keys
from packer.pack.snapshot import Field

_AMBIGUOUS = -2  # in place of a partner, where several files could be it


@dataclass(frozen=True)
class PairedFiles:
    """Samples that have their files, but no splits or labels yet."""

    fields: tuple[Field, ...]
    files: np.ndarray  # as in `SampleLayout`
    folders: list[bytes]  # as in `FileTable`, but without the folder that a `--field` names
    folder: np.ndarray  # each sample's, as a position in `folders`
    problems: Problems


def commonest_role(counts: dict[FileRole, int]) -> FileRole:
    """Return the role of most files, or the earliest of several. Documentation counts little."""
    return max(counts, key=lambda role: counts[role] * role.weight)


def find_partners(
    table: FileTable, leads: np.ndarray, candidates: np.ndarray, drop_endings: bool = False
) -> np.ndarray:
    """Return each lead's partner among the candidates, or `NO_FILE`, or `_AMBIGUOUS`.

    A partner lies in the lead's folder. Its stem is the lead's whole name, as in `a.jpg.json`, or
    else the lead's stem. With `drop_endings`, stems lose an ending that all on their side share.
    """
    is_near = np.isin(table.folder[leads], table.folder[candidates])
    near_leads = leads[is_near]
    lead_names, candidate_names = table.names(near_leads), table.names(candidates)

    stems = table.keys(candidates, _stems(candidate_names, drop_endings))
    first_with_stem = find_keys(stems, stems)
    repeats = first_with_stem[first_with_stem != np.arange(len(candidates))]
    by_stem = candidates.copy()
    by_stem[repeats] = _AMBIGUOUS

    found = np.full(len(near_leads), NO_FILE, candidates.dtype)

    def look_up(names: Texts, among: np.ndarray, files: np.ndarray) -> None:
        """Pair the leads whose names are `among` some keys, overruling any earlier look-up."""
        positions = find_keys(table.keys(near_leads, names), among)
        found[positions >= 0] = files[positions[positions >= 0]]

    look_up(_stems(lead_names, drop_endings), stems, by_stem)
    look_up(lead_names, stems, by_stem)
    # If `1.jpg` and `1.png` are in both of two parallel folders, each goes with its namesake.
    if len(repeats):
        look_up(lead_names, table.keys(candidates, candidate_names)[::-1], candidates[::-1])

    partners = np.full(len(leads), NO_FILE, candidates.dtype)
    partners[is_near] = found
    return partners


def named_like_a_lead(table: FileTable, leads: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return for each candidate whether its stem is a lead's name or stem, as a partner's is."""
    lead_names = table.names(leads)
    stems = table.keys(candidates, _stems(table.names(candidates), False))
    like_name = find_keys(stems, table.keys(leads, lead_names)) >= 0
    like_stem = find_keys(stems, table.keys(leads, _stems(lead_names, False))) >= 0
    return like_name | like_stem


def make_samples(
    table: FileTable,
    fields: Sequence[Field],
    columns: Sequence[np.ndarray],
    usable: np.ndarray,
    candidates: Sequence[np.ndarray],
) -> PairedFiles:
    """Join the leads and their partners, and give a reason for each other `usable` file.

    `columns` has the leads, and then what `find_partners` returned for each further field.
    `candidates` are the files that belong to one of the fields, whether or not they found a lead.
    """
    files = np.stack(columns, axis=1)
    ambiguous = (files == _AMBIGUOUS).any(axis=1)
    ambiguous_files = files[ambiguous]
    problems = table.not_samples(
        ambiguous_files[ambiguous_files >= 0],
        "several files with its stem could be the same field; keep one, or use --exclude",
    )

    paired = np.zeros(len(table.paths) + 2, bool)  # `NO_FILE` and `_AMBIGUOUS` set the last two
    paired[files] = True
    unpaired = usable[~paired[usable]]
    is_orphan = np.zeros(len(unpaired), bool)
    for field_files in candidates:
        is_orphan |= np.isin(unpaired, field_files)
    orphan_reason = f"an orphan: no single {fields[0].name} goes with it"
    problems += table.not_samples(unpaired[is_orphan], orphan_reason)

    stray_reasons = [_stray_reason(role, fields) for role in roles.all_roles()]
    for i in unpaired[~is_orphan].tolist():
        reason = stray_reasons[table.role[i]]
        problems.append(Problem(decode_path(table.paths[i]), Outcome.NOT_A_SAMPLE, reason))

    if ambiguous.any():
        files = files[~ambiguous]
    folder = table.folder[files[:, 0]]
    return PairedFiles(tuple(fields), files, table.folders, folder, Problems(problems))


def _stray_reason(role: FileRole, fields: Sequence[Field]) -> str:
    """Say why a file of this role, which fits none of the fields, is left out."""
    if role is roles.TABLE:
        return "a table, not a sample; --labels reads it"
    if role is roles.README:
        return "not a sample"
    kind = media.kind_named(fields[0].kind)
    if len(fields) > 1 or kind is media.FILE:
        return "not part of a sample"
    article = "an" if kind.name[0] in "aeiou" else "a"
    return f"not {article} {kind.name} file like most of the others"


def _stems(names: Texts, drop_ending: bool) -> Texts:
    """Return names without their extensions, and if asked without a shared ending like `_mask`."""
    dots = names.rfind(b".")
    stems = replace(names, ends=np.where(dots > names.starts, dots, names.ends))
    if drop_ending:
        shared = common_prefix(Texts.of(stem[::-1] for stem in stems))[::-1]
        if ending := re.search(rb"[-_. ][A-Za-z].*", shared, re.DOTALL):
            return replace(stems, ends=stems.ends - len(ending[0]))
    return stems
