"""One stream from several packs."""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from packer.base.errors import UsageError
from packer.layout.tables.read import loosely
from readers.batches.blend_assemble import BlendAssembler
from readers.batches.decoders import Transform
from readers.datasets.dataset import PackDataset
from readers.datasets.streaming import Streaming
from readers.datasets.tars import TarStream
from readers.selection.blend import Blend, BlendOrigin
from readers.selection.origin import checked_epoch_size
from readers.selection.view import Supply
from readers.selection.weights import checked
from readers.sync.snapshot import SharedSnapshot

log = logging.getLogger("readers")


def mix(
    datasets: Iterable[PackDataset],
    weights: Sequence[float] | None = None,
    *,
    epoch_size: int | None = None,
    shuffle: bool | None = None,
    seed: int | None = None,
    classes: Iterable[str] = (),
    target_transform: Transform | None = None,
) -> Mix:
    """Stream datasets of any formats as one, with classes matched by name.

    Each gets a part of the epoch in proportion to its weight, or without weights to its size.
    docs/sampling.md has the details.
    """
    parts = _checked_parts(datasets)
    shares = None if weights is None else tuple(checked(weights, "weights=").tolist())
    if shares is not None and (len(shares) != len(parts) or not any(shares)):
        raise UsageError(
            f"weights={list(shares)} must have one number for each of the {len(parts)} datasets, "
            "and not only zeros."
        )
    pinned = tuple(classes)
    if isinstance(classes, str) or not all(isinstance(name, str) for name in pinned):
        raise UsageError(f"classes={classes!r} must be a list of names, such as `mix.classes`.")
    origins = tuple(part._origin for part in parts)
    origin = BlendOrigin(origins, shares, checked_epoch_size(epoch_size), pinned)
    agreed = all(part._anchor.settled for part in parts)
    blend = Blend(origin, [part._view for part in parts])
    _warn_of_spellings(blend)
    return Mix(
        parts,
        SharedSnapshot(origin, blend, parts[0]._anchor.given, agreed=agreed),
        bool(shares) or any(part.shuffle for part in parts) if shuffle is None else bool(shuffle),
        parts[0].seed if seed is None else operator.index(seed),
        target_transform,
    )


class Mix(Streaming):
    """What `mix` returns."""

    def __init__(
        self,
        datasets: list[PackDataset],
        anchor: SharedSnapshot,
        shuffle: bool,
        seed: int,
        target_transform: Transform | None,
    ) -> None:
        self.datasets, self.target_transform = datasets, target_transform
        self.shuffle, self.seed = shuffle, seed
        self._anchor, self._listed = anchor, {}
        self._assembler(anchor.view)  # wrong arguments should fail here, not in a worker

    def __repr__(self) -> str:
        return f"<{self._anchor.view.name}, {self.total:,} samples>"

    def subset(self, **conditions: Any) -> NoReturn:
        raise UsageError("A mix has no subsets. Take them first, as in mix([a.subset(...), b]).")

    def _assembler(self, view: Supply) -> BlendAssembler:
        assert isinstance(view, Blend)
        return BlendAssembler(view, self.datasets, self.target_transform)


def _warn_of_spellings(blend: Blend) -> None:
    spelled: dict[str, str] = {}
    together = [set(view.classes) for view in blend.views()]
    for name in blend.classes:
        other = spelled.setdefault(loosely(name), name)
        if other != name and not any({name, other} <= classes for classes in together):
            log.warning("In %s, %a and %a are different classes.", blend.name, other, name)
            return


def _checked_parts(datasets: Iterable[PackDataset]) -> list[PackDataset]:
    parts = [] if isinstance(datasets, Streaming) else list(datasets)
    if not parts:
        raise UsageError("mix() takes a list of datasets, as in mix([a, b]).")
    for part in parts:
        if isinstance(part, TarStream):
            raise UsageError(part.needs_index("mix()"))
        if not isinstance(part, PackDataset):
            raise UsageError(
                f"mix() takes datasets from open_dataset, not a {type(part).__name__}. Give all "
                "of them to one call, or join map-style ones with torch's ConcatDataset."
            )
        if part._anchor.given != parts[0]._anchor.given:
            raise UsageError("Open the datasets of a mix with the same rank= and world_size=.")
    return parts
