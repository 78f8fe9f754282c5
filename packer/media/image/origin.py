"""The size and the EXIF orientation that an image had in the source, before any image option.

Boxes are stored as they were published, so placing them on a shrunk or turned image needs both.
The build writes them into the re-encoded file as a short *note*. So they follow the stored bytes
through relabelling, moves and conversions, and no source image has to be read again.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple

import simplejpeg

from packer.media.image import KIND, decode

_NOTE = re.compile(
    rb"packer: the source was ([1-9][0-9]{0,8})x([1-9][0-9]{0,8}), orientation ([1-8])"
)
_NOTE_REACH = 96  # it lies within so many bytes of a JPEG's start, or of another file's end
_COMMENT_MARKER = b"\xff\xfe"


class ImageShape(NamedTuple):
    """An image's size once it is upright, and the EXIF orientation that makes it so."""

    height: int
    width: int
    orientation: int = 1
    always_upright: bool = False  # Pillow turns a TIFF whether or not it is asked to

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def stored_size(self) -> tuple[int, int]:
        """The height and the width of the pixels as the file holds them."""
        return (self.width, self.height) if self.orientation > 4 else self.upright_size


def shape_of(data: bytes) -> ImageShape:
    """Return the shape of an encoded image, from its header. Raise `BadSample` if it has none."""
    if data.startswith(decode.JPEG_MAGIC) and decode.orientation(data) == 1:
        with suppress(ValueError, KeyError):  # Pillow is slower, but knows more
            return ImageShape(*simplejpeg.decode_jpeg_header(data)[:2])
    width, height, encoding, orientation = KIND.header(data)
    return ImageShape(height, width, orientation, encoding.startswith("TIFF"))


def noted_shape(data: bytes) -> ImageShape | None:
    """Return the source's shape if a build has changed this image's, and otherwise None."""
    is_jpeg = data.startswith(decode.JPEG_MAGIC)
    note = _NOTE.search(data[:_NOTE_REACH] if is_jpeg else data[-_NOTE_REACH:])
    return ImageShape(int(note[2]), int(note[1]), int(note[3])) if note else None


def with_note(recoded: bytes, source: bytes) -> bytes:
    """Return what the image options made of `source`, with a note if they changed its shape."""
    shape = noted_shape(source) or shape_of(source)
    if recoded is source or noted_shape(recoded) or shape_of(recoded)[:3] == shape[:3]:
        return recoded
    note = b"packer: the source was %dx%d, orientation %d" % (
        shape.width,
        shape.height,
        shape.orientation,
    )
    if not recoded.startswith(decode.JPEG_MAGIC):
        return recoded + b"\n" + note  # decoders stop at the end of the pixels
    after_jfif = 4 + int.from_bytes(recoded[4:6], "big")
    comment = _COMMENT_MARKER + (len(note) + 2).to_bytes(2, "big") + note
    return recoded[:after_jfif] + comment + recoded[after_jfif:]
