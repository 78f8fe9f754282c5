"""The `image` kind: photos and other pictures, in any format that Pillow reads.

`decode` turns bytes into pixels. `jpeg` decodes only part of a JPEG, with its `entry_points` and
the kernels in `scan`. `raw` handles images that are stored as pixels, and `recode` applies the
build's image options. `size` reads an image's size quickly, and `origin` notes the size that it had
before it was re-encoded. `jpeg_tidy` helps to check a JPEG that has an odd header.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from packer.base.errors import BadSample
from packer.base.limits import Limits
from packer.media import tiles
from packer.media.image import decode as pixels
from packer.media.image.recode import ImageOptions
from packer.media.kind import UNMEASURED, DecodeOptions, Kind, Measurement


class ImageHeader(NamedTuple):
    """An image's size once it is turned upright, and its encoding, such as `JPEG RGB`."""

    width: int
    height: int
    encoding: str
    orientation: int = 1  # as EXIF numbers it; 1 is upright


class ImageKind(Kind):
    """Images. The build's image options, such as `--max-side`, apply to its subclasses too."""

    name = "image"
    extensions: tuple[str, ...] = ("jpg", "png", "webp", "tif", "bmp", "gif", "ppm", "pgm", "pbm")
    joining_extensions: tuple[str, ...] = (
        *("avif", "heic", "heif", "jp2", "j2k", "jpf", "jpx"),
        *("apng", "mpo", "pnm", "tga", "qoi", "pcx"),
    )
    is_media = stacks = True
    priority = 10

    def check(self, data: bytes, limits: Limits) -> Measurement:
        remark = pixels.check(data, limits.max_pixels)
        return Measurement(remark=remark) if remark else UNMEASURED

    def lost_part(self, data: bytes) -> str | None:
        """Say what part of a file is not decoded, if any, from its header alone."""
        with suppress(BadSample), pixels.pillow(data) as image:
            return pixels.lost_part(image, data)
        return None

    def recode(self, data: bytes, options: ImageOptions) -> bytes:
        """Return the bytes to store in place of a source file."""
        return options.apply(data)

    def decode(self, data: bytes, options: DecodeOptions) -> np.ndarray:
        """Return writable pixels as height x width x channels."""
        return pixels.to_array(data, options.mode, options.exif)

    def header(self, data: bytes) -> ImageHeader:
        with pixels.pillow(data) as image:
            # Pillow turns a TIFF upright by itself.
            orientation = pixels.image_orientation(image)
            on_its_side = image.format != "TIFF" and orientation > 4
            width, height = image.size[::-1] if on_its_side else image.size
            return ImageHeader(width, height, f"{image.format} {image.mode}", orientation)

    def preview(self, data: bytes, limits: Limits) -> tiles.Tile:
        with pixels.pillow(data) as image:
            upright_jpeg = image.format == "JPEG" and pixels.image_orientation(image) == 1
            width, height = image.size
            if upright_jpeg:  # decoding it at a small scale is several times quicker
                image.draft("RGB", (tiles.SIDE, tiles.SIDE))
                thumbnail = image.convert("RGB")
        if not upright_jpeg:
            thumbnail = pixels.to_pil(data)
            width, height = thumbnail.size
        thumbnail.thumbnail((tiles.SIDE, tiles.SIDE))
        # A tiny image is enlarged on the page, which would show the blocks of a JPEG.
        tiny = max(width, height) <= tiles.SIDE // 2
        picture = tiles.picture_url(thumbnail, "PNG" if tiny else "JPEG")
        return {"picture": picture, "note": f"{width} x {height}"}


KIND = ImageKind()
