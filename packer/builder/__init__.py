"""Builds a pack from a source. `build` opens both, and `steps` does the work.

`import packer` loads this file, so it imports the rest of the folder only when a build starts.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from packer.base.pool import Pool
from packer.builder.report import Report, held_back
from packer.options import (
    BUILD_OPTIONS,
    Options,
    RunSettings,
    Switches,
    check_format_version,
    data_frames,
)

if TYPE_CHECKING:
    from packer.sources import Source
    from packer.storage import Store


def build(
    source: str | os.PathLike[str] | Iterable[Any] | Any,
    format: str = Options.format,
    out: str | os.PathLike[str] | None = RunSettings.out,
    **keywords: Any,
) -> Report:
    """Pack `source` into `out`, or bring that pack up to date. See `packer build --help`.

    `source` is a folder, an archive, a pack, or a dataset, iterable or array of samples. `out`
    defaults to `./<source name>-<format>`. Both may be URLs, whose `storage_options` go to fsspec.
    On a `PackerError` the pack's last snapshot is as it was. If `max_change` held the build back,
    the error's `exit_code` is 4, and its `report` is that build's.
    """
    for name in keywords:
        if name not in BUILD_OPTIONS:
            raise TypeError(f"build() got an unexpected keyword argument {name!r}")

    from packer.base.system import posix  # noqa: F401  it refuses Windows, where others fail

    arguments = {"format": format, "out": out, **keywords}
    settings = RunSettings.parse(source, **arguments)
    options = Options.parse(source, **arguments)
    switches = Switches.parse(source, **arguments)
    frames = data_frames(keywords.get("labels"), keywords.get("corrections"))
    return build_with(source, options, switches, settings, frames)


def build_with(
    source: Any,
    options: Options,
    switches: Switches,
    settings: RunSettings,
    frames: Mapping[str, Any],
) -> Report:
    """Build with arguments that are parsed already. `frames` are the tables that are DataFrames."""
    from packer.sources.opening import open_source
    from packer.storage import open_store

    check_format_version(options, switches)
    out = settings.out
    with ExitStack() as stack:
        opened = open_source(source, options, out, stack, settings.storage_options)
        pack = f"{opened.name}-{options.format}" if out is None else out
        store = open_store(pack, settings.storage_options)
        if settings.engine == "ray":
            from packer.builder import ray

            opened, pool = ray.join(opened, settings.workers, stack)
        else:
            pool = stack.enter_context(Pool(settings.workers, progress=True))
            _scan_while_importing(opened, store, pool, stack)

        from packer.builder import steps
        from packer.layout.tables.documents import DocumentReader

        reader = DocumentReader(
            max_size=options.max_table_size,
            encoding=options.encoding,
            frames=frames,
            storage_options=settings.storage_options,
        )
        report = steps.run(opened, store, options, switches, pool, reader)
    if report.held:
        raise held_back(report)
    return report


def _scan_while_importing(source: Source, store: Store, pool: Pool, stack: ExitStack) -> None:
    """Start to scan a folder if the steps are still to be imported, which leaves cores idle.

    That is only for a new pack, since one that exists must be locked first.
    """
    from packer.sources.folder import Folder
    from packer.storage import LocalStore

    if f"{__name__}.steps" in sys.modules or pool.workers == 1:
        return
    if isinstance(source, Folder) and isinstance(store, LocalStore):
        with suppress(OSError):  # the build's first step explains it
            if not store.exists():
                source.start_scan(pool, stack)


def _full_signature() -> inspect.Signature:
    """Return the signature of `build`, with one parameter for each option in `**keywords`."""
    written = inspect.signature(build, eval_str=True)
    parameters = dict(written.parameters)
    del parameters["keywords"]
    for name, option in BUILD_OPTIONS.items():
        if name not in parameters:
            default = option.keyword_default
            annotation = option.type.python | None if default is None else option.type.python
            parameters[name] = inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
            )
    return written.replace(parameters=list(parameters.values()))


# This is what `help` and `inspect.signature` show.
build.__signature__ = _full_signature()  # type: ignore[attr-defined]
