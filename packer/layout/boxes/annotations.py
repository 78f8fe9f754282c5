"""What the parsers of all formats return, and the faults that annotations can have."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from msgspec import Struct

from packer.base.problems import Outcome, Problem, listed
from packer.base.text import count
from packer.layout.boxes.files import stem

LARGEST_NUMBER = 1e9  # of a coordinate or a side
_FAULTS_SHOWN = 10


class AnnotatedObject(Struct, gc=False):
    """One object. The fields after `box` are stored under their names, unless they are None."""

    place: str  # in its file, such as `line 3`
    name: str | None  # of its class; None if the file has no such class
    box: tuple[float, float, float, float]  # left, top, right, bottom
    category_id: int | None = None
    id: int | str | None = None
    area: float | None = None
    iscrowd: int | None = None
    difficult: int | None = None
    segmentation: Any = None
    keypoints: list[float] | None = None  # x, y and visibility of each


class AnnotatedImage(Struct):
    """All that one file says about one image."""

    file: str  # the annotation file
    names: tuple[str, ...]  # paths that may be the image's, the likeliest first
    image_id: int | str
    objects: list[AnnotatedObject] | None  # None if it is only listed, as in a test set
    size: tuple[int, int] | None = None  # height and width
    split: str = ""
    is_relative: bool = False  # whether coordinates are fractions of the size
    is_exact: bool = False  # whether the first name is the image's path in the source
    error: str = ""  # why the file cannot be parsed; its image is then skipped

    @classmethod
    def without_file(cls, path: str) -> AnnotatedImage:
        """Return what YOLO's labels say about an image for which they have no file."""
        return cls(path, (path,), id_from_stem(stem(path)), None, is_relative=True)


class AnnotationFault(Enum):
    """What is wrong with an annotation: the noun that counts it, and what the build does."""

    NO_AREA = ("box", "with no area, left out")
    OUTSIDE = ("box", "wholly outside the image, left out")
    PARTLY_OUTSIDE = ("box", "partly outside the image, delivered cut to it")
    UNKNOWN_CLASS = ("box", "of an unknown class, left out")
    NO_IMAGE = ("annotation", "without an image, left out")
    REPEATED = ("annotation", "of an image that has one already, left out")


class Faults:
    """Counts and names the faults of one build."""

    def __init__(self) -> None:
        self._found: dict[AnnotationFault, list[Problem]] = {fault: [] for fault in AnnotationFault}

    def add(self, fault: AnnotationFault, file: str, what: str) -> None:
        self._found[fault].append(Problem(file, Outcome.BAD_ANNOTATION, what))

    def problems(self) -> list[Problem]:
        return [
            Problem(problem.path, problem.outcome, f"{problem.reason}: {fault.value[1]}")
            for fault, found in self._found.items()
            for problem in found
        ]

    def warnings(self) -> Iterator[str]:
        for fault, found in self._found.items():
            noun, what = fault.value
            if found:
                hint = "\n  --json lists them all." if len(found) > _FAULTS_SHOWN else ""
                yield f"{count(len(found), noun)} {what}:\n{listed(found, _FAULTS_SHOWN)}{hint}"


@dataclass
class Annotations:
    """What one value of `--boxes` holds."""

    name: str  # for messages
    meaning: str  # what the files were taken to be
    evidence: str
    images: list[AnnotatedImage]
    # The classes in their published order, each with its published id if it has one.
    categories: dict[str, int | None] = field(default_factory=dict)
    split_evidence: str = ""  # where the images' splits came from
    # Whether an image beside the annotated ones, but with no file of its own, has no objects.
    absent_means_empty: bool = False


def distinct_names(names: dict[int, str]) -> dict[int, str]:
    """Return classes by their published ids. A name that repeats gets its id added."""
    seen, distinct = set(), {}
    for category_id in sorted(names):
        name = names[category_id]
        distinct[category_id] = f"{name} ({category_id})" if name in seen else name
        seen.add(name)
    return distinct


def parse_number(text: str) -> float:
    """Return a coordinate, or raise `ValueError`."""
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"{text!r:.40} is not a number such as 0.5") from None
    if not abs(number) <= LARGEST_NUMBER:  # NaN too
        raise ValueError(f"{text!r:.40} is no usable coordinate")
    return number


def id_from_stem(stem: str) -> int | str:
    """Return the id of an image that has none: its file's stem, as a number if it is one."""
    return int(stem) if stem.isascii() and stem.isdigit() and len(stem) < 19 else stem
