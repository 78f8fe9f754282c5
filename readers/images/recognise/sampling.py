"""Reads the filter and the fill of a rotation or another affine map."""

from __future__ import annotations

from typing import Any

from readers.images.augment.warp import Sampling
from readers.images.recognise.arguments import filter_name, whole_numbers


def read_sampling(interpolation: Any, fill: Any, like_pillow: bool) -> Sampling | None:
    name, levels = filter_name(interpolation), whole_numbers(fill)
    if name not in ("nearest", "bilinear") and not (name == "bicubic" and like_pillow):
        return None
    if fill is None:
        return Sampling(name, None, like_pillow)
    if levels is None or len(levels) not in (1, 3) or not 0 <= min(levels) <= max(levels) <= 255:
        return None
    return Sampling(name, levels, like_pillow)
