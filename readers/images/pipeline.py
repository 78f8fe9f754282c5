"""Split a pipeline into what runs while decoding, per batch and per sample, and run it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from packer.base.errors import UsageError
from packer.media.image import decode
from readers.images.convert import Batch, Convert, Kind, stack, to_pil
from readers.images.render import Renderer

Transform = Callable[..., Any]


def fuse(compose: Transform, *, reduced_scale: bool = True) -> Fused:
    """Return a torchvision `Compose`, v1 or v2, in the form that readers run fastest.

    Leading crops, resizes and flips are drawn first, so only the pixels that they need are
    decoded. Conversions and `Normalize` run once per batch. Every other transform runs per
    sample, in its place. Print the result to see which is which.

    A JPEG that shrinks a lot is decoded at 1/2, 1/4 or 1/8 scale, which changes pixels
    slightly. `reduced_scale=False` turns that off.
    """
    return Fused(compose, reduced_scale=reduced_scale)


class Fused:
    """The result of `fuse`. It reads the transforms' settings once, when it is made."""

    def __init__(self, compose: Transform, *, reduced_scale: bool = True) -> None:
        if not callable(compose):
            raise UsageError(
                f"fuse takes a torchvision Compose, not {type(compose).__name__}. "
                "Write fuse(Compose([...]))."
            )
        from readers.images import recognise  # importing torchvision takes seconds

        self.compose: Transform = compose.compose if isinstance(compose, Fused) else compose
        transforms = list(recognise.flatten(self.compose))
        steps = recognise.leading_geometry(transforms)
        self._render = Renderer(tuple(steps.values()), reduced_scale)
        self._places = [("while decoding", transforms[i]) for i in steps]
        self._stages: list[Transform] = []
        for transform in (t for i, t in enumerate(transforms) if i not in steps):
            conversion = recognise.conversion(transform)
            last = self._stages[-1] if self._stages else None
            if conversion is None:
                self._stages.append(transform)
            elif isinstance(last, Convert) and Kind.TENSOR in conversion.takes:
                self._stages[-1] = Convert([*last.conversions, conversion])
            else:
                self._stages.append(Convert([conversion]))
            self._places.append(("per batch" if conversion else "per sample", transform))
        self.only_converts = all(place == "per batch" for place, _ in self._places)
        last = self._stages[-1] if self._stages else None
        self._tail = last if isinstance(last, Convert) else None
        if self._tail is not None:
            self._stages.pop()

    def __call__(self, *inputs: Any) -> Any:
        """Transform something that is already decoded, with the original pipeline."""
        return self.compose(*inputs)

    def load(self, images: list[bytes], mode: str = "RGB", exif: bool = True) -> Tensor | list[Any]:
        """Decode and transform images, up to the conversions that `finish` does.

        Return one contiguous tensor, or a list of finished samples if they cannot be
        batched. Raise `BadSample` if an image cannot be decoded.
        """
        if not images:
            return []
        pixels = self._render(images, mode, exif)
        data: Batch | list[Any]
        if pixels is None:
            return [self.compose(decode.to_pil(image, mode, exif)) for image in images]
        if isinstance(pixels, list):
            data = [to_pil(sample) for sample in pixels]
        else:
            data = Batch(torch.from_numpy(pixels), Kind.PIL)
        for stage in self._stages:
            if not isinstance(stage, Convert):
                data = [stage(sample) for sample in _samples(data)]
            elif (batch := _batch(data)) and stage.accepts(batch):
                data = Batch(stage(batch.pixels), stage.gives(batch.kind))
            else:
                data = [stage.one(sample) for sample in _samples(data)]
        batch = _batch(data)
        if self._tail is None:
            return batch.pixels if batch and batch.kind is not Kind.PIL else _samples(data)
        if batch and self._tail.accepts(batch):
            return batch.pixels
        return [self._tail.one(sample) for sample in _samples(data)]

    def finish(self, batch: Tensor | list[Any]) -> Tensor | list[Any]:
        """Run the last conversions on what `load` returned, on any device. Draws nothing."""
        return self._tail(batch) if self._tail and isinstance(batch, Tensor) else batch

    def __repr__(self) -> str:
        lines = [f"    {place:<16}{' '.join(repr(t).split())}" for place, t in self._places]
        return "\n".join(("Fused(", *lines, f"    reduced_scale={self._render.reduced_scale}", ")"))


def _samples(data: Batch | list[Any]) -> list[Any]:
    return data.samples() if isinstance(data, Batch) else data


def _batch(data: Batch | list[Any]) -> Batch | None:
    return data if isinstance(data, Batch) else stack(data)
