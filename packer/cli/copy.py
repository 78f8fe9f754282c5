"""The `packer copy` command."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from packer.base.text import count, printable
from packer.base.units import show_size
from packer.cli import flags, output
from packer.cli.output import row


@flags.command("Copy a pack, or bring its copy up to date.")
@flags.pack_argument
@flags.argument(
    "dest",
    "Where the copy goes: a folder, or a URL such as s3://bucket/pack.",
    type=click.Path(),
)
@click.option(
    "--snapshot",
    metavar="SNAPSHOT",
    help="Copy only the snapshot with this number, tag or id.  [default: all new ones]",
)
@click.option(
    "--force",
    is_flag=True,
    help="Copy even if DEST is newer, or is another pack. The snapshot becomes its latest.",
)
@click.option(
    "--workers",
    type=click.IntRange(min=0),
    metavar="N",
    help="The number of worker processes.  [default: one for each core, from 4 to 16]",
)
@flags.json_option
def copy(
    pack: str, dest: str, snapshot: str | None, force: bool, workers: int | None, as_json: bool
) -> None:
    """Copy a pack, or bring its copy up to date.

    Only missing shards are sent, each is checked, and readers of DEST see nothing until all have
    arrived. If it is interrupted, run it again.
    """
    from packer.base.pool import Pool
    from packer.base.system.cores import cores
    from packer.commands.copy import copy
    from packer.storage import open_store

    if workers is None:
        # The processes mostly wait, so even a small machine is better off with several.
        workers = max(4, min(cores(), 16))
    with Pool(workers, progress=True) as pool:
        result = copy(open_store(pack), open_store(dest), snapshot, force, pool)
    output.warn(result["warnings"])
    output.show(result, as_json, _summary(result))


def _summary(result: dict[str, Any]) -> Iterator[str]:
    dest = printable(result["dest"])
    copied = result["snapshots"]
    if copied:
        original = f"snapshot {copied[-1]['from']} of {printable(result['pack'])}"
        yield f"Copied {original} to {dest}, where it is snapshot {result['snapshot']}"
    else:
        yield f"{dest} is up to date at snapshot {result['snapshot']}"
    yield row("samples", f"{result['samples']:,}")
    if len(copied) > 1:
        yield row("history", count(len(copied) - 1, "earlier snapshot"))
    if result["tags"]:
        yield row("tags", ", ".join(result["tags"]))
    yield row("sent", f"{count(result['shards_sent'], 'shard')}, {show_size(result['bytes_sent'])}")
