"""`MapDataset`: a pack that is read by index, for torch's samplers."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from packer.base.errors import BadSample, UsageError
from packer.pack.index import Rows
from readers.batches.decoders import with_pil_images
from readers.batches.maker import BatchMaker
from readers.batches.options import SAMPLE_OPTION_NAMES, Transform, copy_options
from readers.batches.samples import SKIPPED
from readers.datasets.base import SinglePackDataset
from readers.selection.image_folder import image_folder_order
from readers.selection.part import SelectionPart
from readers.selection.selection import Selection

_STREAMING_ARGUMENTS = (
    *("shuffle", "seed", "rank", "world_size"),
    *("balance", "class_weights", "sample_weights", "epoch_size"),
)


class MapDataset(SinglePackDataset, Dataset[Any]):
    """A pack that is read by index, in place of torchvision's `ImageFolder`.

    It has `ImageFolder`'s index order and gives PIL images. It is not divided among ranks, so use
    torch's samplers as before. Its reads are random, so stream a pack that is larger than memory
    with `open_dataset`. See docs/guide/sampling.md.

    Args:
        pack: The pack's folder or URL.
        transform: A function of a sample's first field.
        target_transform: A function of a sample's label.
        **options: These arguments of `open_dataset`: `split`, `snapshot`, `map`, `fields`,
            `as_dict`, `decode`, `mode`, `exif`, `sample_rate`, `on_error`, `cache_dir`,
            `cache_size` and `storage_options`.

    Attributes:
        root: The `pack` that was given.
        imgs: Another name for `samples`.
    """

    def __init__(
        self,
        pack: str | os.PathLike[str],
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        **options: Any,
    ) -> None:
        if misplaced := [name for name in options if name in _STREAMING_ARGUMENTS]:
            raise UsageError(
                f"MapDataset leaves the order to a sampler, so {misplaced[0]}= cannot apply. Use "
                "torch's samplers or readers.StratifiedBatchSampler, or stream with open_dataset."
            )
        SinglePackDataset.__init__(
            self, pack, transform=transform, target_transform=target_transform, **options
        )
        self.root = pack
        self._ids_by_index(self._part)  # here, so that forked workers share the result

    def __setattr__(self, name: str, value: Any) -> None:
        """Let a new option, as in `dataset.transform = ...`, apply to the next sample."""
        super().__setattr__(name, value)
        if name in SAMPLE_OPTION_NAMES and "_computed" in vars(self):
            self._computed.pop("maker", None)

    def __getstate__(self) -> dict[str, Any]:
        self._ids_by_index(self._part)  # once, instead of in every worker
        return {**vars(self), "_computed": {"ids": self._computed["ids"]}}

    def __copy__(self) -> MapDataset:
        """Copy without what was computed, since `subset` gives the copy other samples."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _computed={})
        return duplicate

    def __len__(self) -> int:
        return len(self._ids_by_index(self._current_selection().parts[0]))

    def __getitem__(self, index: int) -> Any:
        return self._read([operator.index(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Return several samples from one read. torch's DataLoader calls this for each batch.

        With `on_error="skip"`, bad samples are left out, as long as one remains.
        """
        overrides_getitem = type(self).__getitem__ is not MapDataset.__getitem__
        overrides_getitems = type(self).__getitems__ is not MapDataset.__getitems__
        if overrides_getitem and not overrides_getitems:  # one read would bypass the subclass
            return [self[index] for index in indices]
        return self._read(indices)

    @property
    def paths(self) -> list[str]:
        """Each sample's path, relative to the source, by index."""
        return self._column("paths", self._part.paths)

    @property
    def targets(self) -> list[Any]:
        """Each sample's label by index, or None for each if there are none."""
        return self._column("targets", self._part.labels)

    @property
    def samples(self) -> list[tuple[str, Any]]:
        """Each sample's path and label, by index. Editing the list changes no sample."""
        key = self._part.key
        return self._compute_once("samples", key, lambda: list(zip(self.paths, self.targets)))

    imgs = samples

    def _read(self, indices: Sequence[int]) -> list[Any]:
        selection = self._current_selection()
        if not len(indices):
            return []
        rows = selection.locate(_look_up(self._ids_by_index(selection.parts[0]), indices))
        maker = self._compute_once("maker", selection.key, lambda: self._batch_maker(selection))
        samples = [sample for sample in maker.samples(rows) if sample is not SKIPPED]
        if not samples:
            raise BadSample(
                f'Cannot read {maker.sample_name(rows[:1])}, and on_error="skip" has no other '
                f"sample to give in this call. Run `packer verify` on {selection.name}, or leave "
                "it out with subset(paths=[...], invert=True)."
            )
        return samples

    def _current_selection(self) -> Selection:
        """Return the selection of the training process, also in a worker that has an older copy.

        So a persistent worker follows a `refresh`, as the sampler's indices do.
        """
        shared = self._shared_snapshot
        shared.agree_with_ranks()
        return shared.selection_by_key(shared.passes.current_snapshot())

    def _ids_by_index(self, part: SelectionPart) -> np.ndarray:
        return self._compute_once("ids", part.key, lambda: image_folder_order(part))

    def _column(self, name: str, read: Callable[[Rows], list[Any]]) -> list[Any]:
        """Return a value for each index."""
        part = self._part

        def compute() -> list[Any]:
            by_id = [value for rows in part.scan() for value in read(rows)]
            return [by_id[i] for i in self._ids_by_index(part).tolist()]

        return self._compute_once(name, part.key, compute)

    def _batch_maker(self, selection: Selection) -> BatchMaker:
        decode = with_pil_images(self.decode, selection.parts[0].fields)
        return BatchMaker(selection, [copy_options(self, decode=decode)])


def _look_up(ids_by_index: np.ndarray, indices: Sequence[int]) -> np.ndarray:
    """Return the ids of the samples at these indices, or raise an `IndexError`."""
    wanted = np.asarray(indices)
    if wanted.ndim == 1 and wanted.dtype != bool:
        try:
            ids: np.ndarray = ids_by_index[wanted].astype(np.int64)
            return ids
        except IndexError:
            pass
    raise IndexError(
        f"An index of this dataset is a whole number below {len(ids_by_index):,}, but it was "
        f"asked for {np.array2string(wanted, separator=', ', threshold=8)}."
    )
