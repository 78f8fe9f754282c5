"""Turns stored labels into what a loss function takes. `packer.pack.labels` has read them.

Boxes pass through unchanged. They need their image, so `readers.compound.detection` places them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from packer.pack.labels import multi_hot
from readers.batches.collate import Target, collate
from readers.batches.options import Transform

LabelColumn = np.ndarray | list[Any]  # a batch's labels; an array holds int64 class ids


class LabelDecoder:
    """Decodes and collates the labels of one source, as a `FieldDecoder` does a field."""

    def __init__(self, label_type: str | None, class_count: int) -> None:
        self._label_type = label_type
        self._class_count = class_count

    def decode(self, stored: LabelColumn) -> list[Any]:
        """Return each sample's label, before `target_transform`."""
        if isinstance(stored, np.ndarray):
            class_ids: list[int] = stored.tolist()
            return class_ids
        if self._label_type == "multi":
            return list(map(torch.from_numpy, multi_hot(stored, self._class_count)))
        if self._label_type == "float":
            return [torch.tensor(x) if isinstance(x, list) else Target(x) for x in stored]
        return stored

    def decode_column(self, stored: LabelColumn, transform: Transform | None) -> LabelColumn:
        """Return a batch's transformed labels. Without a transform, an array stays an array."""
        if transform is not None:
            return list(map(transform, self.decode(stored)))
        return stored if isinstance(stored, np.ndarray) else self.decode(stored)

    def collate(self, column: LabelColumn) -> Any:
        """Make a batch of what `decode_column` returned."""
        return torch.from_numpy(column) if isinstance(column, np.ndarray) else collate(column)
