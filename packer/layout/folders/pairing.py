"""What both ways of pairing files into samples share.

A sample's first file is its *lead*. The sample's other files are the lead's *partners*, which are
found by their *stem*, the name without its extension. A file that finds no lead is an *orphan*.

Files are named by their positions in the listing, and handled as arrays of those.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from packer import media
from packer.base.problems import Outcome, Problem, Problems, problems_for
from packer.base.text import common_prefix, decode_path
from packer.base.text.texts import Texts
from packer.layout.folders import roles
from packer.layout.folders.roles import FileRole
from packer.layout.samples import NO_FILE
from packer.pack import index
from packer.pack.index import find_keys
from packer.pack.snapshot import Field

_AMBIGUOUS = -2  # in place of a partner, where several files could be it
_README_PATH = re.compile(rb"(?:\A|/)(?:readme|licen[cs]e)(?:\.txt|\.md)?\Z", re.IGNORECASE)


@dataclass(frozen=True)
class FileTable:
    """The folder, the extension and the role of every file in the listing."""

    paths: Texts
    pairing_paths: Texts  # those by which files find their partners; see `renamed`
    folders: list[bytes]  # sorted; each ends in /, except the top folder b""
    folder: np.ndarray  # each file's, as a position in `folders`
    extensions: list[str]
    extension: np.ndarray  # each file's, as a position in `extensions`
    role: np.ndarray  # each file's `roles.role_id`
    given_kinds: Mapping[str, str]  # by extension, from `--kind`

    @classmethod
    def of(cls, paths: Texts, given_kinds: Mapping[str, str]) -> FileTable:
        folders, folder = _factorize_runs(_folders(paths))
        # Files are many and their endings few, so each ending is looked at only once.
        endings, ending = _factorize_runs(_endings(paths))
        extensions, extension_of_ending = factorize(map(media.extension_of, endings))
        extension = extension_of_ending[ending]
        role_by_extension = [
            roles.role_of_kind(media.kind_named(given_kinds[name]))
            if name in given_kinds
            else roles.role_of_extension(name)
            for name in extensions
        ]
        role = np.array(list(map(roles.role_id, role_by_extension)), np.int8)[extension]
        role[_find_readmes(paths)] = roles.role_id(roles.README)
        return cls(paths, paths, folders, folder, extensions, extension, role, given_kinds)

    def renamed(self, new_paths: Mapping[int, bytes]) -> FileTable:
        """Return a table in which some files pair as if they had other paths.

        That is how `a_mask.png` finds `a.jpg`: it is taken for `a.png`.
        """
        paths = Texts.of(new_paths.get(file, path) for file, path in enumerate(self.pairing_paths))
        folders, folder = _factorize_runs(_folders(paths))
        return replace(self, pairing_paths=paths, folders=folders, folder=folder)

    def with_new_role(self, files: np.ndarray, role: FileRole) -> FileTable:
        changed = self.role.copy()
        changed[files] = roles.role_id(role)
        return replace(self, role=changed)

    def has_role(self, files: np.ndarray, role: FileRole) -> np.ndarray:
        """Return a mask of those of `files` that have this role."""
        mask: np.ndarray = self.role[files] == roles.role_id(role)
        return mask

    def with_role(self, files: np.ndarray, role: FileRole) -> np.ndarray:
        """Return those of `files` that have this role."""
        selected: np.ndarray = files[self.has_role(files, role)]
        return selected

    def count_roles(self, files: np.ndarray) -> dict[FileRole, int]:
        """Return how many of these files have each role, in the order of the roles."""
        counts = np.bincount(self.role[files], minlength=len(roles.all_roles()))
        return dict(zip(roles.all_roles(), counts.tolist()))

    def names(self, files: np.ndarray) -> Texts:
        """Return the names by which these files pair, without their folders."""
        return Texts.of(path.rpartition(b"/")[2] for path in self.pairing_paths.take(files))

    def keys(self, files: np.ndarray, names: Texts) -> np.ndarray:
        """Return a key for `find_keys` that stands for each file's folder with its given name."""
        keys = index.hash_pairs(names)
        keys[:, 0] ^= self.folder[files].astype(np.uint64)
        return keys

    def not_samples(self, files: np.ndarray, reason: str) -> list[Problem]:
        """Return a problem for each of these files."""
        return problems_for(self.paths.take(files), Outcome.NOT_A_SAMPLE, reason)


@dataclass(frozen=True)
class PairedFiles:
    """Samples that have their files, but no splits or labels yet."""

    fields: tuple[Field, ...]
    files: np.ndarray  # as in `SampleLayout`
    folders: list[bytes]  # as in `FileTable`, but without the folder that a `--field` names
    folder: np.ndarray  # each sample's, as a position in `folders`
    problems: Problems


def factorize(values: Iterable[Any]) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values, sorted, and each value's position among them."""
    numbers: dict[Any, int] = defaultdict(count().__next__)  # in the order of first appearance
    numbered = np.fromiter(map(numbers.__getitem__, values), np.int32)
    distinct = sorted(numbers)
    positions = np.empty(len(distinct), np.int32)
    positions[[numbers[value] for value in distinct]] = np.arange(len(distinct))
    return distinct, positions[numbered]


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


def _factorize_runs(batches: Iterable[Texts]) -> tuple[list[bytes], np.ndarray]:
    """Like `factorize`, for texts that mostly repeat the one before."""
    starts_run = [np.zeros(0, bool)]

    def first_of_each_run() -> Iterator[bytes]:
        for batch in batches:
            starts_run.append(~batch.repeats_previous())
            yield from batch.take(starts_run[-1]).tolist()

    distinct, by_run = factorize(first_of_each_run())
    return distinct, by_run[np.concatenate(starts_run).cumsum(dtype=np.int32) - 1]


def _folders(paths: Texts) -> Iterator[Texts]:
    """Yield each path up to and including its last `/`, in batches."""
    for batch in paths.batches():
        yield replace(batch, ends=np.maximum(batch.rfind(b"/") + 1, batch.starts))


def _endings(paths: Texts) -> Iterator[Texts]:
    """Yield each path from its last `.` on, which is empty if it has none, in batches."""
    for batch in paths.batches():
        dots = batch.rfind(b".")
        yield replace(batch, starts=np.where(dots < 0, batch.ends, dots))


def _find_readmes(paths: Texts) -> list[int]:
    """Return the positions of READMEs and licences."""
    readmes, start = [], 0
    for batch in paths.batches():
        joined = paths.data[slice(*batch.span())].lower()
        if b"readme" in joined or b"licen" in joined:  # most batches need no closer look
            readmes += [i for i, path in enumerate(batch, start) if _README_PATH.search(path)]
        start += len(batch)
    return readmes


def _stems(names: Texts, drop_ending: bool) -> Texts:
    """Return names without their extensions, and if asked without a shared ending like `_mask`."""
    dots = names.rfind(b".")
    stems = replace(names, ends=np.where(dots > names.starts, dots, names.ends))
    if drop_ending:
        shared = common_prefix(Texts.of(stem[::-1] for stem in stems))[::-1]
        if ending := re.search(rb"[-_. ][A-Za-z].*", shared, re.DOTALL):
            return replace(stems, ends=stems.ends - len(ending[0]))
    return stems
