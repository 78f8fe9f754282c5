"""The arguments and the summary of `packer index`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import click

from packer.base.text import count, printable
from packer.cli import flags, output
from packer.cli.output import row


@click.command(short_help="Adopt WebDataset tars as a pack, in place.")
@click.argument("tars", nargs=-1, required=True, type=click.Path(readable=False))
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    metavar="PACK",
    help="Where the index goes.  [default: the tars' folder]",
)
@click.option(
    "--classes", type=flags.PATH, metavar="FILE|PACK", help="Names for the ids in .cls files."
)
@click.option(
    "--labels/--no-labels", default=True, help="Whether .cls is the label, or a text field."
)
@flags.workers_option
@click.option("--strict", is_flag=True, help="Fail on files outside any sample.")
@click.option("--rehash", is_flag=True, help="Read every tar, whatever its times say.")
@click.option("--allow-shrink", is_flag=True, help="Accept the loss of a split or of most samples.")
@click.option("--reconfigure", is_flag=True, help="Accept other fields or labels.")
@flags.json_option
def index(
    tars: tuple[str, ...], out: str | None, workers: int | None, as_json: bool, **options: Any
) -> None:
    """Adopt WebDataset tars as a pack, without changing or copying them.

    TARS are files, folders, globs or patterns such as 'data-{000..099}.tar', on a disk or a mount.
    Running the same command again reads only the tars that are new or have changed. Publish the
    result with `packer copy`.
    """
    from packer.base.pool import Pool
    from packer.builder.adoption.steps import AdoptOptions, adopt

    with Pool(workers, progress=True) as pool:
        report = adopt(tars, out, AdoptOptions(**options), pool)
    output.warn(report["warnings"])
    output.show(report, as_json, _summary(report))


def _summary(report: dict[str, Any]) -> Iterable[str]:
    pack, number, seconds = printable(report["pack"]), report["snapshot"], report["seconds"]
    if report["committed"]:
        yield f"Indexed snapshot {number} of {pack} in {seconds:.1f} s"
    else:
        yield f"{pack} is up to date at snapshot {number} ({seconds:.1f} s)"
    yield from output.overview(report)
    yield row("fields", ", ".join(report["fields"]))
    if number > 1 or not report["committed"]:
        yield row("changes", output.changes(report))
        yield row("read", count(report["tars_read"], "tar"))
    for title, paths, noun in (
        ("dropped", report["tars_dropped"], "tar"),
        ("ignored", report["ignored"], "file"),
    ):
        if paths:
            yield row(title, f"{count(len(paths), noun)}, such as {printable(paths[0])}")
    yield from output.skipped(report)
    split = f", split={next(iter(report['splits']))!r}" if len(report["splits"]) > 1 else ""
    yield f"Read it with: readers.open_dataset({report['pack']!r}{split}, shuffle=True)"
