"""`Renderer`, which turns encoded images into a batch of cropped, resized and flipped pixels.

Small images of one shape are decoded whole, and each step of geometry runs once on all of them.
For any other image the steps are folded into a `Crop`, and of a JPEG only that part is decoded.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from packer.media.image import decode, jpeg, raw
from readers.images.crop import Crop
from readers.images.geometry.step import GeometryStep, UniformDraws
from readers.images.resample import with_plain_strides

# Up to these sizes, making a `Crop` for an image costs more than it saves.
_SMALL_FILE_BYTES = 4096
_SMALL_IMAGE_BYTES = 96 * 96 * 3


@dataclass(frozen=True)
class Renderer:
    """Decodes images and runs the steps of geometry with which a pipeline starts."""

    steps: tuple[GeometryStep, ...]
    reduced_scale: bool  # whether a JPEG that shrinks a lot may be decoded at a smaller scale

    def __call__(
        self, images: list[bytes], mode: str, exif: bool
    ) -> np.ndarray | list[np.ndarray] | None:
        """Return contiguous N x C x H x W pixels, or a list of C x H x W if their shapes differ.

        Return None unless all images are 8-bit grey or RGB. Pillow has its own rules for
        palettes, alpha and depth.
        """
        if mode not in ("RGB", "L", "unchanged"):
            return None
        draws = UniformDraws()
        batch = _stack_if_small(images, mode, exif)
        if batch is None:
            return self._render_each(images, mode, exif, draws)
        batch = batch.transpose(0, 3, 1, 2)
        for step in self.steps:
            batch = step.apply(batch, draws)
        return with_plain_strides(batch)

    def _render_each(
        self, images: list[bytes], mode: str, exif: bool, draws: UniformDraws
    ) -> np.ndarray | list[np.ndarray] | None:
        """Render the images one by one, straight into a batch for as long as their shapes agree."""
        batch: np.ndarray | None = None
        samples = []
        same_shapes = True
        for i, data in enumerate(images):
            place = batch[i] if batch is not None and same_shapes else None
            pixels = self._render_jpeg_part(data, mode, exif, draws, place)
            if pixels is None:
                pixels = self._render_from_whole(data, mode, exif, draws, place)
            if pixels is None:
                return None
            if batch is None:
                batch = np.empty((len(images), *pixels.shape), np.uint8)
            if pixels.shape != batch.shape[1:]:
                same_shapes = False
            if same_shapes:
                if pixels is not place:
                    batch[i] = pixels
                samples.append(batch[i])
            else:
                samples.append(with_plain_strides(pixels))
        return batch if same_shapes else samples

    def _render_jpeg_part(
        self, data: bytes, mode: str, exif: bool, draws: UniformDraws, place: np.ndarray | None
    ) -> np.ndarray | None:
        """Render a JPEG from only the pixels under its crop. Return None if that cannot be done.

        `place` is the image's place in its batch, which may be used for the result.
        """
        header = jpeg.parse(data) if len(data) > _SMALL_FILE_BYTES else None
        if header is None:
            return None
        if mode == "L" and header.channels == 3:  # Pillow's grey is not the JPEG's own
            return None
        orientation = decode.orientation(data) if exif and header.may_have_orientation else 1
        crop = Crop(header.height, header.width, orientation)
        remaining_steps = self._fold_steps(crop, draws)
        reduce = crop.reduction() if self.reduced_scale else 1
        rows, columns = crop.axis_plans(reduce)
        colorspace = "RGB" if mode == "RGB" or header.channels == 3 else "GRAY"
        part = jpeg.decode(data, header, rows.needed, columns.needed, colorspace, reduce)
        if part is None:
            return None
        return _apply_to_one(remaining_steps, crop.render(part, rows, columns, place), draws)

    def _render_from_whole(
        self, data: bytes, mode: str, exif: bool, draws: UniformDraws, place: np.ndarray | None
    ) -> np.ndarray | None:
        """Render any image by decoding all of it. Return None unless it is 8-bit grey or RGB."""
        image = _decode_whole(data, mode, exif)
        if image is None:
            return None
        crop = Crop(*image.shape[:2])
        remaining_steps = self._fold_steps(crop, draws)
        return _apply_to_one(remaining_steps, crop.render_from_whole(image, place), draws)

    def _fold_steps(self, crop: Crop, draws: UniformDraws) -> tuple[GeometryStep, ...]:
        """Fold leading steps into the crop, and return those that need its pixels."""
        for i, step in enumerate(self.steps):
            rest_of_step = step.fold(crop, draws)
            if rest_of_step is not None:
                return (rest_of_step, *self.steps[i + 1 :])
        return ()


def _apply_to_one(
    steps: tuple[GeometryStep, ...], pixels: np.ndarray, draws: UniformDraws
) -> np.ndarray:
    """Run steps on the C x H x W pixels of one image."""
    for step in steps:
        pixels = step.apply(pixels[None], draws)[0]
    return pixels


def _decode_whole(data: bytes, mode: str, exif: bool) -> np.ndarray | None:
    """Return an image's H x W x C pixels, or None unless they are 8-bit grey or RGB."""
    predecoded = raw.stack([data], mode)
    if predecoded is not None:
        return predecoded[0]
    if mode != "unchanged":
        return decode.to_array(data, mode, exif)
    image = decode.to_pil(data, mode, exif)
    return np.atleast_3d(np.array(image)) if image.mode in ("L", "RGB") else None


def _stack_if_small(images: list[bytes], mode: str, exif: bool) -> np.ndarray | None:
    """Decode small images of one shape into N x H x W x C pixels. Return None for any others."""
    if len(images[0]) > _SMALL_IMAGE_BYTES + _SMALL_FILE_BYTES:  # too large even if pre-decoded
        return None
    predecoded = raw.stack(images, mode)
    if predecoded is not None:
        return predecoded
    if len(images) == 1 or max(map(len, images)) > _SMALL_FILE_BYTES:
        return None
    batch = None
    for i, data in enumerate(images):
        pixels = _decode_whole(data, mode, exif)
        if pixels is None or pixels.size > _SMALL_IMAGE_BYTES:
            return None
        if batch is None:
            batch = np.empty((len(images), *pixels.shape), np.uint8)
        if pixels.shape != batch.shape[1:]:
            return None
        batch[i] = pixels
    return batch
