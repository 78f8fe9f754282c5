"""Seeded mutations of what packer parses. Each gives our own error or the right data."""

import copy
import json
import multiprocessing
import random
import resource
import shutil
import signal

import psutil
import pytest

import packer
from packer.pack.snapshot.digests import digest_of
from readers.sync import state
from tests import frozen
from tests.support.helpers import cli

ROUNDS = 250
ODD = [None, True, -1, 0, 1, 3, 2**20, 2**31, 2**61, 2**64, 10**30, 0.5, 1e308, float("nan")]
ODD += ["", "x", "../../x", "\0", "\udcff", "0" * 32, [], [[]], [1, 1, 1, 1], {}, {"a": 1}]

pytestmark = pytest.mark.filterwarnings("ignore")


def capped(function):
    """Run it in a process that may take 1 GB more, and 10 s for each mutation."""

    def run():
        most = psutil.Process().memory_info().data + 10**9
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        refused = 0
        for seed in range(ROUNDS):
            signal.alarm(10)
            try:
                function(random.Random(seed))
            except packer.PackerError:
                refused += 1
            except BaseException as error:
                error.add_note(f"with seed {seed}")
                raise
        assert refused > ROUNDS / 5

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join()
    assert child.exitcode == 0


def garbled(data, rng):
    data, at, size = bytearray(data), rng.randrange(len(data)), rng.choice([1, 8, 80])
    match rng.randrange(6):
        case 0:
            data[at] ^= 1 << rng.randrange(8)
        case 1:
            data[at : at + size] = rng.choice([b"\0", b"\xff", b"9"]) * len(data[at : at + size])
        case 2:
            data[at : at + size] = rng.randbytes(len(data[at : at + size]))
        case 3:
            del data[at : rng.choice([at + size, None])]
        case 4:
            data[at:at] = rng.choice([b"[" * 100_000, data[at : at + size]])
        case 5:
            other = rng.randrange(len(data))
            data[at : at + size] = data[other : other + size]
    return bytes(data)


def altered(plain, rng):
    """Still JSON, with one value replaced, removed or doubled."""
    plain, places = copy.deepcopy(plain), []

    def collect(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                collect(node[key])

    collect(plain)
    node, key = rng.choice(places)
    match rng.randrange(8):
        case 0:
            del node[key]
        case 1 if isinstance(node, list):
            node.append(node[key])
        case 2 | 3 if isinstance(node[key], int):
            node[key] += rng.choice([-1, 1])
        case _:
            node[key] = rng.choice(ODD)
    return plain


@pytest.fixture
def pack(tmp_path):
    return shutil.copytree(frozen.FOLDER / "v1/wds", tmp_path / "pack", symlinks=True)


def mutating(files, mutate, check):
    def once(rng):
        file = rng.choice(files)
        original = file.read_bytes()
        file.write_bytes(mutate(original, rng))
        try:
            check()
        finally:
            file.write_bytes(original)

    capped(once)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["snapshots/000005.json", "indexes/*"])
@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.thinned
def test_garbled_files(pack, part, cached, tmp_path, monkeypatch):
    expected = list(frozen.loader(pack))
    if cached:
        monkeypatch.setattr("packer.storage.threads._IDLE", 0.01)  # stacks count as memory
        monkeypatch.setitem(frozen.LOADERS, "plain", ({"cache_dir": tmp_path / "cache"}, {}))

    def check():
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        assert list(frozen.loader(pack)) == expected

    mutating(sorted(pack.glob(f".packer/{part}")), garbled, check)


def test_snapshots_with_a_right_checksum_and_wrong_values(pack, tmp_path):
    """These may rename things, but no sample may come with another's bytes or label."""
    known = [sample for batch in frozen.loader(pack) for sample in batch]

    def forged(data, rng):
        plain = json.loads(data)
        del plain["checksum"]
        plain = altered(plain, rng)
        return json.dumps(plain | {"checksum": digest_of(plain)}).encode()

    def check():
        for command in ("info", "log", "shards"):
            cli(command, pack, code=None)
        dataset = frozen.loader(pack).dataset
        dataset.map = None
        for sample in dataset:
            if {"image", "text", "weight", "label"} <= sample.keys():
                found = frozen.describe(sample)
                assert any(found[:3] == its[:3] and found[5] == its[5] for its in known)

    mutating([pack / ".packer/snapshots/000005.json"], forged, check)


@pytest.mark.parametrize("forged", [False, True])
def test_states(pack, forged, monkeypatch):
    saved = frozen.expected(1)["wds/plain"]
    if forged:
        monkeypatch.setattr(state, "_checksum", lambda _: saved["state"]["checksum"])

    def once(rng):
        loader = frozen.loader(pack)
        loader.load_state_dict(altered(saved["state"], rng))
        rest = list(loader)
        paths = [sample[0] for batch in rest for sample in batch]
        assert len(set(paths)) == len(paths) if forged else rest == saved["rest"]

    capped(once)
