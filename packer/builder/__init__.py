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
from packer.builder.report import Report, held_back_error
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
    """Pack a source into shards, or bring its pack up to date.

    This is `packer build`, with a keyword for each option. Every source file is packed, or
    named in the report with a reason. A rebuild reads only what has changed, and never disturbs a
    job that is reading the pack. If a build fails or is killed, the latest snapshot is as it was,
    and the next build keeps the finished shards.

    A repeatable flag takes one value or a list. One that is written `NAME=VALUE` also takes a dict,
    as in `split={"val": 0.1}`. A size is a number of bytes, or a text such as `"256MB"`. `labels`
    and `corrections` also take DataFrames, and `classes` a list of names.

    Args:
        source: What to pack: the path or URL of a folder, an archive, WebDataset tars or another
            pack. It may also be a map-style dataset, an iterable of samples, an array, or a tuple
            or dict of arrays. See docs/reference/packing/layouts.md.
        {options}

    Returns:
        The `Report` of the pack and of what this build did.

    Raises:
        PackBusy: Another command is writing to the pack.
        PackerError: The build failed, or was refused. If `max_change` held it back, the error's
            `exit_code` is 4, and its `report` describes that build.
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
    if report.held_back:
        raise held_back_error(report)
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


def _full_docstring() -> str:
    """Return the docstring of `build`, with the help of each option as an argument's."""
    entries = []
    for name, option in BUILD_OPTIONS.items():
        form = ""  # what `--help` shows beside the flag, where the text relies on it
        if option.choices:
            form = f"One of {', '.join(f'`{choice}`' for choice in option.choices)}. "
        elif option.metavar and "=" in option.metavar:
            form = f"Written as `{option.metavar}`. "
        entries.append(f"{name}: {form}{option.full_help}")
    return inspect.cleandoc(build.__doc__ or "").replace("{options}", "\n    ".join(entries))


# This is what `help` and `inspect.signature` show.
build.__doc__ = _full_docstring()
build.__signature__ = _full_signature()  # type: ignore[attr-defined]
