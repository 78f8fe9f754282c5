"""`packer bench`, on a simulated clock, so that no verdict depends on the machine or its load.

Whatever is to be blamed puts that clock forward, by far more than all the rest takes.
"""

import io
import shutil
import sys

import numpy as np
import pytest
import soundfile
import torch

from packer.media.image import decode
from packer.pack.reading.shards import ShardReader
from readers.batches.samples import SampleDecoder
from readers.bench import advice, clock
from readers.bench.advice import Throughput
from readers.bench.stages import StageTimer
from tests.support.helpers import cli, cli_json, images, pack_of, picture, write

MODULE = """
import torch
from torchvision.transforms import v2
from readers.bench import clock

print("the user's module prints")

def nap(image):
    clock.now.spend(0.04)
    return image

def slow_collate(samples):
    clock.now.spend(0.04 * len(samples))
    return torch.utils.data.default_collate(samples)

def broken(image):
    return image.no_such_method()

def make():
    return v2.ToImage()

slow = v2.Compose([v2.RandomCrop(8), nap, v2.ToImage()])
joint = v2.Compose([v2.ToImage(), v2.Resize((8, 8))])
number = 3

import readers
fused = readers.fuse(slow)
views = readers.views(joint, slow)

def nap_jointly(sample):
    return nap(sample)

slow_joint = v2.Compose([v2.RandomCrop(8), nap_jointly, v2.RandomRotation(9), v2.ToImage()])
fused_joint = readers.fuse(slow_joint)
"""
QUICK = ("--seconds", 0.4, "--batch-size", 4, "--workers", 0)


class SimulatedClock:
    """Moves a millisecond whenever it is read. What a worker spends, it spends on its own copy."""

    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        self.seconds += 0.001
        return self.seconds

    def spend(self, seconds):
        self.seconds += seconds


@pytest.fixture(autouse=True)
def simulated_clock(monkeypatch):
    monkeypatch.setattr(clock, "now", SimulatedClock())


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    write(tmp_path, {"mine.py": MODULE.encode()})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


def first_batch(result):
    """From the code that the command printed."""
    names = {}
    exec(result["code"], names)
    return next(iter(names["loader"]))


def slow_reads(monkeypatch):
    read = ShardReader.read
    monkeypatch.setattr(
        ShardReader, "read", lambda *a: clock.now.spend(0.04 * len(a[1])) or read(*a)
    )


def test_blames_a_slow_transform(tmp_path, fmt):
    pack = pack_of(tmp_path, images(24), fmt)
    result = cli_json("bench", pack, "--transform", "mine:slow", *QUICK)
    assert result["bottleneck"] == "transform" and result["build_options"] == []
    assert max(result["transform_steps"].items(), key=lambda step: step[1])[0] == "2. nap"
    for stages in map(result["ms_per_sample"].get, ("pack", "folder")):
        assert list(stages) == ["read", "decode", "transform", "collate"]
        assert stages["transform"] >= 40 and min(stages.values()) > 0
    assert first_batch(result)[0].shape == (4, 3, 8, 8)


@pytest.mark.parametrize(
    "name, slow_steps", [("slow", ["nap"]), ("fused", ["nap"]), ("views", ["nap in view 2"])]
)
def test_names_the_steps_that_stay_slow(tmp_path, name, slow_steps):
    pack = pack_of(tmp_path, images(24))
    result = cli_json("bench", pack, "--transform", f"mine:{name}", *QUICK)
    assert (result["slow_steps"], result["bottleneck"]) == (slow_steps, "transform")
    assert result["ms_per_sample"]["folder"]["transform"] >= 40
    assert len(first_batch(result)[0]) == (2 if name == "views" else 4)
    printed = cli("bench", pack, "--transform", f"mine:{name}", *QUICK).stdout
    assert f"Still per sample with readers.fuse: {slow_steps[0]}." in printed


@pytest.mark.parametrize("name", ["slow_joint", "fused_joint"])
def test_measures_a_joint_transform(tmp_path, name):
    files = {f"images/{i}.jpg": picture(i) for i in range(12)}
    files |= {f"masks/{i}.png": picture(i, format="PNG") for i in range(12)}
    pack = pack_of(tmp_path, files, field={"image": "images", "mask": "masks"})
    result = cli_json("bench", pack, "--map", f"mine:{name}", *QUICK)
    assert (result["slow_steps"], result["bottleneck"]) == (["nap_jointly"], "transform")
    sources = {run["source"] for run in result["throughput"]}
    assert sources == {"pack", "folder"} | ({"fused"} if name == "slow_joint" else set())
    assert [batch.shape for batch in first_batch(result)] == [(4, 3, 8, 8)] * 2


def test_blames_slow_storage(tmp_path, fmt, monkeypatch):
    pack = pack_of(tmp_path, images(24), fmt)
    slow_reads(monkeypatch)
    result = cli_json("bench", pack, "--transform", "mine:make", "--step-ms", 1, *QUICK)
    assert result["bottleneck"] == "read" and result["ms_per_sample"]["pack"]["read"] >= 40
    (ours,) = (run for run in result["throughput"] if run["source"] == "pack")
    assert ours["samples_per_second"] <= 25 and ours["waiting"] > 0.99
    assert "faster disk" in result["tips"][0]


def test_blames_a_slow_collate_function_and_asks_for_workers(tmp_path):
    options = "--seconds", 1.5, "--batch-size", 2, "--workers", 4
    pack = pack_of(tmp_path, images(64))
    shutil.rmtree(tmp_path / "source")
    result = cli_json("bench", pack, "--collate", "mine.py:slow_collate", *options)
    assert (result["bottleneck"], result["num_workers"]) == ("collate", 4)
    rates = {run["workers"]: run["samples_per_second"] for run in result["throughput"]}
    assert rates[0] <= 25 and list(rates) == [0, 4]
    assert "num_workers=4, persistent_workers=True, collate_fn=slow_collate" in result["code"]
    assert list(result["ms_per_sample"]) == ["pack"] and "not a folder" in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("size", "version", "options"),
    [
        ((16, 16), 2, ["--decoded"]),
        ((1000, 800), 1, ["--max-side 512", "--quality 90", "--tiled"]),
        ((1000, 800), 2, ["--max-side 512", "--quality 90"]),  # it has entry points
    ],
)
@pytest.mark.thinned
def test_blames_slow_decoding_and_names_build_options(
    tmp_path, monkeypatch, size, version, options
):
    files = {f"{i}.jpg": picture(i, size) for i in range(2)}
    pack = pack_of(tmp_path, files, format_version=version)
    to_array = decode.to_array
    monkeypatch.setattr(decode, "to_array", lambda *a: clock.now.spend(0.05) or to_array(*a))
    result = cli_json("bench", pack, *QUICK)
    assert (result["bottleneck"], result["build_options"]) == ("decode", options)
    cli("build", "source", "-o", pack, "--reconfigure", *" ".join(options).split())


@pytest.mark.parametrize(
    ("method", "options", "blamed"),
    [
        ("columns", (), "decode"),
        ("collate_columns", (), "collate"),
        ("samples", ("--map", "mine:joint"), "decode"),
        ("collate_samples", ("--map", "mine:joint"), "collate"),
    ],
)
def test_the_stages_that_are_timed_are_the_loaders_own(
    tmp_path, monkeypatch, method, options, blamed
):
    real = getattr(SampleDecoder, method)
    monkeypatch.setattr(SampleDecoder, method, lambda *a: clock.now.spend(0.1) or real(*a))
    result = cli_json("bench", pack_of(tmp_path, images(8)), *options, *QUICK)
    assert result["bottleneck"] == blamed
    assert result["throughput"][0]["samples_per_second"] < 4 / 0.1


def test_a_stage_within_another_counts_once():
    timer = StageTimer()
    transform = timer.timed("transform", clock.now.spend)
    timer.run("decode", lambda: (clock.now.spend(1), transform(5), clock.now.spend(2)))
    assert timer.seconds == pytest.approx({"decode": 3, "transform": 5}, abs=0.01)


def test_blames_a_slow_step_and_tries_several_worker_counts(tmp_path):
    pack = pack_of(tmp_path, {f"train/{p}": data for p, data in images(40).items()}, decoded=True)
    out = cli("bench", pack, "--step-ms", 60_000, "--seconds", 1, "--batch-size", 4).stdout
    assert "Bottleneck: step" in out and "batch_size=4, num_workers=0" in out
    assert all(words in out for words in ("0 workers", "1 worker", "2 workers", "source folder"))


@pytest.mark.exhaustive
def test_samples_of_unequal_size_get_code_that_works(tmp_path):
    def npy(rows):
        np.save(out := io.BytesIO(), np.ones((rows, 2)))
        return out.getvalue()

    photos = pack_of(tmp_path / "a", {f"{i}.jpg": picture(i, (20 + i, 20)) for i in range(8)})
    assert first_batch(cli_json("bench", photos, *QUICK))[0].shape == (4, 3, 224, 224)
    series = pack_of(tmp_path / "b", {f"{i}.npy": npy(i + 1) for i in range(8)}, "hdf5")
    padded, lengths = first_batch(cli_json("bench", series, *QUICK))
    assert padded.shape == (4, lengths.max(), 2)
    sizes = {f"{f}/{i}.png": picture(i, (9 + i, 9), "PNG") for i in range(8) for f in "ab"}
    pairs = pack_of(tmp_path / "c", sizes, "lmdb", field={"image": "a", "mask": "b"})
    assert "collate_fn=list" in cli_json("bench", pairs, *QUICK)["code"]
    result = cli_json("bench", pairs, "--map", "mine:joint", *QUICK)
    assert [field.shape[-2:] for field in first_batch(result)] == [(8, 8), (8, 8)]


def test_a_fused_pipeline_is_timed_and_not_fused_twice(tmp_path):
    pack = pack_of(tmp_path, images(8))
    result = cli_json("bench", pack, "--transform", "mine:fused", *QUICK)
    assert result["bottleneck"] == "transform" and "transform=fused" in result["code"]
    assert [run["source"] for run in result["throughput"]] == ["pack", "folder"]


@pytest.mark.exhaustive
def test_audio_of_several_rates_with_numeric_labels(tmp_path):
    files = {"l.csv": b"file,label\n8000.wav,0.5\n16000.wav,1.5"}
    for rate in (8000, 16000):
        soundfile.write(out := io.BytesIO(), np.zeros(800), rate, format="WAV")
        files[f"{rate}.wav"] = out.getvalue()
    result = cli_json("bench", pack_of(tmp_path, files, labels="l.csv"), *QUICK)
    _, lengths, labels = first_batch(result)
    assert sorted(zip(lengths.tolist(), labels.tolist())) == [(800, 1.5), (1600, 0.5)]


def test_annotations_need_not_be_alike(tmp_path):
    notes = {"cat/0.json": b'{"boxes": [1, 2]}', "dog/1.json": b"[]", "cat/2.txt": b"a cat"}
    result = cli_json("bench", pack_of(tmp_path, images(3) | notes), *QUICK)
    assert [run["source"] for run in result["throughput"]] == ["pack", "folder"]
    assert "collate_fn" not in result["code"]


def test_a_source_that_has_changed_does_not_stop_it(tmp_path, request):
    pack = pack_of(tmp_path, images(8))
    torch.set_num_threads(2)
    request.addfinalizer(lambda: torch.set_num_threads(1))
    (tmp_path / "source/cat/0.jpg").unlink()
    assert "folder" in cli_json("bench", pack, *QUICK)["ms_per_sample"]
    for name in ("cat", "dog"):
        shutil.rmtree(tmp_path / "source" / name)
    assert "could not be compared" in cli("bench", pack, *QUICK).stdout
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(
    ("rates", "demand", "chosen", "blamed"),
    [
        ({"pack": [100, 190, 200]}, None, ("pack", 1), "transform"),
        ({"pack": [900, 300, 500], "fused": [950, 300, 500]}, None, ("pack", 0), "transform"),
        ({"pack": [100, 100, 200], "folder": [900, 900, 900]}, 150, ("pack", 2), "step"),
        ({"pack": [400, 300, 600]}, 150, ("pack", 1), "step"),
        ({"pack": [50, 50, 100], "fused": [400, 400, 800]}, 150, ("fused", 1), "transform"),
    ],
)
def test_the_cheapest_good_setting_is_chosen(rates, demand, chosen, blamed):
    runs = [Throughput(source, n, rate) for source in rates for n, rate in enumerate(rates[source])]
    best = advice.choose(runs, demand)
    assert (best.source, best.workers) == chosen
    assert advice.verdict({"read": 1, "transform": 2}, runs, best, demand)[0] == blamed


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--transform slow", 2, "must be MODULE:NAME"),
        ("--transform absent:slow", 2, "cannot import absent"),
        ("--transform absent.py:slow", 2, "absent.py does not exist"),
        ("--transform mine:absent", 2, "mine.py has no absent"),
        ("--transform mine:number", 2, "Name a function"),
        ("--transform torchvision.transforms:Resize", 2, "Resize() failed"),
        ("--transform mine:broken", 1, "mine.py, line 17"),
        ("--split val", 2, "It has no splits"),
        ("--snapshot 9", 1, "has no snapshot"),
        ("--workers many", 2, "like 0,4,8"),
        ("--step-ms nan", 2, "above 0"),
    ],
)
def test_bad_input_is_explained(tmp_path, options, code, message):
    result = cli("bench", pack_of(tmp_path, images(2)), *QUICK, *options.split(), code=code)
    assert message in result.stderr and "Traceback" not in result.stderr
