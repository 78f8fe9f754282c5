"""`Crop`: crops, one resize and flips of an image, folded into one description.

The description needs only the image's size. So it can say which pixels to decode before any are,
and then make the result from those alone.
"""

from __future__ import annotations

import math

import numpy as np

from readers.images.resample import FILTER_RADIUS, AxisPlan, needed_pixels, resample_into

# After a JPEG is decoded at a reduced scale, the filter must still shrink it by this factor.
_MIN_FILTERED_SHRINK = 2

# The EXIF orientations that mirror an axis of the upright image, and those that swap the axes.
_FLIPS_Y = (3, 4, 7, 8)
_FLIPS_X = (2, 3, 6, 7)
_TRANSPOSES = (5, 6, 7, 8)


class CropAxis:
    """What a crop does to one axis of an image that has `stored_length` pixels along it.

    1. Take the *source*: `source_length` stored pixels from `source_start`.
    2. Resize them to `resized_length`.
    3. Keep `length` of those from `start`.
    4. Reverse them, if `flipped`.
    """

    __slots__ = (
        "flipped",
        "length",
        "resized_length",
        "source_length",
        "source_start",
        "start",
        "stored_length",
    )

    def __init__(self, size: int, flipped: bool) -> None:
        self.stored_length = self.source_length = self.resized_length = self.length = size
        self.source_start = self.start = 0
        self.flipped = flipped

    def crop(self, start: int, length: int) -> None:
        """Keep only this part of the result so far."""
        if self.flipped:
            start = self.length - start - length
        self.start += start
        self.length = length

    def resize(self, length: int) -> None:
        """Resize the result so far, which must not have been resized yet."""
        self.source_start += self.start
        self.source_length = self.length
        self.start = 0
        self.resized_length = self.length = length

    def plan(self, filter_radius: int, reduce: int) -> AxisPlan:
        """Return how to make this axis from the image decoded at 1/`reduce` scale."""
        kept_stop = self.start + self.length
        if self.resized_length == self.source_length:
            needed = (self.source_start + self.start, self.source_start + kept_stop)
            return AxisPlan(needed, 0, 1.0, 0, self.length, self.flipped)

        # The source, in decoded pixels.
        source_start = (self.source_start + (reduce - 1) // 2) // reduce
        decoded_length = -(-self.stored_length // reduce)
        source_length = min(-(-self.source_length // reduce), decoded_length - source_start)

        # The part of the source that the filter reads for the kept outputs.
        inputs_per_output = self.source_length / reduce / self.resized_length
        margin = filter_radius * max(inputs_per_output, 1) + 1
        skipped = max(0, int(self.start * inputs_per_output - margin))
        needed_stop = min(source_length, math.ceil(kept_stop * inputs_per_output + margin))

        needed = (source_start + skipped, source_start + needed_stop)
        return AxisPlan(needed, skipped, inputs_per_output, self.start, kept_stop, self.flipped)


class Crop:
    """A part of a stored image, perhaps resized and flipped. It starts as the whole upright image.

    `y` and `x` are the axes as the viewer sees them. They are the stored columns and rows if the
    image is `transposed`. `kernel` names the filter of the resize, and is None until there is one.
    """

    __slots__ = ("kernel", "transposed", "x", "y")

    def __init__(self, height: int, width: int, orientation: int = 1) -> None:
        """Start from a stored image of this size and this EXIF orientation."""
        self.transposed = orientation in _TRANSPOSES
        if self.transposed:
            height, width = width, height
        self.y = CropAxis(height, orientation in _FLIPS_Y)
        self.x = CropAxis(width, orientation in _FLIPS_X)
        self.kernel: str | None = None

    def resize(self, height: int, width: int, kernel: str) -> None:
        """Resize the result so far, which must not have been resized yet."""
        if (height, width) != (self.y.length, self.x.length):
            self.y.resize(height)
            self.x.resize(width)
            self.kernel = kernel

    def reduction(self) -> int:
        """Return the largest divisor of a JPEG's scale that still leaves enough detail."""
        y, x = self.y, self.x
        shrink = min(y.source_length / y.resized_length, x.source_length / x.resized_length)
        for reduce in (8, 4, 2):
            if shrink >= reduce * _MIN_FILTERED_SHRINK:
                return reduce
        return 1

    def axis_plans(self, reduce: int = 1) -> tuple[AxisPlan, AxisPlan]:
        """Return the plans for the stored rows and columns, decoded at 1/`reduce` scale."""
        radius = FILTER_RADIUS[self.kernel] if self.kernel else 0
        y, x = self.y.plan(radius, reduce), self.x.plan(radius, reduce)
        return (x, y) if self.transposed else (y, x)

    def render_from_whole(self, image: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Like `render`, from a whole decoded H x W x C image."""
        return self.render(image, (0, 0), *self.axis_plans(), out)

    def render(
        self,
        pixels: np.ndarray,
        corner: tuple[int, int],
        rows: AxisPlan,
        columns: AxisPlan,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return this crop, C x H x W with any strides, from H x W x C pixels that include it.

        `corner` is the row and the column of the first of those in the decoded image. The result
        is `out` if that has the right shape and saves a copy.
        """
        if self.kernel:
            shape = (pixels.shape[2], rows.stop - rows.start, columns.stop - columns.start)
            if out is None or out.shape != shape or self.transposed:
                out = np.empty(shape, np.uint8)
            resample_into(out, pixels, corner, rows, columns, self.kernel)
        else:
            y_step, x_step = (-1 if plan.flipped else 1 for plan in (rows, columns))
            out = needed_pixels(pixels, corner, rows, columns)[::y_step, ::x_step].transpose(
                2, 0, 1
            )
        return out.transpose(0, 2, 1) if self.transposed else out
