"""Makes libsndfile decode an MP3 file to its end.

An MP3 file is a run of *frames*, each with a header of four bytes. The first may hold a *length
tag*, `Xing` or `Info`, with their number. libsndfile stops at that number, or without a tag at an
estimate from the first frame's bit rate. Where either is too low, we put a true tag in front.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

_MPEG_1 = 3  # the versions are 3, 2 (MPEG-2) and 0 (MPEG-2.5)
_LAYER_3 = 1
_KILOBITS_OF_MPEG_1 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KILOBITS_OF_OTHERS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_SAMPLE_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_TAG_NAMES = (b"Xing", b"Info")
_HAS_FRAME_COUNT, _HAS_BYTE_COUNT = 1, 2
_ROOMY_BIT_RATE = 9 << 4  # in a header's third byte; a frame at this rate has room for a tag


class _Frame(NamedTuple):
    """What a frame's header says."""

    size: int
    tag_offset: int  # where in the frame a length tag would start
    sample_rate: int


def has_length_tag(data: bytes) -> bool:
    start = _after_id3(data, 0)
    frame = _parse_header(data[start : start + 4])
    return frame is not None and data.startswith(_TAG_NAMES, start + frame.tag_offset)


def with_true_length(data: bytes) -> bytes:
    """Return an MP3 file with a length tag if it needs one, and any other file as it is."""
    start = _after_id3(data, 0)
    first = _parse_header(data[start : start + 4])
    if first is None:
        return data
    header = data[start : start + 4]
    if has_length_tag(data):
        tag = start + first.tag_offset
        flags, said, size = (
            int.from_bytes(data[at : at + 4]) for at in range(tag + 4, tag + 16, 4)
        )
        if not flags & _HAS_FRAME_COUNT or (flags & _HAS_BYTE_COUNT and start + size >= len(data)):
            return data
        start += first.size
        frames = _frames(data, start, first.sample_rate)
        is_enough = len(frames) <= said + 1  # it is not, if two files were joined
    else:
        frames = _frames(data, start, first.sample_rate)
        # The estimate holds if no frame is smaller than the first, but for its byte of padding.
        is_enough = all(len(frame) >= first.size - 1 for frame in frames)
    return data if is_enough else _tag_frame(header, len(frames)) + b"".join(frames)


def _frames(data: bytes, start: int, sample_rate: int) -> list[bytes]:
    """Return the whole frames from `start` on, without the ID3 tags among them."""
    frames: list[bytes] = []
    while True:
        start = _after_id3(data, start + 128 if data.startswith(b"TAG", start) else start)
        frame = _parse_header(data[start : start + 4])
        if frame is None or frame.sample_rate != sample_rate or start + frame.size > len(data):
            return frames
        frames.append(data[start : start + frame.size])
        start += frame.size


def _tag_frame(like: bytes, frames: int) -> bytes:
    """Return a silent frame with a length tag, in the version and rate of the header `like`."""
    no_checksum, sample_rate = like[1] | 1, like[2] & 0b1100
    header = bytes([like[0], no_checksum, _ROOMY_BIT_RATE | sample_rate, like[3]])
    frame = _parse_header(header)
    assert frame is not None
    tag = b"Xing" + _HAS_FRAME_COUNT.to_bytes(4) + frames.to_bytes(4)
    return (header.ljust(frame.tag_offset, b"\0") + tag).ljust(frame.size, b"\0")


def _after_id3(data: bytes, start: int) -> int:
    """Skip ID3v2 tags, which hold titles and pictures. Their size has seven bits in each byte."""
    while data.startswith(b"ID3", start) and start + 10 <= len(data):
        size = sum(
            byte << shift for byte, shift in zip(data[start + 6 : start + 10], (21, 14, 7, 0))
        )
        has_footer = data[start + 5] & 0x10
        start += size + (20 if has_footer else 10)
    return start


@lru_cache(maxsize=1024)
def _parse_header(header: bytes) -> _Frame | None:
    """Return None unless these four bytes start a frame of Layer III with a known bit rate."""
    if len(header) < 4 or header[0] != 0xFF or header[1] >> 5 != 0b111:
        return None
    version, layer, rate_number = header[1] >> 3 & 3, header[1] >> 1 & 3, header[2] >> 2 & 3
    kilobits = (_KILOBITS_OF_MPEG_1 if version == _MPEG_1 else _KILOBITS_OF_OTHERS)[header[2] >> 4]
    if version not in _SAMPLE_RATES or layer != _LAYER_3 or rate_number == 3 or not kilobits:
        return None
    sample_rate = _SAMPLE_RATES[version][rate_number]
    padding, is_mono = header[2] >> 1 & 1, header[3] >> 6 == 3
    if version == _MPEG_1:
        samples, side_information = 1152, 17 if is_mono else 32
    else:
        samples, side_information = 576, 9 if is_mono else 17
    size = samples * kilobits * 125 // sample_rate + padding
    return _Frame(size, 4 + side_information, sample_rate)
