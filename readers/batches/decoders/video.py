"""The decoder of videos, and the check of `decode=readers.clips(...)`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from packer import media
from packer.base.errors import UsageError, require_choice
from packer.media.video.decode import PIXEL_FORMATS, read_frames
from packer.pack.snapshot import Field
from readers.batches.decoders.base import FieldDecoder
from readers.batches.options import PerField, Transform, setting_for
from readers.compound.clips import Clips, ClipTransform


class VideoDecoder(FieldDecoder):
    """Gives torchvision's `Video` as `[T, C, H, W]`: a clip, or else all frames."""

    def __init__(
        self, options: media.DecodeOptions, transform: Transform | None, clips: Clips | None
    ) -> None:
        super().__init__(media.VIDEO, options, transform)
        require_choice("A video's mode", options.mode, *PIXEL_FORMATS)
        self._clips = clips
        self._untransformed, self._transformed = ClipTransform(None), ClipTransform(transform)
        if clips is not None:
            self.fixed_length, self.is_random = clips.frames, clips.is_random

    def decode(self, data: bytes) -> Any:
        return self._untransformed(self._frames(data))

    def decode_and_transform(self, data: bytes) -> Any:
        return self._transformed(self._frames(data))

    def _frames(self, data: bytes) -> list[np.ndarray]:
        choose = range if self._clips is None else self._clips.draw()
        return read_frames(data, choose, self.options)


def require_videos_for_clips(decode: PerField, fields: Sequence[Field], source_name: str) -> None:
    """Raise a `UsageError` if `decode` asks for clips that the fields to be read cannot give."""
    asked = [field for field in fields if isinstance(setting_for(field, decode), Clips)]
    videos = [field.name for field in asked if media.kind_named(field.kind) is media.VIDEO]
    others = [field.name for field in asked if field.name not in videos]
    if others and (isinstance(decode, Mapping) or not videos):
        raise UsageError(
            f"decode= asks for clips, but the field {others[0]} of {source_name} is not of the "
            "kind video. Build the pack with a flag such as --kind mp4=video."
        )
    if isinstance(decode, Clips) and decode.is_random and len(videos) > 1:
        raise UsageError(
            f"The videos {' and '.join(videos)} would each get their own random start. If you want "
            "that, give decode= a dict by field. To keep them in step, give a fixed start."
        )
