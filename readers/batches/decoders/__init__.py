"""Turns the bytes of one field into the values that the user asked for.

A field's `Kind` decodes it as far as NumPy, and a `FieldDecoder` does the rest. This module
chooses the decoder for each field.

- `base` has the decoder that serves any kind.
- `images` and `video` have those of the kinds that need more from torch or torchvision.
- `labels` does the same work for a sample's label.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from packer import media
from packer.base.errors import UsageError, require_choice
from packer.pack.snapshot import Field
from readers.batches.decoders.base import FieldDecoder
from readers.batches.decoders.images import (
    FusedImageDecoder,
    MaskDecoder,
    PilDecoder,
    TensorImageDecoder,
    ViewsDecoder,
)
from readers.batches.decoders.video import VideoDecoder, require_videos_for_clips
from readers.batches.options import PerField, Transform, setting_for
from readers.compound.clips import Clips
from readers.compound.views import Views
from readers.images import Fused
from readers.images.pixel_batch import SampleType

if TYPE_CHECKING:
    from readers.compound.joint import JointTransform

# The kinds that v2's transforms leave alone, if such a field comes after the sample's image.
_LEFT_ALONE = (media.TEXT, media.JSON, media.FILE, media.ARRAY, media.AUDIO)


def field_decoder(
    field: Field,
    decode: PerField,
    mode: PerField,
    options: media.DecodeOptions,
    transform: Transform | None,
) -> FieldDecoder:
    """Return the decoder for a field, given the user's `decode` and `mode`.

    `options` are those that hold for every field, so they lack the mode.
    """
    from PIL import Image

    decode_as = setting_for(field, decode)
    if decode_as is False:  # as in Hugging Face datasets
        raise UsageError('decode cannot be False. For the stored bytes, pass decode="bytes".')
    clips = decode_as if isinstance(decode_as, Clips) else None
    decode_as = "auto" if decode_as is None or clips else decode_as
    options = replace(options, mode=setting_for(field, mode) or field.mode)
    require_choice("decode", decode_as, "auto", "pil", "tensor", "bytes")
    require_choice("mode", options.mode, "unchanged", *Image.MODES)
    kind = media.FILE if decode_as == "bytes" else media.kind_named(field.kind)
    kind.require_libraries()

    if kind is media.VIDEO:
        return VideoDecoder(options, transform, clips)
    if kind is media.MASK:
        # One mode for the whole sample is meant for its images. It would turn ids into colours.
        by_field = mode if isinstance(mode, Mapping) else {}
        options = replace(options, mode=by_field.get(field.name, "unchanged"))
        if decode_as == "pil":
            return PilDecoder(kind, options, transform)
        return MaskDecoder(options, transform)
    if kind is media.IMAGE:
        if decode_as == "tensor" or (decode_as == "auto" and transform is None):
            return TensorImageDecoder(kind, options, transform)
        if isinstance(transform, Fused):
            return FusedImageDecoder(options, transform)
        if isinstance(transform, Views):
            return ViewsDecoder(options, transform)
        return PilDecoder(kind, options, transform)
    return FieldDecoder(kind, options, transform)


def joint_transform(
    fused: Fused,
    decoders: Sequence[FieldDecoder],
    keys: Sequence[str | int],
    target: str | int | None = None,
) -> JointTransform | None:
    """Return the fast form of `map=fuse(...)`, which decodes each sample's image itself.

    `keys` are where a sample has each field, and `target` is where it has its boxes, if any.

    Apart from masks, the first field must be the image, and the later ones must be of kinds that
    v2 leaves alone. Otherwise this returns None, and the map runs as it was written.
    """
    masks = [key for key, decoder in zip(keys, decoders) if isinstance(decoder, MaskDecoder)]
    others = [(key, decoder) for key, decoder in zip(keys, decoders) if key not in masks]
    if not others or any(decoder.transform is not None for decoder in decoders):
        return None
    (key, image), *rest = others
    if image.kind is not media.IMAGE or any(its.kind not in _LEFT_ALONE for _, its in rest):
        return None
    from readers.compound.joint import JointTransform  # it imports torchvision
    from readers.compound.joint.layout import JointLayout

    sample_type = SampleType.PIL if isinstance(image, PilDecoder) else SampleType.TENSOR
    layout = JointLayout(key, tuple(masks), target)
    return JointTransform(
        fused, layout, sample_type, image.decode, image.options.mode, image.options.exif
    )


def with_pil_images(decode: PerField, fields: tuple[Field, ...]) -> PerField:
    """Return the user's `decode`, changed so that an image is PIL unless it says otherwise."""
    images = [field.name for field in fields if media.kind_named(field.kind) is media.IMAGE]
    if isinstance(decode, Clips) and images:
        require_videos_for_clips(decode, fields, "the pack")  # the dict below would pass this
        videos = [field.name for field in fields if media.kind_named(field.kind) is media.VIDEO]
        decode = dict.fromkeys(videos, decode)
    if not isinstance(decode, Mapping) and decode not in (None, "auto"):
        return decode
    given = decode if isinstance(decode, Mapping) else {}
    return dict.fromkeys(images, "pil") | {
        name: how for name, how in given.items() if how != "auto"
    }
