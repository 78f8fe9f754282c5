"""Derived fields in the other commands, in jobs and in stock readers."""

import io
import json
import runpy
import sys
import time

import h5py
import lmdb
import numpy as np
import pytest
import webdataset
from prometheus_client.parser import text_string_to_metric_families

import packer
from tests.packer.commands.derive.support import SMALL_SHARDS, Doubler, assert_doubled, head
from tests.support.helpers import ROOT, cli, cli_json, images, numbers, pack_of, rebuild, write

FUNCTIONS = b"""
import os, numpy

print("loading \\x1b[2J")

def double(files):
    return numpy.array([[2 * int(file)] for file in files])

def broken(files):
    raise OSError("no weights")

def crashing(files):
    os.kill(os.getpid(), 9)

nothing = None
"""


def stock_values(fmt, path, field):
    """One field of a shard by key, as the format's own library reads it."""
    if fmt == "hdf5":
        with h5py.File(path) as file:
            files = np.split(file[f"{field}/data"][:], file[f"{field}/offsets"][1:-1])
            return dict(zip(file["keys"].asstr(), map(bytes, files), strict=True))
    extension = {"file": "bin", "double": "double.npy"}[field]
    if fmt == "wds":
        samples = webdataset.WebDataset([path], shardshuffle=False)
        return {sample["__key__"]: sample[extension] for sample in samples}
    with lmdb.open(path, subdir=False, readonly=True, lock=False) as env, env.begin() as txn:
        members = ((key.decode().split(".", 1), data) for key, data in txn.cursor())
        return {key: data for (key, suffix), data in members if suffix == extension}


def assert_stock_readers_join(pack, fmt):
    listed = (cli("shards", pack, *flags).stdout.split() for flags in ([], ["--field", "double"]))
    joined = 0
    for shard, derived in zip(*listed, strict=True):
        files, results = stock_values(fmt, shard, "file"), stock_values(fmt, derived, "double")
        assert list(files) == list(results)
        assert all(np.load(io.BytesIO(results[key])) == 2 * int(files[key]) for key in files)
        joined += len(files)
    assert joined == head(pack).samples


@pytest.mark.every_format
def test_stock_readers_get_the_latest_values_or_none(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(20), fmt, **SMALL_SHARDS)
    assert "It has none" in cli("shards", pack, "--field", "double", code=2).stderr
    packer.derive(pack, "double", Doubler())
    assert_stock_readers_join(pack, fmt)
    (tmp_path / "source/c1/1.bin").unlink()
    pack_of(tmp_path, {"c0/0.bin": b"100"}, fmt, **SMALL_SHARDS)
    assert "lacks 1 value of double" in cli("shards", pack, "--field", "double", code=1).stderr
    packer.derive(pack, "double", Doubler())
    assert_stock_readers_join(pack, fmt)


def test_summaries_count_the_missing_values(tmp_path):
    pack = pack_of(tmp_path, numbers(9))
    packer.derive(pack, "double", Doubler(), version="a\x1b")
    assert r"derived   double (array from file, version a\x1b, " in cli("info", pack).stdout
    write(tmp_path / "source", numbers(2, start=9))
    assert "2 values missing; packer.derive" in cli("build", tmp_path / "source", "-o", pack).stdout
    assert cli_json("info", pack)["derived"]["double"]["missing"] == 2
    third, second, first = cli("log", pack).stdout.splitlines()
    assert "double: 2 values missing" in third and "double" not in first
    assert " derive " in second and "double: complete" in second

    lines = cli("table", pack, "--field", "double", "--json").stdout.splitlines()
    found = {row["path"]: row["double"] for row in map(json.loads, lines)}
    assert found == {path: [2 * n] if n < 9 else None for n, path in enumerate(numbers(11))}
    assert "It has double" in cli("table", pack, "--field", "file", code=2).stderr


def test_diff_shows_the_nights_build_after_its_derive(tmp_path):
    pack = pack_of(tmp_path, numbers(4))
    packer.derive(pack, "double", Doubler())
    assert cli_json("diff", pack)["settings"]["derived fields"]["old"] == []
    pack_of(tmp_path, numbers(1, start=4))
    packer.derive(pack, "double", Doubler())
    found = cli_json("diff", pack)
    assert (found["from"], found["to"], len(found["added"]), found["settings"]) == (2, 4, 1, {})


def test_a_held_build_gets_the_values_that_were_derived_meanwhile(tmp_path):
    pack = pack_of(tmp_path, numbers(6))
    write(tmp_path / "source", {"c0/0.bin": b"100"})
    cli("build", tmp_path / "source", "-o", pack, "--max-change", "edited=0", code=4)
    packer.derive(pack, "double", Doubler())
    cli("update", pack, "--accept")
    assert packer.derive(pack, "double", Doubler()).computed == 1
    assert_doubled(pack)


def test_commands_say_when_they_leave_a_field_out(tmp_path):
    pack = pack_of(tmp_path, numbers(4))
    packer.derive(pack, "double", Doubler())
    assert "left out: double" in cli("unpack", pack, tmp_path / "back", "--workers", 1).stdout
    converted = packer.build(pack, "lmdb", tmp_path / "converted", workers=1)
    assert not converted.derived and "another pack: double" in "".join(converted.warnings)

    table = "path,label,double\n" + "".join(f"{path},{path[:2]},x\n" for path in numbers(4))
    (tmp_path / "labels.csv").write_text(table)
    report = rebuild(tmp_path, labels=tmp_path / "labels.csv", reconfigure=True)
    assert not report.derived and "drops the derived field double" in "".join(report.warnings)


def job_with(folder, derive):
    write(folder, {"functions.py": FUNCTIONS, **{f"a/{p}": d for p, d in numbers(6).items()}})
    (folder / "jobs.toml").write_text(f'[jobs.a]\nsource = "a"\nworkers = 1\nkeep = "0"\n{derive}')
    return folder / "jobs.toml"


def gauges(folder):
    families = text_string_to_metric_families((folder / "jobs.prom").read_text())
    return {(s.name[7:], s.labels.get("field")): s.value for f in families for s in f.samples}


@pytest.mark.slow
def test_a_job_keeps_its_fields_fresh(tmp_path):
    jobs = job_with(tmp_path, 'derive.double = {function = "functions:double", batch-size = 4}')
    log = cli("run", jobs).stderr
    assert "a: Warning: The pack now has format version 2" in log and r"a: loading \x1b" in log
    write(tmp_path / "a", numbers(2, start=6))
    (entry,) = cli_json("run", jobs)["jobs"][0]["derived"]
    assert (entry["ok"], entry["computed"], entry["missing"]) == (True, 2, 0)
    assert gauges(tmp_path)["derive_computed_samples", "double"] == 2
    assert_doubled(tmp_path / "a-wds")

    write(tmp_path / "a", numbers(1, start=8))
    log = cli("run", job_with(tmp_path, "")).stderr
    assert "double lacks 1 value, and the job does not derive it" in log and "loading" not in log


@pytest.mark.slow
def test_a_failing_function_fails_its_job_but_nothing_else(tmp_path):
    causes = {
        "broken": "no weights",
        "crashing": "ended early (Killed)",
        "absent": "Cannot load functions:absent",
        "nothing": "not a function",
    }
    lines = [f'{name} = "functions:{name}"' for name in [*causes, "double"]]
    log = cli("run", job_with(tmp_path, "\n".join(["[jobs.a.derive]", *lines])), code=1).stderr
    (job,) = json.loads((tmp_path / "jobs.report.json").read_text())["jobs"]
    assert not job["ok"] and "gc" in job and 'functions.py", line' in log
    found = gauges(tmp_path)
    for entry, (name, cause) in zip(job["derived"], causes.items()):
        assert cause in entry["error"] and cause in log.partition("FAILED")[2]
        assert (found["derive_success", name], found["derive_missing_values", name]) == (0, 6)
    assert (found["success", None], found["derive_success", "double"]) == (0, 1)
    assert_doubled(tmp_path / "a-wds")


@pytest.mark.parametrize(
    ("derive", "message"),
    [
        ('derive = "m:f"', "derive must be a table"),
        ('derive.function = "m:f"', "name the field too"),
        ('derive.x = "m.f"', 'must be "module:function"'),
        ('derive.x = "m.py:f"', 'must be "module:function"'),
        ('derive.x.version = "2"', 'must be "module:function"'),
        ('derive.X = "m:f"', "cannot be called 'X'"),
        ('derive.x = {function = "m:f", version = 2}', "version must be text in quotes"),
        ('derive.x = {function = "m:f", batchsize = 2}', "Did you mean 'batch_size'"),
        ('derive.x = "m:f"\nformat_version = 1', "need format version 2"),
    ],
)
def test_mistakes_in_the_jobs_file(tmp_path, derive, message):
    assert message in cli("run", job_with(tmp_path, derive), code=2).stderr
    assert not (tmp_path / "a-wds").exists()


@pytest.mark.slow
def test_the_probe_script(tmp_path, monkeypatch, capsys):
    pytest.importorskip("timm")
    photos = write(tmp_path, images(10, classes=("n01440764", "n02085620")))
    monkeypatch.setattr(sys, "argv", ["probe.py", str(photos), "--imagenet"])
    runpy.run_path(str(ROOT / "scripts/probe.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert lines[1::3] == ["Embedded 10 of them", "Embedded 2 of them"]
    assert lines[3].endswith("2 classes: 1 added, 1 edited, 1 deleted, 1 moved")


@pytest.mark.every_format
@pytest.mark.parametrize("derived_before", [False, True])
def test_deriving_over_deferred_shards_and_compacting(tmp_path, fmt, derived_before):
    options = {"defer_rewrites": True, "shard_size": "1MB"}
    pack, source = pack_of(tmp_path, numbers(60), fmt, **options), tmp_path / "source"
    if derived_before:
        packer.derive(pack, "double", Doubler())
    (source / "c0/0.bin").unlink()
    for number in (1, 4, 7):
        (source / f"c1/{number}.bin").rename(source / f"c2/{number}.bin")
    pack_of(tmp_path, {"c2/2.bin": b"100"}, fmt, **options)
    assert head(pack).content.needs_compact
    assert packer.derive(pack, "double", Doubler()).computed == (1 if derived_before else 59)
    assert_doubled(pack)
    assert cli_json("verify", pack, "--workers", 1)["ok"]
    assert "packer compact" in cli("shards", pack, "--field", "double", code=1).stderr

    cli("compact", pack, "--workers", 1)
    assert_doubled(pack)
    assert_stock_readers_join(pack, fmt)
    assert cli_json("verify", pack, "--workers", 1)["ok"]


def test_gc_counts_from_when_readers_last_got_a_snapshot(tmp_path, monkeypatch):
    def wait(days):
        monkeypatch.setattr(time, "time", lambda before=time.time: before() + days * 86400)

    pack = pack_of(tmp_path, numbers(9))
    complete = packer.derive(pack, "double", Doubler()).snapshot
    write(tmp_path / "source", numbers(3, start=9))
    rebuild(tmp_path)
    wait(days=8)  # all this time, readers of the field get `complete`
    packer.derive(pack, "double", Doubler())
    assert complete in cli_json("gc", pack, "--keep", "7d")["snapshots_kept"]
    wait(days=8)
    assert complete in cli_json("gc", pack, "--keep", "7d")["snapshots_removed"]
