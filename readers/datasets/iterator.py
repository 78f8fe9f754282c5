"""`WorkerIterator`: one worker's part of a pass under torch's own DataLoader."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from packer.base.errors import UsageError
from readers.batches.cursor import Cursor
from readers.batches.samples import SKIPPED
from readers.order.shares import Pass, Share, Stage
from readers.sync import frameworks, state
from readers.sync.equal_steps import check_shares
from readers.sync.snapshot import SharedSnapshot


class WorkerLayout(NamedTuple):
    """How a pass is divided. A saved state holds this as a tuple, and fits only the same one."""

    ranks: int
    workers: int
    worker: int
    batch_size: int  # 0 for single samples
    drop_last: bool


class WorkerIterator(Iterator[Any]):
    """Iterates a `StreamingDataset`. Workers take samples in turn, or else whole batches.

    torchdata's `StatefulDataLoader` saves and restores it through the two state methods.
    """

    def __init__(self, dataset: Any, batch_size: int = 0, drop_last: bool = False) -> None:
        shared: SharedSnapshot = dataset._shared_snapshot
        frameworks.refuse_lossy_wrapper(shared)
        shared.agree_with_ranks()
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        self._dataset = dataset
        self._shared_snapshot = shared
        self._rank, world_size = shared.rank_and_world_size()
        self._layout = WorkerLayout(world_size, workers, worker, batch_size, drop_last)
        self._seed = dataset.seed
        selection_key, self._epoch, self._turn = shared.passes.begin()
        self._selection = shared.selection_by_key(selection_key)
        self._taken = 0  # items so far, skipped ones included
        self._items = self._generate()
        shared.warn_if_superseded(self._selection)
        self._warn_of_lost_samples()

    def __next__(self) -> Any:
        for item in self._items:
            self._taken += 1
            if item is not SKIPPED:
                return item
        raise StopIteration

    def state_dict(self) -> dict[str, Any]:
        identity = state.DataIdentity.of(self._selection, self._shared_snapshot.spec.sampling)
        return state.dump(
            state.WorkerState(
                **identity._asdict(),
                shuffle=self._dataset.shuffle,
                seed=self._seed,
                epoch=self._epoch,
                turn=self._turn,
                layout=self._layout,
                taken=self._taken,
            )
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        shared, shuffle = self._shared_snapshot, self._dataset.shuffle
        saved = state.load_for(
            state_dict, state.WorkerState, self._selection, shuffle, shared.spec.sampling
        )
        if saved.layout != self._layout:
            raise UsageError(
                "This state was saved with other numbers of ranks or workers, or another batch "
                "size. Restore it with the same ones; only readers.Loader lets them change."
            )
        self._selection = state.selection_of(saved, shared)
        self._seed = saved.seed
        self._epoch = saved.epoch
        self._turn = saved.turn
        self._taken = saved.taken
        self._items = self._generate()
        shared.passes.follow(saved.epoch, saved.turn)

    def _generate(self) -> Iterator[Any]:
        """Yield the items after those that are taken, with `SKIPPED` for each that is lost."""
        ranks, workers, worker, batch_size, drop_last = self._layout
        stages = (Stage(ranks, batch_size or 1, drop_last),)
        shuffle = self._dataset.shuffle
        this_pass = Pass(shuffle, self._seed, self._epoch, self._turn, stages, self._rank)
        cursor = Cursor(self._selection, this_pass, self._dataset._batch_maker(self._selection))
        if not batch_size:
            yield from cursor.samples(worker, workers, skip=self._taken)
            return
        check_shares(self._selection, this_pass, Share(self._selection, this_pass))
        for step in range(worker + self._taken * workers, cursor.share.steps, workers):
            batch = cursor.batch(step)
            yield SKIPPED if batch is None else cursor.maker.finish(batch)

    def _warn_of_lost_samples(self) -> None:
        """Warn, once each, of the uses of a plain DataLoader that lose or repeat samples."""
        ranks = self._layout.ranks
        if ranks > 1 and not self._layout.batch_size:
            self._warn_once(
                "plain DataLoader",
                f"This dataset gives each of {ranks} ranks its own share, but in a plain "
                "DataLoader the ranks can take unequal steps and hang. Use readers.Loader. If "
                "something else splits the data again, all but one share is lost: then open the "
                "dataset with world_size=1.",
            )
        if ranks > 1 and self._turn > 0 and self._selection.weighted_order:
            self._warn_once(
                "no set_epoch",
                "With several ranks, every pass draws the same samples until you call "
                "dataset.set_epoch(). Call it before each epoch, or use readers.Loader.",
            )

    def _warn_once(self, topic: str, message: str) -> None:
        if self._shared_snapshot.passes.first_time(topic):
            warnings.warn(message, stacklevel=5)  # at the caller of the dataset's `__iter__`
