"""The pages on operating packs. Those that need a server or the first release are tested there."""

import re
import shlex
from pathlib import Path

import pytest

import readers
from packer.base import limits
from packer.builder.plan.groups import _LARGEST_DEFAULT, _MOST_SAMPLES
from packer.commands.derive.request import _LONGEST_VERSION
from packer.commands.jobs.jobs_file import _LARGEST, JOB_KEYS
from packer.layout.boxes.yolo import MAX_YAML_CHARACTERS
from packer.layout.folders.sidecars import _MOST_TYPES
from packer.layout.tables.columns.split import _LONGEST_SPLIT_NAME
from packer.layout.tables.read.records import _MOST_KEYS
from packer.options import BUILD_OPTIONS
from packer.options.declarations import _LARGEST_FILE
from packer.pack.formats import is_field_name
from packer.sources.tars.locate import _MAX_TARS
from packer.sources.tars.samples import MAX_EXTENSIONS
from packer.storage.cache.catalog import _DEFAULT_SIZE
from packer.storage.remote.settings import retries, timeout_seconds
from readers.loading.pool import _MAX_PREFETCH, DEFAULT_TIMEOUT_SECONDS
from tests.support.helpers import cli, images, labelled, stored, tree, write
from tests.support.pages import blocks, path_of


def run(block):
    for line in block.splitlines():
        cli(*shlex.split(line, comments=True)[1:])


@pytest.mark.filterwarnings("ignore:Reading snapshot")
def test_the_nightly_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("images", files := images(10))
    nightly, tag, accept, roll_back, release = blocks("guide/nightly-job.md", "sh")
    (training,) = blocks("guide/nightly-job.md", "python")

    run(nightly)
    exec(training, names := {})
    assert names["images"].shape == (10, 3, 224, 224)
    run(tag)

    Path("images/cat/0.jpg").unlink()
    cli("update", "images-wds", code=4)
    assert stored("images-wds") == labelled(files)
    run(accept)
    assert "cat/0.jpg" in Path("changes.html").read_text()
    assert stored("images-wds") == labelled(tree("images"))
    assert len(readers.open_dataset("images-wds", snapshot="baseline")) == 10

    run(roll_back)
    assert stored("images-wds") == labelled(files)
    assert "--release" in cli("update", "images-wds", code=1).stderr
    write("images", files := images(11))
    run(release)
    assert stored("images-wds") == labelled(files)


def test_the_flags_that_are_no_keys_of_a_job():
    left_out = {name for name in BUILD_OPTIONS.keys() - JOB_KEYS if BUILD_OPTIONS[name].has_flag}
    assert left_out == {"accept", "dry_run"}
    assert (
        "except `--accept`, `--dry-run` and" in path_of("reference/operating/jobs.md").read_text()
    )


def test_the_limits_are_those_of_the_code(monkeypatch):
    for variable in ("PACKER_RETRIES", "PACKER_TIMEOUT"):
        monkeypatch.delenv(variable, raising=False)
    page = path_of("reference/limits.md").read_text()
    stated = {
        what: int(number.replace(",", "")) * {"": 1, "MB": 10**6, "GB": 10**9}[unit]
        for what, number, unit in re.findall(r"(?m)^\| ([^|]+) \| ([\d,]+) ?([MG]B|)", page)
    }
    assert stated == {
        "pixels in an image or a video frame": limits.MAX_PIXELS,
        "a file, and its decoded audio or arrays": limits.MAX_FILE_SIZE,
        "an archive's content, against its own size": limits.MAX_EXPANSION,
        "a label table, class list or annotation file": limits.MAX_TABLE_SIZE,
        "the value of `--max-file-size`": _LARGEST_FILE,
        "frames in a video": limits.MAX_VIDEO_FRAMES,
        "a side of a video frame": limits.MAX_VIDEO_SIDE,
        "an audio file's sample rate": limits.MAX_SAMPLE_RATE,
        "classes, if the source gives ids": limits.MAX_INDEX,
        "keys in a table of JSON Lines": _MOST_KEYS,
        "a YOLO YAML": MAX_YAML_CHARACTERS,
        "endings of the files that are paired by name": _MOST_TYPES,
        "extensions among the members of tars": MAX_EXTENSIONS,
        "tars that one range in braces names": _MAX_TARS,
        "a field's name": max(n for n in range(100) if is_field_name("a" * n)),
        "a split's name in a label table": _LONGEST_SPLIT_NAME,
        "the `version` of a derived field": _LONGEST_VERSION,
        "a jobs file": _LARGEST,
        "`prefetch_factor` of `Loader`": _MAX_PREFETCH,
        "a shard's size": _LARGEST_DEFAULT,
        "samples in a shard": _MOST_SAMPLES,
        "the [read cache](operating/storage.md#the-cache)": _DEFAULT_SIZE,
        "further tries of a request": retries(),
        "a server's silence": timeout_seconds(),
        "a wait for a worker's batch": DEFAULT_TIMEOUT_SECONDS,
    }
    assert f"unless the content is under {limits.FREE_EXPANSION / 10**9:g} GB" in page

    flags = {f"--{name.replace('_', '-')}" for name, its in BUILD_OPTIONS.items() if its.is_limit}
    assert set(re.findall(r"\| `(--max-[a-z-]+)` \|", page)) == flags
