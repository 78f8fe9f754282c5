"""The peers' loaders, each set up for speed. All shuffle and keep their workers alive.

`process` turns a file's bytes into a tensor. Without it, batches hold the bytes.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import h5py
import lmdb
import numpy as np
import torch
import torchvision
import webdataset
from PIL import Image
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import tv_tensors

from benchmarks.files import listing, read

with contextlib.suppress(ImportError):
    import litdata

Process = Callable[[bytes], torch.Tensor] | None
Transform = Callable[[Any], torch.Tensor]
SHUFFLE_BUFFER = 1000

warnings.filterwarnings("ignore", "The given buffer is not writable")
warnings.filterwarnings("ignore", ".*TorchCodec")


def decode(transform: Transform, data: bytes) -> torch.Tensor:
    encoded = torch.frombuffer(data, dtype=torch.uint8)
    return transform(torchvision.io.decode_image(encoded, mode="RGB"))


def _collate_bytes(samples: list[tuple[bytes, int]]) -> tuple[tuple[bytes, ...], np.ndarray]:
    # A tensor of labels would cost each batch a shared-memory file.
    contents, labels = zip(*samples)
    return contents, np.array(labels)


def _options(workers: int, decoded: object) -> dict[str, Any]:
    collate = default_collate if decoded else _collate_bytes
    return {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": collate}


class LooseFiles(Dataset):
    def __init__(self, path: Path) -> None:
        self.files = listing(path)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        path, label = self.files[index]
        return read(path), label


class PlainLmdb(Dataset):
    def __init__(self, path: Path) -> None:
        self.path = str(path)
        with lmdb.open(self.path, readonly=True, lock=False) as env:
            self.count = env.stat()["entries"]

    @cached_property
    def txn(self) -> lmdb.Transaction:
        return lmdb.open(self.path, readonly=True, lock=False).begin()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        value = self.txn.get(b"%08d" % index)
        return value[2:], value[0] << 8 | value[1]


class PlainHdf5(Dataset):
    def __init__(self, path: Path) -> None:
        self.path = path / "data.h5"
        with h5py.File(self.path) as file:
            self.offsets, self.labels = file["offsets"][:].tolist(), file["labels"][:].tolist()

    @cached_property
    def data(self) -> h5py.Dataset:
        # The default sieve buffer reads 64 KB for every small random slice.
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_sieve_buf_size(0)
        file = h5py.h5f.open(bytes(self.path), h5py.h5f.ACC_RDONLY, access)
        return h5py.File(file)["data"]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        data = self.data[self.offsets[index] : self.offsets[index + 1]]
        return data.tobytes(), self.labels[index]


def loose_files(path: Path, batch: int, workers: int) -> Iterable:
    return DataLoader(LooseFiles(path), batch, True, **_options(workers, False))


def plain_lmdb(path: Path, batch: int, workers: int) -> Iterable:
    return DataLoader(PlainLmdb(path), batch, True, **_options(workers, False))


def plain_h5py(path: Path, batch: int, workers: int) -> Iterable:
    return DataLoader(PlainHdf5(path), batch, True, **_options(workers, False))


def image_folder(path: Path, batch: int, workers: int, transform: Transform) -> Iterable:
    return shuffled(torchvision.datasets.ImageFolder(path, transform), batch, workers)


class MaskedFolder(Dataset):
    """Photos in images/ and masks in masks/, which `load` turns into a sample, given two paths."""

    def __init__(self, path: Path, load: Callable[[Path, Path], Any]) -> None:
        folders = (sorted((path / name).iterdir()) for name in ("images", "masks"))
        self.pairs, self.load = list(zip(*folders, strict=True)), load

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> Any:
        return self.load(*self.pairs[index])


def shuffled(dataset: Dataset, batch: int, workers: int) -> Iterable:
    """Return the DataLoader of a dataset of tensors."""
    return DataLoader(dataset, batch, True, **_options(workers, True))


def masked_folder(path: Path, batch: int, workers: int, joint: Callable) -> Iterable:
    """Read images and masks as torchvision's segmentation datasets do for v2 transforms."""

    def load(image: Path, mask: Path) -> Any:
        ids = tv_tensors.Mask(np.array(Image.open(mask)))
        return joint(Image.open(image).convert("RGB"), ids)

    return shuffled(MaskedFolder(path, load), batch, workers)


def _tar_sample(process: Process, sample: dict[str, bytes]) -> tuple[Any, int]:
    return process(sample["jpg"]) if process else sample["jpg"], int(sample["cls"])


def web_dataset(
    path: Path, batch: int, workers: int, process: Process = None, base: str | None = None
) -> Iterable:
    """`base` is a URL that shows the same files."""
    shards = sorted(f"{base or path}/{tar.name}" for tar in path.glob("*.tar"))
    dataset = webdataset.WebDataset(shards, shardshuffle=len(shards), empty_check=False)
    dataset = dataset.shuffle(SHUFFLE_BUFFER).map(partial(_tar_sample, process))
    return DataLoader(dataset, batch, **_options(workers, process))


def lit_data(
    path: Path | str, batch: int, workers: int, process: Process = None, **options: Any
) -> Iterable:
    # LitData gives views of its memory map, which cannot leave a worker.
    convert = process or (bytes if workers else None)
    transform = {"transform": lambda sample: (convert(sample[0]), sample[1])} if convert else {}
    options |= {"shuffle": True, "batch_decode": "all", **transform}
    dataset = litdata.StreamingDataset(str(path), **options)
    return litdata.StreamingDataLoader(dataset, batch_size=batch, **_options(workers, process))


def _fashion(path: Path, count: int, transform: Transform | None = None) -> Dataset:
    dataset = torchvision.datasets.FashionMNIST(path, transform=transform)
    dataset.data, dataset.targets = dataset.data[:count], dataset.targets[:count]
    return dataset


def fashion_mnist(
    path: Path, batch: int, workers: int, count: int, transform: Transform
) -> Iterable:
    return DataLoader(_fashion(path, count, transform), batch, True, **_options(workers, True))


class OneTensor:
    """Fashion-MNIST in memory as `uint8`: each batch is one gather, then normalised."""

    def __init__(
        self, path: Path, batch: int, workers: int, count: int, mean: float, std: float
    ) -> None:
        dataset = _fashion(path, count)
        self.images, self.labels = dataset.data[:, None], dataset.targets
        self.batch, self.mean, self.std = batch, 255 * mean, 255 * std

    def gather(self, rows: torch.Tensor) -> torch.Tensor:
        return (self.images[rows].float() - self.mean) / self.std

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for rows in torch.randperm(len(self.labels)).split(self.batch):
            yield self.gather(rows), self.labels[rows]


class TunedTensor(OneTensor):
    def gather(self, rows: torch.Tensor) -> torch.Tensor:
        return self.images.index_select(0, rows).float().sub_(self.mean).div_(self.std)
