"""Derived fields are read by name, follow their samples, and are never stale."""

import warnings
from itertools import islice

import numpy as np
import pytest
import torch

import packer
import readers
from packer.pack.history import History
from packer.storage import open_store
from tests.support.helpers import cli, cli_json, flip, numbers, pack_of, rebuild, write

pytestmark = pytest.mark.every_format


def derive(pack, name="latent", factor=2, **options):
    """Derive a multiple of each file's number, and return the numbers that the function saw."""
    seen = []

    def function(files):
        seen.extend(map(int, files))
        return [np.full(3, int(data) * factor) for data in files]

    packer.derive(pack, name, function, **options)
    return sorted(seen)


def latents(pack, name="latent", **options):
    """Each sample's value and class by path."""
    dataset = readers.open_dataset(pack, fields=[name], as_dict=True, **options)
    return {s["path"]: (int(s[name][0]), dataset.classes[s["label"]]) for s in dataset}


def expected(files, factor=2):
    return {path: (int(data) * factor, path.split("/")[0]) for path, data in files.items()}


def content(pack):
    return History(open_store(pack)).head.content


@pytest.fixture
def files():
    return numbers(60)


@pytest.fixture
def pack(tmp_path, files, fmt):
    pack = pack_of(tmp_path, files, fmt)
    derive(pack)
    return pack


def test_it_is_read_only_when_named(pack, files):
    assert len(next(iter(readers.open_dataset(pack)))) == 2
    assert latents(pack) == expected(files)
    data, latent, _ = readers.MapDataset(pack, fields=["file", "latent"])[7]
    assert latent.tolist() == [2 * int(data)] * 3
    with pytest.raises(packer.PackerError, match="It has file, latent"):
        readers.open_dataset(pack, fields=["latents"])


def test_alone_it_reads_no_other_file(pack, files):
    for shard in content(pack).shards:
        (pack / ".packer" / shard.names[0]).write_bytes(bytes(shard.size))
    assert latents(pack) == expected(files)


@pytest.mark.long
def test_it_works_with_workers_subsets_mixes_and_resume(pack):
    both = readers.open_dataset(pack, fields=["file", "latent"])
    mixed = readers.mix([both.subset(classes=["c0"]), both.subset(classes=["c1"])])
    loader = readers.Loader(mixed, 8, num_workers=2, shuffle=True)
    batches = list(islice(loader, 2))
    resumed = readers.Loader(mixed, 8, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    batches += resumed
    assert sorted(int(n) for data, _, _ in batches for n in data) == [
        n for n in range(60) if n % 3 < 2
    ]
    for data, latent, _ in batches:
        assert torch.equal(latent[:, 0], torch.tensor([2 * int(n) for n in data]))


@pytest.mark.parametrize("defer", [False, True])
def test_moved_and_deleted_samples_need_no_derive(pack, files, tmp_path, fmt, defer):
    for old, new in [("c0/0.bin", "c1/0.bin"), ("c1/1.bin", "c1/other.bin"), ("c2/2.bin", None)]:
        data = files.pop(old)
        (tmp_path / "source" / old).unlink()
        if new:
            files[new] = data
            write(tmp_path / "source", {new: data})
    rebuild(tmp_path, fmt, defer_rewrites=defer)
    with warnings.catch_warnings(action="error"):
        assert latents(pack) == expected(files)
    assert derive(pack) == []
    cli("verify", pack, "--workers", 1)


def test_copies_of_a_file_keep_their_own_values(tmp_path, fmt):
    pack = pack_of(tmp_path, {f"c0/{i}.bin": b"same" for i in range(20)}, fmt)
    counter = iter(range(20))
    packer.derive(pack, "latent", lambda files: [np.full(1, next(counter)) for _ in files])
    before = latents(pack)
    del before["c0/3.bin"]
    (tmp_path / "source/c0/3.bin").unlink()
    rebuild(tmp_path, fmt)
    assert latents(pack) == before


def test_until_derive_has_run_readers_get_the_last_complete_snapshot(pack, files, tmp_path, fmt):
    running = readers.open_dataset(pack, fields=["latent"])
    edits = {"c0/0.bin": b"1000", "c1/new.bin": b"1001"}
    write(tmp_path / "source", edits)
    incomplete = rebuild(tmp_path, fmt).snapshot
    assert cli_json("gc", pack, "--keep", 0)["snapshots_kept"] == [2, 3]
    with pytest.warns(UserWarning, match="snapshot 3 lacks 2 values of latent"):
        assert latents(pack) == expected(files)
        assert not running.refresh()
    with pytest.raises(packer.PackerError, match="lacks 2 values of latent"):
        latents(pack, snapshot=incomplete)
    plain = readers.open_dataset(pack)
    plain.fields = ["latent"]
    with pytest.raises(packer.PackerError, match="lacks 2 values of latent"):
        list(plain)

    assert derive(pack) == [1000, 1001]
    assert running.refresh()
    assert len(cli_json("gc", pack, "--keep", 0)["snapshots_kept"]) == 1
    assert latents(pack) == expected(files | edits)


@pytest.mark.filterwarnings("ignore:Reading snapshot")
def test_gc_keeps_a_snapshot_for_each_choice_of_fields(pack, files, tmp_path, fmt):
    derive(pack, "triple", 3)
    for night, name in enumerate(["latent", "triple", None]):
        write(tmp_path / "source", {"c0/0.bin": b"%d" % (1000 + night)})
        rebuild(tmp_path, fmt)
        if name:
            derive(pack, name, 2 if name == "latent" else 3)
    cli("gc", pack, "--keep", 0)
    assert latents(pack)["c0/0.bin"][0] == 2000
    assert latents(pack, "triple")["c0/0.bin"][0] == 3003
    assert readers.open_dataset(pack, fields=["latent", "triple"]).snapshot == 3


@pytest.mark.filterwarnings("ignore:Reading snapshot")
def test_readers_never_fall_back_on_what_a_rollback_undid(pack, files, tmp_path, fmt):
    write(tmp_path / "source", {"c0/0.bin": b"1000"})
    good = rebuild(tmp_path, fmt).snapshot
    write(tmp_path / "source", {"c0/0.bin": b"666"})
    rebuild(tmp_path, fmt)
    derive(pack)
    cli("rollback", pack, good)
    assert latents(pack) == expected(files)


def test_damaged_values_are_named_dropped_and_computed_again(pack, files, tmp_path, fmt):
    file = pack / ".packer" / content(pack).shards[0].columns[0].shard.names[0]
    flip(file, file.read_bytes().index(b"NUMPY"))
    with pytest.raises(packer.PackerError, match=r"has wrong bytes for c\d/\d+\.bin"):
        latents(pack)
    verdict = cli_json("verify", pack, "--workers", 1, code=1)
    (damage,) = verdict["damaged"]
    assert damage["shard"].startswith("latent of") and "packer.derive" in verdict["repair"]

    rebuild(tmp_path, fmt)
    assert derive(pack) == [int(files[path]) for path in damage["samples"]]
    assert latents(pack) == expected(files)
    cli("verify", pack, "--workers", 1)


@pytest.mark.slow
@pytest.mark.long
def test_a_copy_on_s3_has_it_and_serves_it_without_the_other_files(pack, files, s3, cache):
    url = s3.publish(pack)
    assert content(url).identify() == content(pack).identify()
    loader = readers.Loader(readers.open_dataset(url, fields=["latent"]), 16, shuffle=True)
    assert sorted(int(n) for latent, _ in loader for n in latent[:, 0]) == list(range(0, 120, 2))
    fetched = " ".join(str(request) for request in s3.requests if "GET" in str(request))
    assert all(shard.columns[0].shard.file in fetched for shard in content(url).shards)
    assert not any(shard.file in fetched for shard in content(url).shards)
    cli("verify", url, "--workers", 1)


def test_a_snapshot_from_before_the_field_or_after_its_removal_is_named(pack):
    first = readers.Loader(readers.open_dataset(pack, snapshot=1, shuffle=True), 4, num_workers=0)
    list(islice(first, 2))
    dataset = readers.open_dataset(pack, fields=["latent"], shuffle=True)
    loader = readers.Loader(dataset, 4, num_workers=0)
    with pytest.raises(packer.PackerError, match="snapshot 1 lacks the derived field latent"):
        loader.load_state_dict(first.state_dict())
    packer.derive(pack, "latent", None)
    with pytest.raises(packer.PackerError, match="snapshot 3 lacks the derived field latent"):
        dataset.refresh()
