"""gc, `packer run` and the cache, on a disk that is really full."""

import os
import time
from pathlib import Path

import pytest

import packer
from tests.support.helpers import cli, cli_json, labelled, stored, write
from tests.support.small_disk import fill_disk, on_small_disk

JOB = '[jobs.a]\nsource = "source"\nout = "disk/pack"\nkeep = "1h"\nworkers = 1\n'


def new_night():
    """Replace all 2 MB of the source."""
    files = {f"a/{i}.bin": os.urandom(100_000) for i in range(20)}
    write("source", files)
    return files


def gc_steps(fmt):
    for _ in range(3):
        files = new_night()
        packer.build("source", fmt, "disk/pack", workers=1)
    fill_disk()
    result = cli_json("gc", "disk/pack", "--keep", "0")
    assert result["snapshots_removed"] == [1, 2] and result["bytes_freed"] > 4e6
    assert stored("disk/pack") == labelled(files)
    assert [entry["removed"] for entry in cli_json("log", "disk/pack")] == [False, True, True]
    assert cli_json("verify", "disk/pack", "--workers", 1)["stale_links"] == []


@pytest.mark.every_format
def test_gc_frees_a_full_disk(tmp_path, fmt):
    on_small_disk(tmp_path, "10m", gc_steps, fmt)


def run_steps():
    Path("jobs.toml").write_text(JOB)
    for code in (0, 0, 1):  # the disk holds two nights and a half
        files = new_night()
        said = cli("run", "jobs.toml", code=code).stderr
    assert "Free some space" in said and len(cli_json("log", "disk/pack")) == 2

    real_time = time.time
    time.time = lambda: real_time() + 7200
    assert "trying again" in cli("run", "jobs.toml").stderr
    assert stored("disk/pack") == labelled(files)


def test_a_run_that_finds_the_disk_full_collects_and_builds_again(tmp_path):
    on_small_disk(tmp_path, "5m", run_steps)


def metrics_steps(metrics):
    Path("jobs.toml").write_text(f'report = "disk/report.json"\nmetrics = "{metrics}"\n{JOB}')
    for success in (1, 0):
        new_night()
        cli("run", "jobs.toml", code=1 - success)
        assert f'packer_success{{dataset="a"}} {success}' in Path(metrics).read_text()
        fill_disk()


@pytest.mark.parametrize("metrics", ["elsewhere.prom", "disk/beside.prom"])
def test_the_metrics_show_a_failure_that_the_report_has_no_room_for(tmp_path, metrics):
    on_small_disk(tmp_path, "3m", metrics_steps, metrics)


def cache_steps(warm):
    import readers

    def read(pack):
        return sorted(data for data, _ in readers.open_dataset(pack, cache_dir="disk/cache"))

    def segments():
        return set(Path("disk/cache").glob("*/" + "?" * 16))

    if warm:
        new_night()
        packer.build("source", out="other", workers=1)
        read("other")
    cached = segments()
    files = new_night()
    packer.build("source", out="pack", workers=1)
    fill_disk()
    assert read("pack") == sorted(files.values())
    assert bool(cached) == warm and cached <= segments()


@pytest.mark.slow
@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.thinned
def test_reading_goes_past_a_full_cache_and_leaves_it_whole(tmp_path, warm):
    assert "Cannot fill the cache" in on_small_disk(tmp_path, "64m", cache_steps, warm).stderr
