"""The iterable datasets of one pack, and `open_dataset`.

One class reads all formats, since an index says where the bytes lie.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from typing import Any, ClassVar, cast

from packer.base.errors import UsageError
from packer.pack import formats
from packer.sources.tars.locate import names_tars
from readers.datasets.base import SinglePackDataset
from readers.datasets.streaming import StreamingDataset
from readers.datasets.tars import TarStream
from readers.selection.arguments import checked_epoch_size
from readers.selection.part import SelectionPart
from readers.selection.sampling.weights import ClassWeights, SampleWeights, choose_weighting
from readers.selection.spec import PartSpec


class PackDataset(SinglePackDataset, StreamingDataset):
    """Streams each sample of a pack once per pass, split across ranks and DataLoader workers.

    docs/reference/reading/datasets.md and docs/guide/sampling.md describe the arguments. `options`
    are those that `MapDataset` has too, such as `split`, `transform` and `decode`. `shuffle` is off
    unless samples are balanced or weighted.
    """

    format: ClassVar[str | None] = None  # the only one that a subclass opens

    def __init__(
        self,
        pack: str | os.PathLike[str],
        *,
        shuffle: bool | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        balance: bool = False,
        class_weights: ClassWeights | None = None,
        sample_weights: SampleWeights | None = None,
        epoch_size: int | None = None,
        **options: Any,
    ) -> None:
        def choose_samples(whole_split: SelectionPart) -> PartSpec:
            pack_format = whole_split.snapshot.content.format
            if self.format not in (None, pack_format):
                raise UsageError(
                    f"{whole_split.name} is in the {pack_format} format, which "
                    f"{type(self).__name__} does not read. readers.open_dataset opens any format."
                )
            return PartSpec(
                whole_split.store,
                whole_split.split.name,
                weighting=choose_weighting(whole_split, balance, class_weights, sample_weights),
                epoch_size=checked_epoch_size(epoch_size),
            )

        SinglePackDataset.__init__(
            self,
            pack,
            _choose_samples=choose_samples,
            _rank_arguments=(rank, world_size),
            **options,
        )
        is_weighted = self._part_spec.weighting is not None
        self.shuffle = is_weighted if shuffle is None else bool(shuffle)
        self.seed = operator.index(seed)


class WdsDataset(PackDataset):
    """A pack of WebDataset tar shards."""

    format = "wds"


class LmdbDataset(PackDataset):
    """A pack of LMDB shards."""

    format = "lmdb"


class Hdf5Dataset(PackDataset):
    """A pack of HDF5 shards."""

    format = "hdf5"


def open_dataset(
    pack: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], **arguments: Any
) -> PackDataset:
    """Open a pack of any format. It takes the arguments of `WdsDataset`.

    Tars without an index give a dataset that can only be iterated; see docs/guide/existing-tars.md.
    """
    if not isinstance(pack, str | os.PathLike) or names_tars(pack):
        return cast(PackDataset, TarStream(pack, **arguments))
    dataset = PackDataset(pack, **arguments)
    pack_format = dataset._part.snapshot.content.format
    formats.require_known(pack_format)
    for subclass in (WdsDataset, LmdbDataset, Hdf5Dataset):
        if subclass.format == pack_format:
            dataset.__class__ = subclass  # they differ in name only, and the pack opens just once
    return dataset
