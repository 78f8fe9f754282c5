"""A DataLoader with exact length, equal steps on all ranks, and resume."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate

from packer.errors import UsageError
from readers import device as devices
from readers import ranks, state
from readers.assemble import Assembler, Batch
from readers.cursor import batch_seed, check_deal
from readers.dataset import PackDataset
from readers.decoders import Transform
from readers.order import Deal, Pass, Share, Stage, derive
from readers.progress import Position, Progress
from readers.view import View
from readers.work import Tasks, Work, unchanged

_INSTEAD = {
    "sampler": "Use shuffle=True, or readers.MapDataset in torch's DataLoader",
    "batch_sampler": "Use batch_size=, or readers.MapDataset in torch's DataLoader",
    "generator": "Use seed=",
}


class Loader(DataLoader[Any]):
    """Takes DataLoader's arguments. `shuffle` and `seed` default to the dataset's."""

    dataset: PackDataset
    batch_size: int

    # Accelerate's prepare() returns such a loader as it is. It would otherwise rebuild it
    # and split the data a second time, which loses all but one rank's share.
    _is_accelerate_prepared = True

    def __init__(
        self,
        dataset: PackDataset,
        batch_size: int = 1,
        shuffle: bool | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        device_transform: Transform | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(dataset, PackDataset):
            raise UsageError(
                f"Loader takes a dataset from open_dataset, not a {type(dataset).__name__}. "
                "Use torch's DataLoader for others."
            )
        for name, instead in _INSTEAD.items():
            if options.get(name) is not None:
                raise UsageError(f"Loader sets its own order, so {name}= cannot apply. {instead}.")
        if batch_size is None or not options.get("in_order", True):
            raise UsageError(
                "Loader counts whole batches in order, so it needs a batch_size and in_order=True. "
                "Otherwise use torch's DataLoader."
            )
        self.device = None if device is None else torch.device(device)
        if self.device and self.device.type == "cuda":
            if not torch.cuda.is_available():
                raise UsageError(
                    f'device={device!r} needs CUDA, which is absent. Use device="cpu".'
                )
            options.setdefault("pin_memory", True)
        super().__init__(dataset, batch_size, **options)
        self.shuffle = dataset.shuffle if shuffle is None else bool(shuffle)
        self.seed = dataset.seed if seed is None else operator.index(seed)
        self.device_transform = device_transform
        self._anchor = dataset._anchor
        self._progress = Progress(self._anchor.passes.epoch or 0)
        self._epoch_changes = self._anchor.epoch_changes
        self._question = ranks.topic("seed", self._anchor.subject, self.shuffle)
        self._engine: DataLoader[Any] | None = None
        self._tasks = Tasks()
        # Lightning and most DDP loops give the epoch to the sampler.
        self.sampler.set_epoch = self._progress.set_epoch  # type: ignore[attr-defined]

    def __len__(self) -> int:
        """The steps of a whole epoch, also while a restored one has fewer left."""
        rank, stage = self._layout()
        return Deal(self._view(self._sync().upcoming()).total, stage, self.shuffle).steps(rank)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # A generator, so the position is read at the first batch: Lightning sets it after iter().
        progress, me = self._sync(), object()
        start = progress.begin(me)
        if not start.done:
            view, (rank, layout) = self._view(start), self._layout()
            earlier, first = start.stages, 0
            if earlier and earlier[-1][:3] == layout[:3]:
                earlier, first = earlier[:-1], earlier[-1].steps
            walk = Pass(self.shuffle, self.seed, start.epoch, start.turn, (*earlier, layout), rank)
            share = Share(view, walk)
            self._check(view, walk, share)
            assembler, steps = Assembler(view, self.dataset), range(first, share.steps)
            for step, batch in zip(steps, self._fetch(view, walk, steps), strict=True):
                data = batch and self._finish(batch, assembler, walk, step)
                stages = (*earlier, layout._replace(steps=step + 1))
                done = step + 1 == share.steps
                progress.advance(me, start, Position(start.epoch, start.turn, stages, view, done))
                if batch:
                    yield data
        progress.end(me, start)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. A restored position in this epoch is kept."""
        self._sync().set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered: plain data, the same on every rank."""
        at = self._sync().position
        if at.turn and at.stages and at.stages[0].ranks > 1:
            warnings.warn(
                "This rank left an earlier pass unfinished. Unless all ranks did, their states "
                "differ and a resume repeats samples. Call set_epoch() before each epoch.",
                stacklevel=2,
            )
        view = self._view(at)
        order = self.shuffle, self.seed, at.epoch, at.turn
        return state.dump(
            state.LoaderState(view.snapshot.id, view.split.name, *order, at.stages, at.done)
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass deliver exactly the samples that the saved one had not."""
        saved = state.load(
            state_dict, state.LoaderState, self._anchor.view.split.name, self.shuffle
        )
        stages = tuple(Stage(*stage) for stage in saved.stages)
        view = state.view_for(saved, self._anchor) if stages and not saved.done else None
        self.seed = saved.seed
        self._sync().restore(Position(saved.epoch, saved.turn, stages, view, saved.done))

    def _sync(self) -> Progress:
        """Take up a `set_epoch` that went to the dataset."""
        if self._epoch_changes != self._anchor.epoch_changes:
            self._epoch_changes = self._anchor.epoch_changes
            self._progress.set_epoch(self._anchor.passes.epoch or 0)
        return self._progress

    def _view(self, position: Position) -> View:
        return position.view or self._anchor.view

    def _layout(self) -> tuple[int, Stage]:
        rank, world_size = self._anchor.place()
        return rank, Stage(world_size, self.batch_size, bool(self.drop_last))

    def _check(self, view: View, walk: Pass, share: Share) -> None:
        check_deal(view, walk, share)
        self._anchor.mention_successor(view)
        several = self.shuffle and walk.stages[-1].ranks > 1
        if several and (theirs := ranks.agree(self._question, str(self.seed))) != str(self.seed):
            warnings.warn(
                f"This rank shuffles with seed={self.seed} and another with seed={theirs}, so "
                "their shares overlap. Give all ranks one seed; augmentations still differ.",
                stacklevel=3,
            )

    def _fetch(self, view: View, walk: Pass, steps: range) -> Iterator[Batch | None]:
        self._tasks.todo = (view.snapshot.number, walk, steps)
        if self._engine is None or not self.persistent_workers:
            custom = None if self.collate_fn is default_collate else self.collate_fn
            # Finishing makes a new tensor, which would no longer be pinned.
            work = Work(self.dataset, custom, finish=self.pin_memory and self.device is None)
            self._engine = DataLoader(
                work,
                batch_size=None,
                sampler=self._tasks,
                collate_fn=unchanged,
                # Without one, DataLoader would draw from the training process's generator.
                generator=torch.Generator().manual_seed(derive(self.seed, walk.epoch, walk.rank)),
                **{name: getattr(self, name) for name in _PASSED_ON},
            )
        batches = self._newest_only(iter(self._engine), self._tasks.todo)
        return devices.moved(batches, self.device) if self.device else batches

    def _newest_only(self, batches: Iterator[Any], todo: object) -> Iterator[Batch | None]:
        for batch in batches:
            yield batch
            if self.persistent_workers and self._tasks.todo is not todo:
                raise UsageError(
                    "A newer pass has taken over this Loader's persistent workers. "
                    "Use a second Loader to look at batches during a pass."
                )

    def _finish(self, batch: Batch, assembler: Assembler, walk: Pass, step: int) -> Any:
        data = assembler.finish(batch)
        if self.device_transform is None:
            return data
        with devices.seeded(derive(batch_seed(walk, step), "device"), self.device):
            return assembler.on_first(data, self.device_transform)


_PASSED_ON = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)
