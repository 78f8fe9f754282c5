"""Stream WebDataset tars that have no index."""

from __future__ import annotations

import logging
import operator
import os
import random
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset, get_worker_info

from packer.base.errors import BadSample, DamagedPack, PackerError, UsageError, require_choice
from packer.base.text import printable
from packer.sources.tars import locate, samples, schema, stream
from packer.sources.tars.locate import Tar
from packer.storage import HIDDEN
from readers.batches.assemble import SampleOptions
from readers.batches.decoders import PerField, Transform
from readers.batches.tar_assemble import TarAssembler
from readers.order.shuffle import derive
from readers.sync import ranks
from readers.sync.passes import Passes

_PEEK_SAMPLES, _PEEK_BYTES = 256, 16 << 20
_BUFFER_SAMPLES, _BUFFER_BYTES = 5000, 256 << 20
_INDEXED_ARGUMENTS = (
    *("snapshot", "balance", "class_weights", "sample_weights", "epoch_size"),
    *("cache_dir", "cache_size"),
)
_INDEXED_ATTRIBUTES = (
    *("total", "classes", "class_to_idx", "paths", "targets"),
    *("snapshot", "subset", "refresh", "batched"),
)

log = logging.getLogger("readers")


class Part(NamedTuple):
    """Every `step`-th sample of a tar."""

    tar: Tar
    start: int = 0
    step: int = 1


def share(parts: Sequence[Part], taker: int, takers: int) -> list[Part]:
    """Parts go round whole, unless there are too few. Then several takers divide each."""
    if len(parts) >= takers:
        return list(parts[taker::takers])
    turn, which = divmod(taker, len(parts))
    tar, start, step = parts[which]
    return [Part(tar, start + step * turn, step * len(range(which, takers, len(parts))))]


class TarStream(SampleOptions, IterableDataset[Any]):
    """Each sample once per pass, split across ranks and workers. See docs/tars.md."""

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
        base, found = locate.find([tars] if isinstance(tars, str | os.PathLike) else tars)
        self._tars, self._storage = _of_split(found, split), storage_options
        more = len(self._tars) - 1
        self._name = self._tars[0].shown + f" and {more:,} more" * bool(more)
        self._fix = "Run `packer index` on them, or `packer build` if they are compressed"
        if base and os.path.isdir(os.path.join(base, HIDDEN, "snapshots")):
            self._fix = f"Open their folder, {printable(base)}, to use the index that it has"
        for name, value in others.items():
            if name not in _INDEXED_ARGUMENTS:
                raise TypeError(f"A dataset has no argument {name}=.")
            if value is not None and value is not False:
                raise UsageError(self.needs_index(f"{name}="))
        require_choice("on_error", on_error, "raise", "skip")
        self.transform, self.target_transform, self.map = transform, target_transform, map
        self.fields, self.as_dict, self.on_error = fields, as_dict, on_error
        self.decode, self.mode, self.exif, self.sample_rate = decode, mode, exif, sample_rate
        self.shuffle, self.seed = bool(shuffle), operator.index(seed)
        self._given, self._group, self._passes = (rank, world_size), ranks.in_group(), Passes("")
        self._schema = self._peek()
        TarAssembler(
            self._schema, self, self._name
        )  # wrong arguments should fail here, not in a worker
        if not ranks.find(*self._given, self._group)[0]:
            log.warning(
                "Streaming %s without an index. One would add a length, a full shuffle, equal "
                "steps on all ranks, resume and checksums, and be faster. %s.",
                self._name,
                self._fix,
            )

    def __repr__(self) -> str:
        return f"<TarStream of {self._name}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_group": ranks.in_group() or self._group}

    def __getattr__(self, name: str) -> Any:
        known = name in _INDEXED_ATTRIBUTES
        raise AttributeError(self.needs_index(name) if known else f"A stream has no {name!r}.")

    def __len__(self) -> int:
        # `list` and torch take a TypeError to mean that there is no length.
        raise TypeError(self.needs_index("len()"))

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        raise TypeError(self.needs_index("Access by index"))

    def __iter__(self) -> Iterator[Any]:
        _, epoch, turn = self._passes.begin()
        rank, size = ranks.find(*self._given, self._group)
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        parts = list(map(Part, self._tars))
        if self.shuffle:  # ranks may differ in their passes, so only the epoch deals the tars
            random.Random(derive(self.seed, epoch)).shuffle(parts)
        parts = share(parts, rank, size)
        if self.shuffle:
            random.Random(derive(self.seed, epoch, turn, rank)).shuffle(parts)
        found: Iterable[stream.Sample] = self._read(share(parts, worker, workers))
        if self.shuffle:
            found = _shuffled(found, random.Random(derive(self.seed, epoch, turn, rank, worker)))
        return self._decoded(found)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass still has a new one."""
        self._passes.set_epoch(operator.index(epoch))

    def needs_index(self, what: str) -> str:
        return f"{what} needs an index, and the tars ({self._name}) have none. {self._fix}."

    def _peek(self) -> schema.Schema:
        """The first samples fix the fields, since every sample must have the same shape."""
        first, size = samples.Samples[bytes](), 0
        with closing(self._read(map(Part, self._tars))) as found:
            for sample in islice(found, _PEEK_SAMPLES):
                first.members.append(sample[1])
                if (size := size + _size(sample)) > _PEEK_BYTES:
                    break
        chosen = schema.decide({"": first.survey(bytes)[1]}, self._name)
        for warning in chosen.warnings:
            log.warning("%s", warning)
        return chosen

    def _read(self, parts: Iterable[Part]) -> Generator[stream.Sample, None, None]:
        for tar, start, step in parts:
            try:
                yield from islice(stream.read(tar, self._storage), start, None, step)
            except DamagedPack as error:
                self._give_up(error, "the rest of a tar")

    def _decoded(self, found: Iterable[stream.Sample]) -> Iterator[Any]:
        maker = TarAssembler(self._schema, self, self._name)
        for sample in found:
            try:
                made = maker.make(sample)
            except BadSample as error:
                self._give_up(error, "a sample")
            else:
                yield made if self.map is None else self.map(made)

    def _give_up(self, error: PackerError, what: str) -> None:
        if self.on_error == "raise":
            raise type(error)(f'{error} To read on, pass on_error="skip".') from None
        log.warning("Skipping %s. %s", what, error)


def _of_split(tars: list[Tar], split: str | None) -> list[Tar]:
    names, doubt = locate.splits(tars)
    if doubt:
        log.warning("%s", doubt)
    if split is None and len(set(names)) == 1:
        return tars
    if split not in names:
        if not names[0]:
            raise UsageError(f"The names of these tars show no splits. Leave out split={split!r}.")
        known = ", ".join(map(repr, dict.fromkeys(names)))
        raise UsageError(f"These tars have the splits {known}. Choose one with split=.")
    return [tar for tar, name in zip(tars, names) if name == split]


def _size(sample: stream.Sample) -> int:
    return sum(len(data) for _, data in sample[1].values())


def _shuffled(found: Iterable[stream.Sample], draws: random.Random) -> Iterator[stream.Sample]:
    buffer, size = [], 0
    for sample in found:
        buffer.append(sample)
        size += _size(sample)
        while len(buffer) >= _BUFFER_SAMPLES or size > _BUFFER_BYTES:
            at = draws.randrange(len(buffer))
            buffer[at], buffer[-1] = buffer[-1], buffer[at]
            size -= _size(buffer[-1])
            yield buffer.pop()
    draws.shuffle(buffer)
    yield from buffer
