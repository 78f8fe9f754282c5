"""`RandomErasing`, of torchvision and of timm. It works on uint8 and on float32 pixels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import torch

from packer.base.errors import UsageError
from readers.images.augment.steps import Augmentation, Call, Range, uniform
from readers.images.geometry.step import Pair, UniformDraws

_BOX_ATTEMPTS = 10  # as in both libraries

ErasedBox = tuple[int, int, int, int]  # top, left, height and width
# One value or one for each channel; or normal noise, drawn for each value or for each channel.
Filling = tuple[float, ...] | Literal["noise", "random colour"]


Pixels = TypeVar("Pixels", np.ndarray, torch.Tensor)


def erase_batch(erasing: Augmentation, batch: torch.Tensor, draws: UniformDraws) -> None:
    """Run an augmentation that only erases, in place on float32 images on any device."""
    size = (batch.shape[2], batch.shape[3])
    for pixels in batch.numpy() if batch.is_cpu else batch:  # NumPy's indexing is quicker
        for operation, arguments in erasing.draw(size, draws):
            operation(pixels, *arguments)


def erase(pixels: Pixels, box: ErasedBox, filling: Filling, seed: int) -> Pixels:
    """Overwrite a box. `seed` decides a random filling."""
    top, left, height, width = box
    channels = len(pixels)
    if isinstance(filling, str):
        shape = (channels, height, width) if filling == "noise" else (channels, 1, 1)
        generator = torch.Generator().manual_seed(seed)
        values = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").numpy()
    elif len(filling) in (1, channels):
        values = np.array(filling, np.float32).reshape(-1, 1, 1)
    else:
        raise UsageError(
            f"value={filling} does not suit an image of {channels} channel(s). "
            "Give one number, or one for each channel."
        )
    erased = pixels[:, top : top + height, left : left + width]
    if isinstance(erased, torch.Tensor):
        erased[:] = torch.from_numpy(values).to(erased.device, non_blocking=True)
    elif erased.dtype == np.uint8:
        erased[:] = values.astype(np.int64)  # like torch, wrap around outside 0 to 255
    else:
        erased[:] = values
    return pixels


@dataclass(frozen=True)
class RandomErasing:
    """Erases random boxes."""

    area: Range  # of all boxes together, as a fraction of the image's
    log_ratio: Range  # of a box's height divided by its width
    filling: Filling
    count: Pair = (1, 1)  # the fewest and the most boxes

    def draw(self, size: Pair, draws: UniformDraws) -> list[Call]:
        fewest, most = self.count
        count = fewest + int(draws.one() * (most - fewest + 1))
        calls = []
        for _ in range(count):
            box = self._draw_box(size, count, draws)
            if box is not None:
                calls.append(Call(erase, (box, self.filling, draws.seed())))
        return calls

    def examples(self) -> Iterator[Call]:
        return iter(())  # it uses no kernel

    def _draw_box(self, size: Pair, count: int, draws: UniformDraws) -> ErasedBox | None:
        """Return one of `count` boxes, or None if no attempt fits into the image."""
        height, width = size
        for _ in range(_BOX_ATTEMPTS):
            area = height * width * uniform(self.area, draws) / count
            ratio = math.exp(uniform(self.log_ratio, draws))
            box_height, box_width = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if box_height < height and box_width < width:
                top = int(draws.one() * (height - box_height + 1))
                left = int(draws.one() * (width - box_width + 1))
                return top, left, box_height, box_width
        return None
