"""Measures how many samples a second a whole loader delivers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from packer.base.system.cores import cores
from readers.bench import clock
from readers.bench.folder import FolderDataset
from readers.bench.pipeline import Pipeline
from readers.loading.loader import Loader

_MOST_WORKERS = 32


def worker_counts(waits_for_storage: bool) -> list[int]:
    """Return the numbers of workers that are worth trying on this machine, ascending."""
    most = min(cores(), _MOST_WORKERS)
    counts = {0, 2, most // 4, most // 2, most}
    if most < 8:
        counts.add(1)
    if waits_for_storage:  # such workers leave their cores free, so more than one a core can pay
        counts.add(2 * most)
    return sorted(counts)


def pack_rate(
    pipeline: Pipeline, workers: int, batch_size: int, seconds: float, seed: int
) -> float:
    """Return the rate of a `Loader` on the pack."""
    dataset = pipeline.open(seed)
    loader = Loader(dataset, batch_size, collate_fn=pipeline.collate, **_worker_options(workers))
    return _rate(loader, len(dataset), seconds)


def folder_rate(folder: FolderDataset, workers: int, batch_size: int, seconds: float) -> float:
    """Return the rate of a plain DataLoader on the source folder."""
    loader = DataLoader(
        folder,
        batch_size,
        shuffle=True,
        generator=torch.Generator(),
        collate_fn=folder.collate_fn,
        **_worker_options(workers),
    )
    return _rate(loader, len(folder), seconds)


def _worker_options(workers: int) -> dict[str, Any]:
    return {"num_workers": workers, "persistent_workers": workers > 0}


def _rate(loader: DataLoader[Any], total: int, seconds: float) -> float:
    """Run a loader of `total` samples for about `seconds`, and return its samples a second.

    Workers deliver their batches at about the same time. So this times whole *rounds* of one batch
    from each, after the round that starts them.
    """
    round_steps = max(1, min(loader.num_workers, len(loader)))
    batches = _endless_batches(loader, total)
    for _ in range(round_steps):
        next(batches)
    started = clock.now()
    samples = steps = 0
    while True:
        size, ends_pass = next(batches)
        samples += size
        steps += 1
        elapsed = clock.now() - started
        ends_round = steps % round_steps == 0
        # A later pass comes from a cache, so it counts only if the first is too short to time.
        if (ends_pass and elapsed > seconds / 3) or (ends_round and elapsed > seconds):
            return samples / elapsed


def _endless_batches(loader: DataLoader[Any], total: int) -> Iterator[tuple[int, bool]]:
    """Take batches, pass after pass. Yield the size of each, and whether it ends a pass."""
    batch_size, steps = loader.batch_size or 1, len(loader)
    while True:
        for step, _ in enumerate(loader):
            yield min(batch_size, total - step * batch_size), step == steps - 1
