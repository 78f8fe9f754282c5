"""`FieldDecoder`, which serves every kind of field that needs nothing special from torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from packer import media
from readers.batches.collate import collate
from readers.batches.options import Transform


class FieldDecoder:
    """Decodes one field with its kind, applies the field's transform, and collates the results."""

    accepts_matrix = False  # whether `decode_column` takes a `raw.FileMatrix` in place of a list
    gives_tensors = False  # whether an image is a tensor before its transform, and not PIL
    decodes_crops = False  # whether it gains from a JPEG's entry points
    fixed_length: int | None = None  # of every value, whatever the index says of its file
    is_random = False  # whether decoding itself draws random numbers
    # The last conversions of a fused transform, which run once the batch is on its device. They
    # take what `decode_column` returned, and a seed. A list is finished already.
    finish: Callable[[Any, int | None], Any] | None = None
    finish_draws = False  # whether `finish` uses its seed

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
        """Decode and transform this field of a whole batch, in which no sample lacks it.

        The result is a list of values, or one array where that is faster.
        """
        return list(map(self.decode_and_transform, files))

    def collate(self, values: Any) -> Any:
        """Make a batch of a list of values, or of what `decode_column` returned."""
        if self.kind.stacks or self.transform is not None:
            return collate(values)
        return values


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
        return contiguous_tensor(value)


def contiguous_tensor(array: np.ndarray) -> torch.Tensor:
    """Return a tensor with plain strides. A single channel would else pass for channels-last."""
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return torch.from_numpy(native.reshape(-1).reshape(array.shape))
