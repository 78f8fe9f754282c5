"""The decoders of images and masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from packer import media
from packer.media.image import decode as image_decoding
from packer.media.image import raw
from readers.batches.collate import collate
from readers.batches.decoders.base import FieldDecoder, contiguous_tensor
from readers.batches.options import Transform
from readers.compound.views import Views
from readers.images import Fused


class PilDecoder(FieldDecoder):
    """Gives an image or a mask as a Pillow image."""

    def decode(self, data: bytes) -> Any:
        return image_decoding.to_pil(data, self.options.mode, self.options.exif)


class TensorImageDecoder(FieldDecoder):
    """Gives an image as a `[C, H, W]` tensor. Without a transform, it fills one array per batch."""

    accepts_matrix = gives_tensors = True

    def decode(self, data: bytes) -> torch.Tensor:
        return contiguous_tensor(self.kind.decode(data, self.options).transpose(2, 0, 1))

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
        return contiguous_tensor(values) if isinstance(values, np.ndarray) else collate(values)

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


class FusedImageDecoder(FieldDecoder):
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


class ViewsDecoder(FieldDecoder):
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


class MaskDecoder(FieldDecoder):
    """Gives torchvision's `Mask`: ids as `[H, W]`, or colours as `[C, H, W]`."""

    def __init__(self, options: media.DecodeOptions, transform: Transform | None) -> None:
        super().__init__(media.MASK, options, transform)
        from torchvision.tv_tensors import Mask  # here, since torchvision takes seconds to import

        self._mask_type = Mask

    def decode(self, data: bytes) -> Any:
        ids = self.kind.decode(data, self.options)
        if ids.dtype.kind == "u" and ids.itemsize == 2:  # torch can do little with uint16
            ids = ids.astype(np.int32)
        return self._mask_type(contiguous_tensor(ids))

    def collate(self, values: Any) -> Any:
        batch = collate(values)
        if torch.is_tensor(batch) and self.transform is None:
            return self._mask_type(batch)
        return batch


def images_to_mark(map_function: Transform | None, decoders: Sequence[FieldDecoder]) -> list[int]:
    """Return the positions of the images that a `map` must get as torchvision's `Image`.

    v2 transforms take only a sample's first plain tensor for an image, and none beside a `Video`.
    They would move the masks and boxes, and leave any other image as it was. Without a video, a
    `map` that is not fused still gets plain tensors, as the first release gave them.
    """
    kinds = [decoder.kind for decoder in decoders]
    images = [position for position, kind in enumerate(kinds) if kind is media.IMAGE]
    if map_function is None or not images:
        return []
    is_behind_a_tensor = any(kind.stacks and kind is not media.MASK for kind in kinds[: images[-1]])
    if media.VIDEO in kinds or (is_behind_a_tensor and isinstance(map_function, Fused)):
        return images
    return []


def marked_as_image(value: Any) -> Any:
    """Return a plain `[C, H, W]` tensor as torchvision's `Image`, and anything else as it is."""
    from torchvision.tv_tensors import Image  # here, since torchvision takes seconds to import

    return Image(value) if type(value) is torch.Tensor and value.ndim == 3 else value
