"""What a release promises for good: stored data keeps opening, and programs keep working.

Never change an expectation here to make a test pass. New names and flags may be added.
"""

import inspect
import json
import shutil

import click
import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

import packer
import readers
from packer.cli import main
from packer.pack import snapshot
from readers.datasets.base import SinglePackDataset
from readers.order.shares import Pass, Share, Stage
from readers.order.shuffle import Shuffle, derive
from readers.sync import state
from tests import frozen
from tests.support.helpers import cli, cli_json

VERSIONS = [1]  # those that a release has written
CASES = [(version, case) for version in VERSIONS for case in frozen.expected(version)]

pytestmark = [pytest.mark.every_format, pytest.mark.filterwarnings("ignore:Reading snapshot")]


@pytest.mark.parametrize(("version", "case"), CASES)
def test_a_saved_state_goes_on_with_the_same_samples(version, case):
    (fmt, name), expected = case.split("/"), frozen.expected(version)[case]
    loader = frozen.loader(frozen.FOLDER / f"v{version}/{fmt}", name)
    loader.load_state_dict(expected["state"])
    assert list(loader) == expected["rest"]
    assert list(loader) == expected["next"]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_pack_opens_whole(version, fmt, tmp_path):
    pack = shutil.copytree(frozen.FOLDER / f"v{version}/{fmt}", tmp_path / "pack", symlinks=True)
    for wanted, samples in (("first", 18), (3, 20), (5, 22)):
        verdict = cli_json("verify", pack, "--snapshot", wanted, "--workers", 1)
        assert (verdict["samples"], verdict["stale_links"]) == (samples, [])
    assert [entry["removed"] for entry in cli_json("log", pack)] == [False, False, True, False]
    assert cli_json("info", pack)["classes"] == ["cat", "dog", "emu"]
    assert readers.MapDataset(pack, split="val")[0][0].size == (2, 2)


def test_the_order_of_a_large_pack_stays():
    class Large:
        total, window = 1_000_000_007, 8192

        def order(self, shuffle, seed, epoch, turn):
            return Shuffle(self.total, 64, self.window, derive(seed, epoch, turn))

    stages = Stage(8, 256, False, 1000), Stage(3, 100, True)
    shares = (Share(Large(), Pass(True, 5, 2, turn, stages, 1)) for turn in (0, 1))
    samples = np.concatenate([share.samples(12_345, 32_345) for share in shares])
    assert xxh3_64_hexdigest(samples.astype("<i8").tobytes()) == "ac5fbbbd9e64513d"


def test_newer_versions_are_refused_with_a_message_to_upgrade(tmp_path):
    pack = shutil.copytree(frozen.FOLDER / "v1/wds", tmp_path / "pack", symlinks=True)
    newer = frozen.expected(1)["wds/plain"]["state"] | {"version": state.VERSION + 1, "epoch": None}
    with pytest.raises(packer.PackerError, match="Upgrade packer"):
        frozen.loader(pack).load_state_dict(newer)

    record = {"version": snapshot.VERSION + 1, "anything": "else"}
    (pack / ".packer/snapshots/000006.json").write_text(json.dumps(record))
    with pytest.raises(packer.PackerError, match="Upgrade packer"):
        frozen.loader(pack)
    for command in (["info"], ["gc"], ["rollback", 1], ["copy", tmp_path / "copy"]):
        assert "Upgrade packer" in cli(command[0], pack, *command[1:], code=1).stderr


def interface():
    """One line for each public name, argument and flag."""

    def arguments(name, function):
        for place, its in enumerate(inspect.signature(function).parameters.values()):
            if its.name != "self" and its.name[0] != "_" and its.kind < its.VAR_KEYWORD:
                where = "keyword" if its.kind == its.KEYWORD_ONLY else f"at {place}"
                default = "" if its.default is its.empty else f"={its.default!r}"
                yield f"{name}({its.name}{default}) {where}"

    def members(name, kind):
        ours = [base for base in kind.__mro__ if base.__module__.startswith(("packer", "readers"))]
        for member in {n for base in ours for n in vars(base) if n[0] != "_"}:
            yield f"{name}.{member}"
            if inspect.isfunction(function := getattr(kind, member)):
                yield from arguments(f"{name}.{member}", function)

    for module in (packer, readers):
        for name in module.__all__:
            found, name = getattr(module, name), f"{module.__name__}.{name}"
            yield name
            if found in (readers.LmdbDataset, readers.Hdf5Dataset):
                assert found.__bases__ == readers.WdsDataset.__bases__
                continue
            if inspect.isclass(found):
                yield from members(name, found)
            if not (inspect.isclass(found) and issubclass(found, Exception)):
                yield from arguments(name, found)
    yield from arguments("every dataset", SinglePackDataset)
    for name, command in main.commands.items():
        places = (p for p in command.params if isinstance(p, click.Argument))
        yield " ".join(["packer", name, *(place.name.upper() for place in places)])
        flags = (p for p in command.params if isinstance(p, click.Option))
        yield from (
            f"packer {name} {flag}" for its in flags for flag in its.opts + its.secondary_opts
        )


def test_the_public_names_and_flags_are_the_listed_ones():
    listed, found = (
        set((frozen.FOLDER / "interface.txt").read_text().splitlines()),
        set(interface()),
    )
    assert not listed - found, "users' programs rely on these"
    assert not found - listed, "list these in tests/frozen/interface.txt, and keep them for good"
