"""Runs a fused v2 pipeline on whole samples, so that image, masks and boxes get one geometry.

The pipeline is cut into *runs* of known transforms, with the unknown ones between them. A run takes
the images and the masks out of the samples, and works on those. An unknown transform gets whole
samples, as it would in the original pipeline.

Whatever a run does not expect, such as a mask of another size than its image, is left to the
original transforms. So those decide whether it is an error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.compound import detection
from readers.images import recognise
from readers.images.augment.steps import load_kernels
from readers.images.geometry.moves import Boxes, CropMove, Move, RepeatableDraws, WarpMove
from readers.images.geometry.step import Pair, UniformDraws
from readers.images.pipeline import Fused, Operations
from readers.images.pixel_batch import (
    Images,
    PixelBatch,
    SampleType,
    as_batches,
    as_samples,
    from_arrays,
)
from readers.images.recognise.joint import ImageForm, JointStep, joint_steps
from readers.images.recycling import recycled_empty
from readers.images.render import EncodedImage, GrowingBatch, Renderer
from readers.images.resample import with_plain_strides

Key = str | int  # of an entry in a dict sample or a tuple sample
Sample = Any
BoxStep = Move | detection.SanitizeObjects
Masks = list[np.ndarray | None]  # those of one sample, which may lack some

# These hold any fill that a move can have, so a mask may be converted after it has been moved.
_MASK_DTYPES = (torch.uint8, torch.int16, torch.int32, torch.int64, torch.float32, torch.float64)
_PLAIN_TYPES = (int, float, str, bytes, type(None))  # which v2 leaves alone


@dataclass(frozen=True)
class JointLayout:
    """Where a sample has its image, masks and boxes. v2 must leave its other entries alone."""

    image: Key
    masks: tuple[Key, ...]
    target: Key | None = None  # of a detection sample

    def replaced(self, sample: Sample, image: Any, masks: Sequence[Any]) -> Sample:
        """Return a sample, or a batch, with another image and other masks."""
        return _updated(sample, dict(zip((self.image, *self.masks), (image, *masks))))

    def with_boxes(self, sample: Sample, corners: np.ndarray, canvas: Pair | None) -> Sample:
        target = detection.with_boxes(sample[self.target], corners, canvas)
        return _updated(sample, {self.target: target})

    def mask_arrays(self, sample: Sample, size: Pair) -> Masks | None:
        """Return a sample's masks, or None unless all can follow an image of this size."""
        masks = [sample[key] for key in self.masks]
        if not all(mask is None or _can_follow(mask, size) for mask in masks):
            return None
        return [None if mask is None else mask.as_subclass(Tensor).numpy() for mask in masks]

    def box_arrays(self, sample: Sample, size: Pair) -> list[Boxes] | None:
        """Return a sample's one set of boxes, if it has any. Return None if it cannot follow."""
        if self.target is None:
            return []
        boxes = detection.movable_boxes(sample[self.target], size)
        return None if boxes is None else [(boxes, size)]

    def is_kept(self, before: Sample, after: Sample) -> bool:
        """Whether an unknown transform has left a sample's entries in their places."""
        if type(after) is not type(before) or _keys(after) != _keys(before):
            return False
        others = set(_keys(after)) - {self.image, *self.masks, self.target}
        return all(after[key] is before[key] or type(after[key]) in _PLAIN_TYPES for key in others)


@dataclass
class TakenOut:
    """Some samples on their way through a run, which works on all but their `samples`."""

    samples: list[Sample]
    images: Images
    masks: list[Masks]
    boxes: list[list[Boxes]]


class JointRun:
    """Known transforms that follow each other. Their last conversions are left to `finish`."""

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
    ) -> TakenOut | None:
        """Decode the images with the leading moves' renderer. Return None if any is unusual."""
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
            moved_masks.append([_moved(mask, self.leading_moves, draws) for mask in masks])
            moved_boxes.append([_moved_boxes(its, self._box_steps[0], draws) for its in boxes])
        batches = from_arrays(images.result(), self._form.sample_type)
        return TakenOut(samples, batches, moved_masks, moved_boxes)

    def take_out(self, samples: list[Sample]) -> TakenOut | None:
        """Start from samples that are decoded. Return None if any is not what the run expects."""
        taken = TakenOut(samples, [], [], [])
        for sample in samples:
            (image,) = as_batches([sample[self._layout.image]])
            if not (isinstance(image, PixelBatch) and image.are_images):
                return None
            height, width = image.pixels.shape[2:]
            masks = self._layout.mask_arrays(sample, (height, width))
            boxes = self._layout.box_arrays(sample, (height, width))
            if masks is None or boxes is None or (image.sample_type, image.dtype) != self._form:
                return None
            taken.images.append(image)
            taken.masks.append(masks)
            draws = RepeatableDraws(UniformDraws())  # which no step before the first move uses
            taken.boxes.append([_moved_boxes(its, self._box_steps[0], draws) for its in boxes])
        return taken

    def run(self, taken: TakenOut) -> None:
        """Do all that follows the leading moves, but for the last conversions."""
        for (operations, move), box_steps in zip(self._moves, self._box_steps[1:]):
            source = UniformDraws()
            images = _one_by_one(operations(taken.images))
            for number, (pixels, sample_type) in enumerate(images):
                draws = RepeatableDraws(source)
                moved = move.move_image(pixels.numpy()[0], draws)
                (images[number],) = from_arrays([moved], sample_type)
                taken.masks[number] = [_moved(mask, [move], draws) for mask in taken.masks[number]]
                taken.boxes[number] = [
                    _moved_boxes(b, box_steps, draws) for b in taken.boxes[number]
                ]
            taken.images = images
        taken.images = self._last(taken.images)

    def finished_samples(self, taken: TakenOut) -> list[Sample]:
        """Put images, masks and boxes back into their samples, after the last conversions."""
        images = taken.images if self._conversions is None else self._conversions(taken.images)
        return [
            self._layout.replaced(sample, image, list(map(self._finished_mask, masks)))
            for sample, image, masks in zip(
                self._with_boxes(taken), as_samples(images), taken.masks
            )
        ]

    def unfinished_batch(self, taken: TakenOut, collate: Callable[[list[Sample]], Any]) -> Any:
        """Return a batch for `finish`, or None if the images or the masks cannot be stacked."""
        images, *others = as_batches(taken.images)
        if others or not isinstance(images, PixelBatch):
            return None
        if self._conversions is None:
            if images.sample_type is SampleType.PIL:
                return None
        elif not self._conversions.accepts(images):
            return None
        masks = list(map(_stacked, zip(*taken.masks)))
        if any(mask is None for mask in masks):
            return None
        gaps = [None] * len(masks)
        rest = collate([self._layout.replaced(its, None, gaps) for its in self._with_boxes(taken)])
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

    def _with_boxes(self, taken: TakenOut) -> list[Sample]:
        """Return the samples with their moved boxes."""
        if self._layout.target is None:
            return taken.samples
        return [
            self._layout.with_boxes(sample, corners, None if self._unwraps_masks else size)
            for sample, ((corners, size),) in zip(taken.samples, taken.boxes)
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


class JointTransform:
    """A `Fused` that is a dataset's `map`. It takes samples whose image is still encoded.

    `sample_type` is what the original pipeline would get, and `decode_image` makes that.
    """

    def __init__(
        self,
        fused: Fused,
        layout: JointLayout,
        sample_type: SampleType,
        decode_image: Callable[[bytes], Any],
        mode: str,
        exif: bool,
    ) -> None:
        self._compose = fused.compose
        if layout.target is not None:
            self._compose = detection.sanitizing_objects(fused.compose, layout.target)
        transforms = list(recognise.flatten(self._compose))
        self.layout = layout
        self._decode_image = decode_image
        self._mode, self._exif = mode, exif
        steps = joint_steps(transforms, sample_type)
        self.per_sample = [step.transform for step in steps if step.is_per_sample]

        self._first = JointRun([], ImageForm.decoded(sample_type), layout)
        self._later: list[JointRun | Callable[[Sample], Sample]] = []
        for number, (is_known, group) in enumerate(groupby(steps, lambda step: step.is_known)):
            its = list(group)
            if not is_known:
                self._later += [step.transform for step in its]
            elif number == 0:
                self._first = JointRun(its, its[0].form, layout)
            else:
                self._later.append(JointRun(its, its[0].form, layout))
        leading_steps = tuple(move.image_step for move in self._first.leading_moves)
        self._renderer = Renderer(leading_steps, fused.renderer.reduced_scale)

    def samples(self, encoded: list[Sample]) -> list[Sample]:
        """Return what the original pipeline would make of each sample, or raise `BadSample`."""
        result = self._load(encoded)
        return result if isinstance(result, list) else self._last_run.finished_samples(result)

    def batch(
        self, encoded: list[Sample], collate: Callable[[list[Sample]], Any]
    ) -> tuple[Any, bool]:
        """Return the batch of what `samples` would return, and whether it still needs `finish`."""
        result = self._load(encoded)
        if isinstance(result, list):
            return collate(result), False
        batch = self._last_run.unfinished_batch(result, collate)
        if batch is None:
            return collate(self._last_run.finished_samples(result)), False
        return batch, True

    def finish(self, batch: Any) -> Any:
        """Run the last conversions on a batch, on any device. Draws nothing."""
        return self._last_run.finish(batch)

    @property
    def _last_run(self) -> JointRun:
        """The run that ends the pipeline. Only for one that ends with a run."""
        last = self._later[-1] if self._later else self._first
        assert isinstance(last, JointRun)
        return last

    def _load(self, encoded: list[Sample]) -> TakenOut | list[Sample]:
        """Return the samples in the last run, or else finished."""
        taken = self._decode(encoded)
        if taken is None:
            return [self._compose(self._with_decoded_image(sample)) for sample in encoded]
        self._first.run(taken)
        if not self._later:
            return taken

        samples = self._first.finished_samples(taken)
        for stage in self._later:
            if not isinstance(stage, JointRun):
                samples = list(map(stage, samples))
                continue
            is_kept = all(map(self.layout.is_kept, encoded, samples))
            taken = stage.take_out(samples) if is_kept else None
            if taken is None:
                samples = list(map(v2.Compose(stage.transforms), samples))
                continue
            stage.run(taken)
            if stage is self._later[-1]:
                return taken
            samples = stage.finished_samples(taken)
        return samples

    def _decode(self, encoded: list[Sample]) -> TakenOut | None:
        return self._first.decode(encoded, self._renderer, self._mode, self._exif)

    def _with_decoded_image(self, sample: Sample) -> Sample:
        data = sample[self.layout.image]
        image = None if data is None else self._decode_image(data)
        return self.layout.replaced(sample, image, [sample[key] for key in self.layout.masks])


def _updated(sample: Sample, changes: dict[Any, Any]) -> Sample:
    entries = (sample if isinstance(sample, dict) else dict(enumerate(sample))) | changes
    return entries if isinstance(sample, dict) else type(sample)(entries.values())


def _keys(sample: Sample) -> list[Key]:
    return list(sample if isinstance(sample, dict) else range(len(sample)))


def _can_follow(mask: Any, size: Pair) -> bool:
    if type(mask) is not tv_tensors.Mask:
        return False
    ids = mask.as_subclass(Tensor)  # whose attributes are several times quicker
    is_plain = ids.is_cpu and not ids.requires_grad and ids.dtype in _MASK_DTYPES
    return is_plain and ids.ndim in (2, 3) and ids.shape[-2:] == size and ids.numel() > 0


def _moved(mask: np.ndarray | None, moves: Sequence[Move], draws: RepeatableDraws) -> Any:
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
