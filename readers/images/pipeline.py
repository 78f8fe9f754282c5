"""`fuse`, which splits a pipeline into what runs while decoding, compiled and per sample."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from packer.base.errors import UsageError
from packer.media.image import decode
from readers.images.augment.erase import erase_batch
from readers.images.augment.stage import TransformStage
from readers.images.augment.steps import load_kernels
from readers.images.convert import Conversion, ConversionChain
from readers.images.convert.to_float import Scaling
from readers.images.geometry.step import UniformDraws
from readers.images.pixel_batch import Images, SampleType, as_one_batch, as_samples, from_arrays
from readers.images.render import Renderer

Transform = Callable[..., Any]

# What runs after decoding: conversions that follow each other, or any other transform.
_Operation = ConversionChain | TransformStage

# The places where a transform can run, as `print` shows them.
_WHILE_DECODING = "while decoding"
_COMPILED = "compiled"
_PER_BATCH = "per batch"
_PER_SAMPLE = "per sample"


def fuse(compose: Transform, *, reduced_scale: bool = True) -> Fused:
    """Return an image pipeline in the form that readers run fastest, for a dataset's `transform`.

    Leading crops, resizes and flips are drawn first, so only the pixels that they need are decoded.
    Colour jitter, `RandAugment` and the like run as compiled code. Conversions and `Normalize` run
    once per batch. Every other transform runs per sample, in its place. Print the result to see
    which is which. Called directly, it runs the original pipeline.

    As a dataset's `map`, a fused v2 pipeline gives an image, its masks and its boxes one geometry.
    See docs/reference/reading/images.md.

    Args:
        compose: A `Compose` of torchvision (v1 or v2), or what `timm.data.create_transform`
            returns. Its settings are read once, now.
        reduced_scale: Whether a JPEG that shrinks a lot is decoded at 1/2, 1/4 or 1/8 scale, which
            is faster and changes pixels slightly.
    """
    return Fused(compose, reduced_scale=reduced_scale)


class Fused:
    """The result of `fuse`. It reads the transforms' settings once, when it is made.

    Readers call `load` and then `finish`. Those are two calls so that a worker can send uint8
    pixels, and leave their conversion to floats to the training process or its GPU. A
    `RandomErasing` that follows the conversion is left to it too.
    """

    def __init__(self, compose: Transform, *, reduced_scale: bool = True) -> None:
        if not callable(compose):
            raise UsageError(
                f"fuse takes a torchvision Compose, not {type(compose).__name__}. "
                "Write fuse(Compose([...]))."
            )
        from readers.images import recognise  # importing torchvision takes seconds

        self.compose: Transform = compose.compose if isinstance(compose, Fused) else compose
        transforms = list(recognise.flatten(self.compose))
        geometry = recognise.leading_geometry(transforms)
        self.renderer = Renderer(tuple(geometry.values()), reduced_scale)
        self._places = [(_WHILE_DECODING, transforms[position]) for position in geometry]

        self._operations = Operations()
        dtype = None  # of the tensors that the next transform should receive; None for Pillow
        for position, transform in enumerate(transforms):
            if position not in geometry:
                self._places.append((self._operations.append(transform, dtype), transform))
                dtype = recognise.dtype_after(transform, dtype)
        self._final_erasing = self._operations.pop_final_erasing()
        self._final_conversions = self._operations.pop_final_conversions()

        # If so, it draws no random numbers.
        self.only_converts = all(recognise.as_conversion(t) is not None for t in transforms)
        # The transforms that stayed slow.
        self.per_sample = [transform for place, transform in self._places if place == _PER_SAMPLE]

    @property
    def finish_draws(self) -> bool:
        """Whether `finish` needs random numbers."""
        return self._final_erasing is not None

    @property
    def scaling(self) -> Scaling | None:
        """The arithmetic that makes float32 tensors of images, if the pipeline does no more."""
        chain = self._final_conversions
        if chain is None or len(chain.conversions) < len(self._places):
            return None
        return chain.scaling if SampleType.PIL in chain.conversions[0].input_types else None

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
        pixels = self.renderer(images, mode, exif)
        if pixels is None:
            return [self.compose(decode.to_pil(image, mode, exif)) for image in images]
        return self.transform_rendered(pixels)

    def transform_rendered(self, pixels: np.ndarray | list[np.ndarray]) -> Tensor | list[Any]:
        """Do the part of `load` that follows the `Renderer`. This may overwrite the pixels."""
        decoded = self._operations(from_arrays(pixels, SampleType.PIL))

        batch = as_one_batch(decoded)
        conversions, erasing = self._final_conversions, self._final_erasing
        if conversions is None:
            if batch is not None and batch.sample_type is not SampleType.PIL:
                return batch.pixels
            return as_samples(decoded)
        suits_erasing = erasing is None or (batch is not None and batch.are_uint8_images)
        if batch is not None and conversions.accepts(batch) and suits_erasing:
            return batch.pixels
        converted = [conversions.convert_sample(sample) for sample in as_samples(decoded)]
        return converted if erasing is None else as_samples(erasing(converted))

    def finish(self, batch: Tensor | list[Any], seed: int | None = None) -> Tensor | list[Any]:
        """Run the last steps on what `load` returned, on any device.

        `seed` decides what is erased. Without one, that is drawn from torch's global generator.
        """
        if self._final_conversions is None or not isinstance(batch, Tensor):
            return batch
        values = self._final_conversions.convert_batch(batch)
        if self._final_erasing is not None:
            erasing = self._final_erasing.augmentations[torch.float32]
            erase_batch(erasing, values, UniformDraws(seed))
        return values

    def __repr__(self) -> str:
        from readers.images import recognise

        slow_as_map = recognise.slow_with_masks(list(recognise.flatten(self.compose)))
        lines = ["Fused("]
        for place, transform in self._places:
            line = f"    {place:<16}{' '.join(repr(transform).split())}"
            if slow_as_map is not None and (transform in slow_as_map) != (place == _PER_SAMPLE):
                line += f"  # but {'fast' if place == _PER_SAMPLE else _PER_SAMPLE} as a map"
            lines.append(line)
        lines += [f"    reduced_scale={self.renderer.reduced_scale}", ")"]
        return "\n".join(lines)


def name_of(transform: Transform) -> str:
    """Return the name of a function, or of any other transform's class."""
    return getattr(transform, "__name__", type(transform).__name__)


class Operations:
    """What runs on images after decoding, in order."""

    def __init__(self) -> None:
        self._operations: list[_Operation] = []

    def append(self, transform: Transform, dtype: torch.dtype | None) -> str:
        """Add a transform that should get this dtype or a Pillow image. Return where it runs."""
        from readers.images import recognise

        conversion = recognise.as_conversion(transform)
        if conversion is not None:
            _append_conversion(self._operations, conversion)
            return _PER_BATCH
        stage = recognise.as_stage(transform)
        self._operations.append(stage)
        if dtype in stage.augmentations:
            load_kernels(stage.augmentations[dtype])
        return _place_of(stage, dtype)

    def pop_final_erasing(self) -> TransformStage | None:
        """Remove and return the last operation, if it erases just after a conversion to float32."""
        from readers.images import recognise

        match self._operations[-2:]:
            case [ConversionChain() as chain, TransformStage() as last] if chain.scaling:
                if recognise.is_erasing(last.transform) and torch.float32 in last.augmentations:
                    self._operations.pop()
                    return last
        return None

    def pop_final_conversions(self) -> ConversionChain | None:
        """Remove and return the last operation, if it is a chain of conversions."""
        last = self._operations[-1] if self._operations else None
        if not isinstance(last, ConversionChain):
            return None
        self._operations.pop()
        return last

    def __call__(self, images: Images) -> Images:
        """Transform some images, whose pixels this may overwrite."""
        for operation in self._operations:
            images = operation(images)
        return images


def _place_of(stage: TransformStage, dtype: torch.dtype | None) -> str:
    """Return where a stage runs on tensors of this dtype, or on Pillow images."""
    if dtype in stage.augmentations:
        return _COMPILED
    return _PER_BATCH if dtype in stage.geometry else _PER_SAMPLE


def _append_conversion(operations: list[_Operation], conversion: Conversion) -> None:
    """Add a conversion to the chain that ends `operations` if it can join that, or start one."""
    last = operations[-1] if operations else None
    if isinstance(last, ConversionChain) and SampleType.TENSOR in conversion.input_types:
        operations[-1] = ConversionChain([*last.conversions, conversion])
    else:
        operations.append(ConversionChain([conversion]))
