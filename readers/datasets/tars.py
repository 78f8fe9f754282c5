"""`TarStream`: a dataset of WebDataset tars that have no index, read from start to end."""

from __future__ import annotations

import logging
import operator
import os
import random
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset, get_worker_info

from packer.base.errors import BadSample, DamagedPack, PackerError, UsageError, require_choice
from packer.base.text import printable
from packer.sources.tars import locate, samples, schema, stream
from packer.sources.tars.locate import Tar
from packer.storage import HIDDEN
from readers.batches.options import PerField, SampleOptions, Transform
from readers.batches.read import UnindexedReader
from readers.batches.samples import SKIPPED, SampleDecoder
from readers.order.shuffle import derive
from readers.sync import frameworks, ranks
from readers.sync.passes import PassLog

_SCHEMA_SAMPLES, _SCHEMA_BYTES = 256, 16 << 20  # the most that are read to decide the fields
_BUFFER_SAMPLES, _BUFFER_BYTES = 5000, 256 << 20  # the most that wait in the shuffle buffer

# What other datasets have, and a stream cannot have without an index.
_INDEXED_ARGUMENTS = (
    *("snapshot", "balance", "class_weights", "sample_weights", "epoch_size"),
    *("cache_dir", "cache_size"),
)
_INDEXED_ATTRIBUTES = (
    *("total", "classes", "class_to_idx", "paths", "targets"),
    *("snapshot", "subset", "refresh", "batched"),
)

log = logging.getLogger("readers")


class TarSlice(NamedTuple):
    """Every `step`-th sample of a tar, from `start` on."""

    tar: Tar
    start: int = 0
    step: int = 1


def share_of(slices: Sequence[TarSlice], reader: int, readers: int) -> list[TarSlice]:
    """Return what one of several readers, which are ranks or workers, gets of some slices.

    Slices are dealt out whole, unless there are too few. Then several readers divide each.
    """
    if len(slices) >= readers:
        return list(slices[reader::readers])
    offset, which = divmod(reader, len(slices))
    readers_of_slice = len(range(which, readers, len(slices)))
    tar, start, step = slices[which]
    return [TarSlice(tar, start + step * offset, step * readers_of_slice)]


class TarStream(SampleOptions, IterableDataset[Any]):
    """Streams each sample once per pass, split across ranks and workers.

    See docs/guide/existing-tars.md.
    """

    def __init__(
        self,
        tars: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        *,
        split: str | None = None,
        shuffle: bool | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        map: Transform | None = None,
        fields: Sequence[str] | None = None,
        as_dict: bool = False,
        decode: PerField = "auto",
        mode: PerField = None,
        exif: bool = True,
        sample_rate: int | None = None,
        on_error: str = "raise",
        storage_options: Mapping[str, Any] | None = None,
        **others: Any,
    ) -> None:
        folder, all_tars = locate.find([tars] if isinstance(tars, str | os.PathLike) else tars)
        self._tars = _tars_of_split(all_tars, split)
        self._storage_options = storage_options
        self._name = self._tars[0].shown
        if len(self._tars) > 1:
            self._name += f" and {len(self._tars) - 1:,} more"
        self._how_to_index = "Run `packer index` on them, or `packer build` if they are compressed"
        if folder and os.path.isdir(os.path.join(folder, HIDDEN, "snapshots")):
            self._how_to_index = (
                f"Open their folder, {printable(folder)}, to use the index that it has"
            )
        for name, value in others.items():
            if name not in _INDEXED_ARGUMENTS:
                raise TypeError(f"A dataset has no argument {name}=.")
            if value is not None and value is not False:
                raise UsageError(self.needs_index(f"{name}="))
        require_choice("on_error", on_error, "raise", "skip")
        SampleOptions.__init__(
            self,
            transform=transform,
            target_transform=target_transform,
            map=map,
            fields=fields,
            as_dict=as_dict,
            decode=decode,
            mode=mode,
            exif=exif,
            on_error=on_error,
            sample_rate=sample_rate,
        )
        self.shuffle = bool(shuffle)
        self.seed = operator.index(seed)
        self._rank_arguments = rank, world_size
        self._passes = PassLog(snapshot="")
        self._schema = self._decide_schema()
        self._decoder()  # wrong options should fail here, not in a worker
        this_rank, _ = self._rank_and_world_size()
        if this_rank == 0:
            log.warning(
                "Streaming %s without an index. One would add a length, a full shuffle, equal "
                "steps on all ranks, resume and checksums, and be faster. %s.",
                self._name,
                self._how_to_index,
            )

    def __repr__(self) -> str:
        return f"<TarStream of {self._name}>"

    def __getattr__(self, name: str) -> Any:
        if name in _INDEXED_ATTRIBUTES:
            raise AttributeError(self.needs_index(name))
        raise AttributeError(f"A stream has no {name!r}.")

    def __len__(self) -> int:
        # `list` and torch take a TypeError to mean that there is no length.
        raise TypeError(self.needs_index("len()"))

    def __bool__(self) -> bool:
        return True  # Python would otherwise ask `__len__`

    def __getitem__(self, index: Any) -> Any:
        raise TypeError(self.needs_index("Access by index"))

    def __iter__(self) -> Iterator[Any]:
        _, epoch, turn = self._passes.begin()
        rank, world_size = self._rank_and_world_size()
        frameworks.refuse_second_split(world_size)
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        slices = list(map(TarSlice, self._tars))
        if self.shuffle:  # ranks may differ in their turns, so only the epoch deals the tars
            random.Random(derive(self.seed, epoch)).shuffle(slices)
        slices = share_of(slices, rank, world_size)
        if self.shuffle:
            random.Random(derive(self.seed, epoch, turn, rank)).shuffle(slices)
        stored: Iterable[stream.Sample] = self._stored_samples(share_of(slices, worker, workers))
        if self.shuffle:
            stored = _shuffled(stored, random.Random(derive(self.seed, epoch, turn, rank, worker)))
        return self._decoded(stored)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass still has a new one."""
        _, world_size = self._rank_and_world_size()
        frameworks.refuse_second_split(world_size)
        self._passes.set_epoch(operator.index(epoch))

    def needs_index(self, what: str) -> str:
        """Return the message for something that cannot be done without an index."""
        return (
            f"{what} needs an index, and the tars ({self._name}) have none. {self._how_to_index}."
        )

    def _rank_and_world_size(self) -> tuple[int, int]:
        return ranks.find(*self._rank_arguments, self._passes.parent_group())

    def _decide_schema(self) -> schema.TarSchema:
        """Decide the fields from the first samples, since every sample must have the same ones."""
        first = samples.TarSamples[bytes]()
        size = 0
        with closing(self._stored_samples(map(TarSlice, self._tars))) as stored:
            for _, members in islice(stored, _SCHEMA_SAMPLES):
                first.members.append(members)
                size += _size(members)
                if size > _SCHEMA_BYTES:
                    break
        _, counts = first.class_ids_and_counts(bytes)
        tar_schema = schema.decide({"": counts}, self._name)
        for warning in tar_schema.warnings:
            log.warning("%s", warning)
        return tar_schema

    def _decoder(self) -> SampleDecoder:
        label_type = "class" if self._schema.labelled[""] else None
        return SampleDecoder(self, self._schema.fields, self._name, label_type)

    def _stored_samples(self, slices: Iterable[TarSlice]) -> Generator[stream.Sample, None, None]:
        for tar, start, step in slices:
            try:
                yield from islice(stream.read(tar, self._storage_options), start, None, step)
            except DamagedPack as error:
                self._raise_or_log(error, "the rest of a tar")

    def _decoded(self, stored: Iterable[stream.Sample]) -> Iterator[Any]:
        """Read and decode each sample as a batch of one, since a stream has no batches."""
        decoder = self._decoder()
        not_resampled = [
            field
            for field, field_decoder in zip(decoder.fields, decoder.field_decoders)
            if field_decoder.kind.has_sample_rate and self.sample_rate is None
        ]
        reader = UnindexedReader(self._schema, decoder.fields, fields_of_one_rate=not_resampled)
        for stored_sample in stored:
            try:
                raw, paths = reader.read(stored_sample, details=self.as_dict)
            except BadSample as error:
                self._raise_or_log(error, "a sample")
                continue
            for sample in decoder.samples(raw, partial(self._on_bad_file, paths)):
                if sample is not SKIPPED:
                    yield sample

    def _on_bad_file(self, paths: list[bytes], _: int, position: int, error: BadSample) -> None:
        self._raise_or_log(UnindexedReader.undecodable(paths[position], error), "a sample")

    def _raise_or_log(self, error: PackerError, skipped: str) -> None:
        if self.on_error == "raise":
            raise type(error)(f'{error} To read on, pass on_error="skip".') from None
        log.warning("Skipping %s. %s", skipped, error)


def _tars_of_split(tars: list[Tar], split: str | None) -> list[Tar]:
    """Return the tars whose names put them in this split. With one split, it needs no name."""
    names, warning = locate.splits(tars)
    if warning:
        log.warning("%s", warning)
    if split is None and len(set(names)) == 1:
        return tars
    if split not in names:
        if not names[0]:
            raise UsageError(f"The names of these tars show no splits. Leave out split={split!r}.")
        known = ", ".join(map(repr, dict.fromkeys(names)))
        raise UsageError(f"These tars have the splits {known}. Choose one with split=.")
    return [tar for tar, name in zip(tars, names) if name == split]


def _size(members: stream.Members) -> int:
    return sum(len(data) for _, data in members.values())


def _shuffled(stored: Iterable[stream.Sample], rng: random.Random) -> Iterator[stream.Sample]:
    """Shuffle a stream through a buffer: once that is full, a random sample leaves it."""
    buffer: list[stream.Sample] = []
    size = 0
    for sample in stored:
        buffer.append(sample)
        size += _size(sample[1])
        while len(buffer) >= _BUFFER_SAMPLES or size > _BUFFER_BYTES:
            chosen = rng.randrange(len(buffer))
            buffer[chosen], buffer[-1] = buffer[-1], buffer[chosen]
            size -= _size(buffer[-1][1])
            yield buffer.pop()
    rng.shuffle(buffer)
    yield from buffer
