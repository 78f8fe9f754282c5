"""Encodes and decodes extents.

A file's *extent* is one 64-bit number in its row that says how large the file is once decoded.
Readers can thus group samples by length or shape without reading them. There are four layouts,
given here from the lowest bit up. The last three came with format version 2.

| File          | Layout                                                                     |
|---------------|----------------------------------------------------------------------------|
| most kinds    | the length in 40 bits, then the sample rate                                |
| image         | width and height in 27 bits each, a bit for "on its side"; top byte 0xFF   |
| derived array | the first axis in 32 bits, a hash of the shape in 24; top byte 0xFE        |
| video         | frames, frame rate, a set bit, width, height; the top bit is clear         |
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_intdigest

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from packer.media import Measurement

_LENGTH_BITS = 40
_SIDE_BITS = 27
_TAG_SHIFT = np.uint64(56)  # to the top byte
_IMAGE_TAG, _SHAPE_TAG = 0xFF, 0xFE
_VIDEO_MARK = 1 << 36  # a bit that no length reaches
# The first bit and the number of bits of each of a video's numbers. The frame rate is stored in
# hundredths, and each side less one.
_FRAMES, _FRAME_RATE, _FRAME_WIDTH, _FRAME_HEIGHT = (0, 19), (19, 17), (37, 13), (50, 13)


def measured_extent(found: Measurement) -> int:
    """Return the extent of a file of any kind, from what the build measured."""
    if not found.width:
        return found.length | found.sample_rate << _LENGTH_BITS
    hundredths = round(100 * found.frame_rate)
    numbers = {
        _FRAMES: found.length,
        _FRAME_RATE: hundredths if 0 < hundredths < 2 ** _FRAME_RATE[1] else 0,
        _FRAME_WIDTH: found.width - 1,
        _FRAME_HEIGHT: found.height - 1,
    }
    return _VIDEO_MARK | sum(number << first for (first, _), number in numbers.items())


def shape_extent(shape: Sequence[int]) -> int:
    """Return the extent of a derived array: its length, and a hash that tells shapes apart."""
    length = shape[0] if shape else 0
    if length >= 2**32:
        return length
    shape_hash = xxh3_64_intdigest(np.array(shape, "<u8").tobytes()) % 2**24
    return length | shape_hash << 32 | _SHAPE_TAG << int(_TAG_SHIFT)


def image_extents(sizes: ArrayLike) -> np.ndarray:
    """Return the extents of images with these `image_sizes`. One that is too large counts as 0."""
    table = np.array(sizes, np.int64).reshape(-1, 3)
    table[(table >= 2**_SIDE_BITS).any(axis=1)] = 0
    bits = table[:, 0] | table[:, 1] << _SIDE_BITS | table[:, 2] << 2 * _SIDE_BITS
    extents: np.ndarray = bits.astype(np.uint64) | np.uint64(_IMAGE_TAG) << _TAG_SHIFT
    return extents


# The accessors of `Rows` that have the same names say what each of these returns.


def decoded_lengths(extents: np.ndarray) -> np.ndarray:
    lengths = (extents & np.uint64(2**_LENGTH_BITS - 1)).astype(np.int64)
    tags = extents >> _TAG_SHIFT
    lengths[tags == _SHAPE_TAG] &= 2**32 - 1
    lengths[tags == _IMAGE_TAG] = 0
    return np.where(_are_videos(extents), _video_numbers(extents, _FRAMES), lengths)


def sample_rates(extents: np.ndarray) -> np.ndarray:
    rates = (extents >> np.uint64(_LENGTH_BITS)).astype(np.int64)
    rates[extents >> _TAG_SHIFT >= _SHAPE_TAG] = 0
    rates[_are_videos(extents)] = 0
    return rates


def frame_rates(extents: np.ndarray) -> np.ndarray:
    return np.where(_are_videos(extents), _video_numbers(extents, _FRAME_RATE) / 100, 0)


def frame_sizes(extents: np.ndarray) -> np.ndarray:
    sides = [_video_numbers(extents, place) + 1 for place in (_FRAME_WIDTH, _FRAME_HEIGHT)]
    return np.where(_are_videos(extents)[:, None], np.column_stack(sides), 0)


def shape_hashes(extents: np.ndarray) -> np.ndarray:
    return np.where(extents >> _TAG_SHIFT == _SHAPE_TAG, extents, 0).astype(np.int64)


def has_image_size(extents: np.ndarray) -> np.ndarray:
    found: np.ndarray = extents >> _TAG_SHIFT == _IMAGE_TAG
    return found


def image_sizes(extents: np.ndarray) -> np.ndarray:
    bits = np.where(has_image_size(extents), extents, 0).astype(np.int64)
    side = 2**_SIDE_BITS - 1
    return np.column_stack([bits & side, bits >> _SIDE_BITS & side, bits >> 2 * _SIDE_BITS & 1])


def _are_videos(extents: np.ndarray) -> np.ndarray:
    found: np.ndarray = extents & np.uint64(_VIDEO_MARK | 1 << 63) == _VIDEO_MARK
    return found


def _video_numbers(extents: np.ndarray, place: tuple[int, int]) -> np.ndarray:
    first, bits = place
    return (extents >> np.uint64(first) & np.uint64(2**bits - 1)).astype(np.int64)
