"""Images of every format, depth and mode, read from a pack."""

import io
import random

import numpy as np
import pytest
from PIL import Image

import readers
from packer.media.image import decode
from tests.packer.media.test_values import saved
from tests.support.helpers import pack_of, picture
from tests.support.samples import by_path


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"])
def test_image_formats(tmp_path, format):
    data = picture(0, format=format)
    ((pixels,),) = readers.open_dataset(pack_of(tmp_path, {f"a.{format}": data}))
    assert np.array_equal(pixels.permute(1, 2, 0), Image.open(io.BytesIO(data)).convert("RGB"))


def test_depth_alpha_and_palettes_follow_one_rule(tmp_path):
    ramp = np.arange(0, 65536, 4096, np.uint16).reshape(4, 4)
    rgba = np.arange(64, dtype=np.uint8).reshape(4, 4, 4)
    palette = Image.fromarray(rgba[..., :3]).quantize(4)
    pictures = {"deep": Image.fromarray(ramp), "alpha": Image.fromarray(rgba), "palette": palette}
    pack = pack_of(tmp_path, {f"{n}.png": saved(p.save, "PNG") for n, p in pictures.items()})
    rgb = {
        "deep": np.dstack([ramp >> 8] * 3),
        "alpha": rgba[..., :3],
        "palette": palette.convert("RGB"),
    }
    for mode, expected in (("RGB", rgb), ("unchanged", pictures)):
        tensors, pils = (by_path(pack, mode=mode, decode=how) for how in ("tensor", "pil"))
        for name, pixels in expected.items():
            assert np.array_equal(pils[f"{name}.png"]["image"], pixels)
            assert np.array_equal(
                tensors[f"{name}.png"]["image"].permute(1, 2, 0).squeeze(), pixels
            )


@pytest.mark.parametrize("endian", ["<", ">"])
def test_the_shortcut_for_upright_jpegs_agrees_with_pillow(endian):
    rng, image, turned = random.Random(endian), Image.new("RGB", (8, 8)), 0
    for case in range(400):
        exif = Image.Exif()
        exif.endian = endian
        exif.update({0x010F: "maker", 0x0131: "software"})
        if stated := rng.choice((None, 1, 1, 3, 6)):
            exif[0x0112] = stated
        stored = bytearray(exif.tobytes())
        for _ in range(rng.choice((0, 1, 2))):
            stored[rng.randrange(6, len(stored))] = rng.randrange(9)
        xmp = rng.choice((b"", b'tiff:Orientation="1"', b"<tiff:Orientation>8<"))
        file = io.BytesIO()
        image.save(file, "JPEG", exif=bytes(stored), xmp=xmp)
        with decode.pillow(file.getvalue()) as opened:
            expected = decode.image_orientation(opened)
        assert decode.orientation(file.getvalue()) == expected, f"case {case}"
        turned += expected != 1
    assert 100 < turned < 300
