"""Make one field of one sample small enough to show.

Pictures and sounds are always encoded afresh, so no stored bytes reach the browser.
"""

from __future__ import annotations

import base64
import colorsys
import io
import json
from typing import Any

import numpy as np
from PIL import Image

from packer import decode, values
from packer.errors import BadSample, PackerError
from packer.units import show_size

SIDE = 112
_CHARACTERS, _SECONDS, _RATE = 300, 4, 16000
_POINTS, _LINES = 56, 4
_PALETTE = bytes(3) + bytes(
    round(255 * part) for i in range(255) for part in colorsys.hsv_to_rgb(i * 0.618 % 1, 0.7, 0.95)
)


def tile(kind: str, data: bytes, limit: int) -> dict[str, Any]:
    """Any of `picture`, `lines`, `sound` and `text`, and a `note`. Raises `BadSample`."""
    if kind == "image":
        return _image(data)
    if kind == "mask":
        return _mask(data, limit)
    if kind == "audio":
        return _audio(data, limit)
    if kind == "array":
        return _array(values.arrays(data, limit))
    if kind == "text":
        return {"text": _start(values.text(data)[0])}
    if kind == "json":
        return {"text": _start(json.dumps(values.parsed(data), ensure_ascii=False))}
    return {"text": data[:32].hex(" ") + " …" * (len(data) > 32), "note": show_size(len(data))}


def header(data: bytes) -> tuple[int, int, str]:
    """An image's upright width and height, and its format and mode."""
    with decode.pillow(data) as image:
        turned = image.format != "TIFF" and decode.image_orientation(image) > 4
        width, height = image.size[::-1] if turned else image.size
        return width, height, f"{image.format} {image.mode}"


def _image(data: bytes) -> dict[str, Any]:
    with decode.pillow(data) as image:
        quick = image.format == "JPEG" and decode.image_orientation(image) == 1
        size = image.size
        if quick:
            image.draft("RGB", (SIDE, SIDE))
            small = image.convert("RGB")
    if not quick:
        small = decode.to_pil(data)
        size = small.size
    small.thumbnail((SIDE, SIDE))
    tiny = max(size) <= SIDE // 2  # it is enlarged on the page, which would show JPEG's blocks
    return {"picture": _encoded(small, "PNG" if tiny else "JPEG"), "note": _shape(size)}


def _mask(data: bytes, limit: int) -> dict[str, Any]:
    if data.startswith(values.NPY_MAGIC):
        ids = np.asarray(values.arrays(data, limit))
    else:
        ids = decode.to_array(data, "unchanged")
        if ids.shape[2] >= 3:
            return _image(data)
        ids = ids[:, :, 0]
    if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "biu":
        return _array(ids)
    ids = ids.view(np.uint8) > 0 if ids.dtype == bool else ids
    found = np.unique(ids).astype(np.int64).tolist()
    step = -(-max(ids.shape) // SIDE)
    small = ids[::step, ::step].astype(np.int64)
    picture = Image.fromarray(np.where(small == 0, 0, (small - 1) % 255 + 1).astype(np.uint8))
    picture.putpalette(_PALETTE)
    listed = " ".join(map(str, found[:5])) + " …" * (len(found) > 5)
    return {"picture": _encoded(picture, "PNG"), "note": f"ids {listed}"}


def _audio(data: bytes, limit: int) -> dict[str, Any]:
    try:
        soundfile = values.audio_library()
        values.audio_library("soxr")
    except PackerError:
        raise BadSample("to hear it, pip install 'packer[audio]'") from None
    frames, rate = values.audio(data, limit)
    mono = np.nan_to_num(frames.reshape(len(frames), -1).mean(axis=1)).clip(-1, 1)
    peaks = np.array([part.max(initial=0) for part in np.array_split(np.abs(mono), _POINTS)])
    zigzag = np.stack([peaks, -peaks], axis=1).reshape(-1, 1)
    found = {"lines": _lines(zigzag), "note": f"{len(frames) / rate:.2f} s, {rate:,} Hz"}
    if "MP3" in soundfile.available_formats():
        clip = io.BytesIO()
        start = values.resample(mono[: _SECONDS * rate], rate, _RATE)
        soundfile.write(clip, start, _RATE, format="MP3")
        found["sound"] = _address("audio/mpeg", clip.getvalue())
    return found


def _array(found: np.ndarray | dict[str, np.ndarray]) -> dict[str, Any]:
    if isinstance(found, dict):
        lines = (f"{name}: {array.dtype} {list(array.shape)}" for name, array in found.items())
        return {"text": _start("\n".join(lines))}
    note, array = _start(f"{found.dtype} {list(found.shape)}"), found.squeeze()
    if array.dtype.kind not in "biuf" or array.size < 2 or array.ndim > 3:
        return {"text": _start(np.array2string(found.ravel()[:20], precision=3)), "note": note}
    if array.ndim == 1 or (array.ndim == 2 and min(array.shape) <= _LINES):
        series = array.reshape(len(array), -1)
        series = series if series.shape[0] >= series.shape[1] else series.T
        return {"lines": _lines(series[:: -(-len(series) // SIDE)]), "note": note}
    if array.ndim == 3:  # the middle plane across the shortest axis, be that channels or depth
        axis = int(np.argmin(array.shape))
        array = array.take(array.shape[axis] // 2, axis)
    rows, columns = (-(-side // SIDE) for side in array.shape)
    grey = Image.fromarray((255 * _unit(array[::rows, ::columns])).astype(np.uint8))
    return {"picture": _encoded(grey, "JPEG"), "note": note}


def _lines(series: np.ndarray) -> list[str]:
    """The points of an SVG polyline for each column, in a square of 100."""
    xs = np.linspace(0, 100, len(series))
    return [
        " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(xs, 95 - 90 * column))
        for column in _unit(series).T
    ]


def _unit(array: np.ndarray) -> np.ndarray:
    """Scaled to lie between 0 and 1, with the middle for whatever is not a number."""
    halves = array.astype(np.float64) / 2  # so that their range cannot overflow
    finite = np.isfinite(halves)
    if not finite.any() or not (spread := np.ptp(halves[finite])):
        return np.full(array.shape, 0.5)
    return np.where(finite, (halves - halves[finite].min()) / spread, 0.5)


def _encoded(image: Image.Image, format: str) -> str:
    image.info.clear()  # comments and colour profiles can be far larger than the picture
    out = io.BytesIO()
    image.save(out, format, quality=70, optimize=True)
    return _address(f"image/{format.lower()}", out.getvalue())


def _address(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _shape(size: tuple[int, int]) -> str:
    return f"{size[0]} x {size[1]}"


def _start(text: str) -> str:
    return text[:_CHARACTERS] + "…" * (len(text) > _CHARACTERS)
