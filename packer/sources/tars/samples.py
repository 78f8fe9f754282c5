"""Group one tar's members into samples, by webdataset's rules."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from packer import media
from packer.base.errors import PackerError
from packer.base.limits import MAX_INDEX
from packer.base.problems import Outcome, Problem
from packer.base.text import count, decode_path, encode_path, printable
from packer.media.array import is_pickled

T = TypeVar("T")

CLS = b"cls"
NO_CLASS, TOO_LARGE = -1, -2
MAX_EXTENSIONS = 100

_TAR_METADATA = re.compile(rb"__[^/]*__(\Z|/)")


def normal(name: bytes) -> bytes:
    """A member's name as a path that stays inside any folder that it is unpacked to."""
    if name[:1] in b"./" or b"/." in name or b"//" in name or b"\0" in name:
        parts = (part for part in name.replace(b"\0", b"%00").split(b"/") if part not in b".")
        return b"/".join(b"%2E%2E" if part == b".." else part for part in parts)
    return name


def divide(name: bytes) -> tuple[bytes, bytes | None]:
    """The key, which ends at the file name's first dot, and the extension in lower case."""
    dot = name.find(b".", name.rfind(b"/") + 1)
    return (name, None) if dot < 0 else (name[:dot], name[dot + 1 :].lower())


def is_ignored(name: bytes) -> bool:
    """Hidden files, and what webdataset reserves for facts about the tar."""
    if name.startswith((b"__MACOSX/", b"."), name.rfind(b"/") + 1) or name[:9] == b"__MACOSX/":
        return True
    return name[:2] == b"__" and bool(_TAR_METADATA.match(name))


def key_of(path: bytes, tar: str) -> str:
    """webdataset's `__key__`, from a sample's path."""
    return decode_path(divide(path[len(encode_path(tar)) :].partition(b"/")[2])[0])


def class_id(data: bytes) -> int:
    digits = data.strip()
    if not digits.isdigit() or len(digits) > 30:
        return NO_CLASS
    return number if (number := int(digits)) < MAX_INDEX else TOO_LARGE


def kind_of(extension: bytes) -> str:
    last = extension.rpartition(b".")[2]
    if last in (b"text", b"transcript", b"jsn"):
        return "json" if last == b"jsn" else "text"
    return media.kind_of_extension(media.extension_of(b"." + last)).name


@dataclass
class Tally:
    """All that the choice of fields needs to know about some samples."""

    shapes: Counter[tuple[str, ...]] = field(default_factory=Counter)  # by their extensions
    pickled: set[str] = field(default_factory=set)  # extensions of arrays of Python objects
    labels: int = 0  # the samples with a class id
    classes: int = 0  # the largest plus one
    large: bool = False  # whether a `.cls` is too large for a class id

    def add(self, other: Tally) -> None:
        self.shapes += other.shapes
        self.pickled |= other.pickled
        self.labels += other.labels
        self.classes = max(self.classes, other.classes)
        self.large |= other.large


@dataclass
class Samples(Generic[T]):
    """Each sample maps extensions to a path and to whatever the caller keeps of a member."""

    members: list[dict[bytes, tuple[bytes, T]]] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)
    ignored: list[bytes] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def survey(self, read: Callable[[T], bytes]) -> tuple[list[int], Tally]:
        """Return the class ids and the tally. `read` is asked only for labels and arrays."""
        labels = [class_id(read(s[CLS][1])) if CLS in s else NO_CLASS for s in self.members]
        tally, shapes = Tally(), Counter(map(tuple, self.members))
        for shape, samples in shapes.items():
            tally.shapes[tuple(sorted(map(decode_path, shape)))] += samples
        for extension in {extension for shape in shapes for extension in shape}:
            its = (sample[extension][1] for sample in self.members if extension in sample)
            if kind_of(extension) == "array" and any(map(is_pickled, map(read, its))):
                tally.pickled.add(decode_path(extension))
        tally.labels = sum(label >= 0 for label in labels)
        tally.classes, tally.large = max([NO_CLASS, *labels]) + 1, TOO_LARGE in labels
        return labels, tally


def group(tar: str, members: Iterable[tuple[bytes, T | bytes | str]]) -> Samples[T]:
    """In place of a member, bytes are the name that it links to, and text is why it is of no use.

    Paths start with the name of the tar, so that equal keys in different tars stay apart.
    """
    found, prefix = Samples[T](), encode_path(tar) + b"/"
    named = [(normal(name), member) for name, member in members]
    targets = dict(named) if any(type(member) is bytes for _, member in named) else {}
    runs: list[tuple[bytes, dict[bytes, tuple[bytes, T]]]] = []
    last, sample = None, dict[bytes, tuple[bytes, T]]()
    for name, member in named:
        key, extension = divide(name)
        if type(member) is bytes:
            member = _follow(member, targets)
        if is_ignored(name):
            found.ignored.append(prefix + name)
        elif isinstance(member, str | bytes) or extension is None:
            reason = member if isinstance(member, str) else "it has no extension to name its field"
            found.skipped.append(Problem(decode_path(prefix + name), Outcome.NOT_A_SAMPLE, reason))
        else:
            if key != last:
                last, sample = key, {}
                runs.append((key, sample))
            elif extension in sample:
                raise PackerError(
                    f"{printable(tar)} has {printable(name)} twice in one sample, which webdataset "
                    "refuses too. Write the tar again with a key for each sample."
                )
            sample[extension] = prefix + name, member
    found.members = [sample for _, sample in runs]
    if len(dict(runs)) < len(runs):
        _regroup(found, tar, runs)
    return found


def _follow(target: bytes, members: dict[bytes, T | bytes | str]) -> T | str:
    for _ in range(16):
        member = None if target[:1] == b"/" else members.get(normal(target))
        if not isinstance(member, bytes):
            return "a link to no file of the tar" if member is None else member
        target = member
    return "a loop of links"


def _regroup(
    found: Samples[T], tar: str, runs: list[tuple[bytes, dict[bytes, tuple[bytes, T]]]]
) -> None:
    """Join a key's runs if they complete each other. If they overlap, each is a sample."""
    by_key: dict[bytes, list[dict[bytes, tuple[bytes, T]]]] = {}
    for key, sample in runs:
        by_key.setdefault(key, []).append(sample)
    scattered, repeated, start = [], [], len(encode_path(tar))
    for key, (first, *others) in by_key.items():
        if not others:
            continue
        if len(set(first).union(*others)) == len(first) + sum(map(len, others)):
            scattered.append(key)
            for other in others:
                first |= other
                other.clear()
        else:
            repeated.append(key)
            for number, other in enumerate(others, 2):
                for extension, (path, member) in other.items():
                    other[extension] = b"%s~%d%s" % (path[:start], number, path[start:]), member
    found.members = list(filter(None, found.members))
    if scattered:
        found.warnings.append(
            f"In {printable(tar)}, the files of {count(len(scattered), 'sample')} lie apart, such "
            f"as those of {printable(scattered[0])}. They were regrouped; webdataset would not."
        )
    if repeated:
        found.warnings.append(
            f"{printable(tar)} repeats {count(len(repeated), 'key')}, such as "
            f"{printable(repeated[0])}. Each time counts as a sample, as in webdataset."
        )
