"""Runs a fused v2 pipeline on whole samples, so that image, masks and boxes get one geometry.

The pipeline is cut into *runs* of known transforms, with the unknown ones between them. A run takes
the images, masks and boxes out of the samples, and works on those. An unknown transform gets whole
samples, as it would in the original pipeline.

Whatever a run does not expect, such as a mask of another size than its image, is left to the
original transforms. So those decide whether it is an error.

- `layout` says where a sample has its image, masks and boxes.
- `run` applies one run to them.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import Any

from torchvision.transforms import v2

from readers.compound import detection
from readers.compound.entries import Sample
from readers.compound.joint.layout import JointLayout
from readers.compound.joint.run import JointRun, SampleParts
from readers.images import recognise
from readers.images.pipeline import Fused
from readers.images.pixel_batch import SampleType
from readers.images.recognise.joint import ImageForm, joint_steps
from readers.images.render import Renderer


class JointTransform:
    """A `Fused` that is a dataset's `map`. It takes samples whose image is still encoded.

    `sample_type` is the type in which the original pipeline would get the image, and
    `decode_image` decodes it to that type.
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
            group_steps = list(group)
            if not is_known:
                self._later += [step.transform for step in group_steps]
            elif number == 0:
                self._first = JointRun(group_steps, group_steps[0].form, layout)
            else:
                self._later.append(JointRun(group_steps, group_steps[0].form, layout))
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
        """The run that ends the pipeline. Use it only if `_load` has returned its parts."""
        last = self._later[-1] if self._later else self._first
        assert isinstance(last, JointRun)
        return last

    def _load(self, encoded: list[Sample]) -> SampleParts | list[Sample]:
        """Run the pipeline. Return the last run's parts if it ends in one, or else samples."""
        parts = self._decode(encoded)
        if parts is None:
            return [self._compose(self._with_decoded_image(sample)) for sample in encoded]
        self._first.run(parts)
        if not self._later:
            return parts

        samples = self._first.finished_samples(parts)
        for stage in self._later:
            if not isinstance(stage, JointRun):
                samples = list(map(stage, samples))
                continue
            is_unchanged = all(map(self.layout.is_unchanged, encoded, samples))
            parts = stage.take_apart(samples) if is_unchanged else None
            if parts is None:
                samples = list(map(v2.Compose(stage.transforms), samples))
                continue
            stage.run(parts)
            if stage is self._later[-1]:
                return parts
            samples = stage.finished_samples(parts)
        return samples

    def _decode(self, encoded: list[Sample]) -> SampleParts | None:
        return self._first.decode(encoded, self._renderer, self._mode, self._exif)

    def _with_decoded_image(self, sample: Sample) -> Sample:
        data = sample[self.layout.image]
        image = None if data is None else self._decode_image(data)
        return self.layout.replaced(sample, image, [sample[key] for key in self.layout.masks])
