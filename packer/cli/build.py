"""The `packer build` and `packer update` commands. Their flags are declared in `packer.options`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click

from packer import builder
from packer.base import guesses
from packer.base.errors import HeldBack
from packer.base.text import count, first_few, printable
from packer.base.units import show_size
from packer.builder.report import Report
from packer.cli import flags, output
from packer.cli.help import CommandWithPurposes
from packer.cli.output import row

_MOST_DIGITS_OF_A_COUNT = 6  # a shard size with no unit and so few digits was meant as samples


@flags.command(
    "Pack a folder, or bring its pack up to date.",
    cls=CommandWithPurposes,
    context_settings={"allow_extra_args": True},
)
@flags.argument(
    "source",
    "What to pack: a folder, a zip or tar archive, WebDataset tars such as "
    "'data-{000..099}.tar.gz', another pack, or a URL such as s3://bucket/images.",
    type=flags.PATH,
)
@flags.all_build_flags
@flags.json_option
def build(as_json: bool, **arguments: Any) -> None:
    """Pack a folder, or bring its pack up to date.

    SOURCE holds class folders, split folders such as train/ and val/ above class folders, or
    unlabelled files. Files with one stem, such as a.jpg and a.txt, are the fields of one sample.
    The build prints what it guessed about the source, and the flag that settles each guess.

    Running the same command again is a rebuild, which reads only what has changed.
    """
    if extra := click.get_current_context().args:
        raise click.UsageError(
            f"Give one SOURCE, not {len(extra) + 1}. Name the pack with --out, and put quotes "
            "around a pattern."
        )
    size = arguments["shard_size"] or ""
    if size.isdecimal() and len(size) <= _MOST_DIGITS_OF_A_COUNT:
        output.warn([f"--shard-size {size} counts bytes, not samples. Give a unit, as in 256MB."])
    _run(partial(builder.build, **arguments), as_json)


@flags.command("Rebuild a pack with its recorded source and options.")
@flags.writable_pack_argument
@click.option(
    "--upgrade",
    is_flag=True,
    help="Upgrade the pack to format version 2, which adds image sizes and JPEG entry points. "
    "packer 0.1 can then no longer read it.",
)
@flags.build_flag("accept")
@flags.build_flag("max_change")
@flags.build_flag("dry_run")
@flags.build_flag("strict")
@flags.build_flag("rehash")
@flags.build_flag("allow_shrink")
@flags.build_flag("reconfigure")
@flags.workers_option
@flags.json_option
def update(pack: str, upgrade: bool, as_json: bool, **arguments: Any) -> None:
    """Rebuild a pack from the source, and with the options and limits, that it recorded.

    It prints the source before reading it. Credentials and endpoints come from the environment,
    never from the pack.
    """
    from packer.commands.jobs.update import update

    announce = partial(click.echo, err=as_json)
    version = 2 if upgrade else None
    _run(partial(update, pack, announce, format_version=version, **arguments), as_json)


def _run(build: Callable[[], Report], as_json: bool) -> None:
    try:
        _show(build(), as_json)
    except HeldBack as error:
        _show(error.report, as_json)
        raise


def _show(report: Report, as_json: bool) -> None:
    output.warn(report.warnings)
    output.show(vars(report), as_json, _summary(report))


def _summary(report: Report) -> Iterator[str]:
    yield _headline(report)
    yield from output.overview(vars(report))
    if len(report.fields) > 1:
        yield row("fields", ", ".join(report.fields))
    if report.new_classes:
        yield row(
            "new", f"{count(len(report.new_classes), 'class')}: {first_few(report.new_classes, 10)}"
        )
    yield from _table_rows(report)
    for number, line in enumerate(guesses.describe(report.guesses)):
        yield row("" if number else "guessed", line)
    yield from _work_rows(report)
    yield from _left_out_rows(report)
    if report.limits:
        yield row("limits", ", ".join(map(_limit_in_short, report.limits)))
    if not report.dry_run and not report.held_back:
        split = f", split={next(iter(report.splits))!r}" if report.splits else ""
        yield f"Read it with: readers.open_dataset({report.pack!r}{split}, shuffle=True)"


def _headline(report: Report) -> str:
    pack = printable(report.pack)
    if report.dry_run:
        return f"Dry run for {pack}; nothing was written, and new files were not checked"
    if report.held_back:
        return f"Held back a build of {pack} after {report.seconds:.1f} s. It would give:"
    if report.committed:
        return f"Built snapshot {report.snapshot} of {pack} in {report.seconds:.1f} s"
    return f"{pack} is up to date at snapshot {report.snapshot} ({report.seconds:.1f} s)"


def _limit_in_short(check: dict[str, Any]) -> str:
    return f"{check['what']} {check['changed']:,} (at most {check['limit']})"


def _table_rows(report: Report) -> Iterator[str]:
    for table in report.tables:
        columns = first_few(table["label_columns"], 5)
        labels = f"{report.label_type} labels from column {columns}" if columns else "no labels"
        yield row("table", f"{table['table']}: {count(table['rows'], 'row')}, {labels}")


def _work_rows(report: Report) -> Iterator[str]:
    """Yield what changed and was written. If all is new, the overview has said that already."""
    all_is_new = report.added >= report.samples and not report.deleted
    if report.dry_run or not all_is_new:
        yield row("changes", output.changes(vars(report)))
        written = f"{count(report.shards_written, 'shard')}, {show_size(report.bytes_written)}"
        if report.shards_reindexed:
            written += f", and new indexes for {count(report.shards_reindexed, 'old shard')}"
        yield row("to write" if report.dry_run else "wrote", written)
    if report.shards_repaired:
        repaired = count(report.shards_repaired, "shard")
        yield row("to repair" if report.dry_run else "repaired", repaired)


def _left_out_rows(report: Report) -> Iterator[str]:
    if report.ignored:
        files = count(len(report.ignored), "hidden or system file")
        yield row("ignored", f"{files}, such as {printable(report.ignored[0])}")
    if report.excluded:
        files = count(len(report.excluded), "file")
        yield row("excluded", f"{files}, such as {printable(report.excluded[0])}")
    yield from output.skipped(vars(report))
