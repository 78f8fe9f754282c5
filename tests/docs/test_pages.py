"""Every example in the docs is run by some test, and what the pages name exists."""

import re

import pytest

from packer.cli import main
from tests.support.helpers import ROOT
from tests.support.pages import PAGES, Block, commands, parse, path_of

# Single commands are exempted in `pages.EXEMPT`. These are whole blocks, by page and language.
EXEMPT_BLOCKS = {
    ("internals/benchmarks.md", "sh"): "installs the benchmark's peers, and runs it",
}
TESTS = {
    path.relative_to(ROOT / "tests").as_posix(): path.read_text()
    for path in (ROOT / "tests").rglob("*.py")
}


def is_covered(page, block):
    if block.language == "text" or (page, block.language) in EXEMPT_BLOCKS:
        return True
    if block.language in ("sh", "console") and not commands(block):
        return True
    is_run_whole = any(re.search(rf'run_page\(\s*"{page}"', source) for source in TESTS.values())
    if is_run_whole and block.language in ("python", "sh", "console"):
        return True
    # Otherwise a test must ask `blocks` for it: for the whole page, or for its section.
    call = rf'blocks\(\s*"{page}",\s*"{block.language}"'
    for source in TESTS.values():
        if re.search(call + r"\s*\)", source):
            return True
        if re.search(call, source) and f'"{block.heading}"' in source:
            return True
    return False


@pytest.mark.parametrize("page", PAGES)
def test_no_example_is_left_out(page):
    left = [block for block in parse(path_of(page).read_text()) if not is_covered(page, block)]
    assert left == [], "Run the page with `run_page`, or its blocks with `blocks`."


@pytest.mark.parametrize(
    ("page", "language"),
    [
        ("new.md", "python"),
        ("guide/several-gpus.md", "sh"),
        ("README.md", ""),
    ],
)
def test_an_example_that_nothing_runs_is_noticed(page, language):
    assert not is_covered(page, Block("A new heading", language, "packer info pack\n"))


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_in_the_text_exist(page):
    for name, rest in re.findall(r"`packer ([a-z]+)([^`]*)`", path_of(page).read_text()):
        known = {
            flag for its in main.commands[name].params for flag in its.opts + its.secondary_opts
        }
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", rest)) <= known | {"--help"}, name + rest


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path = path_of(page)
    prose = re.sub(r"(?s)```.*?```", "", path.read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", its).replace(" ", "-") for its in headings]


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([^)#]+)", path_of("index.md").read_text()))
    assert listed == set(PAGES) - {"README.md", "index.md"}


def test_the_pages_that_the_source_names_exist():
    named = {
        page
        for folder in ("packer", "readers", "scripts")
        for path in (ROOT / folder).rglob("*.py")
        for page in re.findall(r"docs/([\w/-]+\.md)", path.read_text())
    }
    assert named and named <= set(PAGES)
