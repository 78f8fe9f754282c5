"""Decodes the frames of a video file with PyAV, and seeks to those of a clip.

A file stores *packets*, one for each frame, in the order in which they are decoded. With B-frames
that is not the order in which they are shown. Frames are numbered in the order shown, so reading
the packets' timestamps, which decodes nothing, tells which packets a clip needs.

FFmpeg runs without threads of its own, since those can hang in a forked worker.
"""

from __future__ import annotations

import io
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from packer.base.errors import BadSample
from packer.base.limits import MAX_VIDEO_FRAMES, MAX_VIDEO_SIDE, Limits, OverLimit
from packer.base.system.libraries import optional_library
from packer.base.system.shortages import require_spare_memory
from packer.media.kind import DecodeOptions, Measurement
from packer.media.video.containers import is_cut

# Gets a video's count of frames, and returns the numbers of those that are wanted, ascending.
# A number may repeat. It may be called twice, and must not draw random numbers.
ChooseFrames = Callable[[int], Sequence[int]]

PIXEL_FORMATS = {"RGB": "rgb24", "unchanged": "rgb24", "L": "gray"}  # by the reader's `mode`

# FFmpeg tells a format by its content, and would follow a playlist to other files and to URLs.
# So it gets only the containers that hold their own frames, and no protocol at all.
_OPEN_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg",
    "protocol_whitelist": "none",
}
# An MP4's header says all that we need. Otherwise, opening one would decode its first frames.
_WITHOUT_PROBING = {"codec_whitelist": "none", "probesize": "32"}
_CONTAINERS_WITH_DISPLAY_TIMES = ("mov", "matroska", "mpegts", "flv")


def read_frames(data: bytes, choose: ChooseFrames, options: DecodeOptions) -> list[np.ndarray]:
    """Return the chosen frames, each as uint8 `[H, W, C]` with any strides."""
    with open_video(data, options.limits) as video:
        return video.read(choose, options)


class _CannotSeek(Exception):
    """A file's packets do not tell where its frames are, so they must be counted by decoding."""


class VideoFile:
    """The packets of a file's first video stream, and a decoder for them."""

    def __init__(self, container: Any, limits: Limits) -> None:
        av = pyav()
        cover_art = av.stream.Disposition.attached_pic
        streams = [its for its in container.streams.video if not its.disposition & cover_art]
        if not streams:
            raise BadSample("holds no video")
        self._stream, self._limits = streams[0], limits
        self._decoder = decoder = self._stream.codec_context
        if decoder is None:
            raise BadSample("has a codec that PyAV cannot decode; convert it to H.264")
        self._require_allowed_size(decoder.width, decoder.height)
        decoder.thread_count = 1
        # This stops a frame that is larger than the header says. FFmpeg counts its padding too.
        decoder.options = {"max_pixels": str(min(limits.max_pixels * 2 + 2**16, 2**31 - 1))}
        self._is_h264 = decoder.name == "h264"
        self._size: tuple[int, int] | None = None  # of the frames so far, as stored

        self._packets: list[Any] = []
        for packet in container.demux(self._stream):
            if packet.is_corrupt:
                raise BadSample("cut short or damaged")
            if packet.size:
                self._packets.append(packet)
                _require_allowed_count(len(self._packets))
        # AVI, for one, stores only the times of decoding.
        stores_display_times = container.format.name.split(",")[0] in _CONTAINERS_WITH_DISPLAY_TIMES
        has_true_times = stores_display_times or not decoder.has_b_frames
        # Each frame's position among the packets, in the order shown; None if that is unknown.
        self._shown = self._display_order() if has_true_times else None

    def check(self) -> Measurement:
        """Decode every frame, and measure the video."""
        first, times = self._scan()
        measurement = self._measurement(first, times)
        if self._shown is not None and times != self._display_times():
            remark = (
                f"lists {len(self._shown):,} frames, but decodes to {len(times):,} or to another "
                "order, so a clip may start some frames early or late; encode it again"
            )
            return measurement._replace(remark=remark)
        return measurement

    def measure(self) -> Measurement:
        """Measure the video, from its first frame and its packets if those are enough."""
        if self._shown is not None and (first := next(self._all_frames(), None)) is not None:
            return self._measurement(first, self._display_times())
        return self._measurement(*self._scan())

    def read(self, choose: ChooseFrames, options: DecodeOptions) -> list[np.ndarray]:
        """Return the chosen frames: by seeking if possible, or else by decoding from the start."""
        if self._shown is not None:
            numbers = choose(len(self._shown))
            try:
                return self._pixels(self._frames_by_seeking(numbers), numbers, options)
            except _CannotSeek:
                pass
        numbers = choose(len(self._scan()[1]))
        from_start = zip(range(numbers[-1] + 1), self._all_frames())
        return self._pixels(from_start, numbers, options)

    def _display_order(self) -> list[int] | None:
        """Return each frame's position among the packets, or None if their times do not tell."""
        packets = self._packets
        times = [packet.pts for packet in packets]
        if not packets or None in times or len(set(times)) < len(times):
            return None
        # A file that was trimmed without encoding keeps packets that only others refer to.
        kept = (position for position, packet in enumerate(packets) if not packet.is_discard)
        shown = sorted(kept, key=times.__getitem__)
        starts_with_keyframe = shown and packets[0].is_keyframe and times[0] <= times[shown[0]]
        return shown if starts_with_keyframe else None

    def _display_times(self) -> list[int | None]:
        return [self._packets[position].pts for position in self._shown or ()]

    def _frames_by_seeking(self, numbers: Sequence[int]) -> Iterator[tuple[int, Any]]:
        """Yield these frames with their numbers, decoding each from the keyframe before it."""
        assert self._shown is not None
        packets = self._packets
        by_keyframe: dict[int, dict[int, int]] = defaultdict(dict)  # numbers, by their packets
        for number in numbers:
            keyframe = position = self._shown[number]
            # In an open GOP, frames that are shown before a keyframe need the previous one too.
            while (
                not packets[keyframe].is_keyframe or packets[keyframe].pts > packets[position].pts
            ):
                keyframe -= 1
            by_keyframe[keyframe][position] = number

        for keyframe, wanted in by_keyframe.items():
            missing = {packets[position].pts: number for position, number in wanted.items()}
            try:
                for frame in self._decode(range(keyframe, max(wanted) + 1), wanted):
                    if frame.pts == packets[keyframe].pts and not frame.key_frame:
                        raise _CannotSeek
                    if frame.pts in missing:
                        yield missing.pop(frame.pts), frame
            except (BadSample, pyav().FFmpegError):  # decoding from the start settles it
                raise _CannotSeek from None
            if missing:
                raise _CannotSeek

    def _all_frames(self) -> Iterator[Any]:
        positions = range(len(self._packets))
        return self._decode(positions, positions)

    def _decode(self, positions: range, wanted: range | dict[int, int]) -> Iterator[Any]:
        """Yield the frames of a run of packets. Those that are not `wanted` may be left out."""
        decoder = self._decoder
        decoder.flush_buffers()
        for position in (*positions, None):  # None asks for the frames that it holds back
            # H.264 marks the frames that no other refers to. HEVC's marks are not that strict.
            can_skip = self._is_h264 and position is not None and position not in wanted
            decoder.skip_frame = "NONREF" if can_skip else "DEFAULT"
            for frame in decoder.decode(None if position is None else self._packets[position]):
                if frame.is_corrupt:
                    raise BadSample("has a damaged frame")
                if self._size is None:
                    self._require_allowed_size(frame.width, frame.height)
                    self._size = (frame.width, frame.height)
                elif self._size != (frame.width, frame.height):
                    raise BadSample("has frames of several sizes; encode it again at one size")
                yield frame

    def _scan(self) -> tuple[Any, list[int | None]]:
        """Decode every frame. Return the first, and the times of all."""
        frames = self._all_frames()
        first = next(frames, None)
        if first is None:
            raise BadSample("holds no frames")
        times = [first.pts]
        for frame in frames:
            times.append(frame.pts)
            _require_allowed_count(len(times))
        return first, times

    def _measurement(self, first: Any, times: list[int | None]) -> Measurement:
        """Measure the frames that have these times. The rate is their mean, since it may vary."""
        known = [time for time in times if time is not None]
        span = max(known) - min(known) if len(known) == len(times) else 0
        if span and self._shown is not None:
            rate = (len(times) - 1) / (span * self._stream.time_base)
        else:
            rate = self._stream.guessed_rate or 0
        as_stored = np.empty((first.height, first.width, 0))
        height, width, _ = _upright(as_stored, _display_matrix(first)).shape
        return Measurement(len(times), frame_rate=float(rate), height=height, width=width)

    def _pixels(
        self, frames: Iterable[tuple[int, Any]], numbers: Sequence[int], options: DecodeOptions
    ) -> list[np.ndarray]:
        """Return the pixels of the frames with these numbers, which `frames` include."""
        converter = pyav().video.reformatter.VideoReformatter()
        pixel_format = PIXEL_FORMATS[options.mode]
        wanted = set(numbers)
        found: dict[int, np.ndarray] = {}
        matrix = None
        for number, frame in frames:
            if number not in wanted:
                continue
            if not found:
                channels = 1 if pixel_format == "gray" else 3
                size = len(numbers) * channels * frame.height * frame.width
                _require_allowed_bytes(size, self._limits)
                matrix = _display_matrix(frame) if options.exif else None
            pixels = converter.reformat(frame, format=pixel_format, threads=1).to_ndarray()
            found[number] = _upright(np.atleast_3d(pixels), matrix)
        return [found[number] for number in numbers]

    def _require_allowed_size(self, width: int, height: int) -> None:
        if width * height > self._limits.max_pixels:
            raise OverLimit.pixels(self._limits.max_pixels)
        if max(width, height) > MAX_VIDEO_SIDE:
            raise BadSample(f"has a side over the limit of {MAX_VIDEO_SIDE:,} pixels; shrink it")


@contextmanager
def open_video(data: bytes, limits: Limits) -> Iterator[VideoFile]:
    """Open a file, and turn any of FFmpeg's errors while it is open into `BadSample`."""
    av = pyav()
    if is_cut(data):
        raise BadSample("cut short")
    options = _OPEN_OPTIONS | {"max_pixels": str(MAX_VIDEO_SIDE**2)}
    if data[4:8] == b"ftyp":
        options |= _WITHOUT_PROBING
    try:
        with av.open(_Bytes(data), "r", options=options, metadata_errors="ignore") as container:
            yield VideoFile(container, limits)
    except av.FFmpegError as error:
        require_spare_memory()
        raise BadSample(f"not a video that can be decoded ({error.strerror})") from None


class _Bytes(io.BytesIO):
    """A file in memory that answers an impossible seek as FFmpeg expects, with no exception."""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return -1


def _require_allowed_count(frames: int) -> None:
    if frames > MAX_VIDEO_FRAMES:
        raise BadSample(f"has more than the limit of {MAX_VIDEO_FRAMES:,} frames; split it")


def _require_allowed_bytes(size: int, limits: Limits) -> None:
    try:
        limits.require_decoded_size(size)
    except OverLimit as error:
        raise OverLimit(f"{error}, and decode=readers.clips(...) reads fewer frames") from None


def _display_matrix(frame: Any) -> tuple[int, ...] | None:
    """Return a frame's rotation tag: a 3 x 3 matrix by rows, which can mirror it too."""
    # `frame.side_data` would keep the frame's memory in a cycle of references.
    side_data = pyav().sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")
    return None if side_data is None else struct.unpack("=9i", bytes(side_data))


def _upright(pixels: np.ndarray, matrix: tuple[int, ...] | None) -> np.ndarray:
    """Return a view of `[H, W, C]` pixels as a player shows them, to the nearest quarter turn."""
    if matrix is None:
        return pixels
    x_from_x, y_from_x, _, x_from_y, y_from_y = matrix[:5]
    if abs(y_from_x) > abs(x_from_x):
        pixels, x_sign, y_sign = pixels.transpose(1, 0, 2), x_from_y, y_from_x
    else:
        x_sign, y_sign = x_from_x, y_from_y
    return pixels[:: -1 if y_sign < 0 else 1, :: -1 if x_sign < 0 else 1]


def pyav() -> Any:
    """Return the module `av`, or raise an error that names the extra to install."""
    return optional_library("av", "video", "Video")
