"""Estimates how many bytes each sample will take in a shard."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from packer.base.arrays import slices
from packer.base.errors import BadSample, Unreadable
from packer.builder.compare import Comparison
from packer.builder.context import BuildContext
from packer.builder.encode import FieldEncoder
from packer.layout.wanted import WantedSamples
from packer.pack import formats
from packer.pack.labels import NO_LABEL
from packer.sources import Source

_TRIAL_FILES = 32


class SizeEstimate(NamedTuple):
    """Tells the bytes of wanted samples, with their metadata and the format's own overhead."""

    wanted: WantedSamples
    file_sizes: np.ndarray  # samples x fields, as the files will be stored
    format: formats.Format

    def of(self, samples: np.ndarray) -> np.ndarray:
        sizes = np.empty(len(samples), np.int64)
        for part in slices(len(samples)):
            some = samples[part]
            members = self.file_sizes[some].astype(np.int64)
            if self.wanted.metadata:
                members = np.column_stack([members, self.wanted.metadata.take(some).lengths()])
            sizes[part] = self.format.weigh(members, self.wanted.class_ids(some) != NO_LABEL)
        return sizes


def estimate_sizes(context: BuildContext, comparison: Comparison) -> SizeEstimate:
    """Estimate the stored size of every wanted sample. With image options, it reads some files."""
    file_sizes = _stored_file_sizes(context, comparison)
    return SizeEstimate(comparison.wanted, file_sizes, formats.load(context.options.format))


def _stored_file_sizes(context: BuildContext, comparison: Comparison) -> np.ndarray:
    """Return samples x fields. Re-encoding changes sizes, so then a few files are tried out."""
    files, match, reader = comparison.wanted.files, comparison.match, comparison.existing.reader
    encoders = [FieldEncoder(field, context.options) for field in comparison.wanted.schema.fields]
    if not any(encoder.recodes for encoder in encoders):
        return files.sizes

    sizes = files.sizes.astype(np.int64)
    packed = [reader.shard_rows(i).sizes().astype(np.int64) for i in range(len(reader.shards))]
    if packed:
        sizes[match >= 0] = np.concatenate(packed)[match[match >= 0]]
    for field, encoder in enumerate(encoders):
        to_read = np.flatnonzero(comparison.changed[:, field] & ~comparison.known_bad)
        growth = 1.0
        if encoder.recodes and len(to_read):
            trial = to_read[:_TRIAL_FILES]  # in key order, the first few are a random draw
            columns = files.sizes[trial, field].tolist(), files.stamps[trial, field].tolist()
            task = list(zip(files.paths(trial)[field], *columns))
            (growth,) = context.pool.map(partial(_growth, context.source, encoder), [task])
        sizes[to_read, field] = files.sizes[to_read, field] * growth
    return sizes


def _growth(source: Source, encoder: FieldEncoder, files: list[tuple[bytes, int, int]]) -> float:
    """Return the factor by which re-encoding changes the size of these files."""
    before = after = 1
    for path, size, stamp in files:
        with suppress(Unreadable, BadSample):
            after += encoder.stored_size(source.read(path, size, stamp)[0])
            before += size
    return after / before
