"""Decides the fields and labels of a set of tars from the extensions that their samples have.

`samples` says what a member's extension is. Its *stem* is all but its last part: the `left` of
`left.jpg`.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from packer import media
from packer.base.errors import PackerError
from packer.base.limits import MAX_INDEX
from packer.base.problems import Outcome, Problem, problems_for
from packer.base.text import decode_path, encode_path, printable
from packer.pack import formats
from packer.pack.snapshot import Field
from packer.sources.tars.samples import CLS, MAX_EXTENSIONS, SampleCounts, kind_of_member

T = TypeVar("T")

_CLS = CLS.decode()
_MASK_STEM = re.compile(r"(.*_)?(masks?|seg|segmentation|labels?)")
_MAX_NAME_LENGTH = 40  # see `formats.is_field_name`
_ROOM_FOR_NUMBER = len("_100")


@dataclass(frozen=True)
class TarSchema:
    """The fields and labels of a set of tars, and which members go into which field."""

    fields: tuple[Field, ...]  # every sample needs the first
    # For each extension, the number of its field. A `.cls` that is the label has none.
    field_numbers: dict[bytes, int]
    labelled: dict[str, bool]  # by split
    classes: int  # the largest class id plus one
    warnings: tuple[str, ...]

    def field_for(self, extension: bytes) -> int | None:
        """Return the field that an extension has, or would have joined if it had been seen."""
        if extension in self.field_numbers:
            return self.field_numbers[extension]
        names = [field.name for field in self.fields]
        name = _shared_name(decode_path(extension))
        return names.index(name) if name in names else None

    def members_by_field(
        self, split: str, sample: Mapping[bytes, tuple[bytes, T]], class_id: int, out: list[Problem]
    ) -> list[tuple[bytes, T] | None] | None:
        """Return a sample's member for each field, with None for those that it lacks.

        The result is None if the sample cannot be used. `out` gets the members that are left out.
        """
        by_field: list[tuple[bytes, T] | None] = [None] * len(self.fields)
        for extension, member in sample.items():
            if (field := self.field_numbers.get(extension)) is not None:
                by_field[field] = member
        labelled = self.labelled[split]
        if by_field[0] is None:
            reason = f"an orphan: no {self.fields[0].name} goes with it"
        elif labelled and class_id < 0:
            reason = "its sample has no class id in a .cls, as most others have"
        else:
            is_label_elsewhere = CLS not in self.field_numbers  # in the splits that are labelled
            if not labelled and CLS in sample and is_label_elsewhere:
                path = decode_path(sample[CLS][0])
                out.append(Problem(path, Outcome.NOT_A_SAMPLE, "most of its split has no class id"))
            return by_field
        out += problems_for((path for path, _ in sample.values()), Outcome.NOT_A_SAMPLE, reason)
        return None


def decide(by_split: Mapping[str, SampleCounts], source: str, labels: bool = True) -> TarSchema:
    """Return the schema for the samples of all splits. Messages call the tars `source`.

    A split is labelled if at least half of its samples have a class id. Without `labels`, a `.cls`
    is a field like any other.
    """
    total = SampleCounts()
    for counts in by_split.values():
        total.add(counts)
    samples_with = _samples_by_extension(total, source)

    has_more_than_cls = len(samples_with) > 1
    cls_may_be_label = labels and not total.has_too_large_id and has_more_than_cls
    labelled = {
        split: cls_may_be_label and 0 < counts.samples <= 2 * counts.with_class_id
        for split, counts in by_split.items()
    }
    warnings = []
    if any(labelled.values()):
        del samples_with[_CLS]
    elif _CLS in samples_with and labels:
        warnings.append(
            f"Too few samples have a number from 0 to {MAX_INDEX - 1:,} in a .cls for that to "
            "be the label, so it is the text field `class`."
        )
    if not samples_with:
        raise PackerError(
            f"There are no samples in {source}. A sample's files are named like 0001.jpg and "
            "0001.cls."
        )

    extensions_of = _make_fields(sorted(samples_with), total)
    fields = _order_fields(extensions_of, samples_with, total.samples)
    field_numbers = {
        encode_path(extension): number
        for number, field in enumerate(fields)
        for extension in extensions_of[field]
    }
    class_counts = [counts.class_count for split, counts in by_split.items() if labelled[split]]
    return TarSchema(fields, field_numbers, labelled, max(class_counts, default=0), tuple(warnings))


def _samples_by_extension(total: SampleCounts, source: str) -> Counter[str]:
    """Count the samples that have each extension, and raise if there are too many extensions."""
    samples_with = Counter[str]()
    for extensions, samples in total.by_extensions.items():
        samples_with.update(dict.fromkeys(extensions, samples))
    if len(samples_with) > MAX_EXTENSIONS:
        rarest = min(samples_with, key=samples_with.__getitem__)
        raise PackerError(
            f"The members of {source} have {len(samples_with):,} different extensions, such as "
            f".{printable(rarest)}, since a WebDataset key ends at the first dot. If they are "
            "ordinary files, give `packer build` one archive or a folder."
        )
    return samples_with


def _make_fields(extensions: list[str], total: SampleCounts) -> dict[Field, list[str]]:
    """Return the fields, in no useful order, each with its extensions."""
    by_shared_name = defaultdict[str, list[str]](list)
    for extension in extensions:
        by_shared_name[_shared_name(extension)].append(extension)

    extensions_of: dict[Field, list[str]] = {}

    def add_field(name: str, its_extensions: list[str]) -> None:
        name = _unused_name(name, {field.name for field in extensions_of})
        extensions_of[Field(name, _field_kind(its_extensions, total).name)] = its_extensions

    for name, candidates in by_shared_name.items():
        if _can_share_field(candidates, total):
            add_field(name, candidates)
        else:
            for extension in candidates:
                add_field(_own_name(extension), [extension])
    return extensions_of


def _can_share_field(extensions: list[str], total: SampleCounts) -> bool:
    """Extensions of one kind, such as `jpg` and `png`, share a field unless a sample has both."""
    together = any(len(set(extensions).intersection(sample)) > 1 for sample in total.by_extensions)
    return not together and len(set(map(_kind, extensions))) == 1


def _field_kind(extensions: list[str], total: SampleCounts) -> media.Kind:
    if total.pickled_extensions.intersection(extensions):
        return media.FILE  # loading a pickle would run code, so it stays bytes
    if extensions == [_CLS]:
        return media.TEXT
    kind = _kind(extensions[0])
    if kind is media.IMAGE and _MASK_STEM.fullmatch(_stem(extensions[0])):
        return media.MASK
    return kind


def _order_fields(
    extensions_of: dict[Field, list[str]], samples_with: Counter[str], sample_count: int
) -> tuple[Field, ...]:
    """Order the fields by their kinds, but start with one that enough samples have."""

    def sort_key(field: Field) -> tuple[int, str, bool, bool, str]:
        # Within a kind, first the field that is named for it, and then photos before other images.
        kind = media.kind_named(field.kind)
        suffixes = [media.extension_of(b"." + encode_path(e)) for e in extensions_of[field]]
        return kind.priority, kind.name, field.name != kind.name, "jpg" not in suffixes, field.name

    fields = sorted(extensions_of, key=sort_key)
    # Every sample needs the first field, so one that most samples lack cannot lead.
    present = {field: sum(samples_with[e] for e in extensions_of[field]) for field in fields}
    enough = min(max(present.values()), sample_count / 2)
    first = next(field for field in fields if present[field] >= enough)
    return (first, *(field for field in fields if field != first))


def _shared_name(extension: str) -> str:
    """Return the field name that an extension gets, with any others that it can share a field with.

    `jpg` gives `image`, `left.jpg` gives `left`, and `json.gz` gives `json_gz`.
    """
    if extension == _CLS:
        return "class"
    kind = _kind(extension)
    name = _stem(extension) or kind.name
    if kind is not media.FILE and _is_allowed_name(name):
        return name
    return _own_name(extension)


def _own_name(extension: str) -> str:
    """Return a field name that spells out the whole extension: `left_jpg`, or `image_1_jpg`."""
    name = _as_identifier(extension)[:_MAX_NAME_LENGTH]
    if _is_allowed_name(name):
        return name
    return f"{_kind(extension).name}_{name}".strip("_")[:_MAX_NAME_LENGTH]


def _unused_name(wanted: str, taken: set[str]) -> str:
    """Return the wanted name, or else the first of `wanted_2`, `wanted_3`, ... that is free."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted[: _MAX_NAME_LENGTH - _ROOM_FOR_NUMBER]}_{number}"
    return name


def _is_allowed_name(name: str) -> bool:
    return formats.is_field_name(name) and name != "label"


def _kind(extension: str) -> media.Kind:
    return kind_of_member(encode_path(extension))


def _stem(extension: str) -> str:
    return _as_identifier(extension.rpartition(".")[0])


def _as_identifier(text: str) -> str:
    return re.sub("[^a-z0-9]+", "_", text).strip("_")
