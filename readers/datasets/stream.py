"""One worker's part of a pass under torch's own DataLoader."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import get_worker_info

from packer.base.errors import UsageError
from readers.batches.assemble import SKIPPED
from readers.batches.cursor import Cursor, check_deal
from readers.order.shares import Pass, Stage
from readers.sync import state


class Stream(Iterator[Any]):
    """Workers take samples in turn, or whole batches if `batch_size` is not 0.

    torchdata's `StatefulDataLoader` saves and restores it through the two state methods.
    """

    def __init__(self, dataset: Any, batch_size: int = 0, drop_last: bool = False) -> None:
        self._dataset, self._anchor = dataset, dataset._anchor
        self._anchor.settle()
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        self._rank, ranks = self._anchor.place()
        self._layout = (ranks, workers, worker, batch_size, drop_last)
        key, self._epoch, self._turn = self._anchor.passes.begin()
        self._view, self._seed = self._anchor.view_of(key), dataset.seed
        self._taken = 0
        self._items = self._generate()
        self._anchor.mention_successor(self._view)
        if ranks > 1 and not batch_size and self._anchor.passes.first_time("plain"):
            warnings.warn(
                f"This dataset gives each of {ranks} ranks its own share, but in a plain "
                "DataLoader the ranks can take unequal steps and hang. Use readers.Loader. If "
                "something else splits the data, as Accelerate's prepare() does, all but one "
                "share is lost: use readers.Loader, or open the dataset with world_size=1.",
                stacklevel=3,
            )
        if (
            self._anchor.has_loader
            and _under_accelerate()
            and self._anchor.passes.first_time("skip")
        ):
            warnings.warn(
                "Accelerate's skip_first_batches() drops a readers.Loader and its position, so "
                "samples are repeated and lost. Restore the loader's state instead.",
                stacklevel=3,
            )
        stuck = ranks > 1 and self._turn and self._view.draw
        if stuck and self._anchor.passes.first_time("stuck"):
            warnings.warn(
                "With several ranks, every pass draws the same samples until you call "
                "dataset.set_epoch(). Call it before each epoch, or use readers.Loader.",
                stacklevel=3,
            )

    def __next__(self) -> Any:
        for item in self._items:
            self._taken += 1
            if item is not SKIPPED:
                return item
        raise StopIteration

    def state_dict(self) -> dict[str, Any]:
        return state.dump(
            state.WorkerState(
                **state.identity(self._view, self._anchor.origin.sampling),
                shuffle=self._dataset.shuffle,
                seed=self._seed,
                epoch=self._epoch,
                turn=self._turn,
                layout=self._layout,
                taken=self._taken,
            )
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        shuffle, sampling = self._dataset.shuffle, self._anchor.origin.sampling
        saved = state.load(state_dict, state.WorkerState, self._view, shuffle, sampling)
        if saved.layout != self._layout:
            raise UsageError(
                "This state was saved with other numbers of ranks or workers, or another batch "
                "size. Restore it with the same ones; only readers.Loader lets them change."
            )
        self._view = state.view_for(saved, self._anchor)
        self._seed, self._epoch, self._turn = saved.seed, saved.epoch, saved.turn
        self._taken, self._items = saved.taken, self._generate()
        self._anchor.passes.follow(saved.epoch, saved.turn)

    def _generate(self) -> Iterator[Any]:
        ranks, workers, worker, batch_size, drop_last = self._layout
        stages = (Stage(ranks, batch_size or 1, drop_last),)
        walk = Pass(self._dataset.shuffle, self._seed, self._epoch, self._turn, stages, self._rank)
        assembler = self._dataset._assembler(self._view)
        cursor = Cursor(self._view, walk, assembler)
        if not batch_size:
            yield from cursor.samples(worker, workers, self._taken)
            return
        check_deal(self._view, walk, cursor.share)
        for step in range(worker + self._taken * workers, cursor.share.steps, workers):
            batch = cursor.batch(step)
            yield SKIPPED if batch is None else assembler.finish(batch)


def _under_accelerate() -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "accelerate.data_loader" in modules
