"""The operations that give each level of a channel a new level, such as `equalise`."""

from __future__ import annotations

import math

import numpy as np
from numpy import int64, uint8

from packer.base.system.compiled import kernel

_LEVELS = np.arange(256)


def invert(pixels: np.ndarray) -> np.ndarray:
    return np.invert(pixels, out=pixels)


def posterise(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Keep only the highest 0 to 8 bits of every value."""
    return np.bitwise_and(pixels, uint8(256 - (256 >> bits)), out=pixels)


def solarise(pixels: np.ndarray, threshold: float) -> np.ndarray:
    """Invert the values that reach a threshold."""
    if threshold <= 255:
        _invert_from(pixels.reshape(-1), max(0, math.ceil(threshold)))
    return pixels


def brighten_shadows(pixels: np.ndarray, amount: int) -> np.ndarray:
    """Add to the values below 128. This is timm's `SolarizeAdd`."""
    table = _LEVELS.astype(uint8)
    table[:128] = np.minimum(_LEVELS[:128] + amount, 255)
    _look_up(pixels.reshape(-1), table)
    return pixels


def autocontrast(pixels: np.ndarray) -> np.ndarray:
    """Stretch each channel, so that its lowest value becomes 0 and its highest 255."""
    planes = pixels.reshape(len(pixels), -1)
    for plane, lowest, highest in zip(planes, planes.min(1).tolist(), planes.max(1).tolist()):
        if 0 < highest - lowest < 255:
            scale = 255 / (highest - lowest)
            table = np.zeros(256, uint8)
            used = slice(lowest, highest + 1)
            table[used] = _LEVELS[used] * scale - lowest * scale
            _look_up(plane, table)
    return pixels


def equalise(pixels: np.ndarray) -> np.ndarray:
    """Spread each channel's values, so that all levels are about equally common."""
    for plane in pixels.reshape(len(pixels), -1):
        table = np.empty(256, uint8)
        if _equalising_table(plane, np.zeros((4, 256), int64), table):
            _look_up(plane, table)
    return pixels


@kernel
def _invert_from(values: np.ndarray, threshold: int) -> None:
    first = uint8(threshold)
    for i in range(len(values)):
        values[i] = uint8(~values[i]) if values[i] >= first else values[i]


@kernel
def _look_up(values: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = table[values[i]]


@kernel
def _equalising_table(values: np.ndarray, counts: np.ndarray, table: np.ndarray) -> bool:
    """Fill in the table that equalises some values. Return False if they are too few to spread.

    `counts` is 4 x 256 zeros. Neighbours are often equal, and with a single histogram each would
    wait for the count of the one before it.
    """
    for i in range(len(values) // 4):
        for part in range(4):
            counts[part, values[4 * i + part]] += 1
    for i in range(len(values) // 4 * 4, len(values)):
        counts[0, values[i]] += 1

    at_highest_level = 0
    for level in range(256):
        counts[0, level] += counts[1, level] + counts[2, level] + counts[3, level]
        if counts[0, level]:
            at_highest_level = counts[0, level]
    per_level = (len(values) - at_highest_level) // 255
    if per_level == 0:
        return False

    darker = per_level // 2
    for level in range(256):
        table[level] = min(darker // per_level, 255)
        darker += counts[0, level]
    return True
