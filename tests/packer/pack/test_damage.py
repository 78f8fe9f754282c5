"""Damage is named by `verify` and by readers, and the next build repairs it."""

import json
import os
from pathlib import Path

import pytest

import packer
import readers
from tests.support.helpers import (
    cli,
    cli_json,
    corrupt,
    flip,
    images,
    labelled,
    links,
    numbers,
    pack_of,
    rebuild,
    stored,
)

pytestmark = pytest.mark.every_format

FILES = images(40)


def index_of(pack, number):
    snapshot = json.loads((pack / ".packer/snapshots/000001.json").read_text())
    return pack / ".packer/indexes" / snapshot["content"]["splits"][0]["shards"][number]["index"]


HARMS = {
    "missing": lambda shard, index: shard.unlink(),
    "cut": lambda shard, index: os.truncate(shard, shard.stat().st_size // 2),
    "emptied": lambda shard, index: os.truncate(shard, 0),
    "zeroed": lambda shard, index: shard.write_bytes(bytes(shard.stat().st_size)),
    "index missing": lambda shard, index: index.unlink(),
    "index cut": lambda shard, index: os.truncate(index, 100),
    "label flipped": lambda shard, index: flip(index, 32 + 16),
    "path flipped": lambda shard, index: flip(index, index.stat().st_size - 6),
}


@pytest.mark.parametrize("harm", HARMS)
def test_damage_is_named_and_repaired(tmp_path, fmt, harm):
    pack = pack_of(tmp_path, FILES, fmt)
    before, link = [link.read_bytes() for link in links(pack)], links(pack)[2]
    shard = link.resolve()
    HARMS[harm](shard, index_of(pack, 2))

    with pytest.raises(packer.DamagedPack, match=f"{shard.name}.*packer build"):
        list(readers.Loader(readers.open_dataset(pack, as_dict=True), 8))
    assert link.name in cli("verify", pack, code=1).stdout
    assert [d["shard"] for d in cli_json("verify", pack, code=1)["damaged"]] == [link.name]

    report = rebuild(tmp_path, fmt)
    assert (report.shards_repaired, report.shards_written, report.committed) == (1, 1, False)
    assert cli_json("verify", pack)["ok"]
    assert [link.read_bytes() for link in links(pack)] == before
    assert rebuild(tmp_path, fmt).shards_written == 0


@pytest.mark.slow
def test_one_wrong_bit_names_the_sample(tmp_path, fmt):
    pack = pack_of(tmp_path, FILES, fmt)
    link = corrupt(pack, FILES["dog/7.jpg"])
    message = rf"dog/7\.jpg.*{link.resolve().name}.*packer build"
    with pytest.raises(packer.DamagedPack, match=message):
        list(readers.open_dataset(pack, decode="bytes"))
    with pytest.raises(packer.DamagedPack, match=message):
        list(readers.Loader(readers.open_dataset(pack), 8, num_workers=1))
    assert "dog/7.jpg" in cli("unpack", pack, tmp_path / "back", code=1).stderr
    assert cli_json("verify", pack, code=1)["damaged"][0]["samples"] == ["dog/7.jpg"]
    assert rebuild(tmp_path, fmt).files_read == 1
    assert stored(pack) == labelled(FILES)


def test_verify_sees_damage_between_samples(tmp_path, fmt):
    pack = pack_of(tmp_path, FILES, fmt)
    flip(links(pack)[0], 20)
    assert not cli_json("verify", pack, code=1)["ok"]


def test_a_rewrite_never_copies_damage(tmp_path, fmt):
    pack = pack_of(tmp_path, FILES, fmt, shard_size="1GB")
    corrupt(pack, FILES["dog/7.jpg"])
    (tmp_path / "source/cat/0.jpg").unlink()
    rebuild(tmp_path, fmt, shard_size="1GB")
    assert stored(pack) == labelled({p: d for p, d in FILES.items() if p != "cat/0.jpg"})


def test_no_flipped_index_bit_gives_wrong_data(tmp_path):
    pack = pack_of(tmp_path, numbers(3))
    index, expected = index_of(pack, 0), list(readers.open_dataset(pack, as_dict=True))
    for offset in range(index.stat().st_size):
        flip(index, offset)
        try:
            assert list(readers.open_dataset(pack, as_dict=True)) == expected
        except packer.DamagedPack:
            continue
        finally:
            flip(index, offset)


def test_another_shards_index_is_refused(tmp_path):
    pack = pack_of(tmp_path, numbers(16, classes=2, start=10))
    index_of(pack, 0).write_bytes(index_of(pack, 1).read_bytes())
    with pytest.raises(packer.DamagedPack, match="index"):
        list(readers.open_dataset(pack))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"cat"', '"cow"', "damaged"),
        ("}", "", "damaged"),
        ('"version": 1', '"version": 99', "Upgrade"),
    ],
)
def test_a_changed_snapshot_is_refused(tmp_path, old, new, message):
    file = Path(pack_of(tmp_path, FILES), ".packer/snapshots/000001.json")
    file.write_text(file.read_text().replace(old, new))
    assert message in cli("info", tmp_path / "pack", code=1).stderr
    with pytest.raises(packer.PackerError, match=message):
        readers.open_dataset(tmp_path / "pack")


def test_stale_links_are_flagged_and_put_right(tmp_path):
    pack = pack_of(tmp_path, FILES)
    first, second, *_ = before = links(pack)
    first.unlink()
    (pack / "shard-000099.tar").symlink_to(os.readlink(second))
    assert cli_json("verify", pack)["stale_links"] == [first.name, "shard-000099.tar"]
    rebuild(tmp_path)
    assert links(pack) == before
