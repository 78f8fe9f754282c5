"""Turn one field's bytes into what the user asked for, singly or as a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from packer import media
from packer.base import limits
from packer.base.errors import UsageError, require_choice
from packer.base.limits import Limits
from packer.media.image import decode, raw
from packer.media.text import decode_text
from packer.pack.snapshot import Field
from readers.images import Fused

Transform = Callable[[Any], Any]
PerField = str | Mapping[str, str] | None


class Target(float):
    """A numeric label. Its batches are float32, like a model's output, under any loader."""


default_collate_fn_map[Target] = lambda batch, **_: torch.tensor(batch, dtype=torch.float32)


class Decoder:
    """Hands bytes on as they are."""

    finish: Transform | None = None  # the work that `many` leaves to be done on its result
    stacks = False  # whether untransformed values become one tensor, or stay a list
    takes_even = False  # whether `many` takes a `raw.FileMatrix` for a list

    def __init__(self, transform: Transform | None) -> None:
        self._transform = transform

    @property
    def idle(self) -> bool:
        """Whether `one` returns its argument."""
        return type(self) is Decoder and self._transform is None

    def decode(self, data: bytes) -> Any:
        return data

    def one(self, data: bytes) -> Any:
        value = self.decode(data)
        return value if self._transform is None else self._transform(value)

    def many(self, column: list[bytes]) -> Any:
        return column if self.idle else self.join(list(map(self.one, column)))

    def join(self, found: list[Any]) -> Any:
        """Make a batch of the results of `one`."""
        return collate(found) if self.stacks or self._transform is not None else found


class _Text(Decoder):
    def decode(self, data: bytes) -> str:
        return decode_text(data)[0]


class _Json(Decoder):
    def decode(self, data: bytes) -> Any:
        return media.JSON.decode(data, media.DecodeOptions())


class _Array(Decoder):
    stacks = True

    def __init__(self, transform: Transform | None, limit: int) -> None:
        super().__init__(transform)
        self._options = media.DecodeOptions(Limits(max_file_size=limit))

    def decode(self, data: bytes) -> Any:
        found = media.ARRAY.decode(data, self._options)
        if isinstance(found, dict):
            return {name: _numbers(array) for name, array in found.items()}
        return _numbers(found)


class _Audio(_Array):
    def __init__(self, transform: Transform | None, limit: int, rate: int | None) -> None:
        super().__init__(transform, limit)
        self._options = media.DecodeOptions(Limits(max_file_size=limit), sample_rate=rate)

    def decode(self, data: bytes) -> torch.Tensor:
        return torch.from_numpy(media.AUDIO.decode(data, self._options))


class _Mask(Decoder):
    """Ids as `[H, W]`, or colours as `[C, H, W]`."""

    stacks = True

    def __init__(self, transform: Transform | None, mode: str, exif: bool) -> None:
        super().__init__(transform)
        self._mode, self._exif = mode, exif
        from torchvision.tv_tensors import Mask  # here, since torchvision takes seconds to import

        self._wrap = Mask

    def decode(self, data: bytes) -> Any:
        ids = media.MASK.decode(data, media.DecodeOptions(mode=self._mode, exif=self._exif))
        if ids.dtype.kind == "u" and ids.itemsize == 2:  # torch can do little with uint16
            ids = ids.astype(np.int32)
        return self._wrap(_tensor(ids))

    def join(self, found: list[Any]) -> Any:
        batch = collate(found)
        return self._wrap(batch) if torch.is_tensor(batch) and self._transform is None else batch


class _Pil(Decoder):
    stacks = True

    def __init__(self, transform: Transform | None, mode: str, exif: bool) -> None:
        super().__init__(transform)
        self._mode, self._exif = mode, exif

    def decode(self, data: bytes) -> Any:
        return decode.to_pil(data, self._mode, self._exif)


class _Tensor(_Pil):
    takes_even = True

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
    stacks = takes_even = True

    def __init__(self, fused: Fused, mode: str, exif: bool) -> None:
        self._fused, self._mode, self._exif = fused, mode, exif
        self.finish = fused.finish

    def one(self, data: bytes) -> Any:
        return self._fused.finish(self._fused.load([data], self._mode, self._exif))[0]

    def many(self, column: list[bytes]) -> Any:
        return self._fused.load(column, self._mode, self._exif)


def decoder(
    field: Field,
    how: PerField,
    mode: PerField,
    exif: bool,
    transform: Transform | None,
    sample_rate: int | None = None,
    limit: int = limits.MAX_FILE_SIZE,
) -> Decoder:
    from PIL import Image

    chosen, colours = _for(field, how) or "auto", _for(field, mode) or field.mode
    require_choice("decode", chosen, "auto", "pil", "tensor", "bytes")
    require_choice("mode", colours, "unchanged", *Image.MODES)
    kind = "file" if chosen == "bytes" else field.kind
    if kind == "mask":
        # One mode for the whole sample is meant for its images. It would turn ids into colours.
        colours = mode.get(field.name, "unchanged") if isinstance(mode, Mapping) else "unchanged"
        return (_Pil if chosen == "pil" else _Mask)(transform, colours, exif)
    if kind == "audio":
        media.AUDIO.require_libraries()
        return _Audio(transform, limit, sample_rate)
    if kind == "array":
        return _Array(transform, limit)
    if kind != "image":
        return {"text": _Text, "json": _Json}.get(kind, Decoder)(transform)
    if chosen == "tensor" or (chosen == "auto" and transform is None):
        return _Tensor(transform, colours, exif)
    if isinstance(transform, Fused):
        return _Fused(transform, colours, exif)
    return _Pil(transform, colours, exif)


def collate(items: list[Any]) -> Any:
    """torch's `default_collate`, with a way out where it fails. Values with gaps stay a list."""
    first = items[0]
    if any(item is None for item in items) or _is_untensorable(first):
        return items
    if type(first) is dict and all(type(i) is dict and i.keys() == first.keys() for i in items):
        return {name: collate([item[name] for item in items]) for name in first}
    if type(first) is tuple and all(type(i) is tuple and len(i) == len(first) for i in items):
        return [collate(list(column)) for column in zip(*items)]
    try:
        return default_collate(items)
    except (RuntimeError, TypeError, LookupError) as error:
        if len(kinds := sorted({type(item).__name__ for item in items})) > 1:
            problem = f"some are {kinds[0]} and some {kinds[1]}. Make them alike with map="
        elif "equal size" in str(error) or "resize storage" in str(error):
            problem = (
                f"they differ in size ({error}). Resize or crop them with transform=, "
                "pad them with collate_fn=readers.pad_collate"
            )
        elif "PIL" in str(error):
            problem = "they are PIL images. End the transform with ToTensor or ToImage"
        else:
            raise
        raise UsageError(f"Cannot batch these samples: {problem}, or give a collate_fn.") from None


def _is_untensorable(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "biufc"


def _numbers(array: np.ndarray) -> Any:
    """A tensor, unless torch lacks the dtype, as for strings, dates and records."""
    try:
        return torch.from_numpy(array)
    except TypeError:
        return array


def _tensor(pixels: np.ndarray) -> torch.Tensor:
    """With plain strides. A single channel would otherwise pass for channels-last."""
    native = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))
    return torch.from_numpy(native.reshape(-1).reshape(pixels.shape))


def _for(field: Field, setting: PerField) -> str | None:
    return setting.get(field.name) if isinstance(setting, Mapping) else setting
