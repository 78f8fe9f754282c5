"""The `packer preview` command."""

from __future__ import annotations

import click

from packer.base.text import count, printable
from packer.base.units import show_size
from packer.cli import flags, output


@flags.command("Write an HTML page of samples and statistics.")
@flags.pack_argument
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    callback=flags.require_local,
    metavar="FILE",
    help="The HTML file to write.  [default: ./<pack name>-preview.html]",
)
@click.option(
    "--per-class",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    metavar="N",
    help="How many samples of each class to show, as far as the page has room.",
)
@click.option(
    "--class", "classes", multiple=True, metavar="NAME", help="Show only this class. Repeatable."
)
@click.option(
    "--paths",
    type=click.Path(),
    metavar="FILE",
    help="Show only the samples whose source paths are in this list or table.",
)
@flags.snapshot_option
@flags.json_option
def preview(
    pack: str,
    out: str | None,
    per_class: int,
    classes: tuple[str, ...],
    paths: str | None,
    snapshot: str | None,
    as_json: bool,
) -> None:
    """Write one HTML page of samples, class counts, sizes, duplicates and skipped files."""
    from packer.commands.preview import preview
    from packer.storage import open_store

    if paths and classes:
        raise click.UsageError("Give either --paths or --class.")
    result = preview(open_store(pack), snapshot, out, per_class, classes, paths)
    shown = f"{result['shown']:,} of {count(result['samples'], 'sample')}"
    line = f"Wrote {printable(result['file'])} ({show_size(result['file_size'])}), showing {shown}"
    output.warn(result["warnings"])
    output.show(result, as_json, [line])
    raise SystemExit(1 if result["damaged"] else 0)
