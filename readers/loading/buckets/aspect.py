"""`aspect_buckets`: batch shapes of one area, and how an image is fitted into the nearest."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from packer.base.errors import UsageError, require_choice
from readers.images.geometry.step import Pair
from readers.images.resample import FILTER_RADIUS
from readers.selection.part import digest_of

_MAX_RATIO = 4  # of a shape's long side to its short one


def aspect_buckets(
    area: int = 512**2,
    step: int = 64,
    *,
    shapes: Iterable[Pair] | None = None,
    crop: str = "center",
    interpolation: str = "bilinear",
) -> AspectBuckets:
    """Return buckets for `Loader(bucket_by=...)` that batch images by their aspect ratio.

    Each image is resized until it covers the shape whose ratio is nearest to its own, and is then
    cropped to it. The dataset's transform comes afterwards. A dict sample gains `original_size` and
    `crop_offset`. See docs/reference/reading/buckets.md.

    Args:
        area: The most pixels that a shape has. Shapes range from 4:1 to 1:4.
        step: The number of which both sides of each shape are multiples.
        shapes: Your own list of `(height, width)`, instead of `area` and `step`.
        crop: `"center"`, or `"random"` for a place that repeats with the loader's seed.
        interpolation: `"bilinear"`, `"bicubic"` or `"lanczos"`. All of them antialias.

    Returns:
        An object with two public members. `shapes` has each `(height, width)`, from wide to tall.
        `fit(image)` returns a PIL image in its bucket's shape, cropped at the centre, so that a
        function for `packer.derive` can make latents that batch by bucket.
    """
    require_choice("crop", crop, "center", "random")
    require_choice("interpolation", interpolation, *FILTER_RADIUS)
    chosen = _shapes_of_area(area, step) if shapes is None else _checked_shapes(shapes)
    widest_first = sorted(set(chosen), key=lambda shape: shape[0] / shape[1])
    return AspectBuckets(tuple(widest_first), crop, interpolation)


class Placement(NamedTuple):
    """How one image gets its bucket's shape. Each pair has the height or the row first."""

    resized: Pair
    offset: Pair  # of the crop, in the resized image
    shape: Pair

    def apply(self, image: Image.Image, interpolation: str) -> Image.Image:
        (top, left), (height, width) = self.offset, self.shape
        resized = image.resize(self.resized[::-1], Image.Resampling[interpolation.upper()])
        return resized.crop((left, top, left + width, top + height))


@dataclass(frozen=True, repr=False)
class AspectBuckets:
    """The result of `aspect_buckets`. Only `shapes` and `fit` are public.

    Arrays of sizes have a height and a width in each row.
    """

    shapes: tuple[Pair, ...]  # from wide to tall
    crop: str
    interpolation: str

    def __repr__(self) -> str:
        return f"aspect_buckets(shapes={list(self.shapes)}, crop={self.crop!r})"

    @property
    def sampling(self) -> str:
        """What decides the buckets, in words that saved states hold."""
        return f"aspect_buckets(<{len(self.shapes)} shapes, {digest_of(repr(self.shapes))[:8]}>)"

    def fit(self, image: Image.Image) -> Image.Image:
        """Return a Pillow image in its bucket's shape, cropped at the centre.

        That is for the function of `packer.derive`, to compute latents that batch by bucket.
        """
        (placement,) = self.placements(np.array([[image.height, image.width]]))
        return placement.apply(image, self.interpolation)

    def nearest(self, sizes: np.ndarray) -> np.ndarray:
        """Return the position among `shapes` for each size. An unknown size counts as square."""
        ratios = np.array([height / width for height, width in self.shapes])
        # Unlike logarithms, square roots are rounded alike on every machine.
        boundaries = np.sqrt(ratios[:-1] * ratios[1:])
        return boundaries.searchsorted(np.maximum(sizes[:, 0], 1) / np.maximum(sizes[:, 1], 1))

    def placements(self, sizes: np.ndarray, draws: np.ndarray | None = None) -> list[Placement]:
        """Place images of these sizes: at the centre, or by two random numbers in [0, 1) each."""
        shapes, sizes = np.array(self.shapes)[self.nearest(sizes)], np.maximum(sizes, 1)
        scales = (shapes / sizes).max(axis=1, keepdims=True)
        resized = np.maximum(shapes, np.rint(sizes * scales).astype(np.int64))
        spare = resized - shapes
        offsets = spare // 2 if draws is None else (draws * (spare + 1)).astype(np.int64)
        rows = np.hstack([resized, offsets, shapes]).tolist()
        return [Placement((a, b), (c, d), (e, f)) for a, b, c, d, e, f in rows]


def _shapes_of_area(area: int, step: int) -> list[Pair]:
    """For each short side, take the longest other side that the area allows. Add a square."""
    are_whole = hasattr(area, "__index__") and hasattr(step, "__index__")
    if not (are_whole and step >= 1 and area >= step**2):
        raise UsageError(
            f"aspect_buckets(area={area!r}, step={step!r}) gives no shape. The area is a whole "
            "number of pixels, as in area=512**2, and must be at least step**2."
        )
    area, step = operator.index(area), operator.index(step)
    square = math.isqrt(area) // step * step
    shapes = [(square, square)]
    for short in range(step, square + 1, step):
        long = area // short // step * step
        if long <= short * _MAX_RATIO:
            shapes += [(short, long), (long, short)]
    return shapes


def _checked_shapes(given: Iterable[Pair]) -> list[Pair]:
    try:
        shapes = [(operator.index(height), operator.index(width)) for height, width in given]
    except (TypeError, ValueError):
        shapes = []
    if not shapes or min(map(min, shapes)) < 1:
        raise UsageError(f"shapes={given!r} must list heights and widths, as in [(512, 768)].")
    return shapes
