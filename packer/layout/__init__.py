"""Which files are samples, and of which split and class. `arrange` holds the steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from packer.base.problems import Outcome, Problem
from packer.base.text import decode_path
from packer.pack.snapshot import Field, LabelType

NO_SPLIT = -1


@dataclass
class Layout:
    """The samples that a source should give, one for each row of `files`."""

    fields: tuple[Field, ...]
    classes: tuple[str, ...]
    splits: dict[str, bool]  # whether each is labelled
    files: np.ndarray  # samples x fields: the place in the listing, or -1; the first is never -1
    split: np.ndarray  # the place in `splits`
    label: np.ndarray  # uint64, as in the index
    label_type: LabelType = "class"
    targets: list[Any] | None = None  # float and multi labels, until they join the metadata
    columns: tuple[str, ...] = ()
    metadata: list[bytes] | None = None  # JSON, for each sample
    problems: list[Problem] = field(default_factory=list)
    tables: list[dict[str, Any]] = field(default_factory=list)  # how each was understood
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # warnings, if folders do give the classes

    def keep(self, wanted: np.ndarray) -> None:
        if not wanted.all():
            self.files, self.split = self.files[wanted], self.split[wanted]
            self.label, flags = self.label[wanted], wanted.tolist()
            self.targets = self.targets and list(compress(self.targets, flags))
            self.metadata = self.metadata and list(compress(self.metadata, flags))

    def skip(self, unwanted: np.ndarray, paths: Sequence[bytes], reason: str) -> None:
        """Drop these samples, and name their files."""
        files = self.files[unwanted]
        self.problems += [
            Problem(decode_path(paths[i]), Outcome.NOT_A_SAMPLE, reason)
            for i in {*files[files >= 0].tolist()}
        ]
        self.keep(~unwanted)

    def labelled(self) -> np.ndarray:
        """For each sample, whether its split has labels."""
        flags: np.ndarray = np.array([*self.splits.values(), False])[self.split]
        return flags


def codes(values: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct values, sorted, and each value's place among them."""
    distinct = sorted(set(values))
    places = {value: i for i, value in enumerate(distinct)}
    return distinct, np.fromiter(map(places.__getitem__, values), np.int32, len(values))


def column_name(name: str, fields: Sequence[Field]) -> str:
    """A name for metadata that cannot hide another entry of a dict sample."""
    taken = name in ("path", "key", "label") or any(name == f.name for f in fields)
    return f"meta_{name}" if taken else name
