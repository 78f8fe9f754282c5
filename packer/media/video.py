"""The `video` kind: the frames of MP4, Matroska, AVI and similar files, decoded by PyAV.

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

from packer.base.errors import BadSample, PackerError
from packer.base.limits import MAX_VIDEO_FRAMES, MAX_VIDEO_SIDE, Limits, OverLimit
from packer.base.system.libraries import optional_library
from packer.base.system.shortages import Shortage, require_spare_memory
from packer.media import tiles
from packer.media.kind import DecodeOptions, Kind, Measurement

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

_MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
_PREVIEW_FRAMES = 4


class VideoKind(Kind):
    name = "video"
    joining_extensions = ("mp4", "m4v", "mov", "mkv", "webm", "avi", "mpg", "mpeg", "flv", "wmv")
    is_media = stacks = has_frames = True
    priority = 15
    length_title = "Frames"
    tiles_per_page = 100

    def require_libraries(self) -> None:
        _library()

    def check(self, data: bytes, limits: Limits) -> Measurement:
        with _open(data, limits) as video:
            return video.check()

    def measure(self, data: bytes, limits: Limits) -> Measurement:
        with _open(data, limits) as video:
            return video.measure()

    def decode(self, data: bytes, options: DecodeOptions) -> np.ndarray:
        """Return all frames as uint8 `[T, C, H, W]`."""
        return np.stack([frame.transpose(2, 0, 1) for frame in read_frames(data, range, options)])

    def preview(self, data: bytes, limits: Limits) -> tiles.Tile:
        """Show a strip of frames, spread evenly from the first to the last."""
        from PIL import Image

        def spread(count: int) -> list[int]:
            return [i * (count - 1) // (_PREVIEW_FRAMES - 1) for i in range(_PREVIEW_FRAMES)]

        try:
            self.require_libraries()
        except Shortage:
            raise
        except PackerError:
            raise BadSample("to see it, pip install 'packer[video]'") from None
        pictures = list(map(Image.fromarray, read_frames(data, spread, DecodeOptions(limits))))
        for picture in pictures:
            picture.thumbnail((tiles.SIDE, tiles.SIDE))
        found = self.measure(data, limits)
        note = f"{found.length:,} frames, {found.frame_rate:.4g} fps, {found.width}x{found.height}"
        return {"strip": [tiles.picture_url(picture, "JPEG") for picture in pictures], "note": note}


KIND = VideoKind()


def read_frames(data: bytes, choose: ChooseFrames, options: DecodeOptions) -> list[np.ndarray]:
    """Return the chosen frames, each as uint8 `[H, W, C]` with any strides."""
    with _open(data, options.limits) as video:
        return video.read(choose, options)


class _CannotSeek(Exception):
    """A file's packets do not tell where its frames are, so they must be counted by decoding."""


class _VideoFile:
    """The packets of a file's first video stream, and a decoder for them."""

    def __init__(self, container: Any, limits: Limits) -> None:
        av = _library()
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
            except (BadSample, _library().FFmpegError):  # decoding from the start settles it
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
        """The rate is the mean over all frames, since it may vary."""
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
        converter = _library().video.reformatter.VideoReformatter()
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
def _open(data: bytes, limits: Limits) -> Iterator[_VideoFile]:
    """Open a file, and turn any of FFmpeg's errors while it is open into `BadSample`."""
    av = _library()
    if _is_cut(data):
        raise BadSample("cut short")
    options = _OPEN_OPTIONS | {"max_pixels": str(MAX_VIDEO_SIDE**2)}
    if data[4:8] == b"ftyp":
        options |= _WITHOUT_PROBING
    try:
        with av.open(_Bytes(data), "r", options=options, metadata_errors="ignore") as container:
            yield _VideoFile(container, limits)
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
    side_data = _library().sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")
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


def _is_cut(data: bytes) -> bool:
    """Return whether a file is shorter than its container says. FFmpeg would just stop early."""
    if data.startswith(b"RIFF"):
        size = int.from_bytes(data[4:8], "little")
        return len(data) < 8 + size and size != 2**32 - 1  # which means that it was streamed
    if data.startswith(_MATROSKA_MAGIC):
        segment = _matroska_element_end(data, 0)
        return segment is not None and len(data) < (_matroska_element_end(data, segment) or 0)
    start = 0
    while start + 8 <= len(data) and data[start + 4 : start + 8].isalpha():  # MP4's boxes
        size, name = struct.unpack_from(">I4s", data, start)
        if size == 1:
            size = int.from_bytes(data[start + 8 : start + 16])
        if size < 8:
            return False
        start += size
        if start > len(data):
            return name in (b"moov", b"moof", b"mdat")  # cameras append other things
    return False


def _matroska_element_end(data: bytes, start: int) -> int | None:
    """Return where a top-level element ends, or None if its writer left that open."""
    size_field = data[start + 4 : start + 12]
    if not size_field or not size_field[0]:
        return None
    length = 9 - size_field[0].bit_length()  # leading zeros count the further bytes
    unknown = 2 ** (7 * length) - 1
    size = int.from_bytes(size_field[:length]) & unknown
    return None if size == unknown else start + 4 + length + size


def _library() -> Any:
    return optional_library("av", "video", "Video")
