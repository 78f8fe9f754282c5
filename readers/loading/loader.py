"""`Loader`: a DataLoader with an exact length, equal steps on all ranks, and exact resume."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate

from packer.base.system.cores import cores
from packer.base.text import count
from readers.batches import seeding
from readers.batches.collate import CollatedBatch
from readers.batches.maker import BatchMaker
from readers.batches.options import Transform
from readers.batches.samples import SKIPPED
from readers.batches.seeding import batch_seed
from readers.batches.shortages import host_shortages_explained, raise_if_host_shortage
from readers.datasets.streaming import StreamingDataset
from readers.loading import arguments
from readers.loading import device as devices
from readers.loading.buckets.request import BucketBy, SampleBuckets
from readers.loading.pool import WorkerPool
from readers.loading.timing import Stopwatch
from readers.loading.worker import BatchWorker, WorkerJob, batch_maker
from readers.order.shares import Partition, Pass, Share, Stage
from readers.order.shuffle import derive
from readers.selection.grouping import Grouping, MinPerClass
from readers.selection.selection import Selection
from readers.sync import frameworks, ranks, state
from readers.sync.equal_steps import check_shares
from readers.sync.progress import PassPlan, Position, Progress


class Loader(DataLoader[Any]):
    """A `DataLoader` with an exact length, equal steps on all ranks, and exact resume.

    `len` is the number of steps in an epoch. A seed gives the same batches and augmentations for
    any `num_workers`. A new epoch starts after each whole loop, and it needs no
    `DistributedSampler`. See docs/reference/reading/loader.md and docs/guide/several-gpus.md.

    Args:
        dataset: A dataset from `open_dataset` or `mix`.
        batch_size: The number of samples in a batch, on each rank. With `max_batch_length` it is an
            upper limit, and by default there is none.
        shuffle: Whether each epoch has a new random order. The default is the dataset's.
        seed: The seed of the order and of augmentations, which must be the same on all ranks. The
            default is the dataset's.
        device: The device to which each batch's tensors are moved. A fused pipeline converts its
            pixels to floats after the move.
        device_transform: A function of a batch's first field, which runs on that device.
        bucket_by_length: Whether a batch has samples of about one length, which saves padding. True
            measures the first field, and a name measures that field.
        min_per_class: The fewest samples of a class in a batch: one number for every class that has
            samples, or a dict by class. It cannot be combined with buckets.
        bucket_by: What the samples of a batch have in common: a shape of `aspect_buckets(...)`, the
            shape of the field with this name, the value in this column of `dataset.table()`, or the
            result of a function of that table's row. See docs/reference/reading/buckets.md.
        max_batch_length: The most that a batch's size times its longest sample may be: in seconds
            of audio, rows of an array, characters of text or frames of video. A longer sample comes
            in a batch of its own, with a warning.
        **options: These arguments of `DataLoader`: `num_workers`, `collate_fn`, `drop_last`,
            `pin_memory`, `persistent_workers`, `prefetch_factor`, `timeout`, `worker_init_fn` and
            `multiprocessing_context`. The loader sets its own order, so `sampler`, `batch_sampler`,
            `generator` and `in_order=False` are errors.
    """

    dataset: StreamingDataset
    batch_size: int

    def __init__(
        self,
        dataset: StreamingDataset,
        batch_size: int | None = arguments.DEFAULT_BATCH_SIZE,
        shuffle: bool | None = None,
        *,
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        device_transform: Transform | None = None,
        bucket_by_length: bool | str = False,
        min_per_class: MinPerClass | None = None,
        bucket_by: BucketBy | None = None,
        max_batch_length: float | None = None,
        **options: Any,
    ) -> None:
        arguments.require_streaming(dataset)
        is_unset = batch_size is None or batch_size is arguments.DEFAULT_BATCH_SIZE
        self._only_budget = is_unset and max_batch_length is not None  # limits a batch
        if self._only_budget or batch_size is arguments.DEFAULT_BATCH_SIZE:
            batch_size = 1
        arguments.require_supported(batch_size, options)
        self.device = arguments.checked_device(device)
        if self.device and self.device.type == "cuda":
            options.setdefault("pin_memory", True)
        super().__init__(dataset, batch_size, **options)
        self.shuffle = dataset.shuffle if shuffle is None else bool(shuffle)
        self.seed = dataset.seed if seed is None else operator.index(seed)
        self.device_transform = device_transform

        self._shared_snapshot = shared = dataset._shared_snapshot
        shared.has_loader = True
        self._grouping = arguments.checked_grouping(dataset, bucket_by_length, min_per_class)
        phrases = [shared.spec.sampling, self._grouping.sampling]
        self._bucket_request = arguments.checked_buckets(
            bucket_by, max_batch_length, self._grouping
        )
        self._sample_buckets: SampleBuckets | None = (
            None  # of the latest selection that needed them
        )
        if self._bucket_request:
            phrases.append(self._bucket_request.sampling)
            self._grouping = Grouping()
            self._buckets_of(shared.selection)  # wrong arguments fail here, not in the loop
        self._sampling = ", ".join(phrase for phrase in phrases if phrase)
        if self._grouping.min_per_class:  # an impossible request should fail here
            any_pass, _ = Position(epoch=0).continued(True, 0, *self._rank_and_stage())
            self._grouping.arranger(shared.selection, (), any_pass)

        self._progress = Progress(shared.passes.epoch or 0)
        self._seen_set_epoch_calls = shared.set_epoch_calls
        self._seed_question = ranks.topic("seed", shared.dataset_id, self.shuffle)
        self._reported_lengths: set[int] = set()
        self._stopwatch = Stopwatch()
        self._persistent_pool: WorkerPool | None = None
        self._buckets_in_pool: SampleBuckets | None = None
        set_epoch = partial(frameworks.set_epoch_from_sampler, self._progress)
        self.sampler.set_epoch = set_epoch  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the position, but neither the workers nor a pass that is under way."""
        return {**vars(self), "_persistent_pool": None}

    def __len__(self) -> int:
        """Return the steps of a whole epoch, also while a restored one has fewer left."""
        rank, stage = self._rank_and_stage()
        selection = self._selection_at(self._synced_progress().current())
        if buckets := self._buckets_of(selection):
            start = Position(self._progress.current_epoch())
            whole_pass, _ = start.continued(self.shuffle, self.seed, rank, stage)
            steps = buckets.steps(selection, whole_pass)
        else:
            steps = Partition(selection.total, stage, self.shuffle).steps(rank)
        self._reported_lengths.add(steps)
        return steps

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._stopwatch.timed(self._batches())

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, which decides the order of the next loop.

        Without this call, the loader counts the epochs itself. A position in this epoch that
        `load_state_dict` restored is kept.

        Args:
            epoch: The epoch's number, which must be the same on all ranks.
        """
        self._synced_progress().set_epoch(epoch)

    def stats(self, reset: bool = False) -> dict[str, float]:
        """Return how the loops over this loader have spent their time.

        Args:
            reset: Whether to start counting afresh afterwards.

        Returns:
            A dict of `wait_seconds` for batches, `work_seconds` between batches, and `waiting`, the
            first as a fraction of both. `startup_seconds` is the part of the wait before each
            loop's first batch, and `batches` counts those delivered.
        """
        stats = self._stopwatch.stats()
        if reset:
            self._stopwatch.reset()
        return stats

    def state_dict(self) -> dict[str, Any]:
        """Return the loader state: the position after the last batch that was delivered.

        It is a small dict of plain data, and the same on every rank, so one rank can save it.
        """
        position = self._synced_progress().position
        if position.turn > 0 and position.stages and position.stages[0].ranks > 1:
            warnings.warn(
                "This rank left an earlier pass unfinished. Unless all ranks did, their states "
                "differ and a resume repeats samples. Call set_epoch() before each epoch.",
                stacklevel=2,
            )
        selection = self._selection_at(position)
        identity = state.DataIdentity.of(selection, self._sampling)
        digest = buckets.digest if (buckets := self._buckets_of(selection)) else ""
        return state.dump(state.LoaderState.at(position, identity, self.shuffle, self.seed, digest))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop deliver exactly the samples that the saved epoch had not.

        It reads no sample to get there. The numbers of ranks and workers and the batch size may
        differ from before. An epoch that was under way finishes on its own snapshot.

        Args:
            state_dict: A result of `state_dict`. One from a loader with other samples, weights or
                buckets is refused.
        """
        shared = self._shared_snapshot
        saved = state.load_for(
            state_dict, state.LoaderState, shared.selection, self.shuffle, self._sampling
        )
        mid_pass = saved.stages and not saved.done
        selection = state.selection_of(saved, shared) if mid_pass else None
        if selection and (buckets := self._buckets_of(selection)):
            state.require_buckets(saved, buckets.digest)
        self.seed = saved.seed
        self._synced_progress().restore(saved.position(selection))

    def check_worker_number_rationality(self) -> None:
        """Warn of more workers than cores.

        Private API of torch: `DataLoader` calls this method, and its own overlooks a CPU quota.
        """
        if self.num_workers > (usable := cores()):
            warnings.warn(
                f"This DataLoader will create {self.num_workers} workers, but this process may use "
                f"only {count(usable, 'core')}. Unless they wait for remote storage, "
                f"num_workers={usable} is as fast and needs less memory.",
                stacklevel=4,
            )

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Private API of Accelerate: its `prepare` returns a loader with this mark as it is.

        It would otherwise rebuild it and split the data again, losing all but one rank's share.
        """
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        frameworks.warn_of_short_schedule()  # `prepare` sets the mark when it has seen everything

    def _batches(self) -> Iterator[Any]:
        # A generator, so that a `set_epoch` between `iter` and the first batch still counts.
        yield from self._synced_progress().run_pass(self._plan_pass, self._warn_of_old_length)

    def _synced_progress(self) -> Progress:
        """Return the progress, after passing on a `set_epoch` that went to the dataset."""
        shared = self._shared_snapshot
        if self._seen_set_epoch_calls != shared.set_epoch_calls:
            self._seen_set_epoch_calls = shared.set_epoch_calls
            self._progress.set_epoch(shared.passes.epoch or 0)
        return self._progress

    def _selection_at(self, position: Position) -> Selection:
        """Return what a pass from this position reads. One that has begun keeps its snapshot."""
        return position.selection or self._shared_snapshot.selection

    def _rank_and_stage(self) -> tuple[int, Stage]:
        rank, world_size = self._shared_snapshot.rank_and_world_size()
        batch_size = arguments.ANY_BATCH_SIZE if self._only_budget else self.batch_size
        return rank, Stage(world_size, batch_size, bool(self.drop_last))

    def _buckets_of(self, selection: Selection) -> SampleBuckets | None:
        """Return the buckets of a selection's samples, or None if this loader has no buckets."""
        known = self._sample_buckets
        if self._bucket_request and (known is None or known.selection_key != selection.key):
            decoders = self.dataset._batch_maker(selection).decoders
            self._sample_buckets = self._bucket_request.apply(selection, decoders)
        return self._sample_buckets

    def _checked_steps(self, selection: Selection, this_pass: Pass) -> int:
        """Return this rank's steps in the last stage of a pass, after any warnings about it."""
        if buckets := self._buckets_of(selection):
            bucket_share = buckets.share(selection, this_pass)
            check_shares(selection, this_pass, bucket_share)
            return bucket_share.steps
        share = Share(selection, this_pass)
        check_shares(selection, this_pass, share)
        return share.steps

    def _plan_pass(self, start: Position) -> PassPlan:
        """Check the pass that goes on from `start`, and set its batches going."""
        selection = self._selection_at(start)
        this_pass, first_step = start.continued(self.shuffle, self.seed, *self._rank_and_stage())
        steps = range(first_step, self._checked_steps(selection, this_pass))
        self._shared_snapshot.warn_if_superseded(selection)
        if this_pass.stages[-1].ranks > 1:
            self._warn_if_ranks_differ(selection)
        maker = batch_maker(self.dataset, selection, self._buckets_of(selection))
        collated = self._collated_batches(selection, maker, this_pass, steps)
        batches = (
            SKIPPED if batch is None else self._finish(batch, maker, this_pass, step)
            for step, batch in zip(steps, devices.moved(collated, self.device), strict=True)
        )
        return PassPlan(this_pass, steps, batches, selection)

    def _collated_batches(
        self, selection: Selection, maker: BatchMaker, this_pass: Pass, steps: range
    ) -> Iterator[CollatedBatch | None]:
        """Yield the batches of these steps, as this process or the workers make them."""
        collate_fn = None if self.collate_fn is default_collate else self.collate_fn
        # A batch is finished where it is made if it has nowhere to go, or is to be pinned:
        # finishing makes a new tensor, which would no longer be pinned.
        stays_here = not self.num_workers and (self.device is None or self.device.type == "cpu")
        finish_in_worker = stays_here or (self.pin_memory and self.device is None)
        buckets = self._buckets_of(selection)
        make_batch = BatchWorker(
            self.dataset, collate_fn, self._grouping, finish_in_worker, buckets
        )
        requests = ((selection.key, this_pass, step) for step in steps)
        pool = None
        try:
            with host_shortages_explained("load a batch"):
                pool = self._pool_for(make_batch, maker, this_pass) if self.num_workers else None
                batches = pool.batches(requests) if pool else map(make_batch, requests)
                yield from devices.pinned(batches, self.device) if self.pin_memory else batches
        finally:
            if pool and not self.persistent_workers:
                pool.close()

    def _pool_for(self, make_batch: BatchWorker, maker: BatchMaker, this_pass: Pass) -> WorkerPool:
        """Return the persistent workers if they are running, or else start new ones."""
        if self._persistent_pool and self._persistent_pool.is_open:
            if self._buckets_in_pool is make_batch.buckets:
                return self._persistent_pool
            self._persistent_pool.close()  # its workers know only the buckets of another snapshot
        # DataLoader draws its workers' seed like this, but from the training process's generator.
        generator = torch.Generator().manual_seed(
            derive(self.seed, this_pass.epoch, this_pass.rank)
        )
        base_seed = int(torch.empty((), dtype=torch.int64).random_(generator=generator))
        context = self.multiprocessing_context or torch.multiprocessing
        with host_shortages_explained("start the Loader's workers"):
            if context.get_start_method() == "fork":
                maker.load_kernels()  # once, and not in every worker of every epoch
            pool = WorkerPool(
                WorkerJob(make_batch, self.num_workers, base_seed, self.worker_init_fn),
                context,
                self.prefetch_factor or 2,
                self.timeout,
            )
        if self.persistent_workers:
            self._persistent_pool, self._buckets_in_pool = pool, make_batch.buckets
        return pool

    def _finish(self, batch: CollatedBatch, maker: BatchMaker, this_pass: Pass, step: int) -> Any:
        """Do what is left for a batch once it is on its device."""
        try:  # a context manager would take 2% of the time of an undecoded batch
            data = maker.finish(batch)
        except Exception as error:
            raise_if_host_shortage(error, "load a batch")
            raise
        if self.device_transform is None:
            return data
        seed = derive(batch_seed(this_pass, step), "device")
        with seeding.seeded(seed), devices.seeded(seed, self.device):
            return maker.decoders[0].apply_to_first_field(data, self.device_transform)

    def _warn_if_ranks_differ(self, selection: Selection) -> None:
        """Warn if another rank has another order, since the shares would then overlap."""
        if self.shuffle:
            agreed_seed = ranks.agree(self._seed_question, str(self.seed))
            if agreed_seed != str(self.seed):
                warnings.warn(
                    f"This rank shuffles with seed={self.seed} and another with "
                    f"seed={agreed_seed}, so their shares overlap. Give all ranks one seed; "
                    "augmentations still differ.",
                    stacklevel=3,
                )
        topic, digest = f"{self._seed_question}/{selection.id}", selection.digest
        if buckets := self._buckets_of(selection):
            topic, digest = f"{topic}/{self._sampling}", digest + buckets.digest
        if digest:
            agreed_digest = ranks.agree(topic, digest)
            if agreed_digest != digest:
                warnings.warn(
                    f"{self._sampling} gives this rank other samples or weights than another, so "
                    "their shares overlap and their steps may differ. Give all ranks the same "
                    "arguments, and keep randomness out of functions.",
                    stacklevel=3,
                )

    def _warn_of_old_length(self, steps_taken: int, steps: int) -> None:
        """Warn if a loop was left at a length that the loader had before a `refresh`."""
        if 1 < steps_taken < steps and steps_taken in self._reported_lengths:
            cause = "the buckets have changed" if self._bucket_request else "the pack has grown"
            warnings.warn(
                f"A pass stopped after {steps_taken:,} steps, which len(loader) once gave, but it "
                f"has {steps:,} now that {cause}. Ask len() again for each epoch; in "
                "Lightning, set reload_dataloaders_every_n_epochs=1.",
                stacklevel=2,
            )
