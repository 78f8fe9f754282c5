"""Small videos, made and decoded by the ffmpeg program, a build apart from the one in PyAV."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

WIDTH, HEIGHT, FRAMES = 64, 48, 60
H264 = "-c:v libx264 -pix_fmt yuv420p -g 16 -bf 3 -b_strategy 0 -sc_threshold 0"
# The two builds of FFmpeg may round colours differently. Neighbouring frames differ by over 100.
TOLERANCE = 3


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program")
    command = ["ffmpeg", "-nostdin", "-y", "-v", "error", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


@functools.cache
def encoded(options=H264, extension="mp4", frames=FRAMES):
    """Return a video of a moving pattern at 25 frames a second."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    pixels = np.stack([np.dstack([3 * x, 4 * y, 0 * x + 4 * i % 256]) for i in range(frames)])
    for i, frame in enumerate(pixels):
        frame[8 * (i % 5) :][:8, 8 * (i // 5 % 8) :][:, :8] = 255
    with tempfile.TemporaryDirectory() as folder:
        pixels.astype(np.uint8).tofile(raw := Path(folder, "raw"))
        source = f"-f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r 25 -i".split()
        ffmpeg(*source, raw, "-threads", 1, *options.split(), out := Path(folder, f"v.{extension}"))
        return out.read_bytes()


def copied(data, before="", after=""):
    """Return an MP4 with the same packets, under ffmpeg's options for its input and its output."""
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "in.mp4")).write_bytes(data)
        out = Path(folder, "out.mp4")
        ffmpeg(*before.split(), "-i", source, "-c", "copy", *after.split(), out)
        return out.read_bytes()


@functools.cache
def reference(data, size=(HEIGHT, WIDTH), pixel_format="rgb24"):
    """Return each frame once, as `[T, C, H, W]`."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        output = f"-vsync passthrough -f rawvideo -pix_fmt {pixel_format} -".split()
        raw = ffmpeg("-i", file.name, *output)
    channels = 1 if pixel_format == "gray" else 3
    return np.frombuffer(raw, np.uint8).reshape(-1, *size, channels).transpose(0, 3, 1, 2).copy()


def are_alike(found, expected):
    found, expected = np.asarray(found).astype(int), np.asarray(expected)
    return found.shape == expected.shape and np.abs(found - expected).max() <= TOLERANCE


def frame_numbers(clip, whole):
    """Return which frame of `whole` each frame of a clip is."""
    clip = np.asarray(clip).astype(int)
    numbers = [int(np.abs(whole - frame).sum((1, 2, 3)).argmin()) for frame in clip]
    assert are_alike(clip, whole[numbers])
    return numbers
