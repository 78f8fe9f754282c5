"""Prints the results of commands, and words the parts that several summaries share.

A command's result is plain data, which `--json` prints as it is. Otherwise the command prints a
*summary*: a headline, followed by indented rows that each have a name and a value.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import click

from packer.base.text import count, first_few, first_few_lines, printable
from packer.base.units import show_size

# The ways in which a sample changes: their keys in results, and their words in summaries.
CHANGES = {key: key for key in ("added", "edited", "deleted", "moved", "relabelled")}
CHANGES["split_changes"] = "changed split"

_CLASSES_SHOWN = 4
_SKIPPED_SHOWN = 10
_WIDEST_COLUMN = 40


def show(result: object, as_json: bool, lines: Iterable[str]) -> None:
    """Print the result as JSON, or else the lines of its summary."""
    if as_json:
        click.echo(json.dumps(result, indent=2))
        return
    for line in lines:
        click.echo(line)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)


def row(name: str, value: object) -> str:
    """Return one row of a summary."""
    return f"  {name:<9} {value}"


def overview(result: Mapping[str, Any]) -> Iterator[str]:
    """Yield the rows about a pack's samples, classes, splits and shards."""
    yield row("samples", f"{result['samples']:,}")
    if classes := result["classes"]:
        yield row("classes", f"{len(classes):,} ({first_few(classes, _CLASSES_SHOWN)})")
    if splits := result["splits"]:
        sizes = (f"{printable(name)} {samples:,}" for name, samples in splits.items())
        yield row("splits", ", ".join(sizes))
    yield row("shards", f"{result['shards']:,} ({result['format']}, {show_size(result['size'])})")
    is_committed = not (result.get("dry_run") or result.get("held_back"))
    if result["needs_compact"]:
        needs = "needs" if is_committed else "would then need"
        yield row("links", "none, because stock readers would find old labels or deleted samples")
        yield row("", f"the pack {needs} `packer compact {printable(result['pack'])}` to get them")
    if sizes := result["entry_points"]:
        fields, size = printable(", ".join(sizes)), show_size(sum(sizes.values()))
        yield row("crops", f"decode faster, through entry points for {fields} ({size})")
    yield from _derived_rows(result["derived"], is_committed)


def _derived_rows(fields: Mapping[str, Mapping[str, Any]], is_committed: bool) -> Iterator[str]:
    for number, (name, field) in enumerate(fields.items()):
        origin = f"{field['kind']} from {field['source']}, version {field['version']}"
        state = completeness(field)
        if field["missing"]:
            state = f"{state}; packer.derive computes them" if is_committed else f"at most {state}"
        line = f"{name} ({printable(origin)}, {show_size(field['size'])}): {state}"
        yield row("" if number else "derived", line)


def completeness(field: Mapping[str, Any]) -> str:
    """Say whether a derived field has all its values."""
    return f"{count(field['missing'], 'value')} missing" if field["missing"] else "complete"


def skipped(result: Mapping[str, Any]) -> Iterator[str]:
    """Yield the row about skipped files, if there are any, and then name the first few."""
    if files := result["skipped"]:
        yield row("skipped", count(len(files), "file"))
        yield first_few_lines(
            files,
            _SKIPPED_SHOWN,
            show=lambda file: f"{printable(file['path'])}: {printable(file['reason'])}",
            indent="    ",
            hint="`packer info --json` names them all",
        )


def changes(counts: Mapping[str, Any]) -> str:
    """Return a phrase such as `3 added, 1 changed split`."""
    phrases = [f"{counts[key]:,} {words}" for key, words in CHANGES.items() if counts[key]]
    return ", ".join(phrases) or "none"


def aligned(table: list[list[str]]) -> Iterator[str]:
    """Yield a table's lines, with its first column aligned left and the others right."""
    widths = [min(_WIDEST_COLUMN, max(map(len, column))) for column in zip(*table)]
    for name, *numbers in table:
        yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
