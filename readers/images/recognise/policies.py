"""Recognises `RandAugment`, `TrivialAugmentWide` and `AutoAugment`, of torchvision and of timm."""

from __future__ import annotations

import sys
from typing import Any

from readers.images.augment.policies import (
    TORCHVISION_OPERATIONS,
    TimmOperation,
    TorchvisionOperation,
)
from readers.images.augment.steps import Augmentation, InOrder, OneOf, SomeOf, Sometimes
from readers.images.geometry.step import Pair
from readers.images.recognise.arguments import is_v1, timm_name, torchvision_name
from readers.images.recognise.sampling import read_sampling

_AUTO_AUGMENT_BINS = 10
_TIMM_MAX_MAGNITUDE = 10.0
_MAX_CACHED_SIZES = 256


class MagnitudeTable:
    """The magnitudes of a torchvision policy's operations. Those of shifts depend on the size.

    Private API of torchvision: nothing else reveals a policy's operations and their magnitudes.
    """

    def __init__(self, transform: Any, bins: int) -> None:
        self._transform = transform
        self._bins = bins
        self._by_size: dict[Pair, dict[str, list[float]]] = {}
        self.is_signed = {name: signed for name, (_, signed) in self._read((1, 1)).items()}

    def __call__(self, name: str, size: Pair) -> list[float]:
        """Return an operation's magnitudes, one for each bin. Without any, those are zeros."""
        table = self._by_size.get(size)
        if table is None:
            if len(self._by_size) >= _MAX_CACHED_SIZES:
                self._by_size.clear()
            table = self._by_size[size] = {
                name: [0.0] * self._bins if values is None or values.ndim == 0 else values.tolist()
                for name, (values, _) in self._read(size).items()
            }
        return table[name]

    def _read(self, size: Pair) -> dict[str, tuple[Any, bool]]:
        transform = self._transform
        if is_v1(transform):
            takes_size = torchvision_name(transform) != "TrivialAugmentWide"
            return transform._augmentation_space(self._bins, *[size] * takes_size)
        space = {
            name: (magnitudes(self._bins, *size), signed)
            for name, (magnitudes, signed) in transform._AUGMENTATION_SPACE.items()
        }
        if "Solarize" in space:  # v2's thresholds go up to 1
            space["Solarize"] = (space["Solarize"][0].double() * 255, space["Solarize"][1])
        return space


def torchvision_policy(transform: Any, like_pillow: bool) -> Augmentation | None:
    """Describe torchvision's `RandAugment`, `TrivialAugmentWide` or `AutoAugment`."""
    kind = torchvision_name(transform)
    bins = _AUTO_AUGMENT_BINS if kind == "AutoAugment" else transform.num_magnitude_bins
    sampling = read_sampling(transform.interpolation, transform.fill, like_pillow)
    if sampling is None or not isinstance(bins, int) or bins < 2:
        return None
    table = MagnitudeTable(transform, bins)
    if not table.is_signed.keys() <= {"Identity", *TORCHVISION_OPERATIONS}:
        return None

    def operation(name: str, index: int | None) -> Augmentation:
        if name == "Identity":
            return InOrder([])
        return TorchvisionOperation(name, table, index, table.is_signed[name], sampling)

    if kind == "TrivialAugmentWide":
        return OneOf([operation(name, None) for name in table.is_signed])
    if kind == "RandAugment":
        if not isinstance(transform.magnitude, int) or not 0 <= transform.magnitude < bins:
            return None
        any_operation = OneOf([operation(name, transform.magnitude) for name in table.is_signed])
        return InOrder([any_operation] * transform.num_ops)
    return OneOf(
        [
            InOrder([Sometimes(p, operation(name, index or 0)) for name, p, index in policy])
            for policy in _sub_policies(transform)
        ]
    )


def _sub_policies(transform: Any) -> Any:
    """Private API of torchvision: v2 hides the list of `AutoAugment` that v1 shows."""
    return transform.policies if is_v1(transform) else transform._policies


def timm_policy(transform: Any) -> Augmentation | None:
    """Describe timm's `RandAugment` or `AutoAugment`, which take only Pillow images."""
    if timm_name(transform) == "AutoAugment":
        policies = [_timm_operations(policy) for policy in transform.policy]
        if not policies or None in policies:
            return None
        return OneOf([InOrder(operations or []) for operations in policies])

    operations = _timm_operations(transform.ops)
    if not operations:
        return None
    if transform.choice_weights is None:
        return InOrder([OneOf(operations)] * transform.num_layers)
    weights = list(map(float, transform.choice_weights))
    if len(weights) != len(operations) or sum(w > 0 for w in weights) < transform.num_layers:
        return None
    return SomeOf(operations, transform.num_layers, weights)


def _timm_operations(given: Any) -> list[Augmentation] | None:
    operations = [step for step in map(_timm_operation, given) if step is not None]
    return operations if len(operations) == len(given) else None


def _timm_operation(op: Any) -> Augmentation | None:
    if timm_name(op) != "AugmentOp" or op.kwargs.keys() != {"fillcolor", "resample"}:
        return None
    name = getattr(op.aug_fn, "__name__", "")
    if op.aug_fn is not getattr(sys.modules[type(op).__module__], name, None):
        return None  # the user's own function
    fill, filters = op.kwargs["fillcolor"], op.kwargs["resample"]
    if not isinstance(fill, tuple):
        return None  # Pillow takes one number as a packed colour
    filters = filters if isinstance(filters, list | tuple) else [filters]
    read = [read_sampling(interpolation, fill, like_pillow=True) for interpolation in filters]
    samplings = tuple(sampling for sampling in read if sampling is not None)
    operation = TimmOperation(
        name,
        op.magnitude,
        op.magnitude_std,
        op.magnitude_max or _TIMM_MAX_MAGNITUDE,
        op.level_fn,
        dict(op.hparams),
        samplings,
    )
    if None in read or not any(operation.examples()):
        return None
    return Sometimes(op.prob, operation)
