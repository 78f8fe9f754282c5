"""The `packer bench` command. `readers.bench` does the measuring."""

from __future__ import annotations

import math
import re
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from packer.cli import flags, output

_FUNCTION_FLAGS = ("transform", "map", "collate")


def _parse_counts(_context: object, _parameter: object, value: str | None) -> list[int] | None:
    if value is None:
        return None
    if not re.fullmatch(r"[0-9]{1,3}( *, *[0-9]{1,3})*", value):
        raise click.BadParameter("write counts like 0,4,8.")
    return [int(part) for part in value.split(",")]


def _require_positive(_context: object, _parameter: object, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise click.BadParameter("give a number above 0.")
    return value


@flags.command("Find out why training waits for data.")
@flags.pack_argument
@click.option(
    "--transform",
    metavar="MODULE:NAME",
    help="The dataset's transform, such as train:augment for `augment` in train.py.",
)
@click.option(
    "--map", metavar="MODULE:NAME", help="The dataset's map: your function of a whole sample."
)
@click.option("--collate", metavar="MODULE:NAME", help="The loader's collate_fn.")
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    default=64,
    show_default=True,
    metavar="N",
    help="The batch size that you train with.",
)
@click.option(
    "--step-ms",
    type=float,
    metavar="MILLISECONDS",
    callback=_require_positive,
    help="Your model's time for one step. With it, the result says how much the loop would wait.",
)
@click.option(
    "--workers",
    callback=_parse_counts,
    metavar="N,N,...",
    help="The numbers of workers to try beside 0, such as 4,8.  [default: several, up to the "
    "number of cores]",
)
@click.option(
    "--split", metavar="NAME", help="The split to read.  [default: train, or else the largest]"
)
@flags.snapshot_option
@click.option(
    "--seconds",
    type=float,
    callback=_require_positive,
    default=20,
    metavar="SECONDS",
    show_default=True,
    help="About how long to measure.",
)
@flags.json_option
def bench(pack: str, as_json: bool, **options: Any) -> None:
    """Find out why training waits for data, and which settings to use.

    It times reading, decoding, transforming and collating, then whole loaders, on the pack and
    on its source folder. MODULE is imported from the current folder, or is a path to a .py file.
    """
    from packer.base.errors import PackerError
    from packer.base.system.libraries import why_torch_is_missing
    from packer.cli.bench.summary import summary
    from packer.cli.bench.user_code import explaining_failures, load_function
    from packer.pack.history import History
    from packer.storage import open_store

    if reason := why_torch_is_missing("`packer bench`"):
        raise PackerError(reason)
    # Fail before the seconds that torch takes.
    store = open_store(pack)
    History(store).resolve(options["snapshot"])

    given = {name: options.pop(name) for name in _FUNCTION_FLAGS}
    specs = {name: spec for name, spec in given.items() if spec is not None}
    with redirect_stdout(sys.stderr):  # the user's code may print
        loaded = {name: load_function(f"--{name}", spec) for name, spec in specs.items()}
        click.echo(f"Measuring for about {options['seconds']:g} s", err=True)
        from readers.bench import Function, diagnose
        from readers.bench.advice import show_rate

        with explaining_failures(store.given, specs):
            functions = {name: Function(*parts) for name, parts in loaded.items()}
            result = diagnose(pack, functions=functions, **options)
    output.show(result, as_json, summary(result, show_rate))
