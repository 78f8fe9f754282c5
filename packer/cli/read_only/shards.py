"""The `packer shards` command."""

from __future__ import annotations

import os

import click

from packer.cli import flags, output


@flags.command("List the shards' paths, for other libraries.")
@flags.pack_argument
@click.option("--split", metavar="NAME", help="List only the shards of this split.")
@click.option("--field", metavar="NAME", help="List the shards of this derived field instead.")
@flags.snapshot_option
@flags.json_option
def shards(
    pack: str, split: str | None, field: str | None, snapshot: str | None, as_json: bool
) -> None:
    """List the paths of a snapshot's shards, for stock readers such as webdataset, lmdb and h5py.

    The paths stay valid through rebuilds, until `packer gc` deletes that snapshot.
    """
    from packer.commands.info.shards import shards
    from packer.storage import open_store

    result = shards(open_store(pack), snapshot, split, field)
    if as_json:
        output.show(result, as_json, lines=())
    else:  # as bytes, since programs read these
        click.echo(b"\n".join(os.fsencode(shard["path"]) for shard in result))
