"""The `mask` kind: segmentation masks, whose pixels are class ids that must stay exact.

A mask is an image or an `.npy` array. No extension implies this kind; the source's layout does.
"""

from __future__ import annotations

import colorsys

import numpy as np

from packer.base.errors import BadSample
from packer.base.limits import Limits
from packer.base.text import first_few
from packer.media import array, tiles
from packer.media.image import ImageKind
from packer.media.image.recode import ImageOptions
from packer.media.kind import UNMEASURED, DecodeOptions, Measurement


class MaskKind(ImageKind):
    name = "mask"
    extensions = joining_extensions = ()
    is_media = False
    has_length = False  # although it measures a mask that is an array
    priority = 40

    def check(self, data: bytes, limits: Limits) -> Measurement:
        return array.KIND.check(data, limits) if _is_array(data) else super().check(data, limits)

    def measure(self, data: bytes, limits: Limits) -> Measurement:
        return array.KIND.measure(data, limits) if _is_array(data) else UNMEASURED

    def recode(self, data: bytes, options: ImageOptions) -> bytes:
        if not _is_array(data):
            return options.apply(data, mask=True)
        if options.max_side:
            raise BadSample("--max-side cannot shrink a mask that is an array; save it as PNG")
        return data

    def decode(self, data: bytes, options: DecodeOptions) -> np.ndarray:
        """Return ids as `[H, W]`, or colours as `[C, H, W]`. An array keeps its own shape."""
        if _is_array(data):
            return array.load_npy(data)
        pixels = super().decode(data, options)
        if pixels.dtype == bool:
            pixels = pixels.view(np.uint8)
        return pixels[:, :, 0] if pixels.shape[2] == 1 else pixels.transpose(2, 0, 1)

    def preview(self, data: bytes, limits: Limits) -> tiles.Tile:
        ids = self.decode(data, DecodeOptions(limits, mode="unchanged"))
        if ids.ndim == 3 and not _is_array(data):
            if len(ids) >= 3:  # it has colours already
                return super().preview(data, limits)
            ids = ids[0]  # the other channel is alpha
        if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "biu":
            return array.array_tile(ids)
        return _coloured_tile(ids.view(np.uint8) > 0 if ids.dtype == bool else ids)


KIND = MaskKind()


def _is_array(data: bytes) -> bool:
    return data.startswith(array.NPY_MAGIC)


def _coloured_tile(ids: np.ndarray) -> tiles.Tile:
    """Draw id 0 in black, and give neighbouring ids hues that lie far apart."""
    from PIL import Image

    step = tiles.stride(max(ids.shape))
    small = ids[::step, ::step].astype(np.int64)
    picture = Image.fromarray(np.where(small == 0, 0, (small - 1) % 255 + 1).astype(np.uint8))
    colours = [(0, 0, 0), *(colorsys.hsv_to_rgb(i * 0.618 % 1, 0.7, 0.95) for i in range(255))]
    picture.putpalette(bytes(round(255 * part) for colour in colours for part in colour))
    present = first_few(np.unique(ids).astype(np.int64).tolist(), 5, show=str, separator=" ")
    return {"picture": tiles.picture_url(picture, "PNG"), "note": f"ids {present}"}
