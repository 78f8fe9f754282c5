"""What a release promises for good: stored data keeps opening, and programs keep working.

Never change an expectation here to make a test pass. New names and flags may be added.
"""

import dataclasses
import inspect
import json
import shutil

import click
import numpy as np
import pytest
import simplejpeg
import torch
from torchvision.transforms import v2
from xxhash import xxh3_64_hexdigest

import packer
import readers
from packer import media
from packer.base.errors import HeldBack
from packer.cli import main
from packer.commands.derive.request import DeriveReport
from packer.commands.jobs.derived import DeriveTable
from packer.commands.jobs.jobs_file import JOB_KEYS, _TopLevel
from packer.options import BUILD_OPTIONS, change_limits, flag
from packer.pack import snapshot
from readers.batches.options import SAMPLE_OPTION_NAMES
from readers.datasets.base import SinglePackDataset
from readers.order.shares import Pass, Share, Stage
from readers.order.shuffle import Shuffle, derive
from readers.sync import state
from tests import frozen
from tests.frozen import version2
from tests.support.helpers import cli, cli_json, links

PACKS_2, LOADERS_2 = version2.expected("packs"), version2.expected("loaders")

pytestmark = [pytest.mark.every_format, pytest.mark.filterwarnings("ignore:Reading snapshot")]


@pytest.mark.parametrize("case", frozen.expected(1))
def test_a_saved_state_goes_on_with_the_same_samples(case):
    (fmt, name), expected = case.split("/"), frozen.expected(1)[case]
    loader = frozen.loader(frozen.FOLDER / f"v1/{fmt}", name)
    loader.load_state_dict(expected["state"])
    assert list(loader) == expected["rest"]
    assert list(loader) == expected["next"]


def test_a_stored_pack_opens_whole(fmt, tmp_path):
    pack = shutil.copytree(frozen.FOLDER / f"v1/{fmt}", tmp_path / "pack", symlinks=True)
    for wanted, samples in (("first", 18), (3, 20), (5, 22)):
        verdict = cli_json("verify", pack, "--snapshot", wanted, "--workers", 1)
        assert (verdict["samples"], verdict["stale_links"]) == (samples, [])
    assert [entry["removed"] for entry in cli_json("log", pack)] == [False, False, True, False]
    assert cli_json("info", pack)["classes"] == ["cat", "dog", "emu"]
    assert readers.MapDataset(pack, split="val")[0][0].size == (2, 2)


def copy_of(name, folder):
    """Return a copy of a pack of format 2, which a test may change."""
    if name.startswith("videos"):
        pytest.importorskip("av")
    return shutil.copytree(version2.V2 / name, folder / name, symlinks=True)


def assert_holds(found, expected, where="the result"):
    """Like `==`, but a dict may have gained entries."""
    if isinstance(expected, dict):
        for name, entry in expected.items():
            assert_holds(found[name], entry, f"{where}[{name!r}]")
    elif isinstance(expected, list):
        for place, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}[{place}]")
    else:
        assert found == expected, where


def assert_verifies(pack, snapshot="latest"):
    verdict = cli_json("verify", pack, "--snapshot", snapshot, "--workers", 1)
    assert verdict["ok"] and verdict["stale_links"] == []


@pytest.mark.parametrize("name", PACKS_2)
def test_a_pack_of_format_2_gives_the_same_samples(name, tmp_path):
    pack = copy_of(name, tmp_path)
    assert_holds(version2.describe(pack), PACKS_2[name])
    assert_verifies(pack)
    for file in (pack / ".packer/snapshots").iterdir():
        record = snapshot.RecordDecoder().decode(file.read_bytes(), file.name)
        written_again = json.loads(snapshot.encode(record)) | {"checksum": None}
        assert_holds(written_again, json.loads(file.read_bytes()) | {"checksum": None})
        if isinstance(record, snapshot.Snapshot):
            assert record.content.identify() == record.id


@pytest.mark.parametrize("name", PACKS_2)
@pytest.mark.thinned
def test_a_pack_of_format_2_is_copied_and_cleaned(name, tmp_path):
    pack, copy = copy_of(name, tmp_path), tmp_path / "copy" / name
    cli("copy", pack, copy)
    for each in (pack, copy):
        cli("gc", each, "--keep", 0)
        assert_verifies(each)
    assert_holds(version2.describe(copy)["samples"], PACKS_2[name]["samples"])


def test_deferred_shards_are_compacted(fmt, tmp_path):
    pack = copy_of(f"captions-{fmt}", tmp_path)
    assert "packer compact" in cli("shards", pack, code=1).stderr and not links(pack)
    cli("compact", pack, "--workers", 1)
    cli("gc", pack, "--keep", 0)
    assert links(pack)
    for which in ("first", "derived", "latest"):
        assert_verifies(pack, which)

    def by_path(split):
        return {s["path"]: (s, value) for s, value in zip(split["stored"], split["latent"])}

    found = version2.samples(pack, "latest", ["latent"])
    for name, split in PACKS_2[pack.name]["samples"]["latest"].items():
        assert by_path(found[name]).keys() == by_path(split).keys()
        for path, expected in by_path(split).items():
            assert_holds(list(by_path(found[name])[path]), list(expected))


def test_an_update_keeps_the_recorded_options_guesses_and_limits(fmt, tmp_path):
    pack, source = copy_of(f"captions-{fmt}", tmp_path), tmp_path / "source"
    shutil.unpack_archive(version2.V2 / "captions-source.zip", source)
    frozen.set_source(pack, source)
    assert not cli_json("update", pack, "--workers", 1)["committed"]

    table = source / "labels.csv"
    table.write_text("\n".join(table.read_text().splitlines()[:-8]))
    assert cli_json("update", pack, "--workers", 1, code=4)["held_back"]


@pytest.mark.parametrize("field", ["left", "right"])
def test_a_crop_is_read_through_stored_entry_points(fmt, field, monkeypatch):
    """The crop is compared with a full decode by the same library."""
    pack, crop = version2.V2 / f"photos-{fmt}", v2.Compose([v2.CenterCrop(20), v2.PILToTensor()])
    options = {"fields": [field], "as_dict": True}
    expected = [crop(sample[field]) for sample in readers.open_dataset(pack, **options)]

    widths, decode = [], simplejpeg.decode_jpeg

    def note_width(data, *arguments, **options):
        widths.append(simplejpeg.decode_jpeg_header(data)[1])
        return decode(data, *arguments, **options)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", note_width)
    fused = readers.open_dataset(pack, transform=readers.fuse(crop), **options)
    assert torch.equal(next(iter(readers.Loader(fused, 3)))[field], torch.stack(expected))
    assert len(widths) >= 2 and max(widths) <= 48, "the large files are at least 80 wide"


@pytest.mark.parametrize("case", LOADERS_2)
def test_a_state_on_format_2_goes_on_with_the_same_samples(case):
    (fmt, name), expected = case.split("/"), LOADERS_2[case]
    if name == "clips":
        pytest.importorskip("av")
    loader = version2.LOADERS[name](fmt)
    loader.load_state_dict(expected["state"])
    assert list(loader) == expected["rest"]
    assert list(loader) == expected["next"]

    if name in version2.ON_RANKS:
        two_ranks = expected["on two ranks"]
        assert version2.on_two_ranks(name, fmt, expected["state"])["ranks"] == two_ranks["ranks"]
        loader.load_state_dict(two_ranks["state"])
        assert list(loader) == expected["back on one"]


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
        of_torch = {n for base in kind.__mro__ if base not in ours for n in vars(base)}
        for member in {n for base in ours for n in vars(base) if n[0] != "_"} - of_torch:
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
    yield from names_outside_signatures()


def names_outside_signatures():
    """The members of results, the values that flags take, and the keys of a jobs file."""
    buckets = readers.aspect_buckets()
    held_back = HeldBack("")
    for name, owner, members in (
        ("packer", packer, ["__version__"]),
        ("packer.PackerError", held_back, ["report"]),
        ("readers.aspect_buckets()", buckets, ["fit", "shapes"]),
    ):
        yield from (f"{name}.{member}" for member in members if hasattr(owner, member))
    yield from (f"packer.derive().{field.name}" for field in dataclasses.fields(DeriveReport))
    yield from (f"every dataset.{name}" for name in SAMPLE_OPTION_NAMES)
    for name, option in BUILD_OPTIONS.items():
        yield from (f"packer build {flag(name)} {choice}" for choice in option.choices)
    yield from (f"packer build --max-change {what}" for what in change_limits.WHATS)
    yield from (f"packer build --kind {kind.name}" for kind in media.all_kinds())
    yield from (f"jobs file: {key}" for key in _TopLevel.__struct_fields__)
    yield from (f"jobs file: jobs.NAME.{key}" for key in JOB_KEYS)
    yield from (f"jobs file: jobs.NAME.derive.FIELD.{key}" for key in DeriveTable.__struct_fields__)


def test_the_public_names_and_flags_are_the_listed_ones():
    listed, found = (
        set((frozen.FOLDER / "interface.txt").read_text().splitlines()),
        set(interface()),
    )
    assert not listed - found, "users' programs rely on these"
    assert not found - listed, "list these in tests/frozen/interface.txt, and keep them for good"
