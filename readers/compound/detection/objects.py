"""Moves and drops the objects of a target, so that all its entries stay in step."""

from __future__ import annotations

from collections import UserList
from itertools import compress
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from packer.pack import boxes
from packer.pack.boxes import Size
from readers.compound.entries import Key, entries_of, with_entries
from readers.images import recognise

DetectionTarget = dict[str, Any]

_PER_OBJECT = (*boxes.PER_OBJECT, "keypoint_visibility", "masks")  # entries with a row per object


class Segmentations(UserList[Any]):
    """Each object's polygons or run lengths, as they were published.

    It is not a `list`, so that transforms and devices do not visit every number in it.
    """


def bounding_boxes(corners: np.ndarray, canvas: Size) -> Tensor:
    wrapped: Tensor = tv_tensors.BoundingBoxes(
        torch.from_numpy(corners), format=tv_tensors.BoundingBoxFormat.XYXY, canvas_size=canvas
    )
    return wrapped


def movable_boxes(target: Any, canvas: Size) -> np.ndarray | None:
    """Return a target's float32 XYXY boxes, or None if v2 would move anything else in it too."""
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
    """Return the target with only the objects for which `wanted` is true, in every entry."""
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
    """Takes the place of v2's `SanitizeBoundingBoxes` in a fused pipeline.

    The original drops only boxes and labels, so the areas and flags would no longer match them.
    `key` is where a sample has its target.
    """

    def __init__(self, original: v2.SanitizeBoundingBoxes, key: Key) -> None:
        self._original, self._key = original, key

    @staticmethod
    def can_replace(transform: Any) -> bool:
        if type(transform) is not v2.SanitizeBoundingBoxes:
            return False
        return bool(transform.labels_getter == "default")

    def __call__(self, sample: Any) -> Any:
        target = entries_of(sample).get(self._key)
        found = target.get("boxes") if isinstance(target, dict) else None
        if not isinstance(target, dict) or not isinstance(found, tv_tensors.BoundingBoxes):
            return self._original(sample)
        corners = v2.functional.convert_bounding_box_format(
            found.as_subclass(Tensor), found.format, tv_tensors.BoundingBoxFormat.XYXY
        ).numpy()
        kept = select_objects(target, self._are_valid(corners, found.canvas_size))
        return with_entries(sample, {self._key: kept})

    def move_boxes(self, corners: np.ndarray, size: Size, _: object) -> tuple[np.ndarray, Size]:
        """Drop boxes within a `JointRun`. They become NaN, until `with_boxes` removes them."""
        return np.where(self._are_valid(corners, size)[:, None], corners, np.nan), size

    def _are_valid(self, corners: np.ndarray, canvas: Size) -> np.ndarray:
        """Return which boxes lie inside the image and are large enough."""
        sides = corners[:, 2:] - corners[:, :2]
        valid: np.ndarray = (corners == boxes.cut_to(corners, canvas)).all(axis=1)
        valid &= sides.min(axis=1) >= self._original.min_size
        valid &= sides.prod(axis=1) >= self._original.min_area
        return valid


def sanitizing_objects(pipeline: Any, key: Key) -> v2.Compose:
    """Return a flat pipeline with `SanitizeObjects` in place of each `SanitizeBoundingBoxes`."""
    steps = [
        SanitizeObjects(step, key) if SanitizeObjects.can_replace(step) else step
        for step in recognise.flatten(pipeline)
    ]
    return v2.Compose(steps or [v2.Identity()])
