"""The arguments and flags that several commands share, and the flags of the build options."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from packer.base.text import printable
from packer.cli.help import BuildFlag, DescribedArgument, DescribedCommand
from packer.options import BUILD_OPTIONS, Option, flag

# For completion only: the commands have better words for a path that is wrong.
PATH = click.Path(readable=False)


def command(summary: str, **settings: Any) -> Callable[[Any], click.Command]:
    """Return the decorator that makes a command. `packer --help` lists it with the summary."""
    settings.setdefault("cls", DescribedCommand)
    return click.command(short_help=summary, **settings)


def argument(name: str, description: str, **settings: Any) -> Callable[[Any], Any]:
    """Return the decorator that gives a command a positional argument."""
    return click.argument(name, cls=DescribedArgument, description=description, **settings)


def build_flag(name: str) -> Callable[[Any], Any]:
    """Return the decorator that gives a command the flag of one build option."""
    option = BUILD_OPTIONS[name]
    spellings = [option.short_flag, flag(name)] if option.short_flag else [flag(name)]
    declare = partial(click.option, *spellings, cls=BuildFlag, purpose=option.purpose)
    if option.type.flag is bool:
        return declare(is_flag=True, help=option.help)
    return declare(
        type=_click_type(option),
        multiple=option.type.repeatable,
        default=option.keyword_default,
        show_default=bool(option.keyword_default),
        metavar=option.metavar,
        help=option.full_help,
    )


def all_build_flags(command: Any) -> Any:
    """Give a command the flag of every build option that has one."""
    for name, option in reversed(BUILD_OPTIONS.items()):  # click lists the last decorator first
        if option.has_flag:
            command = build_flag(name)(command)
    return command


def _click_type(option: Option) -> Any:
    if option.choices:
        return click.Choice(option.choices)
    if option.type.path == "input":
        return PATH
    if option.type.path == "output":
        return click.Path()
    if option.type.flag_minimum is not None:
        return click.IntRange(min=option.type.flag_minimum)
    return option.type.flag


pack_argument = argument(
    "pack",
    "The pack: a folder, or a URL such as s3://bucket/pack or https://host/pack.",
    type=click.Path(),
)
writable_pack_argument = argument(
    "pack", "The pack: a folder, or a URL such as s3://bucket/pack.", type=click.Path()
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
snapshot_option = click.option(
    "--snapshot",
    metavar="SNAPSHOT",
    help="The snapshot to read, by its number, tag or id.  [default: the latest]",
)
workers_option = build_flag("workers")


def require_local(_context: object, _parameter: object, value: str | None) -> str | None:
    """A click callback that refuses a URL where only a path on this machine can work.

    Taken as a path, a URL would silently make a local folder named for its scheme.
    """
    from packer.storage.urls import is_url, local_path, public

    if value is None:
        return None
    if is_url(value):
        raise click.BadParameter(
            f"{printable(public(value))} is a URL. Give a path on this machine."
        )
    return local_path(value)
