"""The `packer info` command."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import click

from packer.base.text import count, first_few, printable
from packer.cli import flags, output
from packer.cli.output import row

_TARGET_COLUMNS_SHOWN = 4
_CLASSES_SHOWN = 20
_LONGEST_BAR = 24


@flags.command("Show samples, splits, classes and faults in the data.")
@flags.pack_argument
@flags.snapshot_option
@click.option(
    "--duplicates",
    is_flag=True,
    help="List the samples that are exact duplicates, instead of only counting them.",
)
@flags.json_option
def info(pack: str, snapshot: str | None, duplicates: bool, as_json: bool) -> None:
    """Show a pack's samples, splits and class balance, and warn of faults in the data."""
    from packer.commands.info.summary import info
    from packer.storage import open_store

    result = info(open_store(pack), snapshot, duplicates)
    output.show(result, as_json, _summary(result, duplicates))
    output.warn(result["warnings"])


def _summary(result: dict[str, Any], list_duplicates: bool) -> Iterator[str]:
    yield f"{printable(result['pack'])}, snapshot {result['snapshot']} of {result['time']}"
    yield row("source", printable(result["source"]))
    yield row("fields", ", ".join(map(printable, result["fields"])))
    if result["metadata"]:
        yield row("metadata", ", ".join(map(printable, result["metadata"])))
    yield from output.overview(result)
    for split, columns in result["targets"].items():
        ranges = first_few(columns, _TARGET_COLUMNS_SHOWN, show=_target_range, separator="; ")
        yield row("targets", f"{printable(split)}: {ranges}" if split else ranges)
    yield from _duplicate_rows(result["duplicates"], list_duplicates)
    yield from output.skipped(result)
    if not result["skipped_known"]:
        yield row("skipped", "not known; only the latest build's skipped files are recorded")
    yield from _class_table(result)


def _target_range(column: dict[str, float]) -> str:
    return f"{column['min']:.4g} to {column['max']:.4g}, mean {column['mean']:.4g}"


def _duplicate_rows(duplicates: dict[str, Any], list_them: bool) -> Iterator[str]:
    if not duplicates["groups"]:
        if list_them:
            yield row("copies", "no exact duplicates")
        return
    copies = count(duplicates["extra_copies"], "exact duplicate")
    totals = f"{copies} in {count(duplicates['groups'], 'group')}"
    if not list_them:
        yield row("copies", f"{totals}; --duplicates lists them")
        return
    yield row("copies", totals)
    for number, group in enumerate(duplicates["examples"], 1):
        for sample in group["samples"]:
            line = f"    {number}  {printable(sample['path'])}"
            known = [str(sample[key]) for key in ("split", "label") if sample[key] is not None]
            details = printable(", ".join(known))
            yield f"{line}  ({details})" if details else line


def _class_table(result: dict[str, Any]) -> Iterator[str]:
    """Yield a table of classes by split, with a bar for each class."""
    by_split = {split: counts for split, counts in result["class_counts"].items() if counts}
    classes = next(iter(by_split.values()), ())
    totals = {name: sum(counts[name] for counts in by_split.values()) for name in classes}
    if not any(totals.values()):
        return
    if result["label_type"] == "multi":  # the share is that of the samples that have the class
        whole = sum(result["splits"].get(split, result["samples"]) for split in by_split)
    else:
        whole = sum(totals.values())

    shown, left_out = _classes_to_show(totals)
    has_boxes = result["label_type"] == "boxes"
    title, unit = ("objects of", "count") if has_boxes else ("class", "samples")
    table = [[title, *(printable(split) or unit for split in by_split), "share"]]
    for name in shown:
        cells = (f"{counts[name]:,}" for counts in by_split.values())
        table.append([printable(name), *cells, f"{totals[name] / whole:.1%}"])
    header, *lines = output.aligned(table)

    yield ""
    yield header
    largest = max(totals.values())
    for position, (name, line) in enumerate(zip(shown, lines)):
        if left_out and position == _CLASSES_SHOWN // 2:
            yield f"  ... {left_out:,} more; --json has them all"
        bar = "#" * math.ceil(_LONGEST_BAR * totals[name] / largest)
        yield f"{line}  {bar}".rstrip()


def _classes_to_show(totals: dict[str, int]) -> tuple[list[str], int]:
    """Return all classes if they are few, and otherwise the largest and the smallest.

    Also return how many classes with samples are left out between those.
    """
    if len(totals) <= _CLASSES_SHOWN:
        return list(totals), 0
    ranked = sorted((name for name in totals if totals[name]), key=lambda name: -totals[name])
    if len(ranked) <= _CLASSES_SHOWN:
        return ranked, 0
    half = _CLASSES_SHOWN // 2
    return ranked[:half] + ranked[-half:], len(ranked) - _CLASSES_SHOWN
