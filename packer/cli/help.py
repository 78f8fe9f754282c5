"""The layout of `--help`: arguments with descriptions, and flags and commands under headings.

docs/reference/commands.md is generated from the same objects, by `scripts/reference`.
"""

from __future__ import annotations

from typing import Any

import click

from packer.options import Purpose

# click wraps lines at any hyphen, which would cut flags in two. So we hide hyphens until it has.
_HIDDEN_HYPHEN = "\u2011"


class DescribedArgument(click.Argument):
    """A positional argument with a description, which click before 8.5 has no place for."""

    def __init__(self, *declarations: Any, description: str, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self.description = description

    @property
    def placeholder(self) -> str:
        """The word that stands for it in help, such as `PACK`."""
        return self.human_readable_name.strip("[]")


class BuildFlag(click.Option):
    """The flag of a build option, which knows what that option is for."""

    def __init__(self, *declarations: Any, purpose: Purpose, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self.purpose = purpose


class DescribedCommand(click.Command):
    """A command whose help describes its arguments, and then its flags."""

    def arguments(self) -> list[DescribedArgument]:
        return [param for param in self.params if isinstance(param, DescribedArgument)]

    def flags_by_heading(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        return {"Options": [p for p in self.get_params(ctx) if isinstance(p, click.Option)]}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {"Arguments": [(its.placeholder, its.description) for its in self.arguments()]}
        for heading, flags in self.flags_by_heading(ctx).items():
            sections[heading] = [row for flag in flags if (row := flag.get_help_record(ctx))]
        for heading, rows in sections.items():
            unbroken = [(term, text.replace("-", _HIDDEN_HYPHEN)) for term, text in rows]
            with formatter.section(heading):
                formatter.write_dl(unbroken, col_max=24)

    def get_help(self, ctx: click.Context) -> str:
        return super().get_help(ctx).replace(_HIDDEN_HYPHEN, "-")


class CommandWithPurposes(DescribedCommand):
    """A command with so many flags that help groups them by their purpose."""

    def flags_by_heading(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        groups: dict[str, list[click.Option]] = {purpose.value: [] for purpose in Purpose}
        for flag in super().flags_by_heading(ctx)["Options"]:
            purpose = flag.purpose if isinstance(flag, BuildFlag) else Purpose.RUNNING
            groups[purpose.value].append(flag)
        return groups


class GroupWithHeadings(click.Group):
    """A group whose help lists the commands under headings, in the order given."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.commands_by_heading: dict[str, tuple[click.Command, ...]] = {}

    def add_commands(self, heading: str, *commands: click.Command) -> None:
        self.commands_by_heading[heading] = commands
        for command in commands:
            self.add_command(command)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))  # so that all sections line up
        for heading, commands in self.commands_by_heading.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{its.name:<{width}}", its.short_help or "") for its in commands]
                )
