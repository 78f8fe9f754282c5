"""Open the right kind of source for what the user gave."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from packer.base.errors import UsageError
from packer.options import Options
from packer.sources import Source
from packer.sources.tars.locate import is_pattern
from packer.storage import is_url, open_store, same_place


def open_source(
    given: Any,
    options: Options,
    out: str | os.PathLike[str] | None,
    stack: ExitStack,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """`stack` closes the source's scratch files, which lie on the disk of `out`.

    Open it before any worker starts, since workers inherit those files.
    """
    path = os.fsdecode(given) if isinstance(given, str | bytes | os.PathLike) else None
    if options.label_type and not options.labels and path is not None:
        raise UsageError("--label-type needs a table. Give one with --labels FILE.")
    store = None if path is None else open_store(path, storage_options)
    pattern = path is not None and not is_url(path) and is_pattern(path)
    files = pattern or (path is not None and os.path.isfile(path))
    if store and path is not None and not files and not store.exists():
        if is_url(path):
            from packer.sources.bucket import Bucket
            from packer.storage.remote.client import Client

            return Bucket(Client(path, storage_options))
        from packer.sources.folder import Folder

        return Folder(store.given)

    from packer.sources.scratch import Scratch

    scratch = Scratch(None if is_url(out) else out, stack)
    if files and path is not None:
        from packer.sources.tars.source import TarOrArchive, Tars

        return (
            Tars(path, options, scratch) if pattern else TarOrArchive(path, options, scratch, stack)
        )
    if options.field:
        raise UsageError("--field is for folders and archives. This source has its own fields.")
    if store is None:
        from packer.sources.objects import Objects

        return Objects(given, options, scratch)
    if out is not None and same_place(open_store(out).identity, store.identity):
        raise UsageError(f"{store.name} cannot be its own source. Choose another --out.")
    from packer.sources.pack import Pack

    return Pack(store, scratch)
