"""Stream packs into PyTorch."""

from readers.dataset import Hdf5Dataset, LmdbDataset, WdsDataset, open_dataset
from readers.fuse import fuse
from readers.loader import Loader

__all__ = ["Hdf5Dataset", "LmdbDataset", "Loader", "WdsDataset", "fuse", "open_dataset"]
