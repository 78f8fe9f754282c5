"""`packer run`, and the service files in the docs."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from packer.storage import open_store
from tests.support.helpers import (
    cli,
    cli_json,
    flip,
    labelled,
    links,
    numbers,
    python,
    stored,
    write,
)
from tests.support.pages import blocks

JOBS = """
[defaults]
keep = "0"
workers = 1

[jobs.'first "one"']
source = "a"
out = "packs/a"
format = "{fmt}"
shard-size = "1MB"

[jobs.second]
source = "b"
"""


@pytest.fixture
def jobs(tmp_path, fmt):
    write(tmp_path / "a", numbers(20))
    write(tmp_path / "b", numbers(9))
    return write(tmp_path, {"jobs.toml": JOBS.format(fmt=fmt).encode()}) / "jobs.toml"


def metrics(folder):
    families = text_string_to_metric_families((folder / "jobs.prom").read_text())
    return {(s.labels["dataset"], s.name[7:]): s.value for f in families for s in f.samples}


def test_nights_build_verify_and_collect(tmp_path, jobs):
    run = cli("run", jobs)
    assert run.stdout == "2 of 2 jobs succeeded\n"
    assert all(re.match(r"\d{4}-\S+ (first|second)", line) for line in run.stderr.splitlines())
    assert stored(tmp_path / "b-wds") == labelled(numbers(9))

    write(tmp_path / "a", {"c0/0.bin": b"edited"})
    first, second = cli_json("run", jobs)["jobs"]
    assert (first["build"]["edited"], first["verify"]["shards"], second["verify"]["shards"]) == (
        1,
        1,
        0,
    )
    assert first["gc"]["snapshots_removed"] == [1]
    assert json.loads((tmp_path / "jobs.report.json").read_text())["jobs"] == [first, second]
    found = metrics(tmp_path)
    assert found['first "one"', "samples"] == 20
    assert found['first "one"', "size_bytes"] == links(tmp_path / "packs/a")[0].stat().st_size


def test_a_failure_shows_but_stops_no_other_job(tmp_path, jobs):
    cli("run", jobs)
    before = metrics(tmp_path)
    shutil.rmtree(tmp_path / "a")
    write(tmp_path / "b", numbers(10))
    assert "does not exist" in cli("run", jobs, code=1).stderr
    after, last = metrics(tmp_path), "last_success_timestamp_seconds"
    assert (after['first "one"', "success"], after["second", "samples"]) == (0, 10)
    assert after['first "one"', last] == before['first "one"', last] < after["second", last]


def test_a_busy_pack_exits_3(tmp_path, jobs):
    cli("run", jobs)
    with open_store(tmp_path / "packs/a").locked("build"):
        assert "failed: first" in cli("run", jobs, code=3).stdout


def test_damage_in_an_unverified_shard_fails_and_is_repaired_next_time(tmp_path, jobs, fmt):
    pack = tmp_path / "packs/a"
    cli("build", tmp_path / "a", "--format", fmt, "--shard-size", "1MB", "-o", pack)
    flip(links(pack)[0], 20)
    assert "gc" not in cli_json("run", jobs, code=1)["jobs"][0]
    assert cli_json("run", jobs)["jobs"][0]["build"]["shards_repaired"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[jobs.a]\nsource = "a"\nfromat = "wds"', "Did you mean 'format'?"),
        ('[job.a]\nsource = "a"', "Did you mean 'jobs'?"),
        ('[jobs.a]\nsource = "a"\nstrict = "no"', "strict must be true or false"),
        ('[jobs.a]\nsource = "a"\nkeep = "7"', "not a duration"),
        ('[jobs.a]\nout = "a"', "needs source"),
        ("[jobs.a]\nsource = a", "line 2"),
        ('[jobs.a]\nsource = "a"\nformat = "tar"', "Choose from wds"),
        ('[jobs.a]\nsource = "x/a"\n[jobs.b]\nsource = "y/a"', "a path of its own"),
        ('report = "j.toml"\n[jobs.a]\nsource = "a"', "a path of its own"),
        ("", "no job"),
        ('[[jobs]]\nsource = "a"', "Add a table such as [jobs.images]"),
        ("[jobs]\na = 1", "[jobs.a] must be a table"),
        (
            "[defaults]\nlabels = 1",
            "in [defaults], labels must be text in quotes or a list or a table, not 1",
        ),
        ("report = 1", "in the top level, report must be text in quotes, not 1"),
        ('[jobs.a]\nsource = ["a"]', "in [jobs.a], source must be text in quotes"),
        ("[jobs.a]\nmax-side = true", "max_side must be a whole number, not True"),
        ("[jobs.a]\nmax-side = 1\nmax_side = 2", "[jobs.a] sets max_side twice"),
        ("[jobs.a]\ndry-run = true", "[jobs.a] has the unknown key 'dry-run'"),
        ('[jobs.a]\n"at `$.out`" = 1', "unknown key 'at `$.out`'"),
        ('[jobs.a]\nsource = "a"\nengine = "spark"', "Choose from local, ray"),
    ],
)
def test_mistakes_stop_the_run_before_it_starts(tmp_path, text, message):
    error = cli("run", write(tmp_path, {"j.toml": text.encode()}) / "j.toml", code=2).stderr
    assert "j.toml" in error
    assert message in error
    assert [path.name for path in tmp_path.iterdir()] == ["j.toml"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_and_run_without_a_locale(tmp_path, encoding):
    write(tmp_path / "é", numbers(3))
    write(tmp_path, {"j.toml": '[jobs.a]\r\nsource = "é"\r\n'.encode(encoding)})
    plain_c = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    python("-m", "packer", "run", tmp_path / "j.toml", env=plain_c)
    assert stored(tmp_path / "é-wds") == labelled(numbers(3))


def test_the_documented_jobs_file_and_cron_line(tmp_path):
    (text,), (cron,) = (
        blocks("guide/nightly-job.md", "toml"),
        blocks("guide/nightly-job.md", "cron"),
    )
    write(tmp_path, {"jobs.toml": text.replace('"/', f'"{tmp_path}/').encode()})
    for source in re.findall(r'source = "/(.*?)"', text):
        write(tmp_path / source, numbers(6))
    _, subcommand, path = shlex.split(cron)[5:8]
    assert cli_json(subcommand, tmp_path / path.rpartition("/")[2])["ok"]


def test_the_documented_systemd_units(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    units = [tmp_path / "packer.service", tmp_path / "packer.timer"]
    for unit, text in zip(units, blocks("reference/operating/jobs.md", "ini"), strict=True):
        unit.write_text(text.replace("/opt/packer/bin/packer", shutil.which("true")))
    run = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert run.returncode == 0
    assert "packer" not in run.stderr


def test_the_documented_cronjob():
    import kubernetes_validate

    (text,) = blocks("reference/operating/jobs.md", "yaml")
    version = kubernetes_validate.utils.latest_version()
    assert kubernetes_validate.validate(yaml.safe_load(text), version, strict=True)
