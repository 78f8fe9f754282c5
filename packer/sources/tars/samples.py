"""Groups the members of one tar into samples by webdataset's rules, and counts what they have.

A member's name has two parts. Its *key* ends at the first dot of the file name, and its *extension*
is all the rest: `a/01.left.jpg` has the key `a/01` and the extension `left.jpg`. Neighbouring
members with the same key form a *run*, which is normally one sample. A `.cls` holds its class id.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar

from packer import media
from packer.base.errors import PackerError
from packer.base.limits import MAX_INDEX
from packer.base.problems import Outcome, Problem
from packer.base.text import count, decode_path, encode_path, printable
from packer.media.array import is_pickled
from packer.sources.tars.parse import MAX_LINK_HOPS

T = TypeVar("T")  # whatever the caller keeps of a member, such as its bytes or its offset

SampleMembers = dict[bytes, tuple[bytes, T]]  # by extension, each member's path and its `T`

CLS = b"cls"
NO_CLASS = -1  # in place of a class id, for a `.cls` that is missing or holds no number
TOO_LARGE = -2  # in place of a class id, for a number that cannot be one
MAX_EXTENSIONS = 100  # a tar with more holds ordinary files with dots in their names

_MAX_DIGITS = 30
_RESERVED_NAME = re.compile(rb"__MACOSX/|__[^/]*__(\Z|/)")
# webdataset decodes these too, although no kind has them among its extensions.
_WEBDATASET_KINDS = {b"text": media.TEXT, b"transcript": media.TEXT, b"jsn": media.JSON}


def safe_name(name: bytes) -> bytes:
    """Return a member's name as a path that stays inside any folder that it is unpacked to."""
    if name.startswith((b".", b"/")) or b"/." in name or b"//" in name or b"\0" in name:
        parts = name.replace(b"\0", b"%00").split(b"/")
        named_parts = (part for part in parts if part not in (b"", b"."))
        return b"/".join(b"%2E%2E" if part == b".." else part for part in named_parts)
    return name


def split_name(name: bytes) -> tuple[bytes, bytes | None]:
    """Return a member's key, and its extension in lower case if it has one."""
    dot = name.find(b".", name.rfind(b"/") + 1)
    if dot < 0:
        return name, None
    return name[:dot], name[dot + 1 :].lower()


def is_ignored(name: bytes) -> bool:
    """Return whether a member is hidden, or has a name that macOS or webdataset reserves."""
    if name.startswith(b".", name.rfind(b"/") + 1):
        return True
    return name[:2] == b"__" and bool(_RESERVED_NAME.match(name))


def key_of(path: bytes, tar: str) -> str:
    """Return webdataset's `__key__`, from a path that `group` gave to a member of this tar."""
    name = path[len(encode_path(tar)) :].partition(b"/")[2]
    key, _ = split_name(name)
    return decode_path(key)


def class_id(data: bytes) -> int:
    """Return the number in a `.cls`, or else `NO_CLASS` or `TOO_LARGE`."""
    digits = data.strip()
    if not digits.isdigit() or len(digits) > _MAX_DIGITS:
        return NO_CLASS
    number = int(digits)
    return number if number < MAX_INDEX else TOO_LARGE


@lru_cache(maxsize=256)
def kind_of_member(extension: bytes) -> media.Kind:
    """Return the kind of the members with this extension. Its last part decides."""
    last = extension.rpartition(b".")[2]
    if last in _WEBDATASET_KINDS:
        return _WEBDATASET_KINDS[last]
    return media.kind_of_extension(media.extension_of(b"." + last))


@dataclass
class SampleCounts:
    """All that `schema.decide` needs to know about some samples."""

    # How many samples have each sorted set of extensions, such as `("cls", "jpg")`.
    by_extensions: Counter[tuple[str, ...]] = field(default_factory=Counter)
    pickled_extensions: set[str] = field(default_factory=set)  # some array there holds objects
    with_class_id: int = 0  # the number of samples that have one
    class_count: int = 0  # the largest class id plus one
    has_too_large_id: bool = False

    @property
    def samples(self) -> int:
        return self.by_extensions.total()

    def add(self, other: SampleCounts) -> None:
        self.by_extensions += other.by_extensions
        self.pickled_extensions |= other.pickled_extensions
        self.with_class_id += other.with_class_id
        self.class_count = max(self.class_count, other.class_count)
        self.has_too_large_id |= other.has_too_large_id


@dataclass
class TarSamples(Generic[T]):
    """The samples of one tar, and the members that are in none."""

    members: list[SampleMembers[T]] = field(default_factory=list)  # one item for each sample
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def class_ids_and_counts(self, read: Callable[[T], bytes]) -> tuple[list[int], SampleCounts]:
        """Return each sample's class id, and the counts of all samples.

        `read` gives a member's bytes. It is asked only for class ids and arrays.
        """
        class_ids = [
            class_id(read(sample[CLS][1])) if CLS in sample else NO_CLASS for sample in self.members
        ]
        counts = SampleCounts(
            with_class_id=sum(number >= 0 for number in class_ids),
            class_count=max([NO_CLASS, *class_ids]) + 1,
            has_too_large_id=TOO_LARGE in class_ids,
        )
        in_stored_order = Counter(map(tuple, self.members))
        for extensions, samples in in_stored_order.items():
            counts.by_extensions[tuple(sorted(map(decode_path, extensions)))] += samples
        for extension in set().union(*in_stored_order):
            if kind_of_member(extension) is media.ARRAY:
                arrays = (sample[extension][1] for sample in self.members if extension in sample)
                if any(is_pickled(read(array)) for array in arrays):
                    counts.pickled_extensions.add(decode_path(extension))
        return class_ids, counts


def group(tar: str, members: Iterable[tuple[bytes, T | bytes | str]]) -> TarSamples[T]:
    """Group the members of the tar named `tar` into samples.

    Each member comes with its name. A link is given as the bytes of its target's name, and a member
    that is of no use as a `str` with the reason. The paths in the result start with the name of the
    tar, so that equal keys in different tars stay apart.
    """
    result = TarSamples[T]()
    prefix = encode_path(tar) + b"/"
    named = [(safe_name(name), member) for name, member in members]
    has_links = any(type(member) is bytes for _, member in named)
    by_name = dict(named) if has_links else {}  # a link means the last such member before it

    runs: list[tuple[bytes, SampleMembers[T]]] = []  # each with its key
    run_key = None
    run: SampleMembers[T] = {}
    for name, member in named:
        key, extension = split_name(name)
        if type(member) is bytes:
            member = _follow_link(member, by_name)
        if has_links:
            by_name[name] = member
        if is_ignored(name):
            result.problems.append(Problem(decode_path(prefix + name), Outcome.IGNORED))
        elif isinstance(member, (str, bytes)) or extension is None:
            reason = member if isinstance(member, str) else "it has no extension to name its field"
            path = decode_path(prefix + name)
            result.problems.append(Problem(path, Outcome.NOT_A_SAMPLE, reason))
        else:
            if key != run_key:
                run_key = key
                run = {}
                runs.append((key, run))
            elif extension in run:
                raise PackerError(
                    f"{printable(tar)} has {printable(name)} twice in one sample, which webdataset "
                    "refuses too. Write the tar again with a key for each sample."
                )
            run[extension] = prefix + name, member

    some_key_returns = len(dict(runs)) < len(runs)
    if some_key_returns:
        result.warnings = _resolve_returning_keys(tar, runs)
    result.members = [run for _, run in runs if run]
    return result


def _follow_link(target: bytes, by_name: dict[bytes, T | bytes | str]) -> T | str:
    """Return the member that a link leads to, or the reason why there is none."""
    for _ in range(MAX_LINK_HOPS):
        member = None if target.startswith(b"/") else by_name.get(safe_name(target))
        if member is None:
            return "a link to no file of the tar"
        if not isinstance(member, bytes):
            return member
        target = member
    return "a loop of links"


def _resolve_returning_keys(tar: str, runs: list[tuple[bytes, SampleMembers[T]]]) -> list[str]:
    """Settle, in place, each key that has several runs. Return the warnings.

    Runs that have no extension in common are parts of one sample: the first takes the members of
    the others, which are left empty. Otherwise each run is a sample.
    """
    runs_by_key: dict[bytes, list[SampleMembers[T]]] = {}
    for key, run in runs:
        runs_by_key.setdefault(key, []).append(run)
    scattered, repeated = [], []
    for key, (first, *later) in runs_by_key.items():
        if not later:
            continue
        member_count = len(first) + sum(map(len, later))
        if len(set(first).union(*later)) == member_count:
            scattered.append(key)
            for run in later:
                first.update(run)
                run.clear()
        else:
            repeated.append(key)
            for number, run in enumerate(later, 2):
                _number_paths(run, tar, number)

    warnings = []
    if scattered:
        warnings.append(
            f"In {printable(tar)}, the files of {count(len(scattered), 'sample')} lie apart, such "
            f"as those of {printable(scattered[0])}. They were regrouped; webdataset would not."
        )
    if repeated:
        warnings.append(
            f"{printable(tar)} repeats {count(len(repeated), 'key')}, such as "
            f"{printable(repeated[0])}. Each time counts as a sample, as in webdataset."
        )
    return warnings


def _number_paths(sample: SampleMembers[T], tar: str, number: int) -> None:
    """Give the sample of a repeated key its own paths: `a.tar/k.jpg` becomes `a.tar~2/k.jpg`."""
    tar_name = encode_path(tar)
    for extension, (path, member) in sample.items():
        sample[extension] = b"%s~%d%s" % (tar_name, number, path.removeprefix(tar_name)), member
