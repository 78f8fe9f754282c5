"""The `boxes` label: one image's objects as they were published, and where they lie on its pixels.

docs/internals/format.md lists the entries of the label, which is a JSON object. Its coordinates
belong to a *frame*: the image as the annotator saw it, which has a size and is either upright or as
stored. The label does not depend on the image's bytes, so an edit to it is a relabel like any
other. Readers move the boxes to the pixels that they deliver, with a `BoxPlacement`.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from packer.base.errors import BadSample
from packer.media.image.origin import ImageShape, noted_shape, shape_of

BACKGROUND = "__background__"  # the name of class 0, which no object has

Label = dict[str, Any]
Size = tuple[int, int]  # height and width

# The entries that have one value for each object, if a label has them at all.
PER_OBJECT = (
    *("boxes", "labels", "category_id", "id"),
    *("area", "iscrowd", "difficult", "segmentation", "keypoints"),
)

# The EXIF orientations that mirror each axis of the upright image. Those above 4 swap the axes.
_FLIPS_X, _FLIPS_Y = (2, 3, 6, 7), (3, 4, 7, 8)
_OBJECTS_SHOWN = 4


def with_background(classes: Iterable[str]) -> tuple[str, ...]:
    """Return these classes with the background in front, as class 0."""
    return (BACKGROUND, *(name for name in classes if name != BACKGROUND))


class NamedObjects(dict[str, Any]):
    """A label whose `labels` are class names. It prints as their counts, such as `2 cat, 1 dog`."""

    def __str__(self) -> str:
        counts = Counter(self["labels"]).most_common()
        return ", ".join(f"{count} {name}" for name, count in counts) or "no objects"


def describe_change(was: NamedObjects, now: NamedObjects) -> tuple[str, str]:
    """Word the objects that only the old label has, and those that only the new one has."""
    old, new = _objects(was), _objects(now)
    if old == new:
        names = sorted(name for name in was | now if was.get(name) != now.get(name))
        return (str(was), f"the same boxes, with another {', '.join(names)}" if names else str(now))
    return _list_objects(old - new), _list_objects(new - old)


def _objects(label: NamedObjects) -> Counter[str]:
    pairs = zip(label["labels"], label["boxes"])
    return Counter(f"{name} at {json.dumps([round(x, 4) for x in box])}" for name, box in pairs)


def _list_objects(objects: Counter[str]) -> str:
    shown = list(objects.elements())
    more = ["..."] if len(shown) > _OBJECTS_SHOWN else []
    return "; ".join(shown[:_OBJECTS_SHOWN] + more) or "no such object"


class BoxFrame(NamedTuple):
    """The image as a label's coordinates see it."""

    size: Size
    is_upright: bool  # or else as stored, before the EXIF orientation


def frame_of(label: Label, source: ImageShape) -> BoxFrame:
    """Return a label's frame: as `--boxes-on` said, or as its size tells, or else upright."""
    size = label.get("size")
    if "frame" in label:
        is_upright = label["frame"] != "stored"
    else:
        is_upright = not (size and size_tells_frame(size, source)) or _lies_like(size, source)
    own_size = source.upright_size if is_upright else source.stored_size
    return BoxFrame((size[0], size[1]) if size else own_size, is_upright)


def size_tells_frame(size: Sequence[int], source: ImageShape) -> bool:
    """Return whether an annotated size shows which frame is meant.

    It does if the EXIF orientation swaps the image's sides, and those differ.
    """
    return source.orientation > 4 and source.height != source.width and size[0] != size[1]


def _lies_like(size: Sequence[int], source: ImageShape) -> bool:
    return (size[0] > size[1]) == (source.height > source.width)


class BoxPlacement(NamedTuple):
    """The transform from a label's coordinates to the pixels of a decoded image."""

    frame: BoxFrame
    canvas: Size  # of the decoded image
    is_relative: bool = False  # whether the coordinates are fractions of the frame
    orientation: int = 1  # that lies between the frame and the canvas, in either direction

    @classmethod
    def on_image(cls, label: Label, data: bytes, exif: bool) -> BoxPlacement:
        """Return the placement on the stored image `data`, which is decoded upright if `exif`."""
        stored = shape_of(data)
        source = noted_shape(data) or stored
        frame = frame_of(label, source)
        is_upright = exif or stored.orientation == 1 or stored.always_upright
        return cls(
            frame,
            stored.upright_size if is_upright else stored.stored_size,
            bool(label.get("relative")),
            1 if frame.is_upright == is_upright else source.orientation,
        )

    def points(self, coordinates: np.ndarray) -> np.ndarray:
        """Move an array of x and y, which are along its last axis."""
        extent = np.array((1, 1) if self.is_relative else self.frame.size[::-1], np.float64)
        canvas = np.array(self.canvas[::-1], np.float64)
        if self.orientation == 1:
            moved: np.ndarray = coordinates * (canvas / extent)
            return moved
        fractions = coordinates / extent
        flips = [self.orientation in _FLIPS_X, self.orientation in _FLIPS_Y]
        order = [1, 0] if self.orientation > 4 else [0, 1]
        if self.frame.is_upright:
            fractions = np.where(flips, 1 - fractions, fractions)[..., order]
        else:
            fractions = np.where(flips, 1 - fractions[..., order], fractions[..., order])
        moved = fractions * canvas
        return moved

    def boxes(self, label: Label) -> np.ndarray:
        """Return the label's boxes as float32 XYXY, cut to the canvas. Some may have no area."""
        corners = self.points(np.array(label["boxes"], np.float64).reshape(-1, 2, 2))
        if self.orientation != 1:
            corners.sort(axis=1)
        return cut_to(corners.reshape(-1, 4), self.canvas).astype(np.float32)

    def frame_boxes(self, label: Label) -> np.ndarray:
        """Return the label's boxes in the pixels of its frame."""
        boxes = np.array(label["boxes"], np.float64).reshape(-1, 4)
        return boxes * (self.frame.size[::-1] * 2) if self.is_relative else boxes


def cut_to(boxes: np.ndarray, canvas: Size) -> np.ndarray:
    """Clip XYXY boxes to an image of this size."""
    cut: np.ndarray = np.minimum(np.maximum(boxes, 0), tuple(canvas[::-1]) * 2)
    return cut


def have_area(boxes: np.ndarray) -> np.ndarray:
    """Return a mask of the XYXY boxes that have both a width and a height."""
    result: np.ndarray = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    return result


def malformed(error: Exception) -> BadSample:
    """Return the error for a stored label that no build of ours has written."""
    return BadSample(f"its boxes are malformed ({type(error).__name__}: {error})")
