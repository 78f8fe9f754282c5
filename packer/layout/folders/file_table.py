"""`FileTable`: what the paths of a listing say about its files, as arrays.

Files are named by their positions in the listing, and handled as arrays of those.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from packer import media
from packer.base.problems import Outcome, Problem, problems_for
from packer.base.text.texts import Texts
from packer.layout.folders import roles
from packer.layout.folders.roles import FileRole
from packer.pack import index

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


def factorize(values: Iterable[Any]) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values, sorted, and each value's position among them."""
    numbers: dict[Any, int] = defaultdict(count().__next__)  # in the order of first appearance
    numbered = np.fromiter(map(numbers.__getitem__, values), np.int32)
    distinct = sorted(numbers)
    positions = np.empty(len(distinct), np.int32)
    positions[[numbers[value] for value in distinct]] = np.arange(len(distinct))
    return distinct, positions[numbered]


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
