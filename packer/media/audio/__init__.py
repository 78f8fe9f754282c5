"""The `audio` kind: WAV, FLAC, Ogg and MP3 files, decoded to float32 by libsndfile.

That library drops the end of some files without an error. `containers` and `mp3` prevent it.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from packer.base.errors import BadSample, PackerError
from packer.base.limits import MAX_SAMPLE_RATE, Limits
from packer.base.system.libraries import optional_library
from packer.base.system.shortages import Shortage, require_spare_memory
from packer.media import tiles
from packer.media.audio import containers, mp3
from packer.media.kind import DecodeOptions, Kind, Measurement

_PREVIEW_SECONDS, _PREVIEW_RATE, _WAVEFORM_POINTS = 4, 16000, 56


class AudioKind(Kind):
    name = "audio"
    extensions = ("wav", "flac", "ogg", "mp3")
    joining_extensions = ("opus", "oga", "aif", "aiff", "aifc")
    is_media = stacks = has_sample_rate = True
    priority = 20
    length_title = "Duration"
    tiles_per_page = 100  # a clip takes ten times the bytes of a thumbnail

    def require_libraries(self) -> None:
        _library("soundfile")

    def check(self, data: bytes, limits: Limits) -> Measurement:
        frames, rate = _read(data, limits)
        return _measurement(len(frames), rate)

    def measure(self, data: bytes, limits: Limits) -> Measurement:
        frames = 0
        for stream in _streams(data):
            with _open(stream, limits) as sound:
                frames, rate = frames + sound.frames, sound.samplerate
        return _measurement(frames, rate)

    def decode(self, data: bytes, options: DecodeOptions) -> np.ndarray:
        """Return the frames as float32 `[T]`, or `[T, C]` if there are several channels."""
        frames, rate = _read(data, options.limits)
        if options.sample_rate not in (None, rate):
            frames = _library("soxr").resample(frames, rate, options.sample_rate)
        return frames

    def preview(self, data: bytes, limits: Limits) -> tiles.Tile:
        """Show the waveform, with the first seconds to listen to."""
        try:
            soundfile, soxr = _library("soundfile"), _library("soxr")
        except Shortage:
            raise
        except PackerError:
            raise BadSample("to hear it, pip install 'packer[audio]'") from None
        frames, rate = _read(data, limits)
        mono = np.nan_to_num(frames.reshape(len(frames), -1).mean(axis=1)).clip(-1, 1)
        parts = np.array_split(np.abs(mono), _WAVEFORM_POINTS)
        peaks = np.array([part.max(initial=0) for part in parts])
        zigzag = np.stack([peaks, -peaks], axis=1).reshape(-1, 1)
        note = f"{len(frames) / rate:.2f} s, {rate:,} Hz"
        tile: tiles.Tile = {"lines": tiles.polylines(zigzag), "note": note}
        if "MP3" in soundfile.available_formats():
            clip = io.BytesIO()
            start = soxr.resample(mono[: _PREVIEW_SECONDS * rate], rate, _PREVIEW_RATE)
            soundfile.write(clip, start, _PREVIEW_RATE, format="MP3")
            tile["sound"] = tiles.data_url("audio/mpeg", clip.getvalue())
        return tile


KIND = AudioKind()


def _measurement(frames: int, rate: int) -> Measurement:
    if rate > MAX_SAMPLE_RATE:
        raise BadSample(f"has the impossible sample rate {rate}")
    return Measurement(frames, rate)


def _streams(data: bytes) -> list[bytes]:
    """Return the file as one or more that libsndfile decodes to their ends."""
    if data.startswith(containers.OGG_MAGIC):
        return containers.ogg_streams(data)
    return [mp3.with_true_length(data)]


def _read(data: bytes, limits: Limits) -> tuple[np.ndarray, int]:
    """Return all frames and their rate. A file that is cut short is refused."""
    first, *others = _streams(data)
    frames, rate = _read_stream(first, limits)
    parts, values = [frames], frames.size
    for stream in others:
        part, part_rate = _read_stream(stream, limits)
        if (part_rate, part.shape[1:]) != (rate, frames.shape[1:]):
            raise BadSample("chains streams of different rates or channels; split it")
        parts.append(part)
        values += part.size
        limits.require_decoded_size(4 * values)
    return np.concatenate(parts) if others else frames, rate


def _read_stream(data: bytes, limits: Limits) -> tuple[np.ndarray, int]:
    with _open(data, limits) as sound:
        frames = sound.read(sound.frames, dtype="float32")
        if not len(frames):
            raise BadSample("holds no sound")
        # An MP3 without a length tag has only an estimate of its length.
        length_is_exact = sound.format != "MP3" or mp3.has_length_tag(data)
        too_few_frames = length_is_exact and len(frames) < sound.frames
        if too_few_frames or containers.is_cut(data):
            raise BadSample("cut short")
        return frames, sound.samplerate


@contextmanager
def _open(data: bytes, limits: Limits) -> Iterator[Any]:
    soundfile = _library("soundfile")
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            if sound.frames >= 2**62:
                raise BadSample("cut short (its length is unknown)")
            limits.require_decoded_size(4 * sound.frames * sound.channels)
            yield sound
    except soundfile.SoundFileError as error:
        require_spare_memory()
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise BadSample(f"not audio that can be decoded ({cause})") from None


def _library(name: str) -> Any:
    return optional_library(name, "audio", "Audio")
