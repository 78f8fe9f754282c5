"""Options and output that the commands share."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

import click

from packer.base.text import count, printable
from packer.base.units import show_size

CHANGES = ("added", "edited", "deleted", "moved", "relabelled")

URL_HELP = "PACK is a folder, or a URL such as s3://bucket/pack or https://host/pack."
WRITABLE_URL_HELP = "PACK is a folder, or a URL such as s3://bucket/pack."

# For completion only: the commands have better words for a path that is wrong.
PATH = click.Path(readable=False)

pack_argument = click.argument("pack", type=click.Path())
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
snapshot_option = click.option(
    "--snapshot", metavar="N|TAG", help="The snapshot to use.  [default: the latest]"
)
workers_option = click.option(
    "--workers", type=click.IntRange(min=0), metavar="N", help="Processes.  [default: every core]"
)


def local(_: object, __: object, value: str | None) -> str | None:
    """As a path, a URL would silently make a local folder named for its scheme."""
    from packer.storage.urls import is_url, local_path, public

    if value is not None and is_url(value):
        raise click.BadParameter(
            f"{printable(public(value))} is a URL. Give a path on this machine."
        )
    return value and local_path(value)


def show(result: object, as_json: bool, lines: Iterable[str]) -> None:
    for line in [json.dumps(result, indent=2)] if as_json else lines:
        click.echo(line)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)


def row(name: str, value: object) -> str:
    return f"  {name:<9} {value}"


def overview(pack: Mapping[str, Any]) -> Iterable[str]:
    """The rows that a build's summary shares with `packer info`."""
    yield row("samples", f"{pack['samples']:,}")
    if classes := pack["classes"]:
        names = ", ".join(map(printable, classes[:4])) + (", ..." if len(classes) > 4 else "")
        yield row("classes", f"{len(classes):,} ({names})")
    if pack["splits"]:
        yield row("splits", ", ".join(f"{printable(s)} {n:,}" for s, n in pack["splits"].items()))
    yield row("shards", f"{pack['shards']:,} ({pack['format']}, {show_size(pack['size'])})")


def skipped(pack: Mapping[str, Any], most: int = 10) -> Iterable[str]:
    if files := pack["skipped"]:
        yield row("skipped", count(len(files), "file"))
        yield from (f"    {printable(f['path'])}: {printable(f['reason'])}" for f in files[:most])
        if len(files) > most:
            yield f"    and {len(files) - most:,} more; `packer info --json` names them all"


def changes(counts: Mapping[str, Any]) -> str:
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in CHANGES if counts[kind]) or "none"
