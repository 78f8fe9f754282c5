"""Makes the *target* of a detection sample: the dict that torchvision's models and v2 take.

docs/guide/tasks/detection.md lists its entries. This module imports torchvision, so import it only
for a pack that has boxes.
"""

from __future__ import annotations

from collections import UserList
from collections.abc import Iterator, Mapping
from inspect import isfunction
from itertools import compress
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from packer.base.errors import UsageError
from packer.pack import boxes
from packer.pack.boxes import BoxFrame, BoxPlacement, Label, Size
from readers.images import Fused, recognise

DetectionTarget = dict[str, Any]

_PER_OBJECT = (*boxes.PER_OBJECT, "keypoint_visibility", "masks")
# The words in the names of transforms that move pixels, in torchvision, timm and albumentations.
_GEOMETRY = (
    *("Flip", "Crop", "Resize", "Rotat", "Affine", "Perspective", "Pad", "Zoom", "Elastic"),
    *("ScaleJitter", "ShortestSize", "Augment", "AugMix", "Transpose"),
)


class Segmentations(UserList[Any]):
    """Each object's polygons or run lengths, as they were published.

    It is no `list`, so that transforms and devices do not visit every number in it.
    """


def make_target(label: Label, image: bytes | None, exif: bool) -> DetectionTarget:
    """Return the target for a stored label. Without the `image`, boxes stay in their own frame."""
    if image is None and "size" not in label:
        raise UsageError("Placing these boxes needs their image. Add its field to fields=.")
    try:
        if image is None:
            size = label["size"][0], label["size"][1]
            return _target(label, BoxPlacement(BoxFrame(size, True), size))
        return _target(label, BoxPlacement.on_image(label, image, exif))
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise boxes.malformed(error) from None


def _target(label: Label, placement: BoxPlacement) -> DetectionTarget:
    placed = placement.boxes(label)
    areas = label.get("area")
    if areas is None or None in areas:
        left, top, right, bottom = placement.frame_boxes(label).T
        areas = _filled(areas, ((right - left) * (bottom - top)).tolist())
    zeros = [0] * len(placed)
    target = {
        "boxes": bounding_boxes(placed, placement.canvas),
        "labels": _tensor(label["labels"], np.int64),
        "category_id": _tensor(_filled(label.get("category_id"), label["labels"]), np.int64),
        "area": _tensor(areas, np.float32),
        "iscrowd": _tensor(_filled(label.get("iscrowd"), zeros), np.int64),
        "difficult": _tensor(_filled(label.get("difficult"), zeros), np.int64),
        "image_id": label["image_id"],
        "orig_size": _tensor(placement.frame.size, np.int64),
    }
    if len(label["labels"]) != len(placed):
        raise ValueError("each box needs one class")
    if "segmentation" in label:
        target["segmentation"] = Segmentations(label["segmentation"])
    if "keypoints" in label:
        target |= _keypoints(label["keypoints"], placement)
    # Only the image tells that a box lies outside it, if the annotations gave no size.
    return select_objects(target, boxes.have_area(placed))


def resized_and_cropped(
    target: DetectionTarget, resized: Size, corner: Size, size: Size
) -> DetectionTarget:
    """Return the target of an image that was resized, and then cropped from this top and left."""
    scale = np.divide(resized, target["boxes"].canvas_size)[::-1]

    def moved(points: Tensor) -> np.ndarray:
        result: np.ndarray = points.as_subclass(Tensor).numpy() * scale - corner[::-1]
        return result

    corners = moved(target["boxes"].reshape(-1, 2, 2)).reshape(-1, 4)
    corners = boxes.cut_to(corners, size).astype(np.float32)
    target = target | {"boxes": bounding_boxes(corners, size)}
    if "keypoints" in target:
        target["keypoints"] = _points(moved(target["keypoints"]), size)
    return select_objects(target, boxes.have_area(corners))


def _points(coordinates: np.ndarray, canvas: Size) -> Tensor:
    points = _tensor(coordinates, np.float32)
    if hasattr(tv_tensors, "KeyPoints"):  # from torchvision 0.23
        points = tv_tensors.KeyPoints(points, canvas_size=canvas)
    return points


def _keypoints(stored: list[list[float] | None], placement: BoxPlacement) -> DetectionTarget:
    """Return all objects' keypoints. Those that an object lacks have the visibility 0."""
    triples = np.zeros((len(stored), max((len(s or ()) for s in stored), default=0) // 3, 3))
    for row, numbers in zip(triples, stored):
        row.reshape(-1)[: len(numbers or ())] = numbers or ()
    points = _points(placement.points(triples[..., :2]), placement.canvas)
    return {"keypoints": points, "keypoint_visibility": _tensor(triples[..., 2], np.int64)}


def _filled(values: list[Any] | None, defaults: list[Any]) -> list[Any]:
    if values is None:
        return defaults
    return [d if value is None else value for value, d in zip(values, defaults, strict=True)]


def _tensor(values: Any, dtype: type) -> Tensor:
    return torch.from_numpy(np.array(values, dtype))


def bounding_boxes(corners: np.ndarray, canvas: Size) -> Tensor:
    wrapped: Tensor = tv_tensors.BoundingBoxes(
        torch.from_numpy(corners), format=tv_tensors.BoundingBoxFormat.XYXY, canvas_size=canvas
    )
    return wrapped


def movable_boxes(target: Any, canvas: Size) -> np.ndarray | None:
    """Return a target's boxes, or None unless they are all that a transform would move in it."""
    found: Any = target.get("boxes") if type(target) is dict else None
    if type(found) is not tv_tensors.BoundingBoxes or tuple(found.canvas_size) != tuple(canvas):
        return None
    if sum(isinstance(value, tv_tensors.TVTensor | Image.Image) for value in target.values()) > 1:
        return None
    corners: np.ndarray = found.as_subclass(Tensor).numpy()
    is_usual = found.format is tv_tensors.BoundingBoxFormat.XYXY and corners.dtype == np.float32
    return corners if is_usual else None


def with_boxes(
    target: DetectionTarget, corners: np.ndarray, canvas: Size | None
) -> DetectionTarget:
    """Return a target with its moved boxes, and without the objects whose box is NaN.

    Without a `canvas`, the boxes are a plain tensor.
    """
    kept = ~np.isnan(corners[:, 0])
    corners = corners[kept].astype(np.float32)
    moved = torch.from_numpy(corners) if canvas is None else bounding_boxes(corners, canvas)
    return select_objects(target | {"boxes": None}, kept) | {"boxes": moved}


def select_objects(target: DetectionTarget, wanted: np.ndarray) -> DetectionTarget:
    """Return the target with only the objects of this mask, in every entry."""
    if wanted.all():
        return target
    selected, rows = dict(target), torch.from_numpy(np.flatnonzero(wanted))
    for name in _PER_OBJECT:
        values = target.get(name)
        if isinstance(values, tv_tensors.TVTensor):
            selected[name] = tv_tensors.wrap(values.as_subclass(Tensor)[rows], like=values)
        elif isinstance(values, Tensor):
            selected[name] = values.index_select(0, rows)
        elif isinstance(values, Segmentations):
            selected[name] = Segmentations(compress(values, wanted))
    return selected


class SanitizeObjects:
    """Stands in for v2's `SanitizeBoundingBoxes` in a fused pipeline.

    The original drops only boxes and labels, so the areas and flags would pass to other objects.
    `key` is where a sample has its target.
    """

    def __init__(self, original: v2.SanitizeBoundingBoxes, key: str | int) -> None:
        self._original, self._key = original, key

    @staticmethod
    def can_replace(transform: Any) -> bool:
        if type(transform) is not v2.SanitizeBoundingBoxes:
            return False
        return bool(transform.labels_getter == "default")

    def __call__(self, sample: Any) -> Any:
        entries = dict(sample) if isinstance(sample, dict) else dict(enumerate(sample))
        target = entries.get(self._key)
        found = target.get("boxes") if isinstance(target, dict) else None
        if not isinstance(target, dict) or not isinstance(found, tv_tensors.BoundingBoxes):
            return self._original(sample)
        corners = v2.functional.convert_bounding_box_format(
            found.as_subclass(Tensor), found.format, tv_tensors.BoundingBoxFormat.XYXY
        ).numpy()
        is_inside = (corners == boxes.cut_to(corners, found.canvas_size)).all(axis=1)
        entries[self._key] = select_objects(target, is_inside & self._are_large_enough(corners))
        return entries if isinstance(sample, dict) else type(sample)(entries.values())

    def move_boxes(self, corners: np.ndarray, size: Size, _: object) -> tuple[np.ndarray, Size]:
        """Do the same between moves. A dropped box becomes NaN, until `with_boxes` removes it."""
        is_inside = (corners == boxes.cut_to(corners, size)).all(axis=1)
        wanted = is_inside & self._are_large_enough(corners)
        return np.where(wanted[:, None], corners, np.nan), size

    def _are_large_enough(self, corners: np.ndarray) -> np.ndarray:
        sides = corners[:, 2:] - corners[:, :2]
        wanted: np.ndarray = sides.min(axis=1) >= self._original.min_size
        return wanted & (sides.prod(axis=1) >= self._original.min_area)


def sanitizing_objects(pipeline: Any, key: str | int) -> v2.Compose:
    """Return a flat pipeline with `SanitizeObjects` in place of each `SanitizeBoundingBoxes`."""
    steps = [
        SanitizeObjects(step, key) if SanitizeObjects.can_replace(step) else step
        for step in recognise.flatten(pipeline)
    ]
    return v2.Compose(steps or [v2.Identity()])


def require_no_geometry(transform: Any) -> None:
    """Refuse a `transform` that is known to move pixels, since it never sees the boxes."""
    for name in _transform_names(transform):
        if any((word.lower() if name.islower() else word) in name for word in _GEOMETRY):
            raise _detached(f"its {name} would move the objects")


def require_same_size(image: Any, target: Mapping[str, Any]) -> None:
    """Refuse a `transform` of any other kind that has changed an image's size."""
    canvas = tuple(target["boxes"].canvas_size)
    size = image.size[::-1] if isinstance(image, Image.Image) else getattr(image, "shape", canvas)
    if canvas not in (tuple(size[-2:]), tuple(size[:2])):
        raise _detached("it changes the image's size")


def _transform_names(transform: Any) -> Iterator[str]:
    """Yield the names of the classes, and of torchvision's functions, in a pipeline."""
    for step in recognise.flatten(transform.compose if isinstance(transform, Fused) else transform):
        is_function = isfunction(step) and step.__module__.startswith("torchvision.")
        yield step.__name__ if is_function else type(step).__name__
        for inner in [step] if isinstance(step, Fused) else getattr(step, "transforms", ()):
            yield from _transform_names(inner)


def _detached(reason: str) -> UsageError:
    return UsageError(
        f"transform= gets the image without its boxes, and {reason}. Give torchvision's v2 "
        "transforms as map=readers.fuse(...), which moves both."
    )
