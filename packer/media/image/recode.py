"""`ImageOptions`, the build options that change an image's bytes before it is stored.

They shrink an image, re-encode it as a JPEG, *tile* a JPEG so that `jpeg` can decode a crop alone,
or *pre-decode* it to the plain pixels that `raw` reads.
"""

from __future__ import annotations

import io
import shutil
import signal
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from packer.base.errors import BadSample, PackerError, UsageError
from packer.base.system.shortages import Resource, Shortage, raise_if_shortage
from packer.media.image import decode, jpeg, raw

if TYPE_CHECKING:
    from PIL.Image import Image

_DEFAULT_QUALITY = 90
_JPEG_MAX_SIDE = 65500
_JPEGTRAN_TIMEOUT_SECONDS = 300
_JPEGTRAN_WARNED = 2  # its exit code

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")  # Pillow's modes that a PNG can hold
_RAW_CHANNELS = {"L": 1, "RGB": 3}  # the modes that can be pre-decoded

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
    """Return the file extension for an image's format, told from its first bytes, or None."""
    for magic, name in _MAGIC:
        if data.startswith(magic):
            return name
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "webp"
    if data[:2] == b"BM" and data[15:18] == b"\0\0\0":
        return "bmp"
    if data[4:12] in (b"ftypavif", b"ftypavis"):
        return "avif"
    return None


@dataclass(frozen=True)
class ImageOptions:
    """How to store images. The same bytes and options always give the same result.

    Each field is the build flag of the same name.
    """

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
        if self._tiles_losslessly:
            _find_jpegtran()

    def apply(self, data: bytes, mask: bool = False) -> bytes:
        """Return the bytes to store. A mask keeps its exact values and gains no new ones."""
        if self.max_side is not None or self.quality is not None or self.decoded:
            encoded = self._re_encode(data, mask)
            if encoded is not None:
                return encoded
        if self._tiles_losslessly and not mask:
            return _tile(data)
        return data

    def stored_size(self, data: bytes) -> int:
        """Return the size that `decoded` stores, reading only the image's header.

        It is exact for grey and RGB images. Others stay compressed, and count as they are.
        """
        with decode.pillow(data) as image:
            size, mode = image.size, image.mode
        if mode not in _RAW_CHANNELS:
            return len(data)
        width, height = self._shrunk_size(size)
        channels = _RAW_CHANNELS[mode]
        return len(raw.header(height, width, channels)) + height * width * channels

    @property
    def _tiles_losslessly(self) -> bool:
        """Whether JPEGs go through jpegtran. With a quality, Pillow tiles them as it encodes."""
        return self.tiled and self.quality is None

    def _shrunk_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the width and height to store for an image of this width and height."""
        longest = max(size)
        if self.max_side is None or longest <= self.max_side:
            return size
        width, height = (max(1, round(side * self.max_side / longest)) for side in size)
        return width, height

    def stored_sizes(self, sizes: np.ndarray) -> np.ndarray:
        """Like `_shrunk_size`, for a row of two sides for each image."""
        if self.max_side is None:
            return sizes
        longest = sizes.max(axis=1, keepdims=True)
        shrunk = np.rint(sizes * self.max_side / np.maximum(longest, 1)).astype(np.int64)
        return np.where(longest > self.max_side, np.maximum(shrunk, 1), sizes)

    def _re_encode(self, data: bytes, mask: bool) -> bytes | None:
        """Return the image upright and encoded afresh, or None if it can stay as it is."""
        with decode.pillow(data) as image:
            mode = image.mode
            must_change = self._must_change(image)
            too_large = self._shrunk_size(image.size) != image.size
            if decode.lost_part(image, data) and not too_large:  # its bytes still hold that part
                return None
        may_be_lossy = not mask and not self.decoded
        jpeg_requested = may_be_lossy and self.quality is not None
        if not must_change and not jpeg_requested:
            return None

        image = _load_upright(data, mode)
        size = self._shrunk_size(image.size)
        prefers_jpeg = jpeg_requested or (may_be_lossy and data.startswith(decode.JPEG_MAGIC))
        as_jpeg = prefers_jpeg and _suits_jpeg(image) and max(size) <= _JPEG_MAX_SIDE
        if not must_change and not as_jpeg:
            return None

        try:
            if as_jpeg:
                image = image.convert("L" if image.mode == "L" else "RGB")
            image = _shrink(image, size, mask)
            if as_jpeg:
                return self._encode_jpeg(image)
            if self.decoded and image.mode in _RAW_CHANNELS:
                return _encode_raw(image)
            return _encode_losslessly(image)
        except (OSError, ValueError) as error:
            raise_if_shortage(error)
            raise BadSample(f"cannot be re-encoded ({error})") from None

    def _must_change(self, image: Image) -> bool:
        """Whether an opened image has to be pre-decoded, shrunk or turned upright."""
        return (
            (self.decoded and image.mode in _RAW_CHANNELS)
            or self._shrunk_size(image.size) != image.size
            or decode.image_orientation(image) != 1
        )

    def _encode_jpeg(self, image: Image) -> bytes:
        image = without_metadata(image)
        options = {
            "quality": self.quality or _DEFAULT_QUALITY,
            "subsampling": "4:2:0" if image.mode == "RGB" else "4:4:4",
            "restart_marker_blocks": 1 if self.tiled else 0,
        }
        unoptimised = _encode(image, "JPEG", **options)
        # Tables made for the image shrink it and speed decoding. But Pillow then fails on a
        # result that outgrows its buffer, which it sizes from the pixel count.
        buffer_size = max(image.width * image.height, 65536)
        if len(unoptimised) > 0.9 * buffer_size:
            return unoptimised
        return _encode(image, "JPEG", optimize=True, **options)


def _load_upright(data: bytes, mode: str) -> Image:
    """Decode an image whose header says `mode`, with no conversion that would lose values."""
    from PIL import Image

    if data.startswith(decode.JPEG_MAGIC):
        if mode in ("L", "RGB"):
            return decode.to_pil(data, mode)
        decode.check(data)  # Pillow alone would fill in lost pixels silently
    image = decode.to_pil(data, "unchanged")
    if image.mode.startswith("I;16"):  # Pillow resizes only one byte order correctly
        return Image.fromarray(np.asarray(image).astype("<u2"))
    return image


def _suits_jpeg(image: Image) -> bool:
    """Whether an image may become a JPEG.

    That would lose transparency and depth, and smear a two-level image.
    """
    return image.mode in ("L", "RGB", "CMYK", "YCbCr", "P") and not image.has_transparency_data


def _shrink(image: Image, size: tuple[int, int], mask: bool) -> Image:
    from PIL.Image import Resampling, merge

    if size == image.size:
        return image
    # Blending would invent class ids, palette entries, or colours next to a transparent one.
    keep_values = mask or image.mode in ("1", "P", "PA") or "transparency" in image.info
    if image.mode in ("RGBA", "LA") and not keep_values:
        # Pillow would weigh colours by their alpha, and so blacken those under an alpha of 0.
        return merge(image.mode, [band.resize(size, Resampling.BICUBIC) for band in image.split()])
    return image.resize(size, Resampling.NEAREST if keep_values else Resampling.BICUBIC)


def _encode_raw(image: Image) -> bytes:
    return raw.header(image.height, image.width, _RAW_CHANNELS[image.mode]) + image.tobytes()


def _encode_losslessly(image: Image) -> bytes:
    return _encode(without_metadata(image), "PNG" if image.mode in PNG_MODES else "TIFF")


def without_metadata(image: Image) -> Image:
    """Return a copy of an image that has no metadata but its transparent colour.

    Pillow would save some of it, and an orientation in it would then apply twice.
    """
    image = image.copy()
    image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return image


def _encode(image: Image, format: str, **options: object) -> bytes:
    out = io.BytesIO()
    image.save(out, format, **options)
    return out.getvalue()


def _tile(data: bytes) -> bytes:
    """Add a restart marker after each coded unit of a JPEG, changing no pixel.

    Any file that `jpeg` cannot splice is returned as it is.
    """
    import subprocess  # which few builds need

    if jpeg.parse(data) is None:
        return data
    command = [_find_jpegtran(), "-copy", "all", "-optimize", "-restart", "1B"]
    timeout = _JPEGTRAN_TIMEOUT_SECONDS
    try:
        result = subprocess.run(command, input=data, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        # A starved machine is likelier than a bad file, so the file is not marked bad.
        raise PackerError(
            f"jpegtran did not finish one image in {timeout} s. Build again when the machine is "
            "less busy, or add --quality 90 to re-encode without jpegtran."
        ) from None
    if result.returncode == 0:
        return result.stdout
    decode.check(data)  # jpegtran fills in lost pixels and only warns
    if result.returncode == _JPEGTRAN_WARNED:
        return result.stdout
    cause = result.stderr.decode(errors="replace").strip() or f"exit {result.returncode}"
    if result.returncode == -signal.SIGKILL:  # as the kernel does when memory runs out
        raise Shortage.of(Resource.MEMORY, "run jpegtran")
    raise_if_shortage(RuntimeError(cause), "run jpegtran")
    raise BadSample(f"jpegtran cannot tile it ({cause})")


def _find_jpegtran() -> str:
    path = shutil.which("jpegtran")
    if path is None:
        raise PackerError(
            "--tiled needs jpegtran to keep pixels unchanged, and it is not on PATH. Install "
            "libjpeg-turbo-progs (Debian, Ubuntu), libjpeg-turbo-utils (Fedora) or jpeg-turbo "
            "(Homebrew), or add --quality 90 to re-encode without it."
        )
    return path
