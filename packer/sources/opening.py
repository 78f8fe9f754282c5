"""Open the right kind of source for what the user gave."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import Any

from packer.errors import UsageError, printable
from packer.options import Options
from packer.sources import Source
from packer.store import open_store


def open_source(
    given: Any, options: Options, out: str | os.PathLike[str] | None, stack: ExitStack
) -> Source:
    """`stack` closes the source's scratch files, which lie on the disk of `out`.

    Open it before any worker starts, since workers inherit those files.
    """
    path = os.fsdecode(given) if isinstance(given, str | bytes | os.PathLike) else None
    if options.label_type and not options.labels and path is not None:
        raise UsageError("--label-type needs a table. Give one with --labels FILE.")
    if path is not None and not os.path.isfile(path) and not open_store(path).exists():
        from packer.sources.folder import Folder

        return Folder(path)

    from packer.sources.scratch import Scratch

    scratch = Scratch(out, stack)
    if path is not None and os.path.isfile(path):
        from packer.sources.archive import Archive

        return Archive(path, options, scratch, stack)
    if options.field:
        raise UsageError("--field is for folders and archives. This source has its own fields.")
    if path is None:
        from packer.sources.objects import Objects

        return Objects(given, options, scratch)
    if out is not None and os.path.realpath(out) == os.path.realpath(path):
        raise UsageError(f"{printable(path)} cannot be its own source. Choose another --out.")
    from packer.sources.pack import Pack

    return Pack(open_store(path), scratch)
