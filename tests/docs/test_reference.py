"""The generated reference equals the code, and leaves nothing public without a description."""

import dataclasses
import inspect
import os
import re
import runpy
import subprocess
import sys

import click
import pytest

import packer
import readers
from packer import media
from packer.cli import main
from packer.cli.help import DescribedCommand
from packer.commands.derive.request import DeriveReport
from packer.commands.jobs.jobs_file import _TopLevel
from packer.options import BUILD_OPTIONS
from readers.datasets.base import SinglePackDataset
from tests.support.helpers import ROOT, cli
from tests.support.pages import blocks

reference = runpy.run_path(str(ROOT / "scripts/reference.py"))


def test_the_pages_equal_the_code():
    stale = [
        path.name
        for path, text in reference["pages"]().items()
        if path.read_text(encoding="utf-8") != text
    ]
    assert not stale, "The help or the docstrings have changed. Run scripts/reference."


def test_an_argument_without_a_description_is_noticed():
    def scale(image, factor=2):
        """Enlarge an image.

        Args:
            image: The image.
        """

    with pytest.raises(reference["Undescribed"], match="factor"):
        list(reference["function_section"]("scale", scale))


@pytest.mark.parametrize("bare", [click.Option(["--loud"]), click.Argument(["loud"])])
def test_a_flag_or_a_commands_argument_without_a_description_is_noticed(bare):
    with pytest.raises(reference["Undescribed"], match="loud"):
        list(reference["command_section"](DescribedCommand("say", help="Say it.", params=[bare])))


def test_the_lists_within_descriptions_are_complete():
    def named_in(text):
        return set(re.findall(r"`(\w+)`", text))

    assert {field.name for field in dataclasses.fields(DeriveReport)} <= named_in(
        packer.derive.__doc__.partition("Returns:")[2]
    )
    passed_on = {name for name in inspect.signature(SinglePackDataset).parameters if name[0] != "_"}
    own = set(inspect.signature(readers.MapDataset).parameters)
    assert passed_on - own - {"unknown"} <= named_in(readers.MapDataset.__doc__)
    assert set(_TopLevel.__struct_fields__) == set(reference["FILE_KEYS"])
    assert all(kind.name in BUILD_OPTIONS["kind"].help for kind in media.all_kinds())


def test_help_lists_each_flag_of_build_once_under_its_purpose():
    sections = dict(re.findall(r"(?m)^(\w.*):\n((?: .*\n)+)", cli("build", "--help").stdout))
    for flag in main.commands["build"].params:
        if option := BUILD_OPTIONS.get(flag.name):
            start = rf"(?m)^  {', '.join(flag.opts)}\s"
            headings = [heading for heading, text in sections.items() if re.search(start, text)]
            assert headings == [option.purpose.value], flag.name


def test_completion_in_bash():
    (line,) = blocks("reference/shell.md", "bash")
    typed = "COMP_WORDS=(packer ver) COMP_CWORD=1; _packer_completion packer; echo $COMPREPLY"
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    env = os.environ | {"PATH": path}
    assert subprocess.check_output(["bash", "-c", line + typed], env=env) == b"verify\n"
