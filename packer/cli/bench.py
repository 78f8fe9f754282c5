"""`packer bench`."""

from __future__ import annotations

import importlib
import inspect
import math
import os
import re
import shutil
import sys
import textwrap
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from operator import attrgetter
from typing import Any

import click

from packer.base.errors import PackerError, UsageError
from packer.base.text import count, printable
from packer.cli import flags, output
from packer.cli.output import aligned

_COLUMNS = {"pack": "pack", "fused": "pack, fused", "folder": "source folder"}


def _counts(_: object, __: object, value: str | None) -> list[int] | None:
    if value is not None and not re.fullmatch(r"[0-9]{1,3}( *, *[0-9]{1,3})*", value):
        raise click.BadParameter("write counts like 0,4,8.")
    return None if value is None else [int(part) for part in value.split(",")]


def _finite(_: object, __: object, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("give a number above 0.")
    return value


@click.command(short_help="Find out why training waits for data.", epilog=flags.URL_HELP)
@flags.pack_argument
@click.option("--transform", metavar="MODULE:NAME", help="Your transform, such as train:augment.")
@click.option("--map", metavar="MODULE:NAME", help="Your function of a whole sample.")
@click.option("--collate", metavar="MODULE:NAME", help="Your collate function.")
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    default=64,
    show_default=True,
    metavar="N",
    help="Your batch size.",
)
@click.option(
    "--step-ms",
    type=float,
    metavar="MS",
    callback=_finite,
    help="Your model's time for one batch, in ms.",
)
@click.option(
    "--workers",
    callback=_counts,
    metavar="N,N",
    help="Worker counts to try, beside 0.  [default: several, up to the cores]",
)
@click.option(
    "--split", metavar="NAME", help="The split to read.  [default: train, or else the largest]"
)
@flags.snapshot_option
@click.option(
    "--seconds",
    type=float,
    callback=_finite,
    default=20,
    metavar="S",
    show_default=True,
    help="About how long to measure.",
)
@flags.json_option
def bench(pack: str, as_json: bool, **options: Any) -> None:
    """Find out why training waits for data, and which settings to use.

    It times reading, decoding, transforming and collating, then whole loaders, on the pack and
    on its source folder. MODULE is imported from the current folder, or is a path to a .py file.
    """
    from packer.pack.history import History
    from packer.storage import open_store

    # Fail before the seconds that torch takes.
    store = open_store(pack)
    History(store).resolve(options["snapshot"])
    specs = {name: options.pop(name) for name in ("transform", "map", "collate")}
    specs = {name: spec for name, spec in specs.items() if spec is not None}
    with redirect_stdout(sys.stderr):  # the user's code may print
        loaded = {name: _load(f"--{name}", spec) for name, spec in specs.items()}
        click.echo(f"Measuring for about {options['seconds']:g} s", err=True)
        from readers.bench import Function, diagnose

        with _blaming(store.given, specs):
            functions = {name: Function(*its) for name, its in loaded.items()}
            result = diagnose(pack, functions=functions, **options)
    output.show(result, as_json, _report(result))


def _load(flag: str, spec: str) -> tuple[Any, str, str]:
    """The function, an expression for it, and the statement that imports it."""
    module, _, name = spec.rpartition(":")
    folder = ""
    if module.endswith(".py"):
        if not os.path.isfile(module):
            raise UsageError(f"{flag}: {printable(module)} does not exist. Check the path.")
        folder, module = os.path.split(module.removesuffix(".py"))
    if not module or module.startswith(".") or not all(map(str.isidentifier, name.split("."))):
        raise UsageError(f"{flag} {spec!r} must be MODULE:NAME, such as train:augment.")
    sys.path.insert(0, os.path.abspath(folder))
    try:
        found = importlib.import_module(module)
    except (Exception, SystemExit) as error:
        fix = "Keep what only training needs under `if __name__ == '__main__':`."
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            fix = "Run this in the module's folder, or give the path of its .py file."
        raise UsageError(f"{flag}: cannot import {module}: {_cause(error)}. {fix}") from None
    statement = f"from {module} import {name.partition('.')[0]}"
    try:
        function = attrgetter(name)(found)
    except AttributeError:
        where = printable(getattr(found, "__file__", None) or module)
        raise UsageError(f"{flag}: {where} has no {name}. Define it at the top level.") from None
    if not callable(function):
        kind = type(function).__name__
        raise UsageError(f"{flag} {spec} is a {kind}. Name a function, or a Compose.")
    if not _makes_one(function):
        return function, name, statement
    try:
        return function(), f"{name}()", statement
    except Exception as error:
        fix = "Make the transform in a module, and name that object."
        raise UsageError(f"{flag}: {name}() failed: {_cause(error)}. {fix}") from None


def _makes_one(function: Any) -> bool:
    """A class such as `ToTensor`, or a function without arguments that builds the transform."""
    if inspect.isclass(function):
        return any("__call__" in vars(base) for base in function.__mro__)
    return inspect.isfunction(function) and not inspect.signature(function).parameters


@contextmanager
def _blaming(pack: str, specs: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except PackerError as error:
        if "Traceback" in str(error):  # torch wraps what a worker raised
            raise type(error)(str(error).strip().splitlines()[-1].partition(": ")[2]) from None
        raise
    except Exception as error:
        if not specs:
            raise PackerError(
                f"Loading {printable(pack)} failed: {_cause(error)}. If its samples differ in "
                "kind, give the --transform or --collate that you train with."
            ) from None
        given = " ".join(f"--{name} {spec}" for name, spec in specs.items())
        raise PackerError(
            f"The pipeline with {given} failed: {_cause(error)}. A transform gets the first field, "
            "an image as PIL; --map gets a tuple of the fields and the label."
        ) from None


def _cause(error: BaseException) -> str:
    """The error in one line, with the last place in the user's own code that it passed."""
    message = (str(error).strip().splitlines() or [""])[-1].rstrip(".")
    message = message.removeprefix(f"{type(error).__name__}: ")  # torch repeats a worker's
    ours = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    foreign = (sys.prefix, sys.base_prefix, f"{ours}/packer/", f"{ours}/readers/", "<")
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        f" ({f.filename}, line {f.lineno})" for f in frames if not f.filename.startswith(foreign)
    ]
    return printable(f"{type(error).__name__}: {message}{''.join(places[-1:])}")


def _report(result: dict[str, Any]) -> Iterable[str]:
    split = f", split {printable(result['split'])}" if result["split"] else ""
    yield (
        f"{printable(result['pack'])}{split}: {count(result['samples'], 'sample')}, "
        f"batches of {result['batch_size']}, {count(result['cores'], 'core')}\n"
    )
    width = min(100, shutil.get_terminal_size((100, 0)).columns)
    stages = result["ms_per_sample"]
    table = [["ms per sample", *(_COLUMNS[source] for source in stages)]]
    for stage in stages["pack"]:
        table.append([stage, *(f"{its[stage]:,.3f}" for its in stages.values())])
        for step, ms in result["transform_steps"].items() if stage == "transform" else ():
            table.append([f"  {printable(step)}", f"{ms:,.3f}", *[""] * (len(stages) - 1)])
    yield from map(str.rstrip, aligned(table))
    yield ""
    yield from map(str.rstrip, aligned(_rates(result)))
    yield f"\nBottleneck: {result['bottleneck']}"
    yield textwrap.fill(result["verdict"], width, break_on_hyphens=False) + "\n"
    yield from (f"  {printable(line)}" for line in result["code"].splitlines())
    yield ""
    if options := result["build_options"]:
        flags = " ".join([*options, "--reconfigure"])
        yield f"Add to the pack's `packer build` command: {flags}"
    for text in (result["build_advice"], *result["tips"], *(f"Note: {n}" for n in result["notes"])):
        yield textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False)


def _rates(result: dict[str, Any]) -> list[list[str]]:
    from readers.bench.advice import show_rate

    cells = {
        (run["source"], run["workers"]): show_rate(run["samples_per_second"])
        + ("" if run["waiting"] is None else f" {'(' + format(run['waiting'], '.0%'):>5})")
        for run in result["throughput"]
    }
    sources = [source for source in _COLUMNS if any(its == source for its, _ in cells)]
    title = "samples/s (waiting)" if result["step_ms"] else "samples/s"
    return [[title, *map(_COLUMNS.__getitem__, sources)]] + [
        [count(n, "worker"), *(cells.get((source, n), "") for source in sources)]
        for n in sorted({n for _, n in cells})
    ]
