"""Every example in the docs is run by some test, and what the pages name exists."""

import re

import pytest
import torch

from packer.cli import main
from tests.support.helpers import ROOT, cli, images, picture, write
from tests.support.pages import PAGES, Block, commands, parse, path_of, run_page

# Pages whose examples need more than `run_page`: the test file, and the languages that it runs.
OWN_WAY = {
    "internals/format.md": ("packer/pack/test_formats.py", "sh python"),
    "guide/nightly-job.md": ("packer/commands/test_run.py", "toml"),
    "guide/tasks/recipes.md": ("test_recipes.py", "python"),
}
BY_HEADING = ("guide/tasks/recipes.md",)
# Single commands are exempted in `pages.EXEMPT`. These are whole blocks, by page and language.
EXEMPT_BLOCKS = {
    ("internals/benchmarks.md", "sh"): "installs the benchmark's peers, and runs it",
    (
        "reference/operating/derived-fields.md",
        "toml",
    ): "a jobs file; derive/test_commands.py runs it after the page",
    ("guide/nightly-job.md", "cron"): "a scheduler's file; test_run.py runs its command",
    ("guide/nightly-job.md", "ini"): "a scheduler's file; test_run.py has systemd check it",
    (
        "guide/nightly-job.md",
        "yaml",
    ): "a scheduler's file; test_run.py checks it against the schema",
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
    if any(re.search(rf'run_page\(\s*"{page}"', source) for source in TESTS.values()):
        return block.language in ("python", "sh", "console")
    # Otherwise a test must ask `blocks` for it: for the whole page, or for its section.
    call = rf'blocks\(\s*"{page}",\s*"{block.language}"'
    for source in TESTS.values():
        if re.search(call + r"\s*\)", source):
            return True
        if re.search(call, source) and f'"{block.heading}"' in source:
            return True
    file, languages = OWN_WAY.get(page, (None, ""))
    return (
        block.language in languages.split()
        and f'{page}"' in TESTS[file]
        and (page not in BY_HEADING or f'"{block.heading}"' in TESTS[file])
    )


@pytest.mark.parametrize("page", PAGES)
def test_no_example_is_left_out(page):
    left = [block for block in parse(path_of(page).read_text()) if not is_covered(page, block)]
    assert left == [], "Run the page with run_page, or list its test in OWN_WAY."


@pytest.mark.parametrize(
    ("page", "language"),
    [
        ("new.md", "python"),
        ("guide/tasks/recipes.md", "python"),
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


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("images", files := images(6))
    return files


def test_views_and_masks(files):
    cli("build", "images", "--workers", 1)
    for number in range(8):
        mask = picture(number, format="PNG")
        write("scenes", {f"images/{number}.jpg": picture(number), f"masks/{number}.png": mask})
    found = run_page("reference/reading/views.md")
    assert [view.shape[-1] for view in found["views"]] == [224, 224, 96, 96]
    assert (found["images"].shape, found["masks"].dtype) == ((8, 3, 128, 128), torch.int64)
