"""The iterable datasets. One class reads all formats, since an index says where the bytes lie."""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from typing import Any, ClassVar, cast

from packer.base.errors import UsageError
from packer.pack import formats
from packer.sources.tars.locate import names_tars
from readers.datasets.reader import Reader
from readers.datasets.streaming import Streaming
from readers.datasets.tars import TarStream
from readers.selection import weights
from readers.selection.origin import PackOrigin, checked_epoch_size
from readers.selection.view import View


class PackDataset(Reader, Streaming):
    """Each sample of a pack once per pass, split across ranks and DataLoader workers.

    docs/reading.md and docs/sampling.md describe the arguments. `options` are those that
    `MapDataset` has too, such as `split`, `transform` and `decode`. `shuffle` is off unless
    samples are balanced or weighted.
    """

    format: ClassVar[str | None] = None

    def __init__(
        self,
        pack: str | os.PathLike[str],
        *,
        shuffle: bool | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        balance: bool = False,
        class_weights: weights.ClassWeights | None = None,
        sample_weights: weights.SampleWeights | None = None,
        epoch_size: int | None = None,
        **options: Any,
    ) -> None:
        def plan(whole: View) -> tuple[PackOrigin, tuple[int | None, int | None]]:
            if self.format not in (None, found := whole.snapshot.content.format):
                raise UsageError(
                    f"{whole.name} is in the {found} format, which {type(self).__name__} does "
                    "not read. readers.open_dataset opens any format."
                )
            chosen = weights.choose(whole, balance, class_weights, sample_weights)
            size = checked_epoch_size(epoch_size)
            return PackOrigin(whole.store, whole.split.name, (), chosen, size), (rank, world_size)

        Reader.__init__(self, pack, _plan=plan, **options)
        self.shuffle = self._origin.weights is not None if shuffle is None else bool(shuffle)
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

    Tars without an index give a dataset that can only be iterated; see docs/tars.md.
    """
    if not isinstance(pack, str | os.PathLike) or names_tars(pack):
        return cast(PackDataset, TarStream(pack, **arguments))
    dataset = PackDataset(pack, **arguments)
    found = dataset._view.snapshot.content.format
    formats.require_known(found)
    for kind in (WdsDataset, LmdbDataset, Hdf5Dataset):
        if kind.format == found:
            dataset.__class__ = kind  # they differ in name only, and the pack opens just once
    return dataset
