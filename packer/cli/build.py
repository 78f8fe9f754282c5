"""`packer build`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import click

import packer
from packer.base import limits
from packer.base.pool import ENGINES
from packer.base.text import count, printable
from packer.base.units import show_size
from packer.cli import output
from packer.cli.output import row
from packer.pack.formats import SUFFIXES


@click.command(context_settings={"allow_extra_args": True})
@click.argument("source", type=click.Path(readable=False))
@click.option(
    "--format",
    type=click.Choice(list(SUFFIXES)),
    default="wds",
    show_default=True,
    help="WebDataset tars, LMDB or HDF5. Our readers take all three.",
)
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    metavar="PACK",
    help="A folder, or a URL such as s3://bucket/pack.  [default: ./<source name>-<format>]",
)
@click.option(
    "--shard-size", metavar="SIZE", help="Such as 256MB.  [default: 16 shards, of at most 256MB]"
)
@output.workers_option
@click.option(
    "--engine",
    type=click.Choice(ENGINES),
    default="local",
    show_default=True,
    help="Where the workers run. Ray is reached at RAY_ADDRESS, or else started here.",
)
@click.option(
    "--check",
    type=click.Choice(["decode", "none"]),
    default="decode",
    show_default=True,
    help="Whether files are decoded to find bad ones.",
)
@click.option("--strict", is_flag=True, help="Fail on bad files instead of skipping them.")
@click.option("--dry-run", is_flag=True, help="Print the plan and write nothing.")
@click.option("--rehash", is_flag=True, help="Compare every file's bytes, whatever its times say.")
@click.option("--allow-shrink", is_flag=True, help="Accept the loss of over half the samples.")
@click.option("--reconfigure", is_flag=True, help="Accept another source or other options.")
@click.option(
    "--labels",
    type=output.PATH,
    multiple=True,
    metavar="FILE",
    help="A table: CSV, TSV or JSON Lines.",
)
@click.option("--file-column", metavar="C", help="The table's column of file names.")
@click.option("--label-column", multiple=True, metavar="C", help="Its column of labels, or none.")
@click.option(
    "--label-type",
    type=click.Choice(["class", "index", "multi", "float"]),
    help="Names, ids, several of either, or numbers.  [default: a guess]",
)
@click.option(
    "--classes",
    type=output.PATH,
    metavar="FILE|PACK",
    help="Take class ids from a list or another pack.",
)
@click.option(
    "--field", multiple=True, metavar="NAME=DIR[:mask]", help="One of several parallel folders."
)
@click.option("--split", multiple=True, metavar="NAME=SHARE", help="Such as val=0.1, by hash.")
@click.option("--split-by", metavar="COLUMN|REGEX", help="Keep each such group in one split.")
@click.option("--include", multiple=True, metavar="GLOB", help="Take only files that match.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave out files that match.")
@click.option("--max-side", type=int, metavar="N", help="Shrink images to at most N pixels a side.")
@click.option("--quality", type=int, metavar="Q", help="Store images as JPEGs of quality 1 to 100.")
@click.option("--tiled", is_flag=True, help="Store JPEGs so that readers can decode just a crop.")
@click.option("--decoded", is_flag=True, help="Store pixels, for small images.")
@click.option(
    "--max-pixels", type=int, metavar="N", help=f"In one image.  [default: {limits.MAX_PIXELS}]"
)
@click.option(
    "--max-file-size",
    metavar="SIZE",
    help=f"Larger files are skipped.  [default: {show_size(limits.MAX_FILE_SIZE)}]",
)
@click.option(
    "--max-table-size",
    metavar="SIZE",
    help=f"Of a table or a class list.  [default: {show_size(limits.MAX_TABLE_SIZE)}]",
)
@click.option(
    "--max-expansion",
    type=int,
    metavar="N",
    help=f"How many times its size an archive may hold.  [default: {limits.MAX_EXPANSION}]",
)
@output.json_option
def build(as_json: bool, **arguments: Any) -> None:
    """Pack a folder, or bring its pack up to date.

    SOURCE holds class folders, split folders such as train/ and val/ above class folders, or
    unlabelled files. Files with one stem, such as a.jpg and a.txt, are one sample. SOURCE may
    also be a zip or tar archive, WebDataset tars such as 'data-{000..099}.tar.gz', another pack,
    or a URL such as s3://bucket/images. Running the same command again reads only what has
    changed.
    """
    if extra := click.get_current_context().args:
        raise click.UsageError(
            f"Give one SOURCE, not {len(extra) + 1}. Name the pack with --out, and put quotes "
            "around a pattern."
        )
    size = arguments["shard_size"] or ""
    if size.isdecimal() and len(size) < 7:
        output.warn([f"--shard-size {size} counts bytes, not samples. Give a unit, as in 256MB."])
    report = packer.build(**arguments)
    output.warn(report.warnings)
    output.show(vars(report), as_json, _summary(report))


def _summary(report: packer.Report) -> Iterable[str]:
    pack, plain = printable(report.pack), vars(report)
    if report.dry_run:
        yield f"Dry run for {pack}; nothing was written, and new files were not checked"
    elif report.committed:
        yield f"Built snapshot {report.snapshot} of {pack} in {report.seconds:.1f} s"
    else:
        yield f"{pack} is up to date at snapshot {report.snapshot} ({report.seconds:.1f} s)"
    yield from output.overview(plain)
    if len(report.fields) > 1:
        yield row("fields", ", ".join(report.fields))
    for table in report.tables:
        columns = printable(", ".join(table["label_columns"]))
        used = f"{report.label_type} labels from column {columns}" if columns else "no labels"
        yield row("table", f"{table['table']}: {count(table['rows'], 'row')}, {used}")
    if report.added < report.samples or report.deleted or report.dry_run:
        yield row("changes", output.changes(plain))
        written = f"{count(report.shards_written, 'shard')}, {show_size(report.bytes_written)}"
        yield row("to write" if report.dry_run else "wrote", written)
    if report.shards_repaired:
        yield row(
            "to repair" if report.dry_run else "repaired", count(report.shards_repaired, "shard")
        )
    if report.ignored:
        what = count(len(report.ignored), "hidden or system file")
        yield row("ignored", f"{what}, such as {printable(report.ignored[0])}")
    if report.excluded:
        what = count(len(report.excluded), "file")
        yield row("excluded", f"{what}, such as {printable(report.excluded[0])}")
    yield from output.skipped(plain)
    if not report.dry_run:
        split = f", split={next(iter(report.splits))!r}" if report.splits else ""
        yield f"Read it with: readers.open_dataset({report.pack!r}{split}, shuffle=True)"
