"""Decoding a part of a JPEG gives the pixels of a full decode, or nothing."""

import random
import shutil
import subprocess

import numpy as np
import pytest
import simplejpeg

from packer.media.image import jpeg
from tests.support.pictures import encode, opened, picture

KINDS = {
    "baseline": {},
    "optimised": {"optimize": True},
    "progressive": {"progressive": True},
    "tiled": {"restart_marker_blocks": 1},
    "wide tiles": {"restart_marker_blocks": 3},
    "row tiles": {"restart_marker_rows": 1},
    "tiled progressive": {"restart_marker_blocks": 1, "progressive": True},
}


def span(rng, size):
    start = rng.choice((0, size - 1, rng.randrange(size), rng.randrange(size) // 8 * 8))
    return start, rng.choice((start + 1, size, rng.randint(start + 1, size)))


def decode_part(data, header, rows, columns, colorspace, reduce=1):
    """Return exactly these rows and columns, or None."""
    part = jpeg.plan_part(data, header, rows, columns, reduce)
    pixels, (y, x) = part.decode(colorspace, reduce), part.corner
    if pixels is None:
        return None
    return pixels[rows[0] - y : rows[1] - y, columns[0] - x : columns[1] - x]


def assert_crops_match(data, rng, reduce=1, crops=12):
    header = jpeg.parse(data)
    height, width = -(-header.height // reduce), -(-header.width // reduce)
    whole = simplejpeg.decode_jpeg(data, "RGB", min_height=height, min_width=width)
    for _ in range(crops):
        rows, columns = span(rng, height), span(rng, width)
        part = decode_part(data, header, rows, columns, "RGB", reduce)
        assert np.array_equal(part, whole[slice(*rows), slice(*columns)]), (rows, columns)


@pytest.mark.parametrize("reduce", [1, 2, 4, 8])
@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:2", "4:2:0", "grey"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_part_equals_the_same_part_of_a_full_decode(kind, sampling, reduce):
    rng = random.Random(0)
    options = KINDS[kind] | ({} if sampling == "grey" else {"subsampling": sampling})
    for size in [(96, 144), (83, 130), (129, 97), (3, 50), (50, 3)]:
        data = encode(picture(*size, "L" if sampling == "grey" else "RGB"), **options)
        assert_crops_match(data, rng, reduce)


@pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs jpegtran")
@pytest.mark.parametrize("sampling", ["440", "411"])
def test_rare_chroma_layouts_splice_exactly(sampling):
    data = simplejpeg.encode_jpeg(np.asarray(picture(90, 131)), colorsubsampling=sampling)
    tiled = subprocess.check_output(["jpegtran", "-restart", "1B"], input=data)
    assert jpeg.parse(tiled).tiled
    for reduce in (1, 2, 4):
        assert_crops_match(data, random.Random(0), reduce, crops=40)
        assert_crops_match(tiled, random.Random(0), reduce, crops=40)


def test_real_photos_stop_early_with_the_same_pixels(imagenet):
    rng = random.Random(0)
    for path in sorted(imagenet.glob("*/*"))[::5]:
        assert_crops_match(path.read_bytes(), rng, crops=2)


@pytest.mark.parametrize(
    ("kind", "decoded"),
    [
        ("baseline", (64, 192)),
        ("progressive", (160, 192)),
        ("tiled", (32, 32)),
        ("wide tiles", (32, 48)),
        ("row tiles", (32, 192)),
    ],
)
def test_only_what_the_crop_needs_is_decoded(kind, decoded, monkeypatch):
    data, seen, real = encode(picture(160, 192), **KINDS[kind]), [], simplejpeg.decode_jpeg

    def spy(part, *args, **options):
        seen.append(simplejpeg.decode_jpeg_header(part)[:2])
        return real(part, *args, **options)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", spy)
    decode_part(data, jpeg.parse(data), (40, 60), (50, 70), "RGB")
    assert seen == [decoded]


def test_a_thumbnail_and_trailing_bytes_do_not_confuse_the_splicer():
    thumbnail = encode(picture(32, 32, seed=1), restart_marker_blocks=1)
    data = encode(picture(80, 96), restart_marker_blocks=1, comment=thumbnail) + thumbnail
    assert jpeg.parse(data)[:2] == (80, 96)
    assert_crops_match(data, random.Random(0))


def test_other_data_has_no_header():
    good = encode(picture(40, 40))
    at = jpeg.parse(good).size_offset
    huge = good[:at] + b"\xff" * 4 + good[at + 4 :]
    others = [b"", encode(picture(9, 9), "PNG"), encode(picture(9, 9, "CMYK")), huge]
    cut = [good[:n] for n in range(jpeg.parse(good).scan_offset + 1)]
    assert {jpeg.parse(data) for data in others + cut} == {None}


@pytest.mark.parametrize("kind", ["baseline", "tiled"])
def test_a_cut_file_is_left_to_the_full_decoder_even_below_the_crop(kind):
    data = encode(picture(160, 160), **KINDS[kind])[:-500]
    assert decode_part(data, jpeg.parse(data), (0, 8), (0, 8), "RGB") is None


def mutate(data, rng):
    data = bytearray(data)
    markers = [i for i in range(len(data) - 1) if data[i] == 0xFF and data[i + 1]]
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        if not data:
            break
        at = rng.choice((rng.randrange(len(data)), rng.choice(markers) + rng.randrange(10)))
        at = min(at, len(data) - 1)
        marker = bytes((0xFF, rng.choice((0xC0, 0xD9, 0xDA, 0xDD, 0xFF, *range(0xD0, 0xD8)))))
        length, new = rng.choice(
            [
                (1, bytes([data[at] ^ 1 << rng.randrange(8)])),
                (1, rng.randbytes(1)),
                (2, marker),
                (0, marker),
                (0, rng.randbytes(rng.randint(1, 20))),
                (rng.choice((1, 2, 40)), b""),
                (30, bytes(30)),
                (len(data), rng.choice((b"\xff", b"\xff\xd9"))),
            ]
        )
        data[at : at + length] = new
    return bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["baseline", "tiled", "wide tiles"])
@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:0"])
def test_mutated_files_give_the_pixels_of_a_full_decode_or_nothing(kind, sampling):
    rng = random.Random(f"{kind} {sampling}")
    original = encode(picture(70, 90), subsampling=sampling, **KINDS[kind])
    decoded = declined = 0
    for case in range(1500):
        data = mutate(original, rng)
        header = jpeg.parse(data)
        if header is None or header.height * header.width > 100_000:
            continue
        rows, columns = span(rng, header.height), span(rng, header.width)
        part = decode_part(data, header, rows, columns, "RGB")
        if part is None:
            declined += 1
            continue
        decoded += 1
        whole = simplejpeg.decode_jpeg(data, "RGB", strict=False)
        assert np.array_equal(part, whole[slice(*rows), slice(*columns)]), f"case {case}"
    assert min(decoded, declined) > 100


def test_grey_output_matches_pillow():
    data = encode(picture(64, 64, "L"), restart_marker_blocks=1)
    part = decode_part(data, jpeg.parse(data), (9, 30), (17, 41), "GRAY")
    assert np.array_equal(part[:, :, 0], np.asarray(opened(data))[9:30, 17:41])
