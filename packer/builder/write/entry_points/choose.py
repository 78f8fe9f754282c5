"""Decides for which fields a build stores entry points."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer import media
from packer.builder.context import BuildContext
from packer.layout.wanted import WantedSamples
from packer.media.image import entry_points
from packer.pack.reading.damage import damaged_among
from packer.pack.snapshot import ENTRY_POINTS, Column, Shard

NAME = "_entry_points"  # of the first field's column. The others add their field's position.

_SAMPLES_LOOKED_AT = 1000
_MIN_SHARE = 0.25  # of a field's bytes, that must lie in files which gain from entry points


class EntryPointPlan(NamedTuple):
    """The columns of entry points that a build stores."""

    columns: tuple[Column, ...] = ()  # that the next snapshot is to have
    unusable: frozenset[Shard] = frozenset()  # their stored shards that are damaged or out of date


def plan_entry_points(context: BuildContext, wanted: WantedSamples) -> EntryPointPlan:
    """Choose the columns, and find the stored values that must be computed again."""
    columns = _choose_columns(context, wanted)
    if context.head is None:
        return EntryPointPlan(columns)
    earlier, unusable = context.head.content, set[Shard]()
    for column in columns:
        stored = earlier.shards_of_column(column.name)
        means_the_same = earlier.column(column.name) == column
        unusable.update(damaged_among(context.store, stored) if means_the_same else stored)
    return EntryPointPlan(columns, frozenset(unusable))


def _choose_columns(context: BuildContext, wanted: WantedSamples) -> tuple[Column, ...]:
    """Return the columns that the pack has already, and those worth adding if that is allowed."""
    options, head = context.options, context.head
    if options.decoded or options.tiled or not context.may_use_format_2:
        return ()
    # Adding a column takes a pass over all images. So a flag must ask, unless they are read anyway.
    may_add = head is None or context.asks_for_format_2 or not options.stores_like(head.options)
    columns = []
    for position, field in enumerate(wanted.schema.fields):
        name = f"{NAME}_{position}" if position else NAME
        has_it = head is not None and head.content.column(name) is not None
        is_image = media.kind_named(field.kind) is media.IMAGE
        if is_image and (has_it or (may_add and _has_large_jpegs(context, wanted, position))):
            kind, version = ENTRY_POINTS
            columns.append(Column(name, kind, field.name, version))
    return tuple(columns)


def _has_large_jpegs(context: BuildContext, wanted: WantedSamples, field: int) -> bool:
    """Guess from the names and sizes of some files whether a field is stored as large JPEGs."""
    count = len(wanted.files.sizes)
    samples = np.linspace(0, count - 1, min(count, _SAMPLES_LOOKED_AT)).astype(np.int64)
    sizes = wanted.files.sizes[samples, field]
    gains = sizes >= entry_points.MIN_FILE_BYTES
    names_tell = context.options.quality is None and not wanted.schema.fields[field].recoded
    if names_tell and gains.any():
        paths = wanted.files.paths(samples)[field].tolist()
        gains &= [media.extension_of(path) == "jpg" for path in paths]
    return bool(gains.any() and sizes[gains].sum() >= _MIN_SHARE * sizes.sum())
