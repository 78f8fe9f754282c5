"""Our loaders, through the public interface alone."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

import readers


def _options(workers: int) -> dict[str, Any]:
    return {"num_workers": workers, "persistent_workers": workers > 0}


def loader(path: Path, batch: int, workers: int, **options: Any) -> Any:
    dataset = readers.open_dataset(path, shuffle=True, **options)
    return readers.Loader(dataset, batch_size=batch, **_options(workers))


def fused(path: Path, batch: int, workers: int, transform: Callable, **options: Any) -> Iterable:
    return loader(path, batch, workers, transform=readers.fuse(transform), **options)


def views(path: Path, batch: int, workers: int, transforms: Sequence[Callable]) -> Iterable:
    return loader(path, batch, workers, transform=readers.views(*transforms))


def fused_joint(path: Path, batch: int, workers: int, joint: Callable) -> Iterable:
    return loader(path, batch, workers, map=readers.fuse(joint))


def plain_dataloader(path: Path, batch: int, workers: int) -> Iterable:
    dataset = readers.open_dataset(path, shuffle=True, decode="bytes")
    return DataLoader(dataset, batch, **_options(workers))


def map_dataset(path: Path, batch: int, workers: int) -> Iterable:
    return DataLoader(readers.MapDataset(path, decode="bytes"), batch, True, **_options(workers))
