"""How many samples a second a whole loader delivers."""

from __future__ import annotations

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import DataLoader

from packer.base.pool import cores
from readers.bench.folder import FolderDataset
from readers.bench.pipeline import Pipeline
from readers.loading.loader import Loader

_MOST_WORKERS = 32


def worker_counts(waits: bool) -> list[int]:
    """Workers that wait for storage leave their cores free, so more than one a core can pay."""
    most = min(cores(), _MOST_WORKERS)
    return sorted({0, 1 if most < 8 else 2, 2, most // 4, most // 2, most, 2 * most * waits})


def of_pack(subject: Pipeline, workers: int, batch: int, seconds: float, seed: int) -> float:
    dataset = subject.open(seed=seed)
    loader = Loader(dataset, batch, **_options(workers, subject.collate))
    return _rate(loader, len(dataset), seconds)


def of_folder(
    subject: Pipeline, loose: FolderDataset, workers: int, batch: int, seconds: float
) -> float:
    options = _options(workers, subject.collate or loose.collate)
    loader = DataLoader(loose, batch, shuffle=True, generator=torch.Generator(), **options)
    return _rate(loader, len(loose), seconds)


def _options(workers: int, collate: Any) -> dict[str, Any]:
    return {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": collate}


def _rate(loader: DataLoader[Any], total: int, seconds: float) -> float:
    """Workers deliver together, so time whole rounds of them, after the one that starts them."""
    lap = max(1, min(loader.num_workers, len(loader)))
    start, delivered = 0.0, 0
    for step, (size, last) in enumerate(_sizes(loader, total), 1):
        if step == lap:
            start = perf_counter()
        elif step > lap:
            delivered, spent = delivered + size, perf_counter() - start
            # A later pass comes from a cache, so it counts only if the first is too short to time.
            if (last and spent > seconds / 3) or (step % lap == 0 and spent > seconds):
                break
    return delivered / spent


def _sizes(loader: DataLoader[Any], total: int) -> Iterator[tuple[int, bool]]:
    """Without end: each batch's size, and whether it ends a pass."""
    batch, steps = loader.batch_size or 1, len(loader)
    while True:
        for step, _ in enumerate(loader):
            yield min(batch, total - step * batch), step == steps - 1
