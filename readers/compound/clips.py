"""`clips`, which says what frames of each video to read, and `fuse` on those frames."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from packer.base.errors import BadSample, UsageError
from packer.base.limits import MAX_VIDEO_FRAMES
from packer.media.video.decode import ChooseFrames
from readers.images import Fused
from readers.images.geometry.step import UniformDraws
from readers.images.render import EncodedImage, GrowingBatch, Renderer


def clips(frames: int, *, stride: int = 1, start: int | str = 0) -> Clips:
    """Return a value for a dataset's `decode` that reads one clip of each video.

    Only what the clip needs is decoded. It arrives as a `tv_tensors.Video` of `uint8 [T, C, H, W]`.
    Where the video ends before the clip does, its last frame is repeated. See
    docs/guide/tasks/video.md.

    Args:
        frames: The number of frames in a clip.
        stride: The distance between them: 1 takes every frame, and 2 every second one.
        start: The number of the clip's first frame, or `"center"`, or `"random"` for a new start at
            each reading. A video that has no frame of that number is a bad sample.
    """
    for name, value in (("frames", frames), ("stride", stride)):
        if not _is_whole_number(value, 1):
            raise UsageError(
                f"clips got {name}={value!r}. Give a whole number from 1 to {MAX_VIDEO_FRAMES:,}."
            )
    if start not in ("random", "center") and not _is_whole_number(start, 0):
        raise UsageError(
            f'clips got start={start!r}. Give "random", "center" or a frame\'s number.'
        )
    start = start if isinstance(start, str) else operator.index(start)
    return Clips(operator.index(frames), operator.index(stride), start)


@dataclass(frozen=True)
class Clips:
    """The result of `clips`."""

    frames: int
    stride: int
    start: int | str

    @property
    def is_random(self) -> bool:
        return self.start == "random"

    def draw(self) -> ChooseFrames:
        """Return what chooses the frames of one video. A random start is drawn now."""
        return partial(self._numbers, UniformDraws().many(1).item() if self.is_random else 0.5)

    def _numbers(self, fraction: float, count: int) -> list[int]:
        """Return a clip's frames. A start that is no number is this fraction of those that fit."""
        if isinstance(self.start, str):
            starts_that_fit = max(1, count - (self.frames - 1) * self.stride)
            first = int(fraction * starts_that_fit)
        elif (first := self.start) >= count:
            raise BadSample(f"has only {count:,} frames, so no clip can have start={first}")
        return [min(first + i * self.stride, count - 1) for i in range(self.frames)]


class ClipTransform:
    """Makes a `tv_tensors.Video` of decoded frames, and transforms it.

    Of a fused transform, the leading crops, resizes and flips are drawn once and run as compiled
    code on each frame. The others get the whole clip, so they too draw once for all frames.
    """

    def __init__(self, transform: Callable[[Any], Any] | None) -> None:
        from torchvision.tv_tensors import Video  # here, since torchvision takes seconds to import

        from readers.images import recognise

        self._video_type = Video
        steps = []
        self._others = [] if transform is None else [transform]
        if isinstance(transform, Fused):
            self._others = list(recognise.flatten(transform.compose))
            while self._others and (step := recognise.as_geometry(self._others[0], torch.uint8)):
                steps.append(step)
                del self._others[0]
        self._renderer = Renderer(tuple(steps), reduced_scale=False)

    def __call__(self, frames: list[np.ndarray]) -> Any:
        """Transform frames that are each uint8 H x W x C."""
        clip = self._video_type(torch.from_numpy(self._render(frames)))
        for transform in self._others:
            clip = transform(clip)
        return clip

    def _render(self, frames: list[np.ndarray]) -> np.ndarray:
        """Return the frames after the compiled steps, as one T x C x H x W array."""
        draws = UniformDraws()
        plan = EncodedImage(b"", "RGB", frames[0]).plan([self._renderer], draws)
        seed = draws.seed() if any(plan.remaining_steps) else 0  # for steps that draw as they run
        clip = GrowingBatch(len(frames))
        for frame in frames:
            same_plan = plan._replace(image=EncodedImage(b"", "RGB", frame))
            place = clip.next_place()
            (pixels,) = same_plan.render(UniformDraws(seed), [place])
            clip.add(pixels, is_in_place=pixels is place)
        return np.asarray(clip.result())


def _is_whole_number(value: Any, least: int) -> bool:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_integer and least <= value <= MAX_VIDEO_FRAMES
