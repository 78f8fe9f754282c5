"""Turns the bytes of one field into the values that the user asked for.

A field's `Kind` decodes it as far as NumPy, and `FieldDecoder` does the rest for any kind. Only
images, masks and videos need more on the side of torch, and only `field_decoder` knows so.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from packer import media
from packer.base.errors import UsageError, require_choice
from packer.media import video
from packer.media.image import decode as image_decoding
from packer.media.image import raw
from packer.pack.snapshot import Field
from readers.batches.collate import collate
from readers.compound.clips import Clips, ClipTransform
from readers.compound.views import Views
from readers.images import Fused
from readers.images.pixel_batch import SampleType

if TYPE_CHECKING:
    from readers.compound.joint import JointTransform

Transform = Callable[[Any], Any]
# One setting for all fields, or settings by name.
PerField = str | Clips | Mapping[str, Any] | None

# What v2's transforms leave alone when it follows an image in a sample.
_LEFT_ALONE = (media.TEXT, media.JSON, media.FILE, media.ARRAY, media.AUDIO)


class FieldDecoder:
    """Decodes one field with its kind, applies the field's transform, and collates the results."""

    accepts_matrix = False  # whether `decode_column` takes a `raw.FileMatrix` in place of a list
    gives_tensors = False  # whether an image is a tensor before its transform, and not PIL
    decodes_crops = False  # whether it gains from a JPEG's entry points
    fixed_length: int | None = None  # of every value, whatever the index says of its file
    is_random = False  # whether decoding itself draws random numbers
    # What `decode_column`'s result still needs, unless it is a list. It also takes a seed.
    finish: Callable[[Any, int | None], Any] | None = None
    finish_draws = False  # whether it uses that seed

    def __init__(
        self, kind: media.Kind, options: media.DecodeOptions, transform: Transform | None
    ) -> None:
        self.kind = kind
        self.options = options
        self.transform = transform
        self.keeps_bytes = kind is media.FILE and transform is None  # so there is nothing to do

    def decode(self, data: bytes) -> Any:
        """Return one file's value before the transform, or raise `BadSample`."""
        value = self.kind.decode(data, self.options)
        if not self.kind.stacks:
            return value
        if isinstance(value, dict):
            return {name: _tensor_if_possible(array) for name, array in value.items()}
        return _tensor_if_possible(value)

    def decode_and_transform(self, data: bytes) -> Any:
        """Return one file's value as a sample holds it."""
        value = self.decode(data)
        return value if self.transform is None else self.transform(value)

    def decode_column(self, files: list[bytes]) -> Any:
        """Decode and transform a batch's files, which have no gaps, for `collate`.

        The result is a list of values, or one array where that is faster.
        """
        return list(map(self.decode_and_transform, files))

    def collate(self, values: Any) -> Any:
        """Make a batch of a list of values, or of what `decode_column` returned."""
        if self.kind.stacks or self.transform is not None:
            return collate(values)
        return values


class _MaskDecoder(FieldDecoder):
    """Gives torchvision's `Mask`: ids as `[H, W]`, or colours as `[C, H, W]`."""

    def __init__(self, options: media.DecodeOptions, transform: Transform | None) -> None:
        super().__init__(media.MASK, options, transform)
        from torchvision.tv_tensors import Mask  # here, since torchvision takes seconds to import

        self._mask_type = Mask

    def decode(self, data: bytes) -> Any:
        ids = self.kind.decode(data, self.options)
        if ids.dtype.kind == "u" and ids.itemsize == 2:  # torch can do little with uint16
            ids = ids.astype(np.int32)
        return self._mask_type(_contiguous_tensor(ids))

    def collate(self, values: Any) -> Any:
        batch = collate(values)
        if torch.is_tensor(batch) and self.transform is None:
            return self._mask_type(batch)
        return batch


class _PilDecoder(FieldDecoder):
    """Gives an image or a mask as a Pillow image."""

    def decode(self, data: bytes) -> Any:
        return image_decoding.to_pil(data, self.options.mode, self.options.exif)


class _TensorImageDecoder(FieldDecoder):
    """Gives an image as a `[C, H, W]` tensor. Without a transform, it fills one array per batch."""

    accepts_matrix = gives_tensors = True

    def decode(self, data: bytes) -> torch.Tensor:
        return _contiguous_tensor(self.kind.decode(data, self.options).transpose(2, 0, 1))

    def decode_column(self, files: list[bytes]) -> Any:
        if self.transform is None:
            stored_pixels = raw.stack(files, self.options.mode)
            if stored_pixels is not None:
                return stored_pixels.transpose(0, 3, 1, 2)  # a view, which `collate` copies
            batch = self._decode_into_one_array(files)
            if batch is not None:
                return batch
        return super().decode_column(files)

    def collate(self, values: Any) -> Any:
        return _contiguous_tensor(values) if isinstance(values, np.ndarray) else collate(values)

    def _decode_into_one_array(self, files: list[bytes]) -> np.ndarray | None:
        """Return `[N, C, H, W]` pixels, or None if the images differ in shape or dtype."""
        decode, options = self.kind.decode, self.options
        first = self.decode(files[0]).numpy()
        batch = np.empty((len(files), *first.shape), first.dtype)
        batch[0] = first
        channels_last = batch.transpose(0, 2, 3, 1)
        shape, dtype = channels_last.shape[1:], batch.dtype
        for i in range(1, len(files)):
            pixels = decode(files[i], options)
            if pixels.shape != shape or pixels.dtype != dtype:
                return None
            channels_last[i] = pixels
        return batch


class _FusedImageDecoder(FieldDecoder):
    """Leaves decoding to the result of `readers.fuse`, which decodes only what it needs."""

    accepts_matrix = decodes_crops = True

    def __init__(self, options: media.DecodeOptions, fused: Fused) -> None:
        super().__init__(media.IMAGE, options, fused)
        self._fused = fused
        self.finish, self.finish_draws = fused.finish, fused.finish_draws

    def decode_and_transform(self, data: bytes) -> Any:
        return self._fused.finish(self.decode_column([data]))[0]

    def decode_column(self, files: list[bytes]) -> Any:
        return self._fused.load(files, self.options.mode, self.options.exif)

    def collate(self, values: Any) -> Any:
        return values if isinstance(values, torch.Tensor) else collate(values)


class _ViewsDecoder(FieldDecoder):
    """Leaves decoding to the result of `readers.views`, which decodes once for all views."""

    accepts_matrix = decodes_crops = True

    def __init__(self, options: media.DecodeOptions, views: Views) -> None:
        super().__init__(media.IMAGE, options, views)
        self._views = views
        self.finish, self.finish_draws = views.finish, views.finish_draws

    def decode_and_transform(self, data: bytes) -> Any:
        loaded = self.decode_column([data])
        if isinstance(loaded, list):
            return loaded[0]
        return [batch[0] for batch in self._views.finish(loaded)]

    def decode_column(self, files: list[bytes]) -> Any:
        return self._views.load(files, self.options.mode, self.options.exif)

    def collate(self, values: Any) -> Any:
        return collate(values) if isinstance(values, list) else list(values)


class _VideoDecoder(FieldDecoder):
    """Gives torchvision's `Video` as `[T, C, H, W]`: a clip, or else all frames."""

    def __init__(
        self, options: media.DecodeOptions, transform: Transform | None, clips: Clips | None
    ) -> None:
        super().__init__(media.VIDEO, options, transform)
        require_choice("A video's mode", options.mode, *video.PIXEL_FORMATS)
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
        return video.read_frames(data, choose, self.options)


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

    decode_as = _setting_for(field, decode)
    if decode_as is False:  # as in Hugging Face datasets
        raise UsageError('decode cannot be False. For the stored bytes, pass decode="bytes".')
    clips = decode_as if isinstance(decode_as, Clips) else None
    decode_as = "auto" if decode_as is None or clips else decode_as
    options = replace(options, mode=_setting_for(field, mode) or field.mode)
    require_choice("decode", decode_as, "auto", "pil", "tensor", "bytes")
    require_choice("mode", options.mode, "unchanged", *Image.MODES)
    kind = media.FILE if decode_as == "bytes" else media.kind_named(field.kind)
    kind.require_libraries()

    if kind is media.VIDEO:
        return _VideoDecoder(options, transform, clips)
    if kind is media.MASK:
        # One mode for the whole sample is meant for its images. It would turn ids into colours.
        by_field = mode if isinstance(mode, Mapping) else {}
        options = replace(options, mode=by_field.get(field.name, "unchanged"))
        if decode_as == "pil":
            return _PilDecoder(kind, options, transform)
        return _MaskDecoder(options, transform)
    if kind is media.IMAGE:
        if decode_as == "tensor" or (decode_as == "auto" and transform is None):
            return _TensorImageDecoder(kind, options, transform)
        if isinstance(transform, Fused):
            return _FusedImageDecoder(options, transform)
        if isinstance(transform, Views):
            return _ViewsDecoder(options, transform)
        return _PilDecoder(kind, options, transform)
    return FieldDecoder(kind, options, transform)


def require_videos_for_clips(decode: PerField, fields: Sequence[Field], source_name: str) -> None:
    """Raise a `UsageError` if `decode` asks for clips that the fields to be read cannot give."""
    asked = [field for field in fields if isinstance(_setting_for(field, decode), Clips)]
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


def joint_transform(
    fused: Fused,
    decoders: Sequence[FieldDecoder],
    keys: Sequence[str | int],
    target: str | int | None = None,
) -> JointTransform | None:
    """Return a fused `map` in the form that decodes a sample's image itself, if it has one.

    `keys` are where a sample has each field. The first field but for masks must be the image, and
    the later ones must be of kinds that v2 leaves alone. Otherwise the map runs as it was written.
    `target` is where a detection sample has its boxes.
    """
    masks = [key for key, decoder in zip(keys, decoders) if isinstance(decoder, _MaskDecoder)]
    others = [(key, decoder) for key, decoder in zip(keys, decoders) if key not in masks]
    if not others or any(decoder.transform is not None for decoder in decoders):
        return None
    (key, image), *rest = others
    if image.kind is not media.IMAGE or any(its.kind not in _LEFT_ALONE for _, its in rest):
        return None
    from readers.compound.joint import JointLayout, JointTransform  # it imports torchvision

    sample_type = SampleType.PIL if isinstance(image, _PilDecoder) else SampleType.TENSOR
    layout = JointLayout(key, tuple(masks), target)
    return JointTransform(
        fused, layout, sample_type, image.decode, image.options.mode, image.options.exif
    )


def with_pil_images(decode: PerField, fields: tuple[Field, ...]) -> PerField:
    """Return the user's `decode`, changed so that an image is PIL unless it says otherwise."""
    images = [field.name for field in fields if media.kind_named(field.kind) is media.IMAGE]
    if isinstance(decode, Clips) and images:
        require_videos_for_clips(decode, fields, "the pack")  # which the dict would escape
        videos = [field.name for field in fields if media.kind_named(field.kind) is media.VIDEO]
        decode = dict.fromkeys(videos, decode)
    if not isinstance(decode, Mapping) and decode not in (None, "auto"):
        return decode
    given = decode if isinstance(decode, Mapping) else {}
    return dict.fromkeys(images, "pil") | {
        name: how for name, how in given.items() if how != "auto"
    }


def _setting_for(field: Field, setting: PerField) -> Any:
    return setting.get(field.name) if isinstance(setting, Mapping) else setting


def _tensor_if_possible(value: Any) -> Any:
    """Return an array as a tensor, unless torch lacks its dtype, as for strings and dates."""
    if not isinstance(value, np.ndarray):
        return value
    if not value.flags.writeable:  # such as a view of the file's bytes
        value = value.copy()
    try:
        return torch.from_numpy(value)
    except TypeError:
        return value
    except ValueError:  # negative strides, or a foreign byte order
        return _contiguous_tensor(value)


def _contiguous_tensor(array: np.ndarray) -> torch.Tensor:
    """Return a tensor with plain strides. A single channel would else pass for channels-last."""
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return torch.from_numpy(native.reshape(-1).reshape(array.shape))
