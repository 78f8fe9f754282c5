"""What a worker is given to write one shard, and what it returns. Both are pickled."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from packer.base.problems import Problem
from packer.base.text.texts import Texts
from packer.builder.write.entry_points.choose import EntryPointPlan
from packer.builder.write.indexes import SizePolicy
from packer.options import Options
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Field, FileNames, Shard
from packer.sources import Source
from packer.storage import Store


class WriteSettings(NamedTuple):
    """What all the shards of one build share."""

    store: Store
    source: Source
    options: Options
    fields: tuple[Field, ...]
    build_key: str  # see `ExistingSamples`
    names: FileNames
    threads: int  # that one task may use
    entry_points: EntryPointPlan = EntryPointPlan()
    sizes: SizePolicy = SizePolicy.ALL


class ShardTask(NamedTuple):
    """One shard's samples, in key order. Arrays about files are samples x fields."""

    settings: WriteSettings
    split: str
    link_number: int | None
    class_ids: np.ndarray
    metadata: Texts | None
    paths: list[Texts]  # by field; the first give the samples' keys
    sizes: np.ndarray
    stamps: np.ndarray
    changed: np.ndarray  # the files that must come from the source
    copy_from: ShardReader  # the older shards that hold the other files
    old_ids: np.ndarray  # each sample's id in `copy_from`, or -1


class ShardResult(NamedTuple):
    """What a worker returns for one `ShardTask`."""

    shard: Shard | None  # None if every sample was skipped
    opened: np.ndarray  # which of the task's files were read from the source
    problems: list[Problem]
