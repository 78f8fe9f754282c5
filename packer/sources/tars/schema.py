"""Decide the fields and labels of a set of tars from the extensions that their samples have."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from packer import media
from packer.base.errors import PackerError
from packer.base.limits import MAX_INDEX
from packer.base.problems import Outcome, Problem
from packer.base.text import decode_path, encode_path, printable
from packer.pack import formats
from packer.pack.snapshot import Field
from packer.sources.tars.samples import CLS, MAX_EXTENSIONS, Tally, kind_of

T = TypeVar("T")

_ORDER = ("image", "audio", "array", "mask", "text", "json", "file")
_MASKS = re.compile(r"(.*_)?(masks?|seg|segmentation|labels?)")


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]
    places: dict[bytes, int]  # each extension's field; a `.cls` that is the label has none
    labelled: dict[str, bool]  # by split
    classes: int
    warnings: tuple[str, ...]

    def place_for(self, extension: bytes) -> int | None:
        """The field that an extension has, or would have joined if it had been seen."""
        if extension in self.places:
            return self.places[extension]
        known = [field.name for field in self.fields]
        return known.index(name) if (name := _name(decode_path(extension))) in known else None

    def arrange(
        self, split: str, sample: Mapping[bytes, tuple[bytes, T]], label: int, out: list[Problem]
    ) -> list[tuple[bytes, T] | None] | None:
        """A sample's members by field, or None if it cannot be one. `out` gets what is left out."""
        row: list[tuple[bytes, T] | None] = [None] * len(self.fields)
        for extension, member in sample.items():
            if (place := self.places.get(extension)) is not None:
                row[place] = member
        if row[0] is None:
            reason = f"an orphan: no {self.fields[0].name} goes with it"
        elif label < 0 and self.labelled[split]:
            reason = "its sample has no class id in a .cls, as most others have"
        else:
            if not self.labelled[split] and CLS in sample and CLS not in self.places:
                out.append(
                    Problem(
                        decode_path(sample[CLS][0]),
                        Outcome.NOT_A_SAMPLE,
                        "most of its split has no class id",
                    )
                )
            return row
        out += [
            Problem(decode_path(path), Outcome.NOT_A_SAMPLE, reason) for path, _ in sample.values()
        ]
        return None


def decide(by_split: Mapping[str, Tally], source: str, labels: bool = True) -> Schema:
    """Without `labels`, a `.cls` is a field like any other."""
    total, uses = Tally(), Counter[str]()
    for tally in by_split.values():
        total.add(tally)
    for shape, samples in total.shapes.items():
        uses.update(dict.fromkeys(shape, samples))
    if len(uses) > MAX_EXTENSIONS:
        raise PackerError(
            f"The members of {source} have {len(uses):,} different extensions, such as "
            f".{printable(min(uses, key=uses.__getitem__))}, since a WebDataset key ends at the "
            "first dot. If they are ordinary files, give `packer build` one archive or a folder."
        )
    usable = labels and not total.large and len(uses) > 1
    labelled = {s: usable and 0 < t.shapes.total() <= 2 * t.labels for s, t in by_split.items()}
    warnings = []
    if any(labelled.values()):
        del uses["cls"]
    elif "cls" in uses and labels:
        warnings.append(
            f"Too few samples have a number from 0 to {MAX_INDEX - 1:,} in a .cls for that to "
            "be the label, so it is the text field `class`."
        )
    if not uses:
        raise PackerError(
            f"There are no samples in {source}. A sample's files are named like 0001.jpg and "
            "0001.cls."
        )
    groups = _fields(sorted(uses), total)
    present = {field: sum(uses[e] for e in its) for field, its in groups.items()}
    # Every sample needs the first field, so one that most samples lack cannot lead.
    enough = min(max(present.values()), total.shapes.total() / 2)
    order = sorted(groups, key=lambda field: _rank(field, groups[field]))
    order.insert(0, order.pop(next(i for i, f in enumerate(order) if present[f] >= enough)))
    places = {encode_path(e): place for place, field in enumerate(order) for e in groups[field]}
    classes = max((by_split[s].classes for s in by_split if labelled[s]), default=0)
    return Schema(tuple(order), places, labelled, classes, tuple(warnings))


def _fields(extensions: list[str], total: Tally) -> dict[Field, list[str]]:
    """Extensions such as `jpg` and `png` share a field, unless some sample has both."""
    by_name, found = defaultdict(list), dict[Field, list[str]]()
    for extension in extensions:
        by_name[_name(extension)].append(extension)
    for name, its in by_name.items():
        clash = any(len({*its}.intersection(shape)) > 1 for shape in total.shapes)
        apart = clash or len({kind_of(encode_path(e)) for e in its}) > 1
        for some in [[e] for e in its] if apart else [its]:
            kind = "text" if some == ["cls"] else kind_of(encode_path(some[0]))
            if total.pickled.intersection(some):
                kind = "file"
            elif kind == "image" and _MASKS.fullmatch(_word(some[0].rpartition(".")[0])):
                kind = "mask"
            wanted = unique = _spelled(some[0]) if apart else name
            for number in range(2, len(found) + 2):
                if any(field.name == unique for field in found):
                    unique = f"{wanted[:36]}_{number}"
            found[Field(unique, kind)] = some
    return found


def _name(extension: str) -> str:
    """`jpg` gives `image`, `left.jpg` gives `left`, and `json.gz` gives `json_gz`."""
    stem, kind = _word(extension.rpartition(".")[0]), kind_of(encode_path(extension))
    if extension == "cls":
        return "class"
    name = stem or kind
    return name if kind != "file" and _is_free(name) else _spelled(extension)


def _spelled(extension: str) -> str:
    word = _word(extension)[:40]
    return word if _is_free(word) else f"{kind_of(encode_path(extension))}_{word}".strip("_")[:40]


def _word(extension: str) -> str:
    return re.sub("[^a-z0-9]+", "_", extension).strip("_")


def _is_free(name: str) -> bool:
    return formats.is_field_name(name) and name != "label"


def _rank(field: Field, extensions: list[str]) -> tuple[int, bool, bool, str]:
    """Media first, and among images the photo."""
    photo = any(media.extension_of(b"." + encode_path(e)) == "jpg" for e in extensions)
    return _ORDER.index(field.kind), field.name != field.kind, not photo, field.name
