"""`JointRun`: a run of known transforms, applied to the images, masks and boxes of some samples.

Each *move*, such as a crop or a rotation, draws its random numbers for the image. The masks and the
boxes then get the same numbers again; see `readers.images.geometry.moves`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.compound import detection
from readers.compound.entries import Sample
from readers.compound.joint.layout import JointLayout, Masks
from readers.images.augment.steps import load_kernels
from readers.images.geometry.moves import Boxes, CropMove, Move, RepeatableDraws, WarpMove
from readers.images.geometry.step import UniformDraws
from readers.images.pipeline import Operations
from readers.images.pixel_batch import (
    Images,
    PixelBatch,
    SampleType,
    as_batches,
    as_samples,
    from_arrays,
)
from readers.images.recognise.joint import ImageForm, JointStep
from readers.images.recycling import recycled_empty
from readers.images.render import EncodedImage, GrowingBatch, Renderer
from readers.images.resample import with_plain_strides

BoxStep = Move | detection.SanitizeObjects


@dataclass
class SampleParts:
    """The images, masks and boxes of some samples, while a run works on them.

    `samples` stay as they were, and get the results back at the end of the run.
    """

    samples: list[Sample]
    images: Images
    masks: list[Masks]
    boxes: list[list[Boxes]]


class JointRun:
    """Known transforms that follow each other in a pipeline.

    The caller starts with `decode` or `take_apart`, and then calls `run`. It ends with
    `finished_samples`, or with `unfinished_batch` and, on the batch's device, `finish`.
    """

    def __init__(self, steps: Sequence[JointStep], form: ImageForm, layout: JointLayout) -> None:
        self.transforms = [step.transform for step in steps]
        self._form = form
        self._layout = layout
        self.leading_moves = [
            step.move for step in steps if step.while_decoding and isinstance(step.move, CropMove)
        ]
        self._mask_dtypes = [step.mask_dtype for step in steps if step.mask_dtype is not None]
        self._unwraps_masks = any(step.unwraps_masks for step in steps)

        # Each move, after the operations on the image that come before it.
        self._moves: list[tuple[Operations, Move]] = []
        self._last = Operations()
        # What happens to boxes: while the image is decoded, and then with each of those moves.
        self._box_steps: list[list[BoxStep]] = [[]]
        for step in steps:
            if step.move is not None and not step.while_decoding:
                self._box_steps.append([])
            if step.move is not None or step.drops_boxes:
                self._box_steps[-1].append(step.move or step.transform)
            if step.move is None and type(step.on_image) is not v2.Identity:
                self._last.append(step.on_image, step.form.dtype)
            elif step.move is not None and not step.while_decoding:
                self._moves.append((self._last, step.move))
                self._last = Operations()
                if isinstance(step.move, WarpMove):
                    load_kernels(step.move.image_step)
                    load_kernels(step.move.mask_step)
        self._conversions = self._last.pop_final_conversions()

    def decode(
        self, samples: list[Sample], renderer: Renderer, mode: str, exif: bool
    ) -> SampleParts | None:
        """Decode the images through the leading moves. Return None if any sample is unusual."""
        source = UniformDraws()
        images = GrowingBatch(len(samples))
        moved_masks, moved_boxes = [], []
        for sample in samples:
            data = sample[self._layout.image]
            image = None if data is None else EncodedImage.open(data, mode, exif)
            masks = None if image is None else self._layout.mask_arrays(sample, image.size)
            boxes = None if image is None else self._layout.box_arrays(sample, image.size)
            if image is None or masks is None or boxes is None:
                return None
            draws, place = RepeatableDraws(source), images.next_place()
            (pixels,) = image.render([renderer], draws, [place])
            images.add(pixels, is_in_place=pixels is place)
            moved_masks.append([_moved_mask(mask, self.leading_moves, draws) for mask in masks])
            moved_boxes.append([_moved_boxes(its, self._box_steps[0], draws) for its in boxes])
        batches = from_arrays(images.result(), self._form.sample_type)
        return SampleParts(samples, batches, moved_masks, moved_boxes)

    def take_apart(self, samples: list[Sample]) -> SampleParts | None:
        """Start from samples that are decoded. Return None if any is not what the run expects."""
        parts = SampleParts(samples, [], [], [])
        for sample in samples:
            (image,) = as_batches([sample[self._layout.image]])
            if not (isinstance(image, PixelBatch) and image.are_images):
                return None
            height, width = image.pixels.shape[2:]
            masks = self._layout.mask_arrays(sample, (height, width))
            boxes = self._layout.box_arrays(sample, (height, width))
            if masks is None or boxes is None or (image.sample_type, image.dtype) != self._form:
                return None
            parts.images.append(image)
            parts.masks.append(masks)
            draws = RepeatableDraws(UniformDraws())  # which no step before the first move uses
            parts.boxes.append([_moved_boxes(its, self._box_steps[0], draws) for its in boxes])
        return parts

    def run(self, parts: SampleParts) -> None:
        """Apply the transforms that did not run while decoding, except the last conversions."""
        for (operations, move), box_steps in zip(self._moves, self._box_steps[1:]):
            source = UniformDraws()
            images = _one_by_one(operations(parts.images))
            for number, (pixels, sample_type) in enumerate(images):
                draws = RepeatableDraws(source)
                moved = move.move_image(pixels.numpy()[0], draws)
                (images[number],) = from_arrays([moved], sample_type)
                parts.masks[number] = [
                    _moved_mask(mask, [move], draws) for mask in parts.masks[number]
                ]
                boxes = parts.boxes[number]
                parts.boxes[number] = [_moved_boxes(its, box_steps, draws) for its in boxes]
            parts.images = images
        parts.images = self._last(parts.images)

    def finished_samples(self, parts: SampleParts) -> list[Sample]:
        """Put images, masks and boxes back into their samples, after the last conversions."""
        images = parts.images if self._conversions is None else self._conversions(parts.images)
        return [
            self._layout.replaced(sample, image, list(map(self._finished_mask, masks)))
            for sample, image, masks in zip(
                self._with_boxes(parts), as_samples(images), parts.masks
            )
        ]

    def unfinished_batch(self, parts: SampleParts, collate: Callable[[list[Sample]], Any]) -> Any:
        """Return a batch for `finish`, or None if the images or the masks cannot be stacked."""
        images, *others = as_batches(parts.images)
        if others or not isinstance(images, PixelBatch):
            return None
        if self._conversions is None:
            if images.sample_type is SampleType.PIL:
                return None
        elif not self._conversions.accepts(images):
            return None
        masks = list(map(_stacked, zip(*parts.masks)))
        if any(mask is None for mask in masks):
            return None
        # The images and the masks are stacked already, so only the other entries are collated.
        gaps = [None] * len(masks)
        rest = collate([self._layout.replaced(its, None, gaps) for its in self._with_boxes(parts)])
        return self._layout.replaced(rest, images.pixels, masks)

    def finish(self, batch: Any) -> Any:
        """Run the last conversions on what `unfinished_batch` returned, on any device."""
        images = batch[self._layout.image]
        if self._conversions is not None:
            images = self._conversions.convert_batch(images)
        masks = [self._converted(batch[key]) for key in self._layout.masks]
        if self._layout.target is not None:  # detection batches are lists, whatever their sizes
            return self._layout.replaced(batch, list(images), list(map(list, masks)))
        return self._layout.replaced(batch, images, masks)

    def _with_boxes(self, parts: SampleParts) -> list[Sample]:
        """Return the samples with their moved boxes."""
        if self._layout.target is None:
            return parts.samples
        return [
            self._layout.with_boxes(sample, corners, None if self._unwraps_masks else size)
            for sample, ((corners, size),) in zip(parts.samples, parts.boxes)
        ]

    def _finished_mask(self, ids: np.ndarray | None) -> Tensor | None:
        if ids is None:
            return None
        mask = self._converted(torch.from_numpy(with_plain_strides(ids)))
        return mask if self._unwraps_masks else tv_tensors.Mask(mask)

    def _converted(self, masks: Tensor) -> Tensor:
        for dtype in self._mask_dtypes:
            masks = (
                recycled_empty(masks.shape, dtype).copy_(masks) if masks.is_cpu else masks.to(dtype)
            )
        return masks


def _moved_mask(mask: np.ndarray | None, moves: Sequence[Move], draws: RepeatableDraws) -> Any:
    """Give an H x W or C x H x W mask the moves that its image has had with these draws."""
    if mask is None:
        return None
    draws.rewind()
    ids = mask if mask.ndim == 3 else mask[None]
    for move in moves:
        ids = move.move_mask(ids, draws)
    return ids if mask.ndim == 3 else ids[0]


def _moved_boxes(boxes: Boxes, moves: Sequence[BoxStep], draws: RepeatableDraws) -> Boxes:
    """Give boxes the moves that their image has had with these draws."""
    draws.rewind()
    for move in moves:
        boxes = move.move_boxes(*boxes, draws)
    return boxes


def _one_by_one(images: Images) -> list[PixelBatch]:
    """Return each image as a batch of one."""
    return [
        PixelBatch(pixels, part.sample_type)
        for part in as_batches(images)
        for pixels in part.pixels.split(1)
    ]


def _stacked(masks: Sequence[np.ndarray | None]) -> Tensor | None:
    """Return masks as one tensor, or None if any is absent or unlike the others."""
    present = [mask for mask in masks if mask is not None]
    if len(present) < len(masks) or len({(mask.shape, mask.dtype) for mask in present}) > 1:
        return None
    batch = np.empty((len(present), *present[0].shape), present[0].dtype)
    return torch.from_numpy(np.stack(present, out=batch))
