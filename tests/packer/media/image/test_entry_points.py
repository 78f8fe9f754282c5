"""With its entry points, a part of a JPEG has the pixels of a full decode, and costs no more.

Every test runs with Numba's bounds checks on.
"""

import random

import numpy as np
import pytest
import simplejpeg

from packer.base.errors import BadSample
from packer.base.system.compiled import bounds_checked, kernel
from packer.media.image import decode, entry_points, jpeg
from packer.media.image.scan import bits
from tests.packer.media.image.odd_jpegs import odd_jpeg
from tests.packer.media.image.test_jpeg import decode_part, mutate, span
from tests.support.pictures import encode, opened, picture

GREY, FULL, HALF = [(2, 2)], [(1, 1)] * 3, [(2, 2), (1, 1), (1, 1)]


@pytest.fixture(autouse=True)
def checked_kernels():
    with bounds_checked():
        yield


@pytest.fixture
def decoded_sizes(monkeypatch):
    """The height and width of each JPEG that libjpeg-turbo is given."""
    sizes, real = [], simplejpeg.decode_jpeg

    def spy(data, *arguments, **options):
        sizes.append(simplejpeg.decode_jpeg_header(data)[:2])
        return real(data, *arguments, **options)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", spy)
    return sizes


def assert_crops_match(data, rng, reductions=(1, 2, 4, 8), crops=8):
    """Compare crops with a full decode. A splice that failed would give None."""
    header, points = jpeg.parse(data), entry_points.compute(data)
    assert points
    spliced = entry_points.attached(data, points)
    for reduce in reductions:
        height, width = -(-header.height // reduce), -(-header.width // reduce)
        whole = simplejpeg.decode_jpeg(data, "RGB", min_height=height, min_width=width)
        for _ in range(crops):
            rows, columns = span(rng, height), span(rng, width)
            part = decode_part(spliced, header, rows, columns, "RGB", reduce)
            assert np.array_equal(part, whole[slice(*rows), slice(*columns)]), (rows, columns)


@pytest.mark.parametrize("sampling", ["444", "422", "420", "440", "411", "Gray"])
def test_every_subsampling_at_every_scale(sampling):
    rng = random.Random(sampling)
    for size in [(192, 256), (203, 229), (9, 4000), (4000, 9)]:
        data = simplejpeg.encode_jpeg(np.asarray(picture(*size)), 95, colorsubsampling=sampling)
        assert_crops_match(data, rng)


@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:0"])
@pytest.mark.parametrize(
    "options",
    [
        {"optimize": True},
        {"quality": 100},
        {"keep_rgb": True, "subsampling": "4:4:4"},
        {"restart_marker_rows": 1},
        {"restart_marker_rows": 2},
        {"restart_marker_blocks": 1},
        {"restart_marker_blocks": 7, "optimize": True},
    ],
    ids=str,
)
def test_what_encoders_write(options, sampling):
    data = encode(picture(150, 203), **{"subsampling": sampling, **options})
    assert_crops_match(data, random.Random(0))


@pytest.mark.parametrize("restart", [0, 5])
@pytest.mark.parametrize("sampling", [GREY, FULL, HALF], ids=["grey", "4:4:4", "4:2:0"])
@pytest.mark.parametrize("style", ["equal", "long", "skewed"])
def test_odd_huffman_tables(style, sampling, restart):
    rng = random.Random(style)
    size = (200, 270) if sampling is GREY else (150, 210)
    assert_crops_match(odd_jpeg(rng, size, sampling, style, restart), rng, (1, 2))


def test_real_photos(imagenet):
    rng, files = random.Random(0), [p.read_bytes() for p in sorted(imagenet.glob("*/*"))[::12]]
    for data in files:
        if len(data) >= entry_points.MIN_FILE_BYTES:
            assert_crops_match(data, rng, (1,), crops=2)
            assert len(entry_points.compute(data)) < 0.056 * len(data)


def test_only_the_units_under_the_crop_are_decoded(decoded_sizes):
    for options, size in [({"subsampling": "4:4:4"}, (24, 24)), ({}, (32, 32))]:
        for restarts in ({}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 5}):
            data = encode(picture(160, 192), **options, **restarts)
            data = entry_points.attached(data, entry_points.compute(data))
            decode_part(data, jpeg.parse(data), (40, 60), (50, 70), "RGB")
            assert decoded_sizes[-1] == size


def test_grey_output_matches_pillow():
    data = encode(picture(200, 200, "L"))
    spliced = entry_points.attached(data, entry_points.compute(data))
    part = decode_part(spliced, jpeg.parse(data), (9, 30), (17, 41), "GRAY")
    assert np.array_equal(part[:, :, 0], np.asarray(opened(data))[9:30, 17:41])


def test_other_files_have_none():
    rng, good = random.Random(0), encode(picture(160, 160))
    no_room = [*range(6), *[0] * 10]  # a DC table that lacks sizes, and has no code to spare
    others = {
        "small": encode(picture(40, 40)),
        "png": encode(picture(160, 160), "PNG"),
        "progressive": encode(picture(160, 160), progressive=True),
        "cmyk": encode(picture(160, 160, "CMYK")),
        "cut": good[:-300] + b"\xff\xd9",
        "stray bytes": good[:-2] + b"stray\xff\xd9",
        "too wide": odd_jpeg(rng, (1, 65501), GREY, dc_sizes=[0]),
        "full table": odd_jpeg(rng, (120, 170), FULL, "full", dc_sizes=no_room),
    }
    assert entry_points.compute(good)
    assert decode.check(others["full table"]) is None
    assert [name for name, data in others.items() if entry_points.compute(data)] == []
    assert not entry_points.compute(good, max_pixels=160 * 160 - 1)


@kernel
def peek_at(data, position):
    return bits.peek(data, position)


def test_the_bounds_checks_cover_loads_of_several_bytes():
    data = np.arange(16, dtype=np.uint8)
    assert peek_at(data, 64) == int.from_bytes(data[8:].tobytes())
    for position in (72, -8):
        with pytest.raises(IndexError):
            peek_at(data, position)


def fuzzed_originals():
    rng = random.Random(0)
    return [
        encode(picture(120, 150), optimize=True),
        encode(picture(90, 120), subsampling="4:4:4", restart_marker_blocks=7),
        encode(picture(120, 144), restart_marker_blocks=1),
        odd_jpeg(rng, (170, 200), GREY),
    ]


@pytest.mark.slow
def test_a_mutated_file_that_gets_entry_points_passes_the_check_and_has_its_own_pixels():
    rng, noted, declined = random.Random(1), 0, 0
    for original in fuzzed_originals():
        for case in range(700):
            data = mutate(original, rng)
            points = entry_points.compute(data)
            if not points:
                declined += 1
                continue
            noted += 1
            assert decode.check(data) is None, f"case {case}"
            header, whole = jpeg.parse(data), decode.to_array(data, exif=False)
            rows, columns = span(rng, header.height), span(rng, header.width)
            part = decode_part(entry_points.attached(data, points), header, rows, columns, "RGB")
            assert np.array_equal(part, whole[slice(*rows), slice(*columns)]), f"case {case}"
    assert min(noted, declined) > 200


def forged(points, rng):
    numbers = np.frombuffer(points, np.int64).copy()
    some = [rng.randrange(len(numbers)) for _ in range(rng.choice((1, 3, len(numbers))))]
    way = rng.randrange(7)
    if way == 0:
        return rng.randbytes(rng.choice((1, 7, 8, 9, 64, len(points), 50_000)))
    if way == 1:
        return points[: rng.randrange(1, len(points))] if rng.random() < 0.5 else points * 9
    if way == 2:
        numbers = numbers[::-1]
    elif way == 3:  # each run would reach from the first bit to the last
        numbers[::2], numbers[1::2] = numbers[0], numbers[-1]
    elif way == 4:
        numbers[some] ^= 1 << rng.randrange(63)
    elif way == 5:
        numbers[some] = rng.choice((0, -1, 2**31 - 1, -(2**63)))
    else:
        numbers[some] = rng.choice(numbers) + rng.randrange(-20, 4000)
    return numbers.tobytes()


@pytest.mark.slow
def test_forged_entry_points_stay_within_the_buffers():
    """They can give wrong pixels, which is why `verify` computes them afresh."""
    rng, decoded = random.Random(2), 0
    for original in fuzzed_originals():
        points = entry_points.compute(original)
        for _ in range(900):
            data = mutate(original, rng) if rng.random() < 0.4 else original
            header = jpeg.parse(data)
            if header is None or header.height * header.width > 1_000_000:
                continue
            data = entry_points.attached(
                data, forged(points, rng) if rng.random() < 0.8 else points
            )
            rows, columns = span(rng, header.height), span(rng, header.width)
            part = decode_part(data, header, rows, columns, "RGB")
            if part is not None:
                decoded += 1
                assert part.shape == (rows[1] - rows[0], columns[1] - columns[0], 3)
    assert decoded > 500


def test_a_damaged_file_is_still_refused():
    data = bytearray(encode(picture(160, 160)))
    data[5000:5600] = b""
    assert not entry_points.compute(bytes(data))
    with pytest.raises(BadSample):
        decode.check(bytes(data))
