"""The samples that a source should give, which are the result of the second step of a build."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from packer.base.guesses import Guess
from packer.base.problems import Problems
from packer.layout.arrange import arrange
from packer.layout.listing import Listing
from packer.layout.samples import NO_FILE
from packer.layout.tables.documents import DocumentReader
from packer.options import Options
from packer.pack import index
from packer.pack.changes import SampleTable, key_order
from packer.pack.reading.texts import Texts
from packer.pack.snapshot import Field, LabelType, Snapshot

_DESCRIBE_BATCH = 65536


class PackSchema(NamedTuple):
    """What the samples of a pack look like, whichever samples there are."""

    fields: tuple[Field, ...]
    classes: tuple[str, ...]  # by id
    splits: dict[str, bool]  # for each split's name, whether its samples have labels
    label_type: LabelType
    columns: tuple[str, ...] = ()  # of the metadata


@dataclass(frozen=True)
class SampleFiles:
    """The source files of some samples. Each array is samples x fields."""

    all_paths: Texts  # the listing's
    positions: np.ndarray  # of each file in `all_paths`, or `NO_FILE`
    sizes: np.ndarray
    stamps: np.ndarray

    @property
    def present(self) -> np.ndarray:
        return self.positions != NO_FILE

    def paths(self, samples: np.ndarray) -> list[Texts]:
        """Return, for each field, these samples' paths. A path is empty for an absent file."""
        by_field = []
        for positions in self.positions[samples].T:
            paths = self.all_paths.take(positions)
            ends = np.where(positions == NO_FILE, paths.starts, paths.ends)
            by_field.append(replace(paths, ends=ends))
        return by_field


@dataclass(frozen=True)
class WantedSamples:
    """A table of the samples that the pack should hold, in the order of their keys."""

    schema: PackSchema
    table: SampleTable  # its source hashes are all 0, since no file has been read
    files: SampleFiles
    split: np.ndarray  # each sample's, as a position in `schema.splits`
    metadata: list[bytes] | None  # each sample's stored JSON, if any sample has some
    problems: Problems  # those of the scan too
    warnings: tuple[str, ...]
    label_tables: tuple[dict[str, Any], ...]  # how each was understood, for the report
    guesses: tuple[Guess, ...]
    drawn_splits: tuple[str, ...]  # as in `SampleLayout`

    def __len__(self) -> int:
        return len(self.split)

    def metadata_of(self, samples: np.ndarray) -> list[bytes]:
        return _select(self.metadata, samples)

    def split_sizes(self) -> dict[str, int]:
        return dict(zip(self.schema.splits, np.bincount(self.split).tolist()))


def lay_out(
    listing: Listing, reader: DocumentReader, options: Options, head: Snapshot | None
) -> WantedSamples:
    """Decide which files are samples, and their labels and splits. Only tables are read.

    `head` is the pack's latest snapshot, whose classes keep their ids.
    """
    for guess in listing.guesses:
        reader.guesses.add(guess)
    layout = arrange(listing, reader, options, head)
    keys = index.hash_pairs(listing.paths)[layout.files[:, 0]]
    order = key_order(keys)
    keys = keys[order]
    positions = layout.files[order]
    present = positions != NO_FILE
    sizes = np.where(present, listing.sizes[positions], 0)
    stamps = np.where(present, listing.stamps[positions], 0)
    files = SampleFiles(listing.paths, positions, sizes, stamps)
    metadata = _select(layout.metadata, order) if layout.metadata else None
    table = SampleTable(
        keys=keys,
        class_ids=layout.class_ids[order],
        description_hashes=_hash_descriptions(keys, files, metadata),
        source_hashes=np.zeros(positions.shape, np.uint64),
    )
    schema = PackSchema(
        layout.fields, layout.classes, dict(layout.splits), layout.label_type, layout.columns
    )
    return WantedSamples(
        schema,
        table,
        files,
        layout.split[order],
        metadata,
        listing.problems + layout.problems,
        (*reader.guesses.warnings(), *layout.warnings),
        layout.label_tables,
        reader.guesses.made(),
        layout.drawn_splits,
    )


def _hash_descriptions(
    keys: np.ndarray, files: SampleFiles, metadata: list[bytes] | None
) -> np.ndarray:
    if metadata is None and files.positions.shape[1] == 1:
        return index.hash_of_lone_path(keys)
    hashes = []
    for samples in np.array_split(np.arange(len(keys)), len(keys) // _DESCRIBE_BATCH + 1):
        descriptions = map(index.describe, zip(*files.paths(samples)), _select(metadata, samples))
        hashes.append(index.hash_descriptions(list(descriptions)))
    return np.concatenate(hashes)


def _select(metadata: Sequence[bytes] | None, samples: np.ndarray) -> list[bytes]:
    return [metadata[i] for i in samples.tolist()] if metadata else [b""] * len(samples)
