"""Opens the right type of source for what the user gave.

Each source's module is imported only in its own case, so that a build loads no library that it
does not need.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from packer.base.errors import UsageError
from packer.options import Options
from packer.sources import Source
from packer.sources.tars.locate import is_pattern
from packer.storage import is_url, open_store, same_place

if TYPE_CHECKING:
    from packer.sources.scratch import Scratch


def open_source(
    given: Any,
    options: Options,
    out: str | os.PathLike[str] | None,
    stack: ExitStack,
    storage_options: Mapping[str, Any] | None = None,
) -> Source:
    """Return the source for a path, a pattern, a URL or a Python dataset.

    `stack` closes the source's scratch files, which lie on the disk of `out`. Open the source
    before any worker starts, since workers inherit those files.
    """

    def new_scratch() -> Scratch:
        from packer.sources.scratch import Scratch

        return Scratch(None if is_url(out) else out, stack)

    if not isinstance(given, str | bytes | os.PathLike):
        from packer.sources.objects.source import DatasetSource

        _refuse_field_option(options)
        return DatasetSource(given, options, new_scratch())

    if options.label_type and not options.labels and not options.label_pattern:
        raise UsageError("--label-type needs labels from --labels FILE or from --label-pattern.")
    path = os.fsdecode(given)
    store = open_store(path, storage_options)

    if not is_url(path) and is_pattern(path):
        from packer.sources.tars.source import TarsSource

        return TarsSource(path, options, new_scratch())

    if os.path.isfile(path):
        from packer.sources.tars.source import TarOrArchive

        return TarOrArchive(path, options, new_scratch(), stack)

    if store.exists():  # there is a pack at this path or URL
        from packer.sources.pack import PackSource

        _refuse_field_option(options)
        if out is not None and same_place(open_store(out).identity, store.identity):
            raise UsageError(f"{store.name} cannot be its own source. Choose another --out.")
        return PackSource(store, new_scratch())

    if is_url(path):
        from packer.sources.remote import RemoteFolder
        from packer.storage.remote.clients import open_client

        return RemoteFolder(open_client(path, storage_options))

    from packer.sources.folder import Folder

    return Folder(store.given)


def _refuse_field_option(options: Options) -> None:
    if options.field:
        raise UsageError("--field is for folders and archives. This source has its own fields.")
