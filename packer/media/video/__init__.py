"""The `video` kind: the frames of MP4, Matroska, AVI and similar files.

- `decode` reads frames with PyAV.
- `containers` finds files that are cut short.
"""

from __future__ import annotations

import numpy as np

from packer.base.errors import BadSample, PackerError
from packer.base.limits import Limits
from packer.base.system.shortages import Shortage
from packer.media import tiles
from packer.media.kind import DecodeOptions, Kind, Measurement
from packer.media.video.decode import open_video, pyav, read_frames

_PREVIEW_FRAMES = 4


class VideoKind(Kind):
    name = "video"
    joining_extensions = ("mp4", "m4v", "mov", "mkv", "webm", "avi", "mpg", "mpeg", "flv", "wmv")
    is_media = stacks = has_frames = True
    priority = 15
    length_title = "Frames"
    tiles_per_page = 100

    def require_libraries(self) -> None:
        pyav()

    def check(self, data: bytes, limits: Limits) -> Measurement:
        with open_video(data, limits) as video:
            return video.check()

    def measure(self, data: bytes, limits: Limits) -> Measurement:
        with open_video(data, limits) as video:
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
