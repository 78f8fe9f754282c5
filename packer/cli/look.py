"""The commands that only read a pack."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import click

from packer.cli import output
from packer.cli.output import json_option, pack_argument, row, snapshot_option, workers_option
from packer.errors import printable
from packer.units import count, show_size


@click.command()
@pack_argument
@snapshot_option
@json_option
def info(pack: str, snapshot: str | None, as_json: bool) -> None:
    """Show a pack's samples, classes, splits and shards."""
    from packer.info import info
    from packer.store import Store

    result = info(Store(pack), snapshot)
    output.warn(result["warnings"])
    output.show(result, as_json, _info(result))


def _info(result: dict[str, Any]) -> Iterable[str]:
    yield f"{printable(result['pack'])}, snapshot {result['snapshot']} of {result['time']}"
    yield row("source", printable(result["source"]))
    yield row("fields", ", ".join(map(printable, result["fields"])))
    yield from output.overview(result)
    yield from output.skipped(result)


@click.command()
@pack_argument
@snapshot_option
@workers_option
@json_option
def verify(pack: str, snapshot: str | None, workers: int | None, as_json: bool) -> None:
    """Check every checksum, and name each damaged or missing shard."""
    from packer.pool import Pool
    from packer.store import Store
    from packer.verify import verify

    with Pool(workers, progress=True) as pool:
        result = verify(Store(pack), snapshot, pool)
    if stale := result["stale_links"]:
        what = f"{count(len(stale), 'link')} out of date, such as {printable(stale[0])}"
        output.warn([f"Stock readers would find {what}. `packer build` or `gc` puts links right."])
    output.show(result, as_json, _verdict(result))
    raise SystemExit(0 if result["ok"] else 1)


def _verdict(result: dict[str, Any]) -> Iterable[str]:
    where = f"Snapshot {result['snapshot']} of {printable(result['pack'])}"
    if result["ok"]:
        what = f"{count(result['samples'], 'sample')} in {count(result['shards'], 'shard')}"
        yield f"{where} is whole: {what}"
        return
    yield f"{where} has damage in {len(result['damaged']):,} of {count(result['shards'], 'shard')}"
    for damage in result["damaged"]:
        yield f"  {printable(damage['shard'])} ({printable(damage['file'])}) {damage['problem']}"
        yield from (f"    {printable(path)}" for path in damage["samples"][:5])
        if len(damage["samples"]) > 5:
            yield f"    and {len(damage['samples']) - 5:,} more"
    yield "Run the pack's `packer build` command again to repair it from the source."


@click.command()
@pack_argument
@click.option("--split", help="List only this split.")
@snapshot_option
@json_option
def shards(pack: str, split: str | None, snapshot: str | None, as_json: bool) -> None:
    """List shard paths that stay valid through rebuilds, for stock readers."""
    from packer.info import shards
    from packer.store import Store

    result = shards(Store(pack), snapshot, split)
    if as_json:
        output.show(result, True, ())
    else:  # as bytes, since programs read these
        click.echo(b"\n".join(os.fsencode(shard["path"]) for shard in result))


@click.command()
@pack_argument
@click.argument("target", metavar="DIR", type=click.Path())
@snapshot_option
@workers_option
@json_option
def unpack(
    pack: str, target: str, snapshot: str | None, workers: int | None, as_json: bool
) -> None:
    """Write a pack's files into a new folder, under their source paths."""
    from packer.pool import Pool
    from packer.store import Store
    from packer.unpack import unpack

    with Pool(workers, progress=True) as pool:
        result = unpack(Store(pack), target, snapshot, pool)
    what = f"{count(result['files'], 'file')} ({show_size(result['size'])})"
    output.show(result, as_json, [f"Unpacked {what} into {printable(target)}"])
