"""WebDataset tars as a source, compressed or not, with the samples that webdataset finds."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from packer import media
from packer.base.errors import PackerError, UsageError
from packer.base.guesses import Answer, Guess, Question
from packer.base.pool import Pool
from packer.base.problems import Problem, Problems
from packer.base.text import decode_path, encode_path
from packer.base.text.texts import Texts
from packer.layout.listing import Listing, ListingBuilder
from packer.layout.samples import NO_FILE, SampleLayout
from packer.layout.splits import ordered
from packer.options import Options
from packer.pack.labels import NO_LABEL, numbered_classes
from packer.pack.reading.adopted import stamp_of
from packer.sources.archive import SPOOLED, Archive, Entry, Link, Member
from packer.sources.scratch import Scratch
from packer.sources.tars import locate, samples, schema
from packer.sources.tars.locate import Tar
from packer.sources.tars.samples import CLS, SampleCounts, TarSamples
from packer.storage.local.files import read_at

WEBDATASET = Question("layout", "WebDataset tar", "--field")
TAR_SPLITS = Question("splits", "split tars", "--split-column none")

_PICKLE_EXTENSIONS = {b"pkl", b"pickle", b"pyd", b"pth", b"pt"}


class TarsSource:
    """The source for several tars that a pattern names. Each is open only while it is read."""

    def __init__(self, pattern: str, options: Options, scratch: Scratch) -> None:
        if options.field:
            raise UsageError("--field is for folders. The tars' extensions name their fields.")
        folder, self._tars = locate.find([pattern])
        self._options = options
        self._scratch = scratch
        self._versions: list[tuple[int, int]] = []  # of each tar, when it was scanned
        self.identity = decode_path(os.fsencode(os.path.abspath(pattern)))
        self.name = locate.short_name(self._tars, folder)

    def scan(self, pool: Pool) -> Listing:
        grouped = []
        self._versions = []
        for tar in self._tars:
            with ExitStack() as stack:
                archive = Archive(tar.path, self._options, self._scratch, stack)
                self._versions.append(_version(tar.path))
                entries = archive.members(pool)
                if archive.zipped:
                    raise PackerError(f"{tar.shown} is a zip file. Pack it alone, or extract it.")
                grouped.append(_group(tar, entries, archive.content))
        return _list_samples(grouped, self._scratch, self.identity)

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        storage, offset, tar_number, _ = self._scratch.location_of(path)
        if storage == SPOOLED:
            return self._scratch.fetch(offset, size), stamp
        tar = self._tars[tar_number]
        with open(tar.path, "rb", buffering=0) as file:
            data = read_at(file.fileno(), offset, size)
            if _version(file.fileno()) != self._versions[tar_number]:
                raise PackerError(f"{tar.shown} changed during the build. Run it again.")
        return data, stamp


class TarOrArchive(Archive):
    """The source for one file, whose members tell if it is a WebDataset tar or a plain archive."""

    def scan(self, pool: Pool) -> Listing:
        entries = self.members(pool)
        is_plain_archive = self.zipped or self._options.field or self._options.labels
        if is_plain_archive or not _looks_like_webdataset(entries):
            return self.listing(entries)
        tar = Tar(os.fsdecode(encode_path(self.identity)), self.identity.rpartition("/")[2])
        listing = _list_samples([_group(tar, entries, self.content)], self._scratch, self.identity)
        answer = Answer(True, "it is a WebDataset tar", "its members are named as such")
        return replace(listing, guesses=(Guess.of(WEBDATASET, "", answer), *listing.guesses))


class _GroupedTar(NamedTuple):
    """A tar whose members have been grouped into samples."""

    tar: Tar
    samples: TarSamples[Member]
    class_ids: list[int]
    counts: SampleCounts


def _version(file: str | int) -> tuple[int, int]:
    """Return a file's size and modification time."""
    return stamp_of(file)[:2]


def _looks_like_webdataset(entries: Sequence[Entry]) -> bool:
    """Guess whether a tar holds WebDataset samples, and not a folder of ordinary files.

    It does if most keys have a `.cls`, or else if it is laid out as webdataset writes tars and
    has fields that the rules for folders would miss.
    """
    names = (samples.safe_name(name) for name, _ in entries)
    split_names = (samples.split_name(name) for name in names if not samples.is_ignored(name))
    members = [(key, extension) for key, extension in split_names if extension is not None]
    uses = Counter(extension for _, extension in members)
    keys = {key for key, _ in members}
    if not keys or len(uses) > samples.MAX_EXTENSIONS:
        return False
    if 2 * uses[CLS] >= len(keys):
        return True

    usual = [extension for extension, times in uses.items() if 2 * times > len(keys)]
    keys_stay_together = sum(1 for _ in groupby(key for key, _ in members)) == len(keys)
    in_one_folder = len({key.rpartition(b"/")[0] for key in keys}) == 1
    extensions_are_words = all(re.match(rb"[a-z]", extension) for extension in usual)
    if not (keys_stay_together and in_one_folder and extensions_are_words):
        return False

    kinds = Counter(map(samples.kind_of_member, usual))
    # As in `a.left.jpg`, whereas `a.jpg.json` is a sidecar of `a.jpg`.
    has_named_fields = any(b"." in name and name.partition(b".")[0] not in uses for name in usual)
    folder_rules_fail = (
        has_named_fields
        or kinds[media.IMAGE] > 1
        or kinds[media.ARRAY] > 0
        or not _PICKLE_EXTENSIONS.isdisjoint(usual)
    )
    return len(keys) > 1 and len(usual) > 1 and folder_rules_fail


def _group(tar: Tar, entries: list[Entry], content: Callable[[Member], bytes]) -> _GroupedTar:
    members = ((name, what.target if isinstance(what, Link) else what) for name, what in entries)
    found: TarSamples[Member] = samples.group(tar.name, members)
    return _GroupedTar(tar, found, *found.class_ids_and_counts(content))


def _list_samples(tars: Sequence[_GroupedTar], scratch: Scratch, source: str) -> Listing:
    """Decide the fields of these tars, list their members, and save where each lies."""
    tar_splits, split_warning = locate.splits([grouped.tar for grouped in tars])
    counts_by_split = defaultdict[str, SampleCounts](SampleCounts)
    for split, grouped in zip(tar_splits, tars):
        counts_by_split[split].add(grouped.counts)
    tar_schema = schema.decide(counts_by_split, locate.shown(source))
    splits = ordered(counts_by_split)

    listing = ListingBuilder()
    listing.warnings += [*filter(None, [split_warning]), *tar_schema.warnings]
    problems: list[Problem] = []
    locations, files, split_ids, class_ids = [], [], [], []
    for tar_number, (split, grouped) in enumerate(zip(tar_splits, tars)):
        problems += grouped.samples.problems
        listing.warnings += grouped.samples.warnings
        for sample, class_id in zip(grouped.samples.members, grouped.class_ids):
            by_field = tar_schema.members_by_field(split, sample, class_id, problems)
            if by_field is None:
                continue
            split_ids.append(splits.index(split))
            class_ids.append(class_id if tar_schema.labelled[split] else NO_LABEL)
            for found in by_field:
                files.append(len(listing.paths) if found else NO_FILE)
                if found:
                    path, member = found
                    listing.add(path, member.size, member.stamp or 1)
                    # Four numbers, since `Archive.read` may be the one that looks them up.
                    locations.append((member.storage, member.offset, tar_number, 0))
    if locations:
        scratch.save_locations(Texts.built(listing.paths), *zip(*locations))
    layout = SampleLayout(
        fields=tar_schema.fields,
        classes=numbered_classes(tar_schema.classes),
        splits={split: tar_schema.labelled[split] for split in splits},
        files=np.array(files, np.int64).reshape(-1, len(tar_schema.fields)),
        split=np.array(split_ids, np.int32),
        class_ids=np.array(class_ids, np.uint64),
        label_type="index",
        problems=Problems(problems),
    )
    if splits == [""]:
        return listing.finish(layout=layout)
    answer = Answer(splits, "the tars are divided into splits", "each is named for one")
    return listing.finish(layout=layout, guesses=(Guess.of(TAR_SPLITS, "", answer),))
