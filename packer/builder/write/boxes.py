"""Checks that the boxes of each new image were drawn on an image of its shape."""

from __future__ import annotations

from packer.base.errors import BadSample
from packer.media.image.origin import noted_shape, shape_of
from packer.pack import index, labels
from packer.pack.boxes import frame_of, size_tells_frame


def remark_on_boxes(image: bytes, metadata: bytes) -> str | None:
    """Say why a sample's boxes may miss their objects, given its source file."""
    (label,) = labels.targets_in(index.parse_metadata([metadata]))
    if not label or not label["boxes"]:
        return None
    try:
        source = noted_shape(image) or shape_of(image)
    except BadSample:  # only under `--check none`
        return None
    frame = frame_of(label, source)
    height, width = source.upright_size if frame.is_upright else source.stored_size
    if frame.size != (height, width):
        return (
            f"it is {width} x {height}, but its annotations say {frame.size[1]} x {frame.size[0]}. "
            "Its boxes are scaled to fit it; if they need no scaling, correct the size there"
        )
    is_settled = "frame" in label or ("size" in label and size_tells_frame(frame.size, source))
    if source.orientation != 1 and not is_settled:
        return (
            "an EXIF orientation turns it, and its boxes are taken to lie on the upright image. "
            "Settle that with --boxes-on upright or --boxes-on stored"
        )
    return None
