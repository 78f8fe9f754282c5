"""`SampleLayout`, the table of samples that each stage of `arrange` takes and returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal

import msgspec
import numpy as np

from packer.base.problems import Outcome, Problem, Problems, problems_for
from packer.base.text.texts import Texts
from packer.pack.labels import NO_LABEL, is_class_id
from packer.pack.snapshot import Field, LabelType

NO_FILE = -1  # in `SampleLayout.files`, where a sample lacks a field
NO_SPLIT = -1  # in `SampleLayout.split`, for a sample that lies outside the split folders

LabelOrigin = Literal["folders", "tables", "paths", "boxes", "source"]
_NO_PROBLEMS = Problems()


@dataclass(frozen=True)
class SampleLayout:
    """The samples that a source should give, as columns with one entry for each sample.

    A layout never changes, and its arrays are read-only. A stage returns a new layout, which
    shares the columns that the stage left alone.
    """

    fields: tuple[Field, ...]
    classes: tuple[str, ...]  # by id; the ids are the source's own until `classes.ids` settles them
    splits: Mapping[str, bool]  # for each split's name, whether its samples have labels
    # Samples x fields: each file's position in the listing. The first field is never `NO_FILE`.
    files: np.ndarray
    split: np.ndarray  # each sample's, as a position in `splits`
    class_ids: np.ndarray  # uint64; `NO_LABEL` for a sample without a label, or with a target
    label_type: LabelType = "class"
    targets: Sequence[Any] | None = None  # labels that are not one id, until they join the metadata
    label_origin: LabelOrigin = "source"  # the default is for a source that knows its samples
    keeps_unused_classes: bool = False  # whether each class was asked for, and needs no sample
    category_ids: Mapping[str, int | None] = field(default_factory=dict)  # published, by class
    corrected_files: tuple[int, ...] = ()  # the first files of the samples that get a correction
    drawn_splits: tuple[str, ...] = ()  # those that `--split` divided the samples among
    columns: tuple[str, ...] = ()  # of the metadata
    metadata: Sequence[bytes] | None = None  # each sample's JSON, or b""

    problems: Problems = _NO_PROBLEMS  # the files that were left out
    warnings: tuple[str, ...] = ()
    # Signs that the class folders are not classes. They become warnings unless a table, a class
    # list or an earlier build settles the classes.
    folder_doubts: tuple[str, ...] = ()
    label_tables: tuple[dict[str, Any], ...] = ()  # how each was understood, for the report

    def __post_init__(self) -> None:
        for column in (self.files, self.split, self.class_ids):
            column.flags.writeable = False

    def __len__(self) -> int:
        return len(self.files)

    def first_paths(self, paths: Texts, samples: Any = slice(None)) -> Texts:
        """Return the paths of these samples' first files. `paths` are the listing's."""
        return paths.take(self.files[samples, 0])

    def files_of(self, samples: np.ndarray) -> set[int]:
        """Return the positions in the listing of all the files of these samples."""
        files = self.files[samples]
        return set(files[files != NO_FILE].tolist())

    def in_labelled_split(self) -> np.ndarray:
        """Return, for each sample, whether its split has labels."""
        by_split = np.array([*self.splits.values(), False])  # `NO_SPLIT` picks the last
        labelled: np.ndarray = by_split[self.split]
        return labelled

    def has_label(self) -> np.ndarray:
        if self.targets is None:
            return np.asarray(self.class_ids != NO_LABEL)
        return np.array([target is not None for target in self.targets], bool)

    def is_corrected(self) -> np.ndarray:
        return np.isin(self.files[:, 0], self.corrected_files)

    def lacks_needed_label(self) -> np.ndarray:
        """Return, for each sample, whether it has no label although its split has labels."""
        lacking: np.ndarray = self.in_labelled_split() & ~self.has_label()
        return lacking & ~self.is_corrected() if self.corrected_files else lacking

    def with_labelled_splits(self, has_label: np.ndarray) -> SampleLayout:
        """Mark a split as labelled if any of its samples has a label.

        So a split without any, such as a competition's test set, stays whole.
        """
        labelled = set(np.unique(self.split[has_label]).tolist())
        return replace(self, splits={name: i in labelled for i, name in enumerate(self.splits)})

    def select(self, wanted: np.ndarray) -> SampleLayout:
        """Return only the samples of this mask. The caller must account for the others' files."""
        if wanted.all():
            return self
        flags = wanted.tolist()
        return replace(
            self,
            files=self.files[wanted],
            split=self.split[wanted],
            class_ids=self.class_ids[wanted],
            targets=None if self.targets is None else list(compress(self.targets, flags)),
            metadata=None if self.metadata is None else list(compress(self.metadata, flags)),
        )

    def without(self, unwanted: np.ndarray, paths: Texts, reason: str) -> SampleLayout:
        """Return the layout without the samples of this mask, and with their files as problems."""
        left_out = (paths[i] for i in self.files_of(unwanted))
        problems = problems_for(left_out, Outcome.NOT_A_SAMPLE, reason)
        return self.select(~unwanted).with_problems(problems)

    def with_labels(
        self,
        label_type: LabelType,
        classes: tuple[str, ...],
        labels: Sequence[Any],
        origin: LabelOrigin = "source",
    ) -> SampleLayout:
        """Return the layout with a new label, or None, for every sample."""
        targets: Sequence[Any] | None
        if is_class_id(label_type):
            class_ids = np.array([NO_LABEL if i is None else i for i in labels], np.uint64)
            targets = None
        else:
            class_ids = np.full(len(self), NO_LABEL, np.uint64)
            targets = labels
        marked = [
            msgspec.structs.replace(f, has_boxes=label_type == "boxes") for f in self.fields[:1]
        ]
        return replace(
            self,
            fields=(*marked, *self.fields[1:]),
            category_ids=self.category_ids if label_type == "boxes" else {},
            label_type=label_type,
            classes=classes,
            class_ids=class_ids,
            targets=targets,
            label_origin=origin,
        )

    def with_problems(self, problems: Sequence[Problem]) -> SampleLayout:
        return replace(self, problems=self.problems + problems) if problems else self

    def with_warnings(self, *warnings: str) -> SampleLayout:
        return replace(self, warnings=(*self.warnings, *warnings))


def has_label_field(fields: Sequence[Field]) -> bool:
    """Return whether a field is named like a label, so that the samples can have no other label."""
    return any(field.name in ("label", "labels") for field in fields)


def metadata_name(name: str, fields: Sequence[Field]) -> str:
    """Return a name for a metadata column that cannot hide another entry of a dict sample."""
    taken = name in ("path", "key", "label") or any(name == field.name for field in fields)
    return f"meta_{name}" if taken else name
