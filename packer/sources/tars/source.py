"""WebDataset tars as a source, compressed or not, with the samples that webdataset finds."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby

import numpy as np

from packer.base.errors import PackerError, UsageError
from packer.base.pool import Pool
from packer.base.problems import Problem
from packer.base.text import decode_path, encode_path
from packer.layout import Layout
from packer.layout.listing import Listing, ListingBuilder
from packer.layout.splits import ordered
from packer.options import Options
from packer.pack import index
from packer.pack.reading.adopted import stamp_of
from packer.sources.archive import SPOOLED, Archive, Entry, Link, Member
from packer.sources.scratch import Scratch, read_at
from packer.sources.tars import locate, samples, schema
from packer.sources.tars.locate import Tar
from packer.sources.tars.samples import CLS, Tally

_PICKLES = {b"pkl", b"pickle", b"pyd", b"pth", b"pt"}


class Tars:
    """Several tars, from a pattern. Each is open only while it is read."""

    def __init__(self, pattern: str, options: Options, scratch: Scratch) -> None:
        if options.field:
            raise UsageError("--field is for folders. The tars' extensions name their fields.")
        base, tars = locate.find([pattern])
        self._options, self._scratch, self._tars = options, scratch, tars
        self._stamps = list[tuple[int, int]]()
        self.identity = decode_path(os.fsencode(os.path.abspath(pattern)))
        self.name = locate.short_name(tars, base)

    def scan(self, pool: Pool) -> Listing:
        gathered, self._stamps = _Gathered(), []
        for number, tar in enumerate(self._tars):
            with ExitStack() as stack:
                archive = Archive(tar.path, self._options, self._scratch, stack)
                self._stamps.append(stamp_of(tar.path)[:2])
                members = archive.members(pool)
                if archive.zipped:
                    raise PackerError(f"{tar.shown} is a zip file. Pack it alone, or extract it.")
                gathered.add(tar, number, members, archive.content)
        return gathered.listing(self._scratch, self.identity)

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        storage, offset, number, _ = self._scratch.recall(path)
        if storage == SPOOLED:
            return self._scratch.fetch(offset, size), stamp
        tar = self._tars[number]
        with open(tar.path, "rb", buffering=0) as file:
            data = read_at(file.fileno(), offset, size)
            if stamp_of(file.fileno())[:2] != self._stamps[number]:
                raise PackerError(f"{tar.shown} changed during the build. Run it again.")
        return data, stamp


class TarOrArchive(Archive):
    """One file, whose members tell whether it is a WebDataset shard or a folder in an archive."""

    def scan(self, pool: Pool) -> Listing:
        members = self.members(pool)
        if self.zipped or self._options.field or self._options.labels or not _is_shard(members):
            return self.listing(members)
        gathered, path = _Gathered(), os.fsdecode(encode_path(self.identity))
        gathered.add(Tar(path, self.identity.rpartition("/")[2]), 0, members, self.content)
        return gathered.listing(self._scratch, self.identity)


def _is_shard(members: Sequence[Entry]) -> bool:
    """Most keys have a `.cls`; or else their fields are ones that a folder's rules would miss."""
    names = (samples.normal(name) for name, _ in members)
    parts = [samples.divide(name) for name in names if not samples.is_ignored(name)]
    uses = Counter(extension for _, extension in parts if extension is not None)
    keys = {key for key, extension in parts if extension is not None}
    if not keys or len(uses) > samples.MAX_EXTENSIONS:
        return False
    if 2 * uses[CLS] >= len(keys):
        return True
    usual = [extension for extension, times in uses.items() if 2 * times > len(keys)]
    runs = sum(1 for _ in groupby(key for key, extension in parts if extension is not None))
    kinds = Counter(map(samples.kind_of, usual))
    dotted = any(b"." in e and e.partition(b".")[0] not in uses for e in usual)  # not a.jpg.json
    return (
        len(usual) > 1
        and (dotted or kinds["image"] > 1 or kinds["array"] > 0 or not _PICKLES.isdisjoint(usual))
        and runs == len(keys) > 1
        and len({key.rpartition(b"/")[0] for key in keys}) == 1
        and all(re.match(rb"[a-z]", extension) for extension in usual)
    )


class _Gathered:
    def __init__(self) -> None:
        self._tars: list[tuple[Tar, int, samples.Samples[Member], list[int], Tally]] = []

    def add(
        self, tar: Tar, number: int, members: list[Entry], content: Callable[[Member], bytes]
    ) -> None:
        named = ((name, m.target if isinstance(m, Link) else m) for name, m in members)
        found: samples.Samples[Member] = samples.group(tar.name, named)
        self._tars.append((tar, number, found, *found.survey(content)))

    def listing(self, scratch: Scratch, source: str) -> Listing:
        names, doubt = locate.splits([tar for tar, *_ in self._tars])
        tallies = defaultdict[str, Tally](Tally)
        for name, (*_, tally) in zip(names, self._tars):
            tallies[name].add(tally)
        chosen, order = schema.decide(tallies, locate.shown(source)), ordered(tallies)
        listing, skipped = ListingBuilder(), list[Problem]()
        listing.warnings += [*filter(None, [doubt]), *chosen.warnings]
        places, files, split, label = [], [], [], []
        for name, (_, number, found, labels, _) in zip(names, self._tars):
            skipped += found.skipped
            listing.ignore(found.ignored)
            listing.warnings += found.warnings
            arrange = partial(chosen.arrange, name, out=skipped)
            for row, its_label in zip(map(arrange, found.members, labels), labels):
                for member in row or ():
                    files.append(len(listing.paths) if member else -1)
                    if member:
                        listing.add(member[0], member[1].size, member[1].stamp or 1)
                        places.append((member[1].storage, member[1].offset, number, 0))
                if row:
                    split.append(order.index(name))
                    label.append(its_label if chosen.labelled[name] else index.NO_LABEL)
        if places:
            scratch.remember(listing.paths, *zip(*places))
        layout = Layout(
            fields=chosen.fields,
            classes=tuple(map(str, range(chosen.classes))),
            splits={name: chosen.labelled[name] for name in order},
            files=np.array(files, np.int64).reshape(-1, len(chosen.fields)),
            split=np.array(split, np.int32),
            label=np.array(label, np.uint64),
            label_type="index",
            problems=skipped,
        )
        return listing.finish(layout=layout)
