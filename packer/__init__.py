"""Pack many small files into a few large shards."""

from __future__ import annotations

import os

from packer.errors import BadSample, DamagedPack, PackBusy, PackerError
from packer.report import Report

__all__ = ["BadSample", "DamagedPack", "PackBusy", "PackerError", "Report", "build"]


def build(
    source: str | os.PathLike[str],
    format: str = "wds",
    out: str | os.PathLike[str] | None = None,
    *,
    shard_size: int | str | None = None,
    workers: int | None = None,
    check: str = "decode",
    strict: bool = False,
    dry_run: bool = False,
    rehash: bool = False,
    allow_shrink: bool = False,
    reconfigure: bool = False,
    max_side: int | None = None,
    quality: int | None = None,
    tiled: bool = False,
    decoded: bool = False,
) -> Report:
    """Pack `source` into `out`, or bring that pack up to date. See `packer build --help`.

    `out` defaults to `./<source name>-<format>`. On a `PackerError` the pack's last snapshot
    is as it was.
    """
    # Imported here so that `packer --help` starts at once.
    from packer import builder
    from packer.options import Options
    from packer.pool import Pool
    from packer.sources.folder import Folder
    from packer.store import Store

    options = Options.parse(
        format=format,
        shard_size=shard_size,
        check=check,
        max_side=max_side,
        quality=quality,
        tiled=tiled,
        decoded=decoded,
    )
    if out is None:
        out = f"{os.path.basename(os.path.abspath(source))}-{format}"
    request = builder.Request(
        Folder(source), Store(out), options, strict, dry_run, rehash, allow_shrink, reconfigure
    )
    with Pool(workers, progress=True) as pool:
        return builder.run(request, pool)
