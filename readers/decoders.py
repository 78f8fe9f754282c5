"""Turn one field's bytes into what the user asked for, singly or as a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from packer import decode, raw
from packer.errors import UsageError
from packer.options import choose
from packer.snapshot import Field
from readers.fuse import Fused

Transform = Callable[[Any], Any]
PerField = str | Mapping[str, str] | None


class Decoder:
    """Hands bytes on as they are."""

    finish: Transform | None = None  # the work that `many` leaves to be done on its result

    def __init__(self, transform: Transform | None) -> None:
        self._transform = transform

    def decode(self, data: bytes) -> Any:
        return data

    def one(self, data: bytes) -> Any:
        value = self.decode(data)
        return value if self._transform is None else self._transform(value)

    def many(self, column: list[bytes]) -> Any:
        if type(self) is Decoder and self._transform is None:
            return column
        return collate(list(map(self.one, column)))


class _Pil(Decoder):
    def __init__(self, transform: Transform | None, mode: str, exif: bool) -> None:
        super().__init__(transform)
        self._mode, self._exif = mode, exif

    def decode(self, data: bytes) -> Any:
        return decode.to_pil(data, self._mode, self._exif)


class _Tensor(_Pil):
    def decode(self, data: bytes) -> torch.Tensor:
        return _tensor(decode.to_array(data, self._mode, self._exif).transpose(2, 0, 1))

    def many(self, column: list[bytes]) -> Any:
        if self._transform is not None:
            return super().many(column)
        if (stored := raw.stack(column, self._mode)) is not None:
            return _tensor(stored.transpose(0, 3, 1, 2))
        first = self.decode(column[0]).numpy()
        batch = np.empty((len(column), *first.shape), first.dtype)
        batch[0] = first
        slots = batch.transpose(0, 2, 3, 1)
        for i in range(1, len(column)):
            pixels = decode.to_array(column[i], self._mode, self._exif)
            if pixels.shape != slots.shape[1:] or pixels.dtype != batch.dtype:
                return super().many(column)
            slots[i] = pixels
        return torch.from_numpy(batch)


class _Fused(Decoder):
    def __init__(self, fused: Fused, mode: str, exif: bool) -> None:
        self._fused, self._mode, self._exif = fused, mode, exif
        self.finish = fused.finish

    def one(self, data: bytes) -> Any:
        return self._fused.finish(self._fused.load([data], self._mode, self._exif))[0]

    def many(self, column: list[bytes]) -> Any:
        return self._fused.load(column, self._mode, self._exif)


def decoder(
    field: Field, how: PerField, mode: PerField, exif: bool, transform: Transform | None
) -> Decoder:
    from PIL import Image

    chosen, colours = _for(field, how) or "auto", _for(field, mode) or "RGB"
    choose("decode", chosen, "auto", "pil", "tensor", "bytes")
    choose("mode", colours, "unchanged", *Image.MODES)
    if field.kind != "image" or chosen == "bytes":
        return Decoder(transform)
    if chosen == "tensor" or (chosen == "auto" and transform is None):
        return _Tensor(transform, colours, exif)
    if isinstance(transform, Fused):
        return _Fused(transform, colours, exif)
    return _Pil(transform, colours, exif)


def collate(values: list[Any]) -> Any:
    """torch's `default_collate`, with a way out where it fails."""
    try:
        return default_collate(values)
    except (RuntimeError, TypeError) as error:
        if "equal size" in str(error) or "resize storage" in str(error):
            problem = f"they differ in size ({error}). Resize or crop them with transform="
        elif "PIL" in str(error):
            problem = "they are PIL images. End the transform with ToTensor or ToImage"
        else:
            raise
        raise UsageError(f"Cannot batch these samples: {problem}, or give a collate_fn.") from None


def _tensor(pixels: np.ndarray) -> torch.Tensor:
    """With plain strides. A single channel would otherwise pass for channels-last."""
    native = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
    return torch.from_numpy(native.reshape(-1).reshape(pixels.shape))


def _for(field: Field, setting: PerField) -> str | None:
    return setting.get(field.name) if isinstance(setting, Mapping) else setting
