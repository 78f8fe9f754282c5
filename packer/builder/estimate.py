"""How large files will be once they are stored."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from packer.base.errors import BadSample, Unreadable
from packer.base.pool import Pool
from packer.builder.compare import Survey
from packer.builder.encode import FieldEncoder
from packer.builder.existing import ExistingSamples
from packer.pack import index
from packer.sources import Source

_TRIALS = 32


def stored_sizes(
    survey: Survey,
    stock: ExistingSamples,
    source: Source,
    intakes: Sequence[FieldEncoder],
    pool: Pool,
) -> np.ndarray:
    """As samples x fields. Files still to be re-encoded are judged by a few of their kind."""
    if not any(intake.recodes for intake in intakes):
        return survey.sizes
    sizes, changed = survey.sizes.copy(), survey.changed()
    tables = (stock.shards.shard_rows(i).table for i in range(len(stock.holdings)))
    if packed := [index.columns(table, index.LENGTH).astype(np.int64) for table in tables]:
        sizes[survey.held] = np.concatenate(packed)[survey.match[survey.held]]
    for field, intake in enumerate(intakes):
        new = np.flatnonzero(changed[:, field] & ~survey.bad)
        trials, growth = new[: _TRIALS * intake.recodes], 1.0  # key order makes a random draw
        if len(trials):
            listed = survey.sizes[trials, field].tolist(), survey.stamps[trials, field].tolist()
            files = list(zip(survey.paths(trials)[field], *listed))
            (growth,) = pool.map(partial(_growth, source, intake), [files])
        sizes[new, field] = survey.sizes[new, field] * growth
    return sizes


def _growth(source: Source, intake: FieldEncoder, files: list[tuple[bytes, int, int]]) -> float:
    before = after = 1
    for path, size, stamp in files:
        with suppress(Unreadable, BadSample):
            after += intake.stored_size(source.read(path, size, stamp)[0])
            before += size
    return after / before
