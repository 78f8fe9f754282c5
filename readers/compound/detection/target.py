"""Makes a target from a stored label, with its boxes in the pixels of the decoded image."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors

from packer.base.errors import UsageError
from packer.pack import boxes
from packer.pack.boxes import BoxFrame, BoxPlacement, Label, Size
from readers.compound.detection.objects import (
    DetectionTarget,
    Segmentations,
    bounding_boxes,
    select_objects,
)


def make_target(label: Label, image: bytes | None, exif: bool) -> DetectionTarget:
    """Return the target for a stored label.

    Without the `image`, the boxes stay in the pixels in which they were annotated.
    """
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
    # If the annotations gave no image size, the build could not drop boxes outside the image.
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
    """Return each object's value, or its default where it has none."""
    if values is None:
        return defaults
    return [d if value is None else value for value, d in zip(values, defaults, strict=True)]


def _tensor(values: Any, dtype: type) -> Tensor:
    return torch.from_numpy(np.array(values, dtype))
