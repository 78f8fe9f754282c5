"""The `video` kind, against the frames of the ffmpeg program."""

import os
import struct
import subprocess
import sys

import numpy as np
import pytest

from packer.base.errors import BadSample
from packer.base.limits import Limits, OverLimit
from packer.media import VIDEO, DecodeOptions
from packer.media.video import decode as video
from tests.support.helpers import picture
from tests.support.videos import H264, HEIGHT, WIDTH, are_alike, copied, encoded, reference

UNEVEN_TIMES = "-vf setpts=(N+3*floor(N/7))/25/TB -vsync vfr"
FILES = {
    "B-frames": lambda: encoded(),
    "open GOP": lambda: encoded(f"{H264} -x264-params open-gop=1"),
    "intra refresh": lambda: encoded("-c:v libx264 -pix_fmt yuv420p -g 16 -intra-refresh 1"),
    "variable rate": lambda: encoded(f"{UNEVEN_TIMES} {H264}"),
    "trimmed": lambda: copied(encoded(), before="-ss 0.9"),
    "fragmented": lambda: copied(encoded(), after="-movflags frag_keyframe+empty_moov"),
    "BT.709, full range": lambda: encoded(f"{H264} -colorspace bt709 -color_range pc"),
    "Matroska": lambda: encoded(H264, "mkv"),
    "MPEG-TS": lambda: encoded(H264, "ts"),
    "AVI with B-frames": lambda: encoded(H264, "avi"),
    "AVI": lambda: encoded("-c:v mpeg4 -q 2", "avi"),
    "MPEG-2": lambda: encoded("-c:v mpeg2video -bf 2 -q 2", "mpg"),
    "HEVC": lambda: encoded("-c:v libx265 -pix_fmt yuv420p -g 16 -x265-params log-level=none"),
    "VP9": lambda: encoded("-c:v libvpx-vp9 -pix_fmt yuv420p -g 16 -cpu-used 8", "webm"),
}


def read(data, numbers, **options):
    frames = video.read_frames(data, lambda count: numbers, DecodeOptions(**options))
    return np.stack(frames).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.thinned
def test_any_clip_has_ffmpegs_frames(name):
    data = FILES[name]()
    expected, whole = reference(data), VIDEO.decode(data, DecodeOptions())
    assert whole.dtype == np.uint8 and are_alike(whole, expected)
    found = VIDEO.check(data, Limits())
    assert found == VIDEO.measure(data, Limits())
    assert (found.length, found.width, found.height) == (len(expected), WIDTH, HEIGHT)
    rate = 25 * 59 / (59 + 3 * 8) if name == "variable rate" else 25
    assert found.frame_rate == pytest.approx(rate)
    for start in range(len(whole)):
        numbers = list(range(start, len(whole), 1 + start % 19))[:4]
        assert np.array_equal(read(data, numbers), whole[numbers]), numbers


@pytest.mark.parametrize("name", ["B-frames", "open GOP", "variable rate", "Matroska", "AVI"])
def test_only_what_a_clip_needs_is_decoded(name, monkeypatch):
    decoded, decode = [], video.VideoFile._decode
    monkeypatch.setattr(
        video.VideoFile, "_decode", lambda *a: (decoded.append(f) or f for f in decode(*a))
    )
    read(FILES[name](), [2, 50, 58])
    assert 3 <= len(decoded) <= (14 if name == "AVI" else 11)  # of 60


def with_matrix(data, a, b, c, d):
    """Write a rotation tag into the track's header. ffmpeg's flag for that varies by release."""
    at = data.index(b"tkhd") + 44
    matrix = struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)
    return data[:at] + matrix + data[at + 36 :]


@pytest.mark.parametrize(
    "matrix", [(0, 1, -1, 0), (0, -1, 1, 0), (-1, 0, 0, -1), (-1, 0, 0, 1), (0, 1, 1, 0)], ids=str
)
def test_a_rotation_tag_turns_the_frames(matrix):
    data = with_matrix(encoded(), *matrix)
    height, width = size = (WIDTH, HEIGHT) if matrix[1] else (HEIGHT, WIDTH)
    assert are_alike(read(data, [21, 40]), reference(data, size)[[21, 40]])
    found = VIDEO.check(data, Limits())
    assert (found.width, found.height) == (width, height)
    assert np.array_equal(read(data, [21], exif=False), read(encoded(), [21]))


def test_grey_frames():
    assert are_alike(
        read(encoded(), [30], mode="L"), reference(encoded(), pixel_format="gray")[[30]]
    )


@pytest.mark.parametrize("name", ["B-frames", "header first", "fragmented", "Matroska", "AVI"])
def test_a_file_that_is_cut_short_is_refused(name):
    data = FILES.get(name, lambda: copied(encoded(), after="-movflags faststart"))()
    for percent in (45, 70, 90):
        for method in (VIDEO.check, VIDEO.measure):
            with pytest.raises(BadSample, match="cut short"):
                method(data[: len(data) * percent // 100], Limits())


def test_damage_gives_our_error_or_frames():
    data, random, refused = encoded(), np.random.default_rng(0), 0
    for _ in range(150):
        damaged = bytearray(data)
        at = random.integers(len(data) - 4)
        damaged[at : at + 4] = random.bytes(4)
        try:
            assert len(video.read_frames(bytes(damaged), lambda n: [n - 1], DecodeOptions())) == 1
            assert VIDEO.check(bytes(damaged), Limits()).length > 0
        except BadSample:
            refused += 1
    assert refused > 50


def test_a_change_of_size_is_refused():
    data = encoded(H264, "ts") + encoded(f"-s 32x32 -output_ts_offset 9 {H264}", "ts")
    with pytest.raises(BadSample, match=r"several sizes|damaged"):
        VIDEO.check(data, Limits())


def test_only_real_containers_are_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(encoded(H264, "ts"))
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.4,\nother.ts\n#EXT-X-ENDLIST\n"
    concat = b"ffconcat version 1.0\nfile other.ts\n"
    with video.pyav().open(video._Bytes(concat)) as unguarded:  # so the danger is real
        assert next(unguarded.decode(video=0)).width == WIDTH
    for data in (concat, playlist.encode(), picture(0), encoded(H264, "h264"), b"", b"<html>"):
        with pytest.raises(BadSample, match="not a video"):
            VIDEO.check(data, Limits())


def test_limits(monkeypatch):
    data, one_frame = encoded(), 3 * WIDTH * HEIGHT
    assert VIDEO.check(data, Limits(max_pixels=WIDTH * HEIGHT)).length == 60
    with pytest.raises(OverLimit, match="--max-pixels"):
        VIDEO.check(data, Limits(max_pixels=WIDTH * HEIGHT - 1))
    small = Limits(max_file_size=2 * one_frame)
    assert len(read(data, [5, 9], limits=small)) == 2
    with pytest.raises(OverLimit, match=r"--max-file-size.*readers\.clips"):
        VIDEO.decode(data, DecodeOptions(small))
    with pytest.raises(BadSample, match="8,192 pixels"):
        VIDEO.check(encoded(f"-s 8194x16 {H264}", frames=1), Limits())
    monkeypatch.setattr(video, "MAX_VIDEO_FRAMES", 59)
    with pytest.raises(BadSample, match="59 frames"):
        read(data, [0])


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
def test_ffmpeg_starts_no_threads():
    program = """
import os, sys
from packer.media import VIDEO, DecodeOptions
from packer.media.video import decode as video
data, counts = sys.stdin.buffer.read(), []
VIDEO.require_libraries()
before = len(os.listdir("/proc/self/task"))
video._upright = lambda pixels, _: counts.append(len(os.listdir("/proc/self/task"))) or pixels
VIDEO.decode(data, DecodeOptions())
assert set(counts) == {before}, counts
"""
    subprocess.run([sys.executable, "-c", program], input=encoded(), check=True)


def test_sound_is_passed_over():
    tone = "-f lavfi -i sine=d=4"
    data = copied(encoded(), before=tone, after="-c:a aac")
    assert np.array_equal(read(data, [0, 37, 59]), read(encoded(), [0, 37, 59]))
    assert VIDEO.check(data, Limits()) == VIDEO.check(encoded(), Limits())
    with pytest.raises(BadSample, match="holds no video"):
        VIDEO.check(copied(data, after="-vn"), Limits())
