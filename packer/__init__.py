"""Pack many small files into a few large shards."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from packer.base.errors import BadSample, DamagedPack, PackBusy, PackerError
from packer.base.version import __version__ as __version__
from packer.builder.report import Report

__all__ = ["BadSample", "DamagedPack", "PackBusy", "PackerError", "Report", "build"]


def build(
    source: str | os.PathLike[str] | Iterable[Any] | Any,
    format: str = "wds",
    out: str | os.PathLike[str] | None = None,
    *,
    shard_size: int | str | None = None,
    workers: int | None = None,
    engine: str = "local",
    check: str = "decode",
    strict: bool = False,
    dry_run: bool = False,
    rehash: bool = False,
    allow_shrink: bool = False,
    reconfigure: bool = False,
    labels: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    file_column: str | None = None,
    label_column: str | Sequence[str] = (),
    label_type: str | None = None,
    classes: str | os.PathLike[str] | Sequence[str] | None = None,
    field: str | Sequence[str] | Mapping[str, str] = (),
    split: str | Sequence[str] | Mapping[str, float] = (),
    split_by: str | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    max_side: int | None = None,
    quality: int | None = None,
    tiled: bool = False,
    decoded: bool = False,
    max_pixels: int | None = None,
    max_file_size: int | str | None = None,
    max_table_size: int | str | None = None,
    max_expansion: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Report:
    """Pack `source` into `out`, or bring that pack up to date. See `packer build --help`.

    `source` is a folder, an archive, a pack, or a dataset, iterable or array of samples. `out`
    defaults to `./<source name>-<format>`. Both may be URLs, whose `storage_options` go to fsspec.
    On a `PackerError` the pack's last snapshot is as it was.
    """
    # Imported here so that `packer --help` starts at once.
    import packer.base.posix  # noqa: F401
    from packer.base.errors import require_choice
    from packer.base.pool import ENGINES, Pool
    from packer.builder import steps as builder
    from packer.options import Options, Switches
    from packer.sources.opening import open_source
    from packer.storage import open_store

    require_choice("engine", engine, *ENGINES)
    options = Options.parse(
        source,
        format=format,
        shard_size=shard_size,
        check=check,
        labels=labels,
        file_column=file_column,
        label_column=label_column,
        label_type=label_type,
        classes=classes,
        field=field,
        split=split,
        split_by=split_by,
        include=include,
        exclude=exclude,
        max_side=max_side,
        quality=quality,
        tiled=tiled,
        decoded=decoded,
        max_pixels=max_pixels,
        max_file_size=max_file_size,
        max_table_size=max_table_size,
        max_expansion=max_expansion,
    )
    with ExitStack() as stack:
        opened = open_source(source, options, out, stack, storage_options)
        store = open_store(f"{opened.name}-{format}" if out is None else out, storage_options)
        switches = Switches(strict, dry_run, rehash, allow_shrink, reconfigure)
        if engine == "ray":
            from packer.builder import ray as cluster

            opened, pool = cluster.join(opened, workers, stack)
        else:
            pool = stack.enter_context(Pool(workers, progress=True))
        return builder.run(opened, store, options, switches, pool)
