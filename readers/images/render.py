"""From encoded images to a batch of cropped, resized and flipped pixels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from packer.media.image import decode, jpeg, raw
from readers.images.crop import View
from readers.images.geometry import Dice, Step

# Up to these sizes, planning for an image costs more than it saves.
_SMALL_FILE = 4096
_SMALL_IMAGE = 96 * 96 * 3


@dataclass(frozen=True)
class Renderer:
    steps: tuple[Step, ...]
    reduced_scale: bool

    def __call__(
        self, images: list[bytes], mode: str, exif: bool
    ) -> np.ndarray | list[np.ndarray] | None:
        """Return contiguous N x C x H x W pixels, or a list if their shapes differ.

        Return None unless all images are 8-bit grey or RGB. Pillow has its own rules for
        palettes, alpha and depth.
        """
        if mode not in ("RGB", "L", "unchanged"):
            return None
        dice = Dice()
        batch = _stack_small(images, mode, exif)
        if batch is not None:
            batch = batch.transpose(0, 3, 1, 2)
            for step in self.steps:
                batch = step.apply(batch, dice)
            return _planar(batch)
        batch, samples, even = np.empty(0), [], True
        for i, data in enumerate(images):
            pixels = self._render(data, mode, exif, dice)
            if pixels is None:
                return None
            if i == 0:
                batch = np.empty((len(images), *pixels.shape), np.uint8)
            even = even and pixels.shape == batch.shape[1:]
            if even:
                batch[i] = pixels
            samples.append(batch[i] if even else _planar(pixels))
        return batch if even else samples

    def _render(self, data: bytes, mode: str, exif: bool, dice: Dice) -> np.ndarray | None:
        layout = jpeg.parse(data) if len(data) > _SMALL_FILE else None
        pixels = None
        if layout is not None and (mode != "L" or layout.channels == 1):
            orientation = decode.orientation(data) if exif and layout.may_turn else 1
            view = View(layout.height, layout.width, orientation)
            rest = self._plan(view, dice)
            reduce = view.reduction() if self.reduced_scale else 1
            rows, columns = view.cuts(reduce)
            space = "RGB" if mode == "RGB" or layout.channels == 3 else "GRAY"
            part = jpeg.decode(data, layout, rows.needed, columns.needed, space, reduce)
            if part is not None:
                pixels = view.render(part, rows, columns)
        if pixels is None:
            whole = _decode(data, mode, exif)
            if whole is None:
                return None
            view = View(*whole.shape[:2])
            rest = self._plan(view, dice)
            pixels = view.of(whole)
        for step in rest:
            pixels = step.apply(pixels[None], dice)[0]
        return pixels

    def _plan(self, view: View, dice: Dice) -> tuple[Step, ...]:
        """Fold leading steps into the view, and return those that need its pixels."""
        for i, step in enumerate(self.steps):
            left = step.plan(view, dice)
            if left is not None:
                return (left, *self.steps[i + 1 :])
        return ()


def _planar(pixels: np.ndarray) -> np.ndarray:
    # numpy ignores the stride of an axis of length one. torch refuses a negative one, and
    # can take a single channel for channels-last, which convolutions then pass on.
    return np.ascontiguousarray(pixels).reshape(-1).reshape(pixels.shape)


def _decode(data: bytes, mode: str, exif: bool) -> np.ndarray | None:
    stacked = raw.stack([data], mode, exif)
    if stacked is not None:
        return stacked[0]
    if mode != "unchanged":
        return decode.to_array(data, mode, exif)
    image = decode.to_pil(data, mode, exif)
    return np.atleast_3d(np.array(image)) if image.mode in ("L", "RGB") else None


def _stack_small(images: list[bytes], mode: str, exif: bool) -> np.ndarray | None:
    """Decode small images of one shape into N x H x W x C, so each step runs only once."""
    if len(images[0]) > _SMALL_IMAGE + _SMALL_FILE:
        return None
    batch = raw.stack(images, mode, exif)
    if batch is not None or len(images) == 1 or max(map(len, images)) > _SMALL_FILE:
        return batch
    for i, data in enumerate(images):
        pixels = _decode(data, mode, exif)
        if pixels is None or pixels.size > _SMALL_IMAGE:
            return None
        if batch is None:
            batch = np.empty((len(images), *pixels.shape), np.uint8)
        if pixels.shape != batch.shape[1:]:
            return None
        batch[i] = pixels
    return batch
