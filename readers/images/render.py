"""`Renderer`, which turns encoded images into a batch of cropped, resized and flipped pixels.

Small images of one shape are decoded whole, and each step of geometry runs once on all of them.
For any other image the steps are folded into a `Crop`, and of a JPEG only that part is decoded.
Several renderers can share one decode of each image.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from packer.base.errors import BadSample
from packer.media.image import decode, jpeg, raw
from readers.images.crop import Crop
from readers.images.geometry.resizes import RandomResizedCrop, Resize
from readers.images.geometry.step import GeometryStep, Pair, UniformDraws
from readers.images.resample import AxisPlan, resample, with_plain_strides

# Up to these sizes, making a `Crop` for an image costs more than it saves.
_SMALL_FILE_BYTES = 4096
_SMALL_IMAGE_BYTES = 96 * 96 * 3

_MODES = ("RGB", "L", "unchanged")  # the others never give 8-bit grey or RGB

# Contiguous N x C x H x W pixels, or a list of C x H x W if their shapes differ.
Rendered = np.ndarray | list[np.ndarray]


@dataclass(frozen=True)
class Renderer:
    """Decodes images and runs the steps of geometry with which a pipeline starts."""

    steps: tuple[GeometryStep, ...]
    reduced_scale: bool  # whether a JPEG that shrinks a lot may be decoded at a smaller scale

    def __call__(self, images: list[bytes], mode: str, exif: bool) -> Rendered | None:
        """Return the images' pixels, or None unless all are 8-bit grey or RGB.

        Pillow has its own rules for palettes, alpha and depth.
        """
        rendered = render_together([self], images, mode, exif)
        return None if rendered is None else rendered[0]

    def load_kernels(self) -> None:
        """Load the kernel that resizes, if a step does, so that forked workers inherit it."""
        if any(isinstance(step, Resize | RandomResizedCrop) for step in self.steps):
            resample(np.zeros((1, 2, 2, 3), np.uint8), (1, 1), "bilinear")


def render_together(
    renderers: Sequence[Renderer], images: list[bytes], mode: str, exif: bool
) -> list[Rendered] | None:
    """Return what each renderer makes of the images, from one decode of each image."""
    if mode not in _MODES:
        return None
    draws = UniformDraws()
    small = _stack_if_small(images, mode, exif)
    if small is not None:
        results: list[Rendered] = []
        for number, renderer in enumerate(renderers, 1):
            batch = small.transpose(0, 3, 1, 2)
            if number < len(renderers):  # steps may overwrite it
                batch = batch.copy()
            for step in renderer.steps:
                batch = step.apply(batch, draws)
            results.append(with_plain_strides(batch))
        return results

    batches = [GrowingBatch(len(images)) for _ in renderers]
    # Python runs twice as fast while no decoder clears the processor's caches between its turns.
    # So images are planned ahead, as far as that holds no pixels and keeps the order of the draws.
    planned = []
    for number, data in enumerate(images, 1):
        image = EncodedImage.open(data, mode, exif)
        if image is None:
            return None
        planned.append(image.plan(renderers, draws))
        if number == len(images) or not planned[-1].can_wait:
            for each in planned:
                places = [growing.next_place() for growing in batches]
                for growing, pixels, place in zip(batches, each.render(draws, places), places):
                    growing.add(pixels, is_in_place=pixels is place)
            planned.clear()
    return [growing.result() for growing in batches]


class GrowingBatch:
    """Collects copies of images, in one array for as long as their shapes agree."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._array: np.ndarray | None = None
        self._images: list[np.ndarray] = []

    def next_place(self) -> np.ndarray | None:
        """Return where the next image goes, if it is like the others."""
        return None if self._array is None else self._array[len(self._images)]

    def add(self, pixels: np.ndarray, is_in_place: bool) -> None:
        if not self._images:
            self._array = np.empty((self._count, *pixels.shape), np.uint8)
        place = self.next_place()
        if place is None or place.shape != pixels.shape:
            self._array = None
            place = np.empty(pixels.shape, np.uint8)
        if not is_in_place:
            place[:] = pixels
        self._images.append(place)

    def result(self) -> Rendered:
        return self._images if self._array is None else self._array


@dataclass(slots=True)
class EncodedImage:
    """One image whose size is known. A JPEG is not decoded yet, and any other image is."""

    data: bytes
    mode: str
    stored: jpeg.JpegHeader | np.ndarray  # or H x W x C pixels
    orientation: int = 1

    @classmethod
    def open(cls, data: bytes, mode: str, exif: bool) -> EncodedImage | None:
        """Return None unless the image is 8-bit grey or RGB in this mode."""
        if mode not in _MODES:
            return None
        header = jpeg.parse(data) if len(data) > _SMALL_FILE_BYTES else None
        if header is None or (mode == "L" and header.channels == 3):  # Pillow's grey is its own
            pixels = _decode_whole(data, mode, exif)
            return None if pixels is None else cls(data, mode, pixels)
        orientation = decode.orientation(data) if exif and header.may_have_orientation else 1
        return cls(data, mode, header, orientation)

    @property
    def size(self) -> Pair:
        """The height and the width of the upright image."""
        whole = self._whole()
        return whole.y.length, whole.x.length

    def render(
        self,
        renderers: Sequence[Renderer],
        draws: UniformDraws,
        places: Sequence[np.ndarray | None],
    ) -> list[np.ndarray]:
        """Plan the image and render it at once; see `PlannedImage.render`."""
        return self.plan(renderers, draws).render(draws, places)

    def plan(self, renderers: Sequence[Renderer], draws: UniformDraws) -> PlannedImage:
        """Draw each renderer's crop, and work out which pixels they need."""
        crops = [self._whole() for _ in renderers]
        remaining = [_fold(its.steps, crop, draws) for its, crop in zip(renderers, crops)]
        reduce = 1
        if isinstance(self.stored, jpeg.JpegHeader) and all(r.reduced_scale for r in renderers):
            reduce = min(crop.reduction() for crop in crops)
        plans = [crop.axis_plans(reduce) for crop in crops]
        part = None
        if isinstance(self.stored, jpeg.JpegHeader):
            rows = _span_of_all([rows.needed for rows, _ in plans])
            columns = _span_of_all([columns.needed for _, columns in plans])
            part = jpeg.plan_part(self.data, self.stored, rows, columns, reduce)
        return PlannedImage(self, crops, remaining, plans, part, reduce)

    @property
    def colorspace(self) -> str:
        """What libjpeg-turbo is to make of a JPEG."""
        is_grey = isinstance(self.stored, jpeg.JpegHeader) and self.stored.channels == 1
        return "GRAY" if is_grey and self.mode != "RGB" else "RGB"

    def _whole(self) -> Crop:
        if isinstance(self.stored, np.ndarray):
            return Crop(*self.stored.shape[:2])
        return Crop(self.stored.height, self.stored.width, self.orientation)

    def decode_whole(self) -> np.ndarray:
        """Return all H x W x C pixels, turned as the crops expect them."""
        if isinstance(self.stored, np.ndarray):
            return self.stored
        pixels = _decode_whole(self.data, self.mode, exif=False)
        if pixels is None or pixels.shape[:2] != (self.stored.height, self.stored.width):
            raise BadSample("its pixels do not agree with its header")
        return pixels


class PlannedImage(NamedTuple):
    """An image whose crops are drawn. The lists have an entry for each renderer."""

    image: EncodedImage
    crops: list[Crop]
    remaining_steps: list[tuple[GeometryStep, ...]]  # those that need the crop's pixels
    plans: list[tuple[AxisPlan, AxisPlan]]
    part: jpeg.Part | None  # that holds all crops; None if the image is decoded already
    reduce: int  # the divisor of the scale at which that is decoded

    @property
    def can_wait(self) -> bool:
        """Whether it holds no pixels yet, and will draw no more random numbers."""
        return self.part is not None and not any(self.remaining_steps)

    def render(self, draws: UniformDraws, places: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """Return the C x H x W pixels that each renderer makes, with any strides.

        A result may be the renderer's array among `places`, or share memory with other results.
        """
        part = self.part
        pixels = None if part is None else part.decode(self.image.colorspace, self.reduce)
        if part is None or pixels is None:
            whole = self.image.decode_whole()
            results = [crop.render_from_whole(whole, at) for crop, at in zip(self.crops, places)]
        else:
            results = [
                crop.render(pixels, part.corner, *plans, place)
                for crop, plans, place in zip(self.crops, self.plans, places)
            ]
        if not any(self.remaining_steps):
            return results
        return [_apply_to_one(its, one, draws) for its, one in zip(self.remaining_steps, results)]


def _span_of_all(spans: list[Pair]) -> Pair:
    return spans[0] if len(spans) == 1 else (min(spans)[0], max(stop for _, stop in spans))


def _fold(
    steps: tuple[GeometryStep, ...], crop: Crop, draws: UniformDraws
) -> tuple[GeometryStep, ...]:
    """Fold leading steps into the crop, and return those that need its pixels."""
    for i, step in enumerate(steps):
        rest_of_step = step.fold(crop, draws)
        if rest_of_step is not None:
            return (rest_of_step, *steps[i + 1 :])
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
