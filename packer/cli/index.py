"""The arguments and the summary of `packer index`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import click

from packer.base.text import count, printable
from packer.cli import flags, output
from packer.cli.output import row


@flags.command("Make a pack of WebDataset tars, without copying them.")
@flags.argument(
    "tars",
    "Files, folders, globs or patterns such as 'data-{000..099}.tar', on a disk or a mount.",
    nargs=-1,
    required=True,
    type=flags.PATH,
)
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    metavar="PACK",
    help="The folder for the pack's indexes and snapshots.  [default: the tars' folder]",
)
@click.option(
    "--classes",
    type=flags.PATH,
    metavar="FILE|PACK",
    help="Name the class ids in .cls files, from a list of names or another pack.",
)
@click.option(
    "--labels/--no-labels",
    default=True,
    help="Take a sample's .cls file as its label, or as a text field.  [default: --labels]",
)
@flags.workers_option
@click.option(
    "--strict", is_flag=True, help="Fail if a file belongs to no sample, instead of skipping it."
)
@click.option(
    "--rehash",
    is_flag=True,
    help="Read every tar to find the changed ones, instead of trusting sizes and times.",
)
@flags.build_flag("allow_shrink")
@click.option("--reconfigure", is_flag=True, help="Allow other fields or labels than the pack has.")
@flags.json_option
def index(
    tars: tuple[str, ...], out: str | None, workers: int | None, as_json: bool, **options: Any
) -> None:
    """Make a pack of WebDataset tars by indexing them, without changing or copying them.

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
