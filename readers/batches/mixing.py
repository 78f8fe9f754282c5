"""What the batches of a mix need beyond those of one pack.

Each part makes its samples with the options of its own dataset. This checks that they can share a
batch, and merges the batches that the parts make of their own samples.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from packer import media
from packer.base.arrays import groups
from packer.base.errors import UsageError
from readers.batches.collate import CollatedBatch, collate
from readers.batches.options import SampleOptions, Transform, copy_options
from readers.batches.samples import SampleDecoder
from readers.images import Fused
from readers.selection.part import SelectionPart
from readers.selection.rows import SelectedRows
from readers.selection.selection import Selection


class CannotMerge(Exception):
    """A column of some part's batch is not one item for each sample, as after `FiveCrop`."""


def options_in_mix(
    selection: Selection, datasets: Sequence[SampleOptions], target_transform: Transform | None
) -> list[SampleOptions]:
    """Return the options of each dataset, with the mix's `target_transform` after its own."""
    options_by_part = []
    for number, (part, dataset) in enumerate(zip(selection.parts, datasets)):
        if dataset.target_transform is not None and selection.changes_labels_of(number):
            raise UsageError(
                f"The mix gives the classes of {part.name} other ids than its target_transform "
                "expects. Give target_transform= to mix() instead."
            )
        steps = [step for step in (dataset.target_transform, target_transform) if step is not None]
        both = partial(_apply_in_turn, steps) if steps else None
        options_by_part.append(copy_options(dataset, target_transform=both))
    return options_by_part


def _apply_in_turn(steps: list[Transform], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


class BatchMerger:
    """Merges one batch from each part of a mix into a batch in the samples' order.

    Making one checks that the parts' samples look alike.
    """

    def __init__(self, selection: Selection, decoders: Sequence[SampleDecoder]) -> None:
        _require_alike(selection.parts, decoders)
        _require_common_sample_rates(selection.parts, decoders)
        self._decoders = decoders
        self._as_dict = decoders[0].options.as_dict
        transforms = [decoder.options.transform for decoder in decoders]
        # A merged batch is finished as a whole, by the first part's decoder. So that can wait only
        # if the first part has such a step, and every other part needs the same.
        self._can_finish_later = decoders[0].field_decoders[0].finish is not None and all(
            transform is transforms[0] for transform in transforms
        )
        self._has_transform = any(transform is not None for transform in transforms)
        self._has_labels = selection.label_type is not None
        # If not, the mix is batched sample by sample. The two ways draw random numbers in
        # another order, so a change to this rule would change the augmentations of a seed.
        self.is_worthwhile = all(map(_gains_from_columns, selection.parts, decoders))

    def merge(
        self, rows: SelectedRows, batches: Mapping[int, CollatedBatch | None]
    ) -> CollatedBatch | None:
        """Merge the batch that each part made of its `rows`, or raise `CannotMerge`."""
        made = {part: batch for part, batch in batches.items() if batch is not None}
        if not made:
            return None
        unfinished = self._can_finish_later and all(batch.unfinished for batch in made.values())
        tables = [
            self._columns(batch.data if unfinished else self._decoders[part].finish(batch))
            for part, batch in made.items()
        ]
        names = list(tables[0])
        positions = dict(groups(rows.parts))
        kept = [  # fewer than a part's rows, if it skipped some
            positions[part][: len(table[names[0]])] for part, table in zip(made, tables)
        ]
        order = np.concatenate(kept).argsort()
        merged = {name: _merge_column([table[name] for table in tables], order) for name in names}
        seed = next(iter(made.values())).seed
        return CollatedBatch(merged if self._as_dict else list(merged.values()), unfinished, seed)

    def _columns(self, data: Any) -> dict[Any, Any]:
        """Return one part's batch as columns by name or position, each with an item per sample."""
        columns: dict[Any, Any] = data if self._as_dict else dict(enumerate(data))
        names = list(columns)
        for name, column in columns.items():
            is_transformed = self._has_transform and name == names[0]
            is_label = self._has_labels and name == names[-1]
            # A user's function may return a sequence for each sample, which collating turns into
            # a list with an item for each of its entries.
            may_be_list = not (is_transformed or is_label)
            if not (isinstance(column, torch.Tensor) or (may_be_list and isinstance(column, list))):
                raise CannotMerge
        return columns


def _gains_from_columns(part: SelectionPart, decoder: SampleDecoder) -> bool:
    """Return whether it pays for a part to make a batch of its own.

    It does not with a transform that is not fused, or with a field that decodes to any structure,
    as an `.npz` does. Those go one sample at a time anyway.
    """
    transform = decoder.options.transform
    if transform is not None and not isinstance(transform, Fused):
        return False
    for field in decoder.fields:
        kind = part.kind_of(field)
        is_one_array = isinstance(kind, media.ImageKind) or kind.has_sample_rate
        if kind.stacks and not is_one_array:
            return False
    return True


def _merge_column(columns: list[Any], order: np.ndarray) -> Any:
    """Join one column of several batches end to end, and put its items in this order."""
    all_tensors = all(isinstance(column, torch.Tensor) for column in columns)
    if all_tensors and len({column.shape[1:] for column in columns}) == 1:
        return torch.cat(columns)[torch.from_numpy(order)].as_subclass(type(columns[0]))
    items: list[Any] = []
    for column in columns:
        holds_numbers = isinstance(column, torch.Tensor) and column.ndim == 1
        items.extend(column.tolist() if holds_numbers else column)
    in_order = [items[i] for i in order.tolist()]
    return collate(in_order) if all_tensors else in_order


def _require_alike(parts: Sequence[SelectionPart], decoders: Sequence[SampleDecoder]) -> None:
    first = decoders[0]
    for part, decoder in zip(parts, decoders):
        if not _look_alike(first, decoder):
            raise UsageError(
                f"Mixed samples must look alike, but {parts[0].name} has the fields "
                f"{first.names} and as_dict={first.options.as_dict}, and {part.name} has "
                f"{decoder.names} and as_dict={decoder.options.as_dict}. Match them with fields= "
                "and as_dict=."
            )


def _look_alike(one: SampleDecoder, other: SampleDecoder) -> bool:
    if one.options.as_dict != other.options.as_dict:
        return False
    if one.names == other.names:
        return True
    # Tuples may have fields of other names, but the same names in another order are a mistake.
    reordered = sorted(one.names) == sorted(other.names)
    return not one.options.as_dict and len(one.names) == len(other.names) and not reordered


def _require_common_sample_rates(
    parts: Sequence[SelectionPart], decoders: Sequence[SampleDecoder]
) -> None:
    for position in range(len(decoders[0].names)):
        first_pack_at: dict[int, str] = {}  # by sample rate
        for part, decoder in zip(parts, decoders):
            for rate in decoder.sample_rates(position, part):
                first_pack_at.setdefault(rate, part.name)
        if len(first_pack_at) > 1:
            packs = " and ".join(f"{name} at {rate} Hz" for rate, name in first_pack_at.items())
            raise UsageError(
                f"The mix would have audio from {packs}. "
                f"Open each with sample_rate={max(first_pack_at)}."
            )
