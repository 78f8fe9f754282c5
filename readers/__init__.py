"""Stream packs into PyTorch."""

import packer.base.system.posix  # noqa: F401
from packer.base.system.libraries import why_torch_is_missing as _why_torch_is_missing

if _reason := _why_torch_is_missing("`import readers`"):
    raise ModuleNotFoundError(_reason, name="torch")

from readers.batches.padding import pad_collate
from readers.compound.clips import clips
from readers.compound.views import views
from readers.datasets.map_style import MapDataset
from readers.datasets.mixing import mix
from readers.datasets.pack import Hdf5Dataset, LmdbDataset, WdsDataset, open_dataset
from readers.datasets.stratified import StratifiedBatchSampler
from readers.images import fuse
from readers.loading.buckets.aspect import aspect_buckets
from readers.loading.loader import Loader

__all__ = [
    "Hdf5Dataset",
    "LmdbDataset",
    "Loader",
    "MapDataset",
    "StratifiedBatchSampler",
    "WdsDataset",
    "aspect_buckets",
    "clips",
    "fuse",
    "mix",
    "open_dataset",
    "pad_collate",
    "views",
]
