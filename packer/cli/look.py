"""The commands that only read a pack."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import click

from packer.base.text import count, printable
from packer.base.units import show_size
from packer.cli import flags, output
from packer.cli.output import aligned, row

_CLASSES_SHOWN, _BAR = 20, 24


@click.command(
    short_help="Show samples, splits, classes and faults in the data.", epilog=flags.URL_HELP
)
@flags.pack_argument
@flags.snapshot_option
@click.option("--duplicates", is_flag=True, help="List every group of exact duplicates.")
@flags.json_option
def info(pack: str, snapshot: str | None, duplicates: bool, as_json: bool) -> None:
    """Show a pack's samples, splits and class balance, and warn of faults in the data."""
    from packer.commands.info import info
    from packer.storage import open_store

    result = info(open_store(pack), snapshot, duplicates)
    output.show(result, as_json, _info(result, duplicates))
    output.warn(result["warnings"])


def _info(result: dict[str, Any], duplicates: bool) -> Iterable[str]:
    yield f"{printable(result['pack'])}, snapshot {result['snapshot']} of {result['time']}"
    yield row("source", printable(result["source"]))
    yield row("fields", ", ".join(map(printable, result["fields"])))
    if result["metadata"]:
        yield row("metadata", ", ".join(map(printable, result["metadata"])))
    yield from output.overview(result)
    for split, columns in result["targets"].items():
        ranges = [f"{c['min']:.4g} to {c['max']:.4g}, mean {c['mean']:.4g}" for c in columns]
        shown = "; ".join(ranges[:4]) + "; ..." * (len(ranges) > 4)
        yield row("targets", f"{printable(split)}: {shown}" if split else shown)
    yield from _copies(result["duplicates"], duplicates)
    yield from output.skipped(result)
    if not result["skipped_known"]:
        yield row("skipped", "not known; only the latest build's skipped files are recorded")
    yield from _balance(result)


def _copies(found: dict[str, Any], listed: bool) -> Iterable[str]:
    if not found["groups"]:
        yield from [row("copies", "no exact duplicates")] * listed
        return
    hint = "" if listed else "; --duplicates lists them"
    what = f"{count(found['extra_copies'], 'exact duplicate')} in {count(found['groups'], 'group')}"
    yield row("copies", what + hint)
    for number, group in enumerate(found["examples"] if listed else (), 1):
        for sample in group["samples"]:
            facts = (str(sample[n]) for n in ("split", "label") if sample[n] is not None)
            suffix = printable(", ".join(facts))
            yield f"    {number}  {printable(sample['path'])}" + f"  ({suffix})" * bool(suffix)


def _balance(result: dict[str, Any]) -> Iterable[str]:
    """A table of classes by split. Of many classes, it has the largest and the smallest."""
    splits = {name: counts for name, counts in result["class_counts"].items() if counts}
    known = next(iter(splits.values()), ())
    totals = {name: sum(its[name] for its in splits.values()) for name in known}
    if not any(totals.values()):
        return
    names, half = list(totals), _CLASSES_SHOWN // 2
    if len(names) > _CLASSES_SHOWN:
        names = sorted(filter(totals.__getitem__, names), key=lambda name: -totals[name])
    hidden = max(0, len(names) - _CLASSES_SHOWN)
    del names[half : half + hidden]
    whole, most = sum(totals.values()), max(totals.values())
    if result["label_type"] == "multi":  # the share of samples that carry the class
        whole = sum(result["splits"].get(split, result["samples"]) for split in splits)
    table = [["class", *(printable(split) or "samples" for split in splits), "share"]]
    for name in names:
        counts = (f"{its[name]:,}" for its in splits.values())
        table.append([printable(name), *counts, f"{totals[name] / whole:.1%}"])
    yield ""
    bars = ["", *("#" * -(-_BAR * totals[name] // most) for name in names)]
    for at, (line, bar) in enumerate(zip(aligned(table), bars)):
        yield f"{line}  {bar}".rstrip()
        if hidden and at == half:
            yield f"  ... {hidden:,} more; --json has them all"


@click.command(short_help="Write an HTML page of samples and statistics.", epilog=flags.URL_HELP)
@flags.pack_argument
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    callback=flags.require_local,
    metavar="FILE",
    help="The page.  [default: ./<pack name>-preview.html]",
)
@click.option(
    "--per-class",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    metavar="N",
    help="Samples of each class, as far as the page has room.",
)
@click.option("--class", "classes", multiple=True, metavar="NAME", help="Show only these classes.")
@flags.snapshot_option
@flags.json_option
def preview(
    pack: str,
    out: str | None,
    per_class: int,
    classes: tuple[str, ...],
    snapshot: str | None,
    as_json: bool,
) -> None:
    """Write one HTML page of samples, class counts, sizes, duplicates and skipped files."""
    from packer.commands.preview import preview
    from packer.storage import open_store

    result = preview(open_store(pack), snapshot, out, per_class, classes)
    what = f"{result['shown']:,} of {count(result['samples'], 'sample')}"
    line = f"Wrote {printable(result['file'])} ({show_size(result['file_size'])}), showing {what}"
    output.warn(result["warnings"])
    output.show(result, as_json, [line])
    raise SystemExit(1 if result["damaged"] else 0)


@click.command(short_help="Check every byte, and name what is damaged.", epilog=flags.URL_HELP)
@flags.pack_argument
@flags.snapshot_option
@flags.workers_option
@flags.json_option
def verify(pack: str, snapshot: str | None, workers: int | None, as_json: bool) -> None:
    """Check every checksum, and name each damaged or missing shard."""
    from packer.base.pool import Pool
    from packer.commands.verify import verify
    from packer.storage import open_store

    with Pool(workers, progress=True) as pool:
        result = verify(open_store(pack), snapshot, pool)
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
    rebuild = "Run the pack's `packer build` command again to repair it from the source."
    yield result["repair"] or rebuild


@click.command(short_help="List shard paths for stock readers.", epilog=flags.URL_HELP)
@flags.pack_argument
@click.option("--split", metavar="NAME", help="List only this split.")
@flags.snapshot_option
@flags.json_option
def shards(pack: str, split: str | None, snapshot: str | None, as_json: bool) -> None:
    """List shard paths that stay valid through rebuilds, for stock readers."""
    from packer.commands.info import shards
    from packer.storage import open_store

    result = shards(open_store(pack), snapshot, split)
    if as_json:
        output.show(result, True, ())
    else:  # as bytes, since programs read these
        click.echo(b"\n".join(os.fsencode(shard["path"]) for shard in result))


@click.command(short_help="Write a pack's files into a new folder.", epilog=flags.URL_HELP)
@flags.pack_argument
@click.argument("target", metavar="DIR", type=click.Path(), callback=flags.require_local)
@flags.snapshot_option
@flags.workers_option
@flags.json_option
def unpack(
    pack: str, target: str, snapshot: str | None, workers: int | None, as_json: bool
) -> None:
    """Write a pack's files into a new or empty local folder, under their source paths."""
    from packer.base.pool import Pool
    from packer.commands.unpack import unpack
    from packer.storage import open_store

    with Pool(workers, progress=True) as pool:
        result = unpack(open_store(pack), target, snapshot, pool)
    what = f"{count(result['files'], 'file')} ({show_size(result['size'])})"
    output.show(result, as_json, [f"Unpacked {what} into {printable(target)}"])
