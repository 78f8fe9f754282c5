"""The samples that a source should give, which are the result of the second step of a build."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from packer.base.arrays import narrow, slices
from packer.base.guesses import Guess
from packer.base.problems import Problems
from packer.base.text import encode_path
from packer.base.text.texts import Texts
from packer.layout.arrange import arrange
from packer.layout.listing import Listing
from packer.layout.samples import NO_FILE, SampleLayout
from packer.layout.tables.documents import DocumentReader
from packer.options import Options
from packer.pack import index
from packer.pack.index import key_order
from packer.pack.snapshot import Content, Field, LabelType, Snapshot


class PackSchema(NamedTuple):
    """What the samples of a pack look like, whichever samples there are."""

    fields: tuple[Field, ...]
    classes: tuple[str, ...]  # by id
    splits: dict[str, bool]  # for each split's name, whether its samples have labels
    label_type: LabelType
    metadata: tuple[str, ...] = ()  # this and the next are as in `Content`
    category_ids: tuple[int | None, ...] = ()

    @classmethod
    def of(cls, content: Content) -> PackSchema:
        return cls(
            content.fields,
            content.classes,
            {split.name: split.labelled for split in content.splits},
            content.label_type,
            content.metadata,
            content.category_ids,
        )


@dataclass(frozen=True)
class SampleFiles:
    """The source files of some samples. Each array is samples x fields."""

    all_paths: Texts  # the listing's
    positions: np.ndarray  # of each file in `all_paths`, or `NO_FILE`
    sizes: np.ndarray  # they may be int32, so widen them before adding to them
    stamps: np.ndarray

    @property
    def present(self) -> np.ndarray:
        return self.positions != NO_FILE

    def are_among(self, paths: Iterable[str]) -> np.ndarray:
        """Return a mask of the files that have one of these paths."""
        encoded = set(map(encode_path, paths))
        is_listed = np.fromiter(map(encoded.__contains__, self.all_paths), bool)
        found: np.ndarray = is_listed[self.positions] & self.present
        return found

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
    files: SampleFiles
    signed_class_ids: np.ndarray  # -1 for `NO_LABEL`, so that they fit into int32
    split: np.ndarray  # each sample's, as a position in `schema.splits`
    metadata: Texts | None  # each sample's stored JSON, if any sample has some
    problems: Problems  # those of the scan too
    warnings: tuple[str, ...]
    label_tables: tuple[dict[str, Any], ...]  # how each was understood, for the report
    guesses: tuple[Guess, ...]
    drawn_splits: tuple[str, ...]  # as in `SampleLayout`

    def __len__(self) -> int:
        return len(self.split)

    def class_ids(self, samples: np.ndarray) -> np.ndarray:
        """Return the class ids of some samples, or `NO_LABEL`, as an index has them."""
        class_ids: np.ndarray = self.signed_class_ids[samples].astype(np.uint64)
        return class_ids

    def description_hashes(self, samples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Return the hashes that an index would have for these samples, whose keys are `keys`."""
        if self.metadata is None and len(self.schema.fields) == 1:
            return index.hash_of_lone_path(keys)
        metadata = None if self.metadata is None else self.metadata.take(samples)
        return index.hash_descriptions(index.describe_all(self.files.paths(samples), metadata))

    def split_sizes(self) -> dict[str, int]:
        return dict(zip(self.schema.splits, np.bincount(self.split).tolist()))


def lay_out(
    listing: Listing, reader: DocumentReader, options: Options, head: Snapshot | None
) -> tuple[WantedSamples, np.ndarray]:
    """Decide which files are samples, and their labels and splits. Only tables are read.

    `head` is the pack's latest snapshot, whose classes keep their ids. The samples' keys are
    returned beside them, because only the comparison needs all of those at once.
    """
    for guess in listing.guesses:
        reader.guesses.add(guess)
    layout = arrange(listing, reader, options, head)
    layout, keys = _in_key_order(layout, listing.paths)
    sizes, stamps = narrow(listing.sizes)[layout.files], listing.stamps[layout.files]
    absent = layout.files == NO_FILE
    sizes[absent] = stamps[absent] = 0
    published = tuple(map(layout.category_ids.get, layout.classes)) if layout.category_ids else ()
    schema = PackSchema(
        layout.fields,
        layout.classes,
        dict(layout.splits),
        layout.label_type,
        layout.columns,
        published,
    )
    wanted = WantedSamples(
        schema,
        SampleFiles(listing.paths, layout.files, sizes, stamps),
        narrow(layout.class_ids.view(np.int64)),
        layout.split,
        Texts.like(layout.metadata) if layout.metadata else None,
        listing.problems + layout.problems,
        (*reader.guesses.warnings(), *layout.warnings),
        layout.label_tables,
        reader.guesses.made(),
        layout.drawn_splits,
    )
    return wanted, keys


def _in_key_order(layout: SampleLayout, paths: Texts) -> tuple[SampleLayout, np.ndarray]:
    """Return the layout with its samples sorted by key, and those keys."""
    keys = np.empty((len(layout), 2), np.uint64, order="F")  # a search reads only one column
    for part in slices(len(layout)):
        keys[part] = index.hash_pairs(layout.first_paths(paths, part))
    order = narrow(key_order(keys))
    for words in keys.T:
        words[:] = words[order]
    layout = replace(
        layout,
        files=narrow(layout.files)[order],
        split=layout.split.astype(np.min_scalar_type(len(layout.splits)))[order],
        class_ids=layout.class_ids[order],
        metadata=Texts.like(layout.metadata).take(order) if layout.metadata else None,
    )
    return layout, keys
