"""The build options that change an image's bytes: resize, re-encode, tile or pre-decode."""

from __future__ import annotations

import io
import shutil
import subprocess
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from packer.base.errors import BadSample, PackerError, UsageError
from packer.media.image import decode, jpeg, raw

if TYPE_CHECKING:
    from PIL.Image import Image

_DEFAULT_QUALITY = 90
_JPEG_MAX_SIDE = 65500
_JPEGTRAN_SECONDS = 300
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_RAW_CHANNELS = {"L": 1, "RGB": 3}
_MAGIC = (
    (decode.JPEG_MAGIC, "jpg"),
    (b"\x89PNG\r\n\x1a\n", "png"),
    # One name for grey and colour, since stock readers need the same fields in every sample.
    ((b"P5\n", b"P5 ", b"P6\n", b"P6 "), "ppm"),
    ((b"GIF87a", b"GIF89a"), "gif"),
    ((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "tif"),
    (b"\0\0\0\x0cjP  ", "jp2"),
)


def extension(data: bytes) -> str | None:
    """Name an image format from its first bytes, or return None."""
    for magic, name in _MAGIC:
        if data.startswith(magic):
            return name
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "webp"
    if data[:2] == b"BM" and data[15:18] == b"\0\0\0":
        return "bmp"
    return "avif" if data[4:12] in (b"ftypavif", b"ftypavis") else None


@dataclass(frozen=True)
class ImageOptions:
    """How to store images. The same bytes and options always give the same result."""

    max_side: int | None = None
    quality: int | None = None
    tiled: bool = False
    decoded: bool = False

    def validate(self) -> None:
        """Raise unless these options can work together on this machine."""
        if self.max_side is not None and (type(self.max_side) is not int or self.max_side < 1):
            raise UsageError(f"--max-side must be 1 or more pixels, not {self.max_side!r}.")
        if self.quality is not None and (
            type(self.quality) is not int or not 1 <= self.quality <= 100
        ):
            raise UsageError(f"--quality must be from 1 to 100, not {self.quality!r}.")
        if self.decoded and (self.tiled or self.quality is not None):
            other = "--tiled" if self.tiled else "--quality"
            raise UsageError(f"--decoded stores pixels and {other} stores JPEGs. Choose one.")
        if self.tiled and self.quality is None:
            _jpegtran()

    def apply(self, data: bytes, mask: bool = False) -> bytes:
        """Return the bytes to store. A mask keeps its exact values and gains no new ones."""
        if self.max_side is not None or self.quality is not None or self.decoded:
            encoded = self._encode(data, mask)
            if encoded is not None:
                return encoded
        return _tile(data) if self.tiled and self.quality is None and not mask else data

    def stored_size(self, data: bytes) -> int:
        """Return the size that `decoded` stores, reading only the image's header.

        It is exact for grey and RGB images. Others stay compressed, and count as they are.
        """
        with decode.pillow(data) as image:
            size, mode = image.size, image.mode
        if mode not in _RAW_CHANNELS:
            return len(data)
        width, height = self._fit(size)
        channels = _RAW_CHANNELS[mode]
        return len(raw.header(height, width, channels)) + height * width * channels

    def _fit(self, size: tuple[int, int]) -> tuple[int, int]:
        longest = max(size)
        if self.max_side is None or longest <= self.max_side:
            return size
        width, height = (max(1, round(side * self.max_side / longest)) for side in size)
        return width, height

    def _encode(self, data: bytes, mask: bool) -> bytes | None:
        """Return the image upright and encoded afresh, or None if it can stay as it is."""
        with decode.pillow(data) as image:
            size, mode = image.size, image.mode
            to_raw = self.decoded and mode in _RAW_CHANNELS
            changes = to_raw or self._fit(size) != size or decode.image_orientation(image) != 1
        lossy = not (mask or self.decoded) and (
            self.quality is not None or (changes and data.startswith(decode.JPEG_MAGIC))
        )
        if not (changes or lossy):
            return None
        image = _load(data, mode)
        target = self._fit(image.size)
        lossy = lossy and _fits_jpeg(image) and max(target) <= _JPEG_MAX_SIDE
        if not (changes or lossy):
            return None
        try:
            if lossy:
                image = image.convert("L" if image.mode == "L" else "RGB")
            image = _shrink(image, target, mask)
            if self.decoded and image.mode in _RAW_CHANNELS:
                return raw.header(*target[::-1], _RAW_CHANNELS[image.mode]) + image.tobytes()
            return self._save(image, lossy)
        except (OSError, ValueError) as error:
            raise BadSample(f"cannot be re-encoded ({error})") from None

    def _save(self, image: Image, lossy: bool) -> bytes:
        # Pillow would copy some metadata, and an orientation in it would apply twice.
        image = image.copy()
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
        if not lossy:
            return _saved(image, "PNG" if image.mode in PNG_MODES else "TIFF")
        options = {
            "quality": self.quality or _DEFAULT_QUALITY,
            "subsampling": "4:2:0" if image.mode == "RGB" else "4:4:4",
            "restart_marker_blocks": int(self.tiled),
        }
        plain = _saved(image, "JPEG", **options)
        # Tables made for the image shrink it and speed decoding. But Pillow then fails on a
        # result that outgrows its buffer, which it sizes from the pixel count.
        if len(plain) > 0.9 * max(image.width * image.height, 65536):
            return plain
        return _saved(image, "JPEG", optimize=True, **options)


def _saved(image: Image, format: str, **options: object) -> bytes:
    out = io.BytesIO()
    image.save(out, format, **options)
    return out.getvalue()


def _load(data: bytes, mode: str) -> Image:
    from PIL import Image

    if mode in _RAW_CHANNELS and data.startswith(decode.JPEG_MAGIC):
        return decode.to_pil(data, mode)
    if data.startswith(decode.JPEG_MAGIC):
        decode.check(data)  # Pillow alone would fill in lost pixels silently
    image = decode.to_pil(data, "unchanged")
    if image.mode.startswith("I;16"):  # Pillow resizes only one byte order correctly
        return Image.fromarray(np.asarray(image).astype("<u2"))
    return image


def _fits_jpeg(image: Image) -> bool:
    """A JPEG would lose transparency and depth, and smear a two-level image."""
    return image.mode in ("L", "RGB", "CMYK", "YCbCr", "P") and not image.has_transparency_data


def _shrink(image: Image, size: tuple[int, int], mask: bool) -> Image:
    from PIL.Image import Resampling

    if size == image.size:
        return image
    # Blending would invent class ids, palette entries, or colours next to a transparent one.
    exact = mask or image.mode in ("1", "P", "PA") or "transparency" in image.info
    return image.resize(size, Resampling.NEAREST if exact else Resampling.BICUBIC)


def _tile(data: bytes) -> bytes:
    """Add a restart marker after each coded unit of a JPEG, changing no pixel."""
    if not data.startswith(decode.JPEG_MAGIC):
        return data
    if jpeg.parse(data) is not None:  # readers splice no other kind
        command = [_jpegtran(), "-copy", "all", "-optimize", "-restart", "1B"]
        try:
            run = subprocess.run(
                command, input=data, capture_output=True, timeout=_JPEGTRAN_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise BadSample(f"jpegtran did not finish in {_JPEGTRAN_SECONDS} s") from None
        if run.returncode == 0:
            return run.stdout
        decode.check(data)  # jpegtran fills in lost pixels and only warns
        if run.returncode == 2:
            return run.stdout
        cause = run.stderr.decode(errors="replace").strip() or f"exit {run.returncode}"
        raise BadSample(f"jpegtran cannot tile it ({cause})")
    return data


def _jpegtran() -> str:
    path = shutil.which("jpegtran")
    if path is None:
        raise PackerError(
            "--tiled needs jpegtran to keep pixels unchanged, and it is not on PATH. Install "
            "libjpeg-turbo-progs (Debian, Ubuntu), libjpeg-turbo-utils (Fedora) or jpeg-turbo "
            "(Homebrew), or add --quality 90 to re-encode without it."
        )
    return path
