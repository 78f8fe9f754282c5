"""`packer update`: builds a pack again from the source and the options that it recorded.

A pack may come from anyone, so its record is checked like any other input. It can name local files
and the buckets of object stores, whose endpoints and credentials come from the user's environment.
It cannot name a server or a login, nor any setting but those of `Options`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from packer.base.errors import PackerError, UsageError
from packer.base.text import encode_path, printable
from packer.builder import build_with
from packer.builder.guards.held import nothing_held_error
from packer.builder.report import Report
from packer.options import Options, RunSettings, Switches, is_frame_name
from packer.pack.history import History
from packer.pack.ledger import find_held_build
from packer.pack.snapshot import Snapshot
from packer.sources.objects import PYTHON_SOURCE
from packer.sources.tars.locate import is_pattern
from packer.storage import Store, is_url, open_store
from packer.storage.urls import public

# A store's scheme, a bucket and a path. A login, a port, a query or a chain of URLs does not match.
_BUCKET_URL = re.compile(r"(s3a?|gs|gcs|az|abfs|hf)://[\w.-]+(/((?!::)[^?])*)?", re.ASCII)


class RecordedBuild(NamedTuple):
    """What a pack says about how it is built."""

    source: str
    options: Options
    is_copy: bool  # whether `packer copy` brought it here, so that the source is another pack's


def update(pack: str, announce: Callable[[str], None], **arguments: Any) -> Report:
    """Build a pack again. `arguments` are switches, run settings and `max_change`.

    `announce` gets a line for the source and for each other input, before any of them is read.
    """
    switches, settings = Switches.parse(**arguments), RunSettings.parse(out=pack, **arguments)
    new_limits = Options.parse(max_change=arguments.get("max_change")).max_change
    store = open_store(pack)
    recorded = _read_record(store, switches.accept)
    _check_inputs(store, recorded)
    for line in _describe(store, recorded):
        announce(line)
    source = recorded.source if is_url(recorded.source) else _native_path(recorded.source)
    # The build inherits the pack's limits by itself, and adds these.
    options = replace(recorded.options, max_change=new_limits)
    return build_with(source, options, switches, settings, frames={})


def _read_record(store: Store, accept: bool) -> RecordedBuild:
    """Read the latest snapshot's record, or that of the held-back build if it is to be accepted."""
    history = History(store)
    held = find_held_build(history)
    # Before the first snapshot, only a held-back build can say how the pack is built.
    record = held if held and (accept or not history.numbers) else history.head
    if accept and not held:
        raise nothing_held_error(store.name)
    if record.content.shards[0].adopted:
        raise PackerError(
            f"{store.name} holds tars that `packer index` adopted, so it has no build to repeat. "
            "Run `packer index` again to pick up new tars."
        )
    try:
        options = Options.from_recorded(record.options)
    except UsageError as error:
        raise PackerError(
            f"{store.name} records options that cannot be used. {printable(str(error))} If a newer "
            "packer built it, upgrade packer. Otherwise run `packer build` with --reconfigure."
        ) from None
    is_copy = isinstance(record, Snapshot) and record.action == "copy"
    return RecordedBuild(record.source, options, is_copy)


def _check_inputs(store: Store, recorded: RecordedBuild) -> None:
    """Refuse a source, a table or a class list that is gone, or that a pack must not choose."""
    source, documents = recorded.source, recorded.options.input_paths()
    if source.startswith(PYTHON_SOURCE) or any(map(is_frame_name, documents)):
        what = "a Python object" if source.startswith(PYTHON_SOURCE) else "a DataFrame of labels"
        raise PackerError(
            f"{store.name} was built from {what}, which a pack cannot record. Run the program "
            "that called packer.build again."
        )
    # The other documents lie in the source, and are read through it.
    for place in [source, *filter(_is_outside_source, documents)]:
        if problem := _why_unusable(place, may_be_pattern=place is source):
            shown = printable(public(place) if is_url(place) else place)
            advice = "Name it yourself with `packer build`; `packer info` shows the other options."
            if recorded.is_copy:
                advice = "This pack is a copy, so update the original and run `packer copy` again."
            raise PackerError(f"{store.name} was built from {shown}, {problem}. {advice}")


def _is_outside_source(document: str) -> bool:
    return is_url(document) or os.path.isabs(document)


def _why_unusable(place: str, may_be_pattern: bool) -> str | None:
    if is_url(place):
        if _BUCKET_URL.fullmatch(place):
            return None
        return "but `packer update` takes no server, login or chain of URLs from a pack"
    if not os.path.isabs(place) or not _is_valid_path(place):
        return "which is neither an absolute path nor a URL"
    path = _native_path(place)
    if os.path.isfile(path) or os.path.isdir(path) or (may_be_pattern and is_pattern(path)):
        return None
    return "which is no file or folder here"  # a pipe or a device could be read without end


def _is_valid_path(path: str) -> bool:
    try:
        return b"\0" not in encode_path(path)
    except UnicodeEncodeError:
        return False


def _native_path(recorded: str) -> str:
    """Return a recorded path as this process's locale spells it."""
    return os.fsdecode(encode_path(recorded))


def _describe(store: Store, recorded: RecordedBuild) -> Iterator[str]:
    yield f"Updating {store.name} from {printable(recorded.source)}"
    for document in filter(_is_outside_source, recorded.options.input_paths()):
        yield f"  and from {printable(document)}"
    if recorded.is_copy:
        yield "  This pack is a copy, and that is the source of its original."
