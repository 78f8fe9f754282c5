"""A DataLoader with exact length, equal steps on all ranks, and resume."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate

from packer.base.errors import UsageError
from readers.batches.assemble import Batch
from readers.batches.cursor import Maker, batch_seed, check_deal
from readers.batches.decoders import Transform
from readers.datasets.streaming import Streaming
from readers.datasets.tars import TarStream
from readers.loading import device as devices
from readers.loading.timing import Stopwatch
from readers.loading.worker import BatchWorker, StepSampler, unchanged
from readers.order.grouping import Grouping, Minimum, checked_minimum
from readers.order.shares import Deal, Pass, Share, Stage
from readers.order.shuffle import derive
from readers.selection.view import Supply
from readers.sync import ranks, state
from readers.sync.progress import Position, Progress

_INSTEAD = {
    "sampler": (
        "Ranks are split without one. Use shuffle=True, the dataset's balance=, sample_weights= "
        "or subset(), or readers.MapDataset in torch's DataLoader"
    ),
    "batch_sampler": (
        "Use batch_size=, bucket_by_length= or min_per_class=, or readers.MapDataset in torch's "
        "DataLoader"
    ),
    "generator": "Use seed=",
}
_DATASET_OPTIONS = (
    *("balance", "class_weights", "sample_weights", "epoch_size"),
    *("rank", "world_size", "transform", "target_transform", "on_error"),
)


class Loader(DataLoader[Any]):
    """Takes DataLoader's arguments. `shuffle` and `seed` default to the dataset's."""

    dataset: Streaming
    batch_size: int

    # Accelerate's prepare() returns such a loader as it is. It would otherwise rebuild it
    # and split the data a second time, which loses all but one rank's share.
    _is_accelerate_prepared = True

    def __init__(
        self,
        dataset: Streaming,
        batch_size: int = 1,
        shuffle: bool | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        device_transform: Transform | None = None,
        bucket_by_length: bool | str = False,
        min_per_class: Minimum | None = None,
        **options: Any,
    ) -> None:
        if isinstance(dataset, TarStream):
            raise UsageError(f"{dataset.needs_index('Loader')} Or use torch's DataLoader.")
        if not isinstance(dataset, Streaming):
            raise UsageError(
                f"Loader takes a dataset from open_dataset or mix, not a {type(dataset).__name__}. "
                "Use torch's DataLoader for others."
            )
        if misplaced := [name for name in _DATASET_OPTIONS if name in options]:
            raise UsageError(f"{misplaced[0]}= is an argument of open_dataset, not of Loader.")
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
        self._anchor.has_loader = True
        self._grouping = _grouping(dataset, bucket_by_length, min_per_class)
        self._sampling = ", ".join(
            filter(None, [self._anchor.origin.sampling, self._grouping.words])
        )
        if self._grouping.minimum:  # an impossible request should fail here
            rank, stage = self._layout()
            self._grouping.arranger(self._anchor.view, (), Pass(True, 0, 0, 0, (stage,), rank))
        self._stopwatch, self._lengths = Stopwatch(), set[int]()
        self._progress = Progress(self._anchor.passes.epoch or 0)
        self._epoch_changes = self._anchor.epoch_changes
        self._question = ranks.topic("seed", self._anchor.subject, self.shuffle)
        self._engine: DataLoader[Any] | None = None
        self._tasks = StepSampler()
        # Lightning and most DDP loops give the epoch to the sampler.
        self.sampler.set_epoch = self._progress.set_epoch  # type: ignore[attr-defined]

    def __len__(self) -> int:
        """The steps of a whole epoch, also while a restored one has fewer left."""
        rank, stage = self._layout()
        steps = Deal(self._view(self._sync().current()).total, stage, self.shuffle).steps(rank)
        self._lengths.add(steps)
        return steps

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._stopwatch.timed(self._batches())

    def _batches(self) -> Iterator[Any]:
        # A generator, so the position is read at the first batch: Lightning sets it after iter().
        with (progress := self._sync()).running() as run:
            start = run.start
            if start.done:
                return
            view, (rank, layout) = self._view(start), self._layout()
            stages, first = start.continued(layout)
            walk = Pass(self.shuffle, self.seed, start.epoch, start.turn, stages, rank)
            share = Share(view, walk)
            self._check(view, walk, share)
            assembler, steps = self.dataset._assembler(view), range(first, share.steps)
            batches = devices.moved(self._fetch(view, walk, steps), self.device)
            for step, batch in zip(steps, batches, strict=True):
                data = batch and self._finish(batch, assembler, walk, step)
                progress.advance(run, start.after(stages, step, share.steps, view))
                try:
                    if batch:
                        yield data
                except GeneratorExit:
                    self._notice_old_length(step + 1, share.steps)
                    raise

    def _notice_old_length(self, taken: int, steps: int) -> None:
        if 1 < taken < steps and taken in self._lengths:
            warnings.warn(
                f"A pass stopped after {taken:,} steps, which len(loader) once gave, but it has "
                f"{steps:,} now that the pack has grown. Ask len() again for each epoch; in "
                "Lightning, set reload_dataloaders_every_n_epochs=1.",
                stacklevel=2,
            )

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. A restored position in this epoch is kept."""
        self._sync().set_epoch(epoch)

    def stats(self, reset: bool = False) -> dict[str, float]:
        """How the loop over this loader has spent its time. `waiting` is a share, from 0 to 1."""
        stats = self._stopwatch.stats()
        if reset:
            self._stopwatch.reset()
        return stats

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered: plain data, the same on every rank."""
        at = self._sync().position
        if at.turn and at.stages and at.stages[0].ranks > 1:
            warnings.warn(
                "This rank left an earlier pass unfinished. Unless all ranks did, their states "
                "differ and a resume repeats samples. Call set_epoch() before each epoch.",
                stacklevel=2,
            )
        return state.dump(
            state.LoaderState(
                **state.identity(self._view(at), self._sampling),
                shuffle=self.shuffle,
                seed=self.seed,
                epoch=at.epoch,
                turn=at.turn,
                stages=at.stages,
                done=at.done,
            )
        )

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass deliver exactly the samples that the saved one had not."""
        saved = state.load(
            state_dict, state.LoaderState, self._anchor.view, self.shuffle, self._sampling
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

    def _view(self, position: Position) -> Supply:
        return position.view or self._anchor.view

    def _layout(self) -> tuple[int, Stage]:
        rank, world_size = self._anchor.place()
        return rank, Stage(world_size, self.batch_size, bool(self.drop_last))

    def _check(self, view: Supply, walk: Pass, share: Share) -> None:
        check_deal(view, walk, share)
        self._anchor.mention_successor(view)
        several = self.shuffle and walk.stages[-1].ranks > 1
        if several and (theirs := ranks.agree(self._question, str(self.seed))) != str(self.seed):
            warnings.warn(
                f"This rank shuffles with seed={self.seed} and another with seed={theirs}, so "
                "their shares overlap. Give all ranks one seed; augmentations still differ.",
                stacklevel=3,
            )
        chosen = view.digest and walk.stages[-1].ranks > 1
        if chosen and ranks.agree(f"{self._question}/{view.id}", view.digest) != view.digest:
            warnings.warn(
                f"{self._sampling} gives this rank other samples or weights than another, so "
                "their shares overlap and their steps may differ. Give all ranks the same "
                "arguments, and keep randomness out of functions.",
                stacklevel=3,
            )

    def _fetch(self, view: Supply, walk: Pass, steps: range) -> Iterator[Batch | None]:
        custom = None if self.collate_fn is default_collate else self.collate_fn
        # Finishing makes a new tensor, which would no longer be pinned.
        finish = self.pin_memory and self.device is None
        work = BatchWorker(self.dataset, custom, self._grouping, finish)
        self._tasks.todo = (view.key, walk, steps)
        if not (self.num_workers or self.pin_memory or self.timeout):
            return (work[task] for task in self._tasks)  # without a DataLoader's overhead
        if self._engine is None or not self.persistent_workers:
            self._engine = DataLoader(
                work,
                batch_size=None,
                sampler=self._tasks,
                collate_fn=unchanged,
                # Without one, DataLoader would draw from the training process's generator.
                generator=torch.Generator().manual_seed(derive(self.seed, walk.epoch, walk.rank)),
                **{name: getattr(self, name) for name in _PASSED_ON},
            )
        return self._newest_only(iter(self._engine), self._tasks.todo)

    def _newest_only(self, batches: Iterator[Any], todo: object) -> Iterator[Batch | None]:
        for batch in batches:
            yield batch
            if self.persistent_workers and self._tasks.todo is not todo:
                raise UsageError(
                    "A newer pass has taken over this Loader's persistent workers. "
                    "Use a second Loader to look at batches during a pass."
                )

    def _finish(self, batch: Batch, assembler: Maker, walk: Pass, step: int) -> Any:
        data = assembler.finish(batch)
        if self.device_transform is None:
            return data
        with devices.seeded(derive(batch_seed(walk, step), "device"), self.device):
            return assembler.on_first(data, self.device_transform)


def _grouping(dataset: Streaming, by_length: bool | str, minimum: Minimum | None) -> Grouping:
    view = dataset._anchor.view
    if by_length and minimum:
        raise UsageError(
            "bucket_by_length= and min_per_class= both choose a batch's samples, so give only one. "
            "The dataset's balance=True goes with either."
        )
    if minimum is not None:
        view.require_classes("min_per_class=")
    if not by_length:
        return Grouping(minimum=checked_minimum(minimum or 0, view.classes))
    names = dataset._assembler(view).names
    if by_length is not True and by_length not in names:
        raise UsageError(
            f"bucket_by_length={by_length!r} must be True or one of the fields {', '.join(names)}."
        )
    return Grouping(by_length=names.index(by_length) if isinstance(by_length, str) else 0)


_PASSED_ON = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)
