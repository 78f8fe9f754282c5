"""The `packer table` command."""

from __future__ import annotations

import os
import sys

import click

from packer.base.errors import UsageError
from packer.base.text import printable
from packer.cli import flags


@flags.command("List every sample, as CSV or JSON Lines.")
@flags.pack_argument
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    callback=flags.require_local,
    metavar="FILE",
    help="Write to this new .csv or .jsonl file.  [default: the standard output]",
)
@click.option("--split", metavar="NAME", help="List only the samples of this split.")
@click.option(
    "--field",
    "fields",
    metavar="NAME",
    multiple=True,
    help="Add the values of this derived field as a column. Repeatable.",
)
@flags.snapshot_option
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines instead of CSV.")
def table(
    pack: str,
    out: str | None,
    split: str | None,
    fields: tuple[str, ...],
    snapshot: str | None,
    as_json: bool,
) -> None:
    """List each sample's path, split, label, metadata, size and length. No sample is read."""
    from packer.commands.info.table import table_rows, write_csv, write_json_lines
    from packer.pack.history import History
    from packer.storage import explained, open_store

    store = open_store(pack)
    rows = table_rows(store, History(store).resolve(snapshot).content, split, fields)
    as_json = as_json or (out or "").lower().endswith((".jsonl", ".json"))
    write = write_json_lines if as_json else write_csv
    if out is None:
        write(rows, sys.stdout)
        return
    if os.path.lexists(out):  # it may hold someone's corrections by now
        raise UsageError(f"{printable(out)} exists, and was left as it is. Give -o a new name.")
    encoding = "utf-8" if as_json else "utf-8-sig"  # without the mark, Excel assumes a code page
    with (
        explained(f"write {printable(out)}"),
        open(out, "x", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        write(rows, file)
    click.echo(f"Wrote {printable(out)}")
