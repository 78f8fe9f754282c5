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
    """An `IterableDataset` of one split of a pack, as `open_dataset` returns it.

    `len` is the number of this rank's samples in an epoch. The arguments that say what a sample
    looks like, such as `transform`, are attributes too, and so are `shuffle` and `seed`.

    Attributes:
        format: The format that this class reads: `wds`, `lmdb` or `hdf5`.
    """

    format: ClassVar[str | None] = None  # None reads any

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
    """A streaming dataset of WebDataset tar shards. It takes `open_dataset`'s arguments."""

    format = "wds"


class LmdbDataset(PackDataset):
    """A streaming dataset of LMDB shards. It takes `open_dataset`'s arguments."""

    format = "lmdb"


class Hdf5Dataset(PackDataset):
    """A streaming dataset of HDF5 shards. It takes `open_dataset`'s arguments."""

    format = "hdf5"


def open_dataset(
    pack: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], **arguments: Any
) -> PackDataset:
    """Open one split of a pack as a streaming dataset.

    An epoch gives each sample once, divided among ranks and workers. Samples are checked against
    their checksums, and the dataset keeps its snapshot until `refresh`. A sample is a tuple of its
    fields and then its label, if it has one. Give the dataset to `readers.Loader`, or to torch's
    `DataLoader`. See docs/reference/reading/datasets.md.

    Args:
        pack: The pack's folder or URL. WebDataset tars without an index work too, as a pattern or a
            list, but their dataset can only be iterated: see docs/guide/existing-tars.md.
        split: The split to read. It is needed if the pack has several.
        snapshot: The snapshot to read, by its number, tag or id. The default is the latest.
        transform: A function of a sample's first field, which gets an image as PIL. `readers.fuse`
            makes a torchvision pipeline faster.
        target_transform: A function of a sample's label.
        map: A function of the whole sample, which runs after those two.
        fields: The names of the fields to read, in this order. The default is all but the derived
            fields.
        as_dict: Whether a sample is a dict of its fields, `label`, `path`, `key` and metadata.
        decode: `"auto"` decodes each field by its kind. `"pil"` and `"tensor"` choose the type of
            images, `"bytes"` gives the stored bytes, and `readers.clips(...)` reads part of each
            video. A dict gives a value for each field. See docs/reference/reading/decoding.md.
        mode: The Pillow mode of images, such as `"L"`, or `"unchanged"`, or a dict of those by
            field. The default is `"RGB"`, but masks and images that were packed from a dataset
            object are unchanged.
        exif: Whether images are turned upright, as their EXIF orientation says.
        sample_rate: The rate in Hz to which audio is resampled. It is needed if the files differ in
            their rates.
        on_error: `"raise"`, or `"skip"` to log a damaged or undecodable sample and leave it out. A
            damaged index and the errors of your own functions are always raised.
        cache_dir: The local folder that caches a pack at a URL. Giving it also caches a pack in a
            folder. The default is `PACKER_CACHE_DIR`, or else lies in the temporary folder.
        cache_size: The most that the cache holds, in bytes or as in `"50GB"`. The default is 10 GB,
            or a tenth of the disk if that is less.
        storage_options: Settings that fsspec gets for a URL, such as credentials.
        shuffle: Whether each epoch has a new random order. It is off by default, unless samples are
            balanced or weighted.
        seed: The seed of that order. It must be the same on all ranks.
        rank: This process's rank among those that divide an epoch. The default comes from
            `torch.distributed`, or else from `RANK`.
        world_size: The number of those ranks, found in the same way. Give 1 to read everything in
            this process.
        balance: Whether an epoch has equally many samples of each class. Give at most one of this,
            `class_weights` and `sample_weights`. See docs/guide/sampling.md.
        class_weights: Each class's part of an epoch, whatever its size: a dict by name or id, or a
            list by id.
        sample_weights: How often each sample comes, in proportion: the name of a metadata column, a
            function as for `subset(where=...)`, a dict by path, or a list in the order of `paths`
            with `world_size=1`.
        epoch_size: The number of samples in an epoch, over all ranks. The default is as many as the
            dataset has.

    Returns:
        A `WdsDataset`, `LmdbDataset` or `Hdf5Dataset`, as the pack's format is.

    Raises:
        DamagedPack: A shard is missing or has the wrong size, and `on_error` is `"raise"`.
        PackerError: There is no such pack, snapshot or split, or an argument cannot work.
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
