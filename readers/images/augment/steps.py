"""`Augmentation`, which draws the operations for an image, and the ways to combine several.

The number and the order of the random draws decide the augmentations for a seed, so they must not
change.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np

from readers.images.geometry.step import Pair, UniformDraws

Operation = Callable[..., np.ndarray]
Range = tuple[float, float]


class Call(NamedTuple):
    """An operation with all its parameters: `operation(pixels, *arguments)`."""

    operation: Operation
    arguments: tuple[Any, ...] = ()


class Augmentation(Protocol):
    """A random transform that keeps an image's height and width."""

    def draw(self, size: Pair, draws: UniformDraws) -> list[Call]:
        """Return what to do to one image of this height and width."""

    def examples(self) -> Iterator[Call]:
        """Yield calls that together use every kernel that the drawn ones may use."""


def run_calls(calls: list[Call], pixels: np.ndarray) -> np.ndarray:
    """Run what `draw` returned on one image's pixels, which this may overwrite."""
    for operation, arguments in calls:
        pixels = operation(pixels, *arguments)
    return pixels


def augment(augmentation: Augmentation, batch: np.ndarray) -> np.ndarray | list[np.ndarray]:
    """Augment contiguous N x C x H x W pixels, which this may overwrite.

    Return the batch, or a list of images if any of them gets another number of channels.
    """
    draws = UniformDraws()
    size = (batch.shape[2], batch.shape[3])
    calls_by_image = [augmentation.draw(size, draws) for _ in range(len(batch))]
    reshaped = {}
    for i, calls in enumerate(calls_by_image):
        if not calls:
            continue
        pixels = batch[i]
        result = run_calls(calls, pixels)
        if result.shape != pixels.shape:
            reshaped[i] = result
        elif result is not pixels:
            pixels[:] = result
    if reshaped:
        return [reshaped.get(i, pixels) for i, pixels in enumerate(batch)]
    return batch


def load_kernels(augmentation: Augmentation) -> None:
    """Load or compile the kernels that an augmentation uses, so that forked workers have them."""
    gradient = np.arange(3 * 20 * 20).astype(np.uint8).reshape(3, 20, 20) // 2
    for call in set(augmentation.examples()):
        run_calls([call], gradient.copy())


def uniform(limits: Range, draws: UniformDraws) -> float:
    """Draw a number between two limits."""
    low, high = limits
    return low + (high - low) * draws.one()


@dataclass(frozen=True)
class FixedCall:
    """An operation whose parameters are always the same."""

    operation: Operation
    arguments: tuple[Any, ...] = ()

    def draw(self, size: Pair, draws: UniformDraws) -> list[Call]:
        return [Call(self.operation, self.arguments)]

    def examples(self) -> Iterator[Call]:
        yield Call(self.operation, self.arguments)


@dataclass(frozen=True)
class UniformCall:
    """An operation whose first parameter is drawn from a range."""

    operation: Operation
    limits: Range
    other_arguments: tuple[Any, ...] = ()

    def draw(self, size: Pair, draws: UniformDraws) -> list[Call]:
        return [Call(self.operation, (uniform(self.limits, draws), *self.other_arguments))]

    def examples(self) -> Iterator[Call]:
        yield Call(self.operation, (max(self.limits), *self.other_arguments))


@dataclass(frozen=True)
class Sometimes:
    """An augmentation that an image gets with some probability."""

    probability: float
    step: Augmentation

    def draw(self, size: Pair, draws: UniformDraws) -> list[Call]:
        return self.step.draw(size, draws) if draws.one() < self.probability else []

    def examples(self) -> Iterator[Call]:
        return self.step.examples()


class InOrder:
    """Several augmentations, one after the other."""

    def __init__(self, steps: Sequence[Augmentation]) -> None:
        self.steps = tuple(steps)

    def choose(self, draws: UniformDraws) -> Sequence[Augmentation]:
        """Return the steps that one image gets, in order."""
        return self.steps

    def draw(self, size: Pair, draws: UniformDraws) -> list[Call]:
        calls = []
        for step in self.choose(draws):
            calls += step.draw(size, draws)
        return calls

    def examples(self) -> Iterator[Call]:
        for step in self.steps:
            yield from step.examples()


class OneOf(InOrder):
    """One of several augmentations. Without weights, all are equally likely."""

    def __init__(self, steps: Sequence[Augmentation], weights: Sequence[float] | None = None):
        super().__init__(steps)
        self._totals = list(accumulate([1.0] * len(steps) if weights is None else weights))

    def choose(self, draws: UniformDraws) -> Sequence[Augmentation]:
        return (self.steps[_weighted_index(self._totals, draws)],)


class SomeOf(InOrder):
    """`count` different ones of several augmentations, in the order in which they are drawn."""

    def __init__(
        self, steps: Sequence[Augmentation], count: int, weights: Sequence[float] | None = None
    ) -> None:
        super().__init__(steps)
        self._count = count
        self._weights = [1.0] * len(steps) if weights is None else list(weights)

    def choose(self, draws: UniformDraws) -> Sequence[Augmentation]:
        weights = self._weights.copy()
        chosen = []
        for _ in range(self._count):
            index = _weighted_index(list(accumulate(weights)), draws)
            weights[index] = 0.0
            chosen.append(self.steps[index])
        return chosen


def _weighted_index(totals: list[float], draws: UniformDraws) -> int:
    """Draw an index, given the running totals of the weights."""
    return bisect_right(totals, draws.one() * totals[-1])
