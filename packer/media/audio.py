"""The `audio` kind: WAV, FLAC, Ogg and MP3 files, decoded to float32 by libsndfile."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from packer.base.errors import BadSample, PackerError
from packer.base.limits import MAX_SAMPLE_RATE, Limits
from packer.media import tiles
from packer.media.kind import DecodeOptions, Kind, Measurement

_UNKNOWN_WAV_SIZE = 0x7FFF0000  # programs that write to a pipe leave about this size, or more
_PREVIEW_SECONDS, _PREVIEW_RATE, _WAVEFORM_POINTS = 4, 16000, 56


class AudioKind(Kind):
    name = "audio"
    extensions = ("wav", "flac", "ogg", "mp3")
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
        with _open(data, limits) as sound:
            return _measurement(sound.frames, sound.samplerate)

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


def _read(data: bytes, limits: Limits) -> tuple[np.ndarray, int]:
    """Return all frames and their rate. A file that is cut short is refused."""
    with _open(data, limits) as sound:
        frames = sound.read(sound.frames, dtype="float32")
        if not len(frames):
            raise BadSample("holds no sound")
        # An MP3 without a length tag has only an estimate of its length.
        length_is_exact = sound.format != "MP3" or b"Xing" in data[:4096] or b"Info" in data[:4096]
        too_few_frames = length_is_exact and len(frames) < sound.frames
        # libsndfile plays what there is of a WAV or Ogg file, and reports no error.
        if too_few_frames or _is_cut_wav(data) or _is_cut_ogg(data):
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
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise BadSample(f"not audio that can be decoded ({cause})") from None


def _is_cut_wav(data: bytes) -> bool:
    """Return whether this is a WAV file whose data chunk is shorter than it says."""
    chunk = 12
    while data.startswith(b"RIFF") and chunk + 8 <= len(data):
        size = int.from_bytes(data[chunk + 4 : chunk + 8], "little")
        if data[chunk : chunk + 4] == b"data":
            return len(data) - chunk < size < _UNKNOWN_WAV_SIZE
        chunk += 8 + size + size % 2
    return False


def _is_cut_ogg(data: bytes) -> bool:
    """Return whether this is an Ogg file whose last page is partial, or does not end the stream."""
    if not data.startswith(b"OggS"):
        return False
    page, ends_stream = 0, False
    while data[page : page + 4] == b"OggS" and page + 27 <= len(data):
        ends_stream = bool(data[page + 5] & 4)
        header_end = page + 27 + data[page + 26]
        page = header_end + sum(data[page + 27 : header_end])  # the sizes of its segments
    return page > len(data) or not ends_stream


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        raise PackerError(
            f"Audio needs {name}, which cannot be loaded ({error}). "
            "Run `pip install 'packer[audio]'`."
        ) from None
