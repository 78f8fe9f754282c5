"""Gather files into samples: sidecars by their stem, or parallel folders by `--field`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from packer import media
from packer.base.errors import PackerError
from packer.base.problems import Outcome, Problem
from packer.base.text import common_prefix, decode_path, encode_path, printable
from packer.layout import codes
from packer.options import Options, parse_field
from packer.pack import formats
from packer.pack.snapshot import Field

# What a file is for. The earlier of two roles leads a sample that has both.
_ROLES = ("image", "audio", "array", "media", "text", "json", "file", "table", "prose", "readme")
IMAGE, AUDIO, ARRAY, MEDIA, TEXT, JSON, FILE, TABLE, PROSE, README = range(len(_ROLES))
_UNDECODED = {
    MEDIA: "mp4 avi mov mkv webm mpg m4a aac opus dcm nii heic avif jp2 exr pdf",
    TABLE: "csv tsv jsonl xlsx xls parquet",
    PROSE: "md rst",
}
_ROLE_OF = {extension: role for role, names in _UNDECODED.items() for extension in names.split()}
_README = re.compile(rb"(?:\A|/)(?:readme|licen[cs]e)(?:\.txt|\.md)?\Z", re.IGNORECASE)
_AMBIGUOUS = -2


@dataclass
class Pairs:
    fields: tuple[Field, ...]
    files: np.ndarray  # as in `Layout`
    folders: list[bytes]  # without the folder of a `--field`
    folder: np.ndarray  # for each sample
    skipped: list[Problem] = field(default_factory=list)


def pair(paths: list[bytes], files: np.ndarray, options: Options) -> Pairs:
    """`files` are the places in `paths` that may be used."""
    found = _Files(paths)
    return found.parallel(files, options.field) if options.field else found.sidecars(files)


class _Files:
    def __init__(self, paths: list[bytes]) -> None:
        self.paths, self.skipped = paths, list[Problem]()
        self.folders, self.folder = codes([path[: path.rfind(b"/") + 1] for path in paths])
        endings, ending = codes([path[path.rfind(b".") :] for path in paths])
        self.extensions, extension = codes(list(map(media.extension_of, endings)))
        self.extension = extension[ending]
        roles = [
            _ROLE_OF.get(e) or _ROLES.index(media.kind_of_extension(e).name)
            for e in self.extensions
        ]
        self.role = np.array(roles, np.int8)[self.extension]
        for start in range(0, len(paths), 4096):  # most stretches need no closer look
            some = paths[start : start + 4096]
            if b"readme" in (joined := b"".join(some).lower()) or b"licen" in joined:
                self.role[[i for i, path in enumerate(some, start) if _README.search(path)]] = (
                    README
                )

    def sidecars(self, files: np.ndarray) -> Pairs:
        role = self.role[files]
        lead = self._lead(files)
        leads, others = files[role == lead], files[role != lead]
        groups = defaultdict(list)  # by role, or by extension where the role is no kind
        for i in others[self.role[others] != README].tolist():
            kind = _kind(self.role[i])
            groups[kind, self.extensions[self.extension[i]] if kind == "file" else ""].append(i)
        columns = {key: self._partners(leads, np.array(its)) for key, its in groups.items()}
        columns = {key: column for key, column in columns.items() if (column != -1).any()}

        if not columns and not self._prevails(lead, role):
            loose_table = (role == TABLE) & np.isin(self.folder[files], self._top())
            leads, lead = files[(role != README) & ~loose_table], FILE
        fields = [Field(_kind(lead), _kind(lead))]
        several = sum(kind == "file" for kind, _ in columns) + (_kind(lead) == "file") > 1
        keys = sorted(columns, key=lambda key: (_ROLES.index(key[0]), key[1]))
        for kind, extension in keys:
            name = extension if formats.is_field_name(extension) else f"file_{extension}"
            fields.append(Field(name if kind == "file" and several else kind, kind))
        orphans = np.array([i for key in keys for i in groups[key]], np.int64)
        return self._finish(fields, [leads, *map(columns.__getitem__, keys)], files, orphans)

    def parallel(self, files: np.ndarray, specs: Sequence[str]) -> Pairs:
        parsed = [parse_field(spec) for spec in specs]
        owner = self._strip_folders([encode_path(folder) for _, folder, _ in parsed])[files]
        found = []
        for number, (name, folder, is_mask) in enumerate(parsed):
            its = files[owner == number]
            if not len(its):
                raise PackerError(
                    f"--field {name}={printable(folder)}: the source has no files in such a "
                    f"folder. Spell it as in its paths, such as {printable(min(self.paths))}."
                )
            role = int(self._weights(its).argmax())
            kind = "mask" if (is_mask or name == "mask") and role in (IMAGE, ARRAY) else _kind(role)
            if is_mask and kind != "mask":
                raise PackerError(
                    f"--field {name}={printable(folder)}:mask holds no images or arrays. "
                    "Leave out :mask."
                )
            found.append((Field(name, kind), its[self.role[its] == role]))
        found.sort(key=lambda item: not media.kind_named(item[0].kind).is_media)
        leads, columns = found[0][1], []
        for its_field, its in found[1:]:
            column = self._partners(leads, its)
            if (column == -1).all():
                column = self._partners(leads, its, without_suffixes=True)
            if (column == -1).all():
                one, other = (
                    printable(min(self.paths[i] for i in f.tolist())) for f in (leads, its)
                )
                raise PackerError(
                    f"No file of the field {its_field.name}, such as {other}, has the name of "
                    f"one of {found[0][0].name}, such as {one}. Below their folders, partners "
                    "need the same path but for the extension."
                )
            columns.append(column)
        self.skipped += self._named(files[owner < 0], "outside the folders of --field")
        orphans = np.concatenate([its for _, its in found])
        return self._finish([f for f, _ in found], [leads, *columns], files[owner >= 0], orphans)

    def _weights(self, files: np.ndarray) -> np.ndarray:
        """The files of each role. Documents count for little, since they describe the others."""
        weights = np.bincount(self.role[files], minlength=len(_ROLES)).astype(float)
        weights[[TABLE, PROSE, README]] *= 0.1, 0.1, 1e-9
        return weights

    def _lead(self, files: np.ndarray) -> int:
        """The commonest role, or an earlier one that has those files for sidecars."""
        weights, role = self._weights(files), self.role[files]
        top = int(weights.argmax())
        for earlier in np.flatnonzero(10 * weights[:top] >= max(1e-9, weights[top])).tolist():
            paired = self._partners(files[role == earlier], files[role == top]) != -1
            if paired.mean() >= 0.5:
                return int(earlier)
        return top

    def _prevails(self, lead: int, role: np.ndarray) -> bool:
        """Whether other files are strays. If not, the source holds files of any type."""
        share = (role == lead).sum() / max(1, ((role < TABLE) | (role == lead)).sum())
        return lead != FILE and share >= (0.5 if lead <= MEDIA else 0.8)

    def _top(self) -> list[int]:
        return [0] if self.folders[:1] == [b""] else []

    def _partners(
        self, leads: np.ndarray, others: np.ndarray, without_suffixes: bool = False
    ) -> np.ndarray:
        """For each lead the other file with its stem, or whose stem is its whole name; or -1."""
        column = np.full(len(leads), -1, np.int64)
        near = np.flatnonzero(np.isin(self.folder[leads], self.folder[others]))
        theirs, ours = (self._names(files) for files in (others, leads[near]))
        their_stems, our_stems = (_stems(names, without_suffixes) for names in (theirs, ours))
        by_stem: dict[tuple[int, bytes], int] = {}
        for i, stem in zip(others.tolist(), their_stems):
            by_stem[stem] = _AMBIGUOUS if stem in by_stem else i
        # Of `1.jpg` and `1.png` in both folders, each goes with its namesake.
        by_name = dict(zip(theirs, others.tolist())) if len(by_stem) < len(others) else {}
        column[near] = [
            by_name.get(name, by_stem.get(name, by_stem.get(stem, -1)))
            for name, stem in zip(ours, our_stems)
        ]
        return column

    def _names(self, files: np.ndarray) -> list[tuple[int, bytes]]:
        names = (self.paths[i].rpartition(b"/")[2] for i in files.tolist())
        return list(zip(self.folder[files].tolist(), names))

    def _strip_folders(self, wanted: list[bytes]) -> np.ndarray:
        """Take each field's folder out of the folders' names. Return each file's field, or -1."""
        owners, names = [-1] * len(self.folders), list(self.folders)
        for number in sorted(range(len(wanted)), key=lambda n: -len(wanted[n])):
            part = b"/" if wanted[number] == b"." else b"/" + wanted[number] + b"/"
            places = [(b"/" + folder).find(part) for folder in self.folders]
            at_top = 0 in places  # otherwise it lies inside each split, as in `train/images`
            for i, at in enumerate(places):
                if owners[i] < 0 and (at == 0 if at_top else at > 0):
                    owners[i], names[i] = number, names[i][:at] + names[i][at + len(part) - 1 :]
        owner = np.array(owners, np.int32)[self.folder]
        self.folders, renamed = codes(names)
        self.folder = renamed[self.folder]
        return owner

    def _finish(
        self, fields: list[Field], columns: list[np.ndarray], files: np.ndarray, orphans: np.ndarray
    ) -> Pairs:
        table = np.stack(columns, axis=1)
        unclear = (table == _AMBIGUOUS).any(axis=1)
        reason = "several files with its stem could be the same field; keep one, or use --exclude"
        self.skipped += self._named(table[unclear][table[unclear] >= 0], reason)
        used = np.zeros(len(self.paths) + 2, bool)
        used[table] = True
        left, lead = files[~used[files]], fields[0]
        alone = np.isin(left, orphans)
        self.skipped += self._named(left[alone], f"an orphan: no single {lead.name} goes with it")
        article = "an" if media.kind_named(lead.kind).is_media else "a"
        reasons = {TABLE: "a table, not a sample; --labels reads it", README: "not a sample"}
        for i in left[~alone].tolist():
            usual = f"not {article} {lead.kind} file like most of the others"
            usual = usual if len(fields) == 1 and lead.kind != "file" else "not part of a sample"
            self.skipped.append(
                Problem(
                    decode_path(self.paths[i]),
                    Outcome.NOT_A_SAMPLE,
                    reasons.get(self.role[i], usual),
                )
            )
        table = table[~unclear] if unclear.any() else table
        return Pairs(tuple(fields), table, self.folders, self.folder[table[:, 0]], self.skipped)

    def _named(self, files: np.ndarray, reason: str) -> list[Problem]:
        return [
            Problem(decode_path(self.paths[i]), Outcome.NOT_A_SAMPLE, reason)
            for i in files.tolist()
        ]


def _kind(role: int) -> str:
    return "file" if role in (MEDIA, TABLE, PROSE, README) else _ROLES[role]


def _stems(names: list[tuple[int, bytes]], without_suffix: bool) -> list[tuple[int, bytes]]:
    """Names without their extensions, and if asked without a shared ending such as `_mask`."""
    stems = [(folder, name.rpartition(b".")[0] or name) for folder, name in names]
    if without_suffix and stems:
        shared = common_prefix([stem[::-1] for _, stem in stems])[::-1]
        if suffix := re.search(rb"[-_. ][A-Za-z].*", shared, re.DOTALL):
            return [(folder, stem[: -len(suffix[0])]) for folder, stem in stems]
    return stems
