"""Words the result of `packer bench`: two tables, the verdict and the advice."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from packer.base.text import count, printable
from packer.cli.output import aligned

# The title of the column for each way of loading the samples.
_COLUMNS = {"pack": "pack", "fused": "pack, fused", "folder": "source folder"}
_WIDEST_TEXT = 100


def summary(result: dict[str, Any], show_rate: Callable[[float], str]) -> Iterator[str]:
    """Yield the lines to print. `show_rate` words samples per second, as the verdict does."""
    split = f", split {printable(result['split'])}" if result["split"] else ""
    yield (
        f"{printable(result['pack'])}{split}: {count(result['samples'], 'sample')}, "
        f"batches of {result['batch_size']}, {count(result['cores'], 'core')}"
    )
    for table in (_stage_table(result), _throughput_table(result, show_rate)):
        yield ""
        yield from map(str.rstrip, aligned(table))
    yield ""
    yield from _advice(result)


def _stage_table(result: dict[str, Any]) -> list[list[str]]:
    """Return the time of each stage, with the transform's steps indented below it."""
    by_source = result["ms_per_sample"]
    table = [["ms per sample", *(_COLUMNS[source] for source in by_source)]]
    blanks = [""] * (len(by_source) - 1)
    for stage in by_source["pack"]:
        table.append([stage, *(f"{times[stage]:,.3f}" for times in by_source.values())])
        if stage == "transform":
            for step, ms in result["transform_steps"].items():
                table.append([f"  {printable(step)}", f"{ms:,.3f}", *blanks])
    return table


def _throughput_table(result: dict[str, Any], show_rate: Callable[[float], str]) -> list[list[str]]:
    """Return the rate of whole loaders, with a row for each number of workers."""
    cells = {}
    for run in result["throughput"]:
        cell = show_rate(run["samples_per_second"])
        if run["waiting"] is not None:
            cell += " " + f"({run['waiting']:.0%})".rjust(6)
        cells[run["source"], run["workers"]] = cell
    measured = {source for source, _ in cells}
    sources = [source for source in _COLUMNS if source in measured]
    title = "samples/s (waiting)" if result["step_ms"] else "samples/s"
    table = [[title, *(_COLUMNS[source] for source in sources)]]
    for workers in sorted({workers for _, workers in cells}):
        rates = (cells.get((source, workers), "") for source in sources)
        table.append([count(workers, "worker"), *rates])
    return table


def _advice(result: dict[str, Any]) -> Iterator[str]:
    width = min(_WIDEST_TEXT, shutil.get_terminal_size((_WIDEST_TEXT, 0)).columns)
    yield f"Bottleneck: {result['bottleneck']}"
    yield textwrap.fill(result["verdict"], width, break_on_hyphens=False)
    yield ""
    yield from (f"  {printable(line)}" for line in result["code"].splitlines())
    yield ""
    if slow_steps := result["slow_steps"]:
        text = f"Still per sample with readers.fuse: {', '.join(map(printable, slow_steps))}."
        yield textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False)
    if options := result["build_options"]:
        yield f"Add to the pack's `packer build` command: {' '.join(options)} --reconfigure"
    notes = [f"Note: {note}" for note in result["notes"]]
    for text in (result["build_advice"], *result["tips"], *notes):
        yield textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False)
