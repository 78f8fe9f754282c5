"""The examples in the docs, for tests to run. docs/test_pages.py checks that none is left out."""

import re
import shlex
from typing import NamedTuple

from tests.support.helpers import ROOT, cli

# A page is named by its path under docs/.
DOCS = ROOT / "docs"
PAGES = ["README.md", *sorted(path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md"))]

EXEMPT = {
    r"(sudo apt-get|\S*pip) install ": "an install, which needs the network",
    r"python scripts/without_torch\.py": "an install; scripts/wheel runs it",
    r"scripts/check\b": "installs, and then runs these very tests",
    r"scripts/demo\b": "installs; test_end_to_end.py runs the program that it then starts",
    r"scripts/bench\b|cd scripts && python -m benchmarks": "a benchmark, which takes minutes",
}

_PART = re.compile(r"^## ([^\n]*)$|^ *```([^\n]*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
# Times, sizes and the source's place differ from run to run.
_VARYING = re.compile(r"[\d.]+ (s|[kM]B)\b|\d{4}-\d\d-\d\dT\S+|(?<=source    )/\S+")


class Block(NamedTuple):
    heading: str | None
    language: str
    code: str


def path_of(page):
    return ROOT / page if page == "README.md" else DOCS / page


def parse(text):
    heading = None
    for part in _PART.finditer(text):
        if part[1]:
            heading = part[1]
        else:
            yield Block(heading, part[2], part[3])


def blocks(page, language, heading=None):
    """The fenced blocks of a page, or of one of its sections."""
    found = [
        block.code
        for block in parse(path_of(page).read_text())
        if block.language == language and heading in (None, block.heading)
    ]
    assert found, f"{page} has no {language} block under {heading}"
    return found


def commands(block):
    """Each command that is not exempt, and the output shown for it, if any."""
    if block.language == "console":
        parts = [part.split("\n", 1) for part in re.split(r"(?m)^\$ ", block.code)[1:]]
    else:
        parts = [(line, "") for line in block.code.splitlines() if line.strip()]
    return [part for part in parts if not any(re.match(rule, part[0]) for rule in EXEMPT)]


def run_page(page, changes=(), names=None, command=None):
    """Run a page from top to bottom in the current folder, and return its variables.

    `changes` replaces text first. Output that the page shows must be what the command prints,
    unless `command` runs it in its own way and returns None.
    """
    text, names = path_of(page).read_text(), {} if names is None else names
    for old, new in dict(changes).items():
        assert old in text, f"{page} no longer has {old!r}"
        text = text.replace(old, new)
    for block in parse(text):
        if block.language == "python":
            exec(compile(block.code, f"{page}, {block.heading}", "exec"), names)
        elif block.language in ("sh", "console"):
            for line, shown in commands(block):
                program, *arguments = shlex.split(line, comments=True)
                assert program == "packer", f"{page}: nothing runs {line!r}"
                printed = command(*arguments) if command else cli(*arguments).stdout
                if shown and printed is not None:
                    assert _VARYING.sub("_", printed) == _VARYING.sub("_", shown), printed
    return names
