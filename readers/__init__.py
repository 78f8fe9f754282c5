"""Stream packs into PyTorch."""

import packer.posix  # noqa: F401
from readers.dataset import Hdf5Dataset, LmdbDataset, WdsDataset, open_dataset
from readers.fuse import fuse
from readers.loader import Loader
from readers.mapped import MapDataset
from readers.mixing import mix
from readers.padding import pad_collate
from readers.stratified import StratifiedBatchSampler

__all__ = [
    "Hdf5Dataset",
    "LmdbDataset",
    "Loader",
    "MapDataset",
    "StratifiedBatchSampler",
    "WdsDataset",
    "fuse",
    "mix",
    "open_dataset",
    "pad_collate",
]
