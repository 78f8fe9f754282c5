"""The build options that change an image's bytes."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from packer.base.errors import BadSample, PackerError, UsageError
from packer.media.image import decode, jpeg
from packer.media.image.recode import ImageOptions, extension
from tests.support.pictures import encode, opened, picture

needs_jpegtran = pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs jpegtran")


TILED = pytest.param(ImageOptions(tiled=True), marks=needs_jpegtran)


ENCODING = [
    ImageOptions(max_side=30),
    ImageOptions(quality=95),
    ImageOptions(quality=95, tiled=True),
    ImageOptions(decoded=True),
    ImageOptions(max_side=30, decoded=True),
]


def pixels(data):
    return np.asarray(opened(data))


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize(
    "options",
    [
        {"max_side": 0},
        {"max_side": 2.5},
        {"quality": 0},
        {"quality": 101},
        {"quality": True},
        {"decoded": True, "tiled": True},
        {"decoded": True, "quality": 90},
    ],
)
def test_impossible_options_are_refused(options):
    with pytest.raises(UsageError, match="--" + next(iter(options)).replace("_", "-")):
        ImageOptions(**options).validate()


def test_only_lossless_tiling_needs_jpegtran(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(PackerError, match=r"jpegtran.*--quality"):
        ImageOptions(tiled=True).validate()
    recode = ImageOptions(tiled=True, quality=90)
    recode.validate()
    assert jpeg.parse(recode.apply(encode(picture(40, 40)))).tiled


def test_no_options_change_nothing():
    assert ImageOptions().apply(b"anything", False) == b"anything"


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_max_side_shrinks_in_the_same_format_and_never_enlarges(format):
    data = encode(picture(60, 100), format)
    small = opened(ImageOptions(max_side=50).apply(data))
    assert (small.format, small.size) == (format, (50, 30))
    assert distance(small, opened(data).resize((50, 30))) < 12
    assert ImageOptions(max_side=100).apply(data) == ImageOptions(max_side=500).apply(data) == data
    assert opened(ImageOptions(max_side=9).apply(encode(picture(1, 99), format))).size == (9, 1)


def test_lower_quality_gives_smaller_files():
    data = encode(picture(64, 64), "PNG")
    low, high = (ImageOptions(quality=quality).apply(data) for quality in (30, 95))
    assert extension(low) == extension(high) == "jpg"
    assert len(low) < len(high) / 2


@pytest.mark.parametrize("quality", [80, 94, 100])
def test_pure_noise_can_be_encoded(quality):
    noise = Image.fromarray(np.random.default_rng(0).choice(np.uint8([0, 255]), (400, 400, 3)))
    stored = ImageOptions(quality=quality, tiled=True).apply(encode(noise, "PPM"))
    assert distance(opened(stored).convert("L"), noise.convert("L")) < 20


@pytest.mark.parametrize("recode", [*ENCODING, TILED], ids=str)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_rotation_is_applied_exactly_once(recode, format):
    for orientation in range(1, 9):
        data = encode(picture(40, 60), format, orientation)
        upright = ImageOps.exif_transpose(opened(data))
        stored = recode.apply(data)
        read = decode.to_pil(stored)
        assert (read.width > read.height) == (orientation < 5)
        assert distance(read, upright.resize(read.size)) < 15, orientation
        if recode != ImageOptions(tiled=True):
            assert opened(stored).getexif().get(0x0112, 1) == 1


@pytest.mark.parametrize("recode", [*ENCODING, TILED], ids=str)
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "I;16"])
def test_a_mask_keeps_its_ids_and_follows_its_image(recode, mode):
    ids = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), (45, 70))
    mask = Image.fromarray(ids.astype(np.uint16) * 257 if mode == "I;16" else ids).convert(mode)
    stored = opened(recode.apply(encode(mask, "PNG"), mask=True))
    assert stored.size == opened(recode.apply(encode(picture(45, 70)))).size
    assert stored.mode == mode
    assert np.array_equal(stored, mask.resize(stored.size, Image.Resampling.NEAREST))


def test_a_jpeg_mask_is_never_compressed_again():
    data = encode(picture(40, 40, "L"))
    assert ImageOptions(quality=50, tiled=True).apply(data, mask=True) == data
    assert extension(ImageOptions(max_side=20, quality=50).apply(data, mask=True)) == "png"


@pytest.mark.parametrize("recode", ENCODING, ids=str)
def test_depth_and_transparency_survive(recode):
    ramp = np.linspace(0, 65535, 60)[None].repeat(40, axis=0)
    for image, format in [
        (Image.fromarray(ramp.astype("<u2")), "PNG"),
        (Image.fromarray(ramp.astype(">u2")), "TIFF"),
        (Image.fromarray(ramp.astype(np.float32)), "TIFF"),
    ]:
        stored = pixels(recode.apply(encode(image, format)))
        assert stored.max() > 63000
        assert (np.diff(stored[0].astype(float)) > 0).all()
    for mode, options in [("RGBA", {}), ("LA", {}), ("P", {"transparency": 3})]:
        stored = opened(recode.apply(encode(picture(40, 60, mode), "PNG", **options)))
        assert stored.mode == mode
        assert stored.has_transparency_data


def test_cmyk_is_re_encoded_with_its_colours():
    data = encode(picture(40, 60, "CMYK"))
    stored = opened(ImageOptions(quality=95).apply(data))
    assert stored.mode == "RGB"
    assert distance(stored, picture(40, 60)) < 15
    assert opened(ImageOptions(max_side=30, decoded=True).apply(data)).mode == "CMYK"


@needs_jpegtran
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": "4:4:4"}])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_tiling_alone_changes_no_pixel(mode, options):
    data = encode(picture(75, 101, mode), **options)
    tiled = ImageOptions(tiled=True).apply(data)
    assert jpeg.parse(tiled).tiled
    assert np.array_equal(pixels(tiled), pixels(data))


@needs_jpegtran
def test_tiling_accepts_stray_bytes_and_leaves_other_files_alone():
    data = encode(picture(40, 40))
    odd = data[:-2] + b"stray bytes" * 4 + data[-2:]
    assert np.array_equal(pixels(ImageOptions(tiled=True).apply(odd)), pixels(data))
    for other in (encode(picture(9, 9), "PNG"), encode(picture(9, 9, "CMYK"))):
        assert ImageOptions(tiled=True).apply(other) == other


@needs_jpegtran
@pytest.mark.parametrize("side", [30, 300])
def test_tiling_combines_with_max_side(side):
    header = jpeg.parse(ImageOptions(max_side=side, tiled=True).apply(encode(picture(60, 60))))
    assert header.tiled
    assert header.width == min(side, 60)


@pytest.mark.parametrize("recode", [*ENCODING, TILED], ids=str)
def test_damage_is_never_re_encoded_into_a_valid_file(recode):
    data = encode(picture(80, 80))
    for bad in (data[:1500], data[:1500] + b"\xff\xd9"):
        with pytest.raises(BadSample):
            recode.apply(bad)


@pytest.mark.parametrize("recode", [*ENCODING, TILED], ids=str)
def test_results_repeat_after_pickling(recode):
    data = encode(picture(50, 70), orientation=6)
    assert pickle.loads(pickle.dumps(recode)).apply(data) == recode.apply(data)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_decoded_images_hold_the_same_pixels_and_the_stated_size(mode, format):
    data = encode(picture(20, 130, mode), format)
    assert np.array_equal(pixels(ImageOptions(decoded=True).apply(data)), pixels(data))
    for recode in (ImageOptions(decoded=True), ImageOptions(decoded=True, max_side=64)):
        assert recode.stored_size(data[:700]) == len(recode.apply(data))


def test_extensions_come_from_the_bytes():
    names = {"JPEG": "jpg", "PNG": "png", "PPM": "ppm", "GIF": "gif", "TIFF": "tif"}
    for format, name in (names | {"WEBP": "webp", "BMP": "bmp"}).items():
        for mode in ("RGB", "L"):
            assert extension(encode(picture(8, 8, mode), format)) == name
    assert {extension(data) for data in (b"", b"BMW cars are made in Munich", b"<html>")} == {None}


def test_recoding_does_not_import_torch():
    code = "import sys, packer.media.image.recode; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
