"""log, diff, tag, rollback and gc."""

import os
import time

import pytest

import readers
from packer.base.errors import PackerError
from tests.support.helpers import (
    cli,
    cli_json,
    flip,
    labelled,
    links,
    numbers,
    pack_of,
    rebuild,
    stored,
    tree,
    write,
)

pytestmark = pytest.mark.every_format

FIRST = labelled(numbers(30))


@pytest.fixture
def pack(tmp_path, fmt):
    pack, source = pack_of(tmp_path, numbers(30), fmt), tmp_path / "source"
    write(source, {"c0/0.bin": b"edited", "new/a.bin": b"added"})
    (source / "c1/1.bin").unlink()
    (source / "c2/2.bin").rename(source / "c0/2.bin")
    rebuild(tmp_path, fmt)
    return pack


def test_log_and_diff(pack):
    cli("tag", pack, "v1", 1)
    assert [(e["snapshot"], e["added"], e["tags"]) for e in cli_json("log", pack)] == [
        (2, 1, []),
        (1, 30, ["v1"]),
    ]
    assert "1 added, 1 edited, 1 deleted, 1 moved  [latest]" in cli("log", pack).stdout
    assert cli("diff", pack, "v1", 2).stdout.splitlines()[:4] == [
        "added      new/a.bin  (new)",
        "edited     c0/0.bin  (c0)",
        "deleted    c1/1.bin  (c1)",
        "moved      c2/2.bin -> c0/2.bin  (c2 -> c0)",
    ]
    assert cli_json("diff", pack, 2, 1)["added"] == [{"path": "c1/1.bin", "label": "c1"}]
    assert "no snapshot or tag '9'" in cli("diff", pack, 1, 9, code=1).stderr


def test_tags(pack):
    cli("tag", pack, "paper", 1)
    for snapshot in (1, "1", "paper"):
        assert sorted(int(x) for x, _ in readers.open_dataset(pack, snapshot=snapshot)) == [
            *range(30)
        ]
    assert "--move" in cli("tag", pack, "paper", code=1).stderr
    assert cli_json("tag", pack, "paper", "--move")["snapshot"] == 2
    cli("tag", pack, "paper", "--delete")
    with pytest.raises(PackerError, match="no snapshot or tag 'paper'"):
        readers.open_dataset(pack, snapshot="paper")
    for name in ("7", "../x", ""):
        cli("tag", pack, name, code=2)


def test_rollback_holds_until_released(tmp_path, fmt, pack):
    assert cli_json("rollback", pack, 1)["snapshot"] == 3
    assert stored(pack) == FIRST
    assert cli_json("info", pack)["id"] == cli_json("info", pack, "--snapshot", 1)["id"]
    assert cli_json("verify", pack)["stale_links"] == []
    cli("gc", pack, "--keep", "0")
    with pytest.raises(PackerError, match="--release"):
        rebuild(tmp_path, fmt)
    cli("rollback", pack, "--release")
    write(tmp_path / "source", {"a/a.bin": b"newer class"})
    assert rebuild(tmp_path, fmt).classes == ["c0", "c1", "c2", "new", "a"]
    assert stored(pack) == labelled(tree(tmp_path / "source"))


def test_rollback_refuses_a_snapshot_known_to_be_damaged(pack):
    old, new = (set(cli("shards", pack, "--snapshot", n).stdout.splitlines()) for n in (1, 2))
    flip(min(old - new), 20)
    cli("verify", pack, "--snapshot", 1, code=1)
    assert "is damaged" in cli("rollback", pack, 1, code=1).stderr


def test_gc_counts_from_when_a_snapshot_was_superseded(tmp_path, fmt, pack, monkeypatch):
    def days_later(days):
        monkeypatch.setattr(time, "time", lambda: now + days * 86400)

    now = time.time()
    days_later(30)
    write(tmp_path / "source", {"c0/0.bin": b"again"})
    rebuild(tmp_path, fmt)
    days_later(36)
    assert cli_json("gc", pack)["snapshots_kept"] == [2, 3]
    days_later(38)
    assert cli_json("gc", pack)["snapshots_kept"] == [3]


def test_gc_frees_what_it_says_and_only_its_own(tmp_path, fmt, pack):
    foreign = {".packer/shards/notes.txt": b"mine", "backup-000001.tar": b"mine too"}
    write(pack, foreign)
    cli("tag", pack, "keep", 1)
    assert cli_json("gc", pack, "--keep", "0")["bytes_freed"] == 0
    assert stored(pack, "keep") == FIRST
    cli("tag", pack, "keep", "--delete")

    before = tree(pack)
    plan = cli_json("gc", pack, "--keep", "0", "--dry-run")
    assert tree(pack) == before
    assert cli_json("gc", pack, "--keep", "0") == {**plan, "dry_run": False}
    gone = [path for path in before if not (pack / path).exists() and "ledger" not in path]
    assert plan["bytes_freed"] == sum(len(before[path]) for path in gone) > 0
    assert foreign.items() <= tree(pack).items()
    assert len(os.listdir(pack / ".packer/shards")) == len(links(pack))
    assert [entry["removed"] for entry in cli_json("log", pack)] == [False, True]
    assert cli_json("verify", pack)["ok"]

    assert not rebuild(tmp_path, fmt).committed
    write(tmp_path / "source", {"c0/0.bin": b"later"})
    assert rebuild(tmp_path, fmt).snapshot == 4  # gc announced itself as 3


@pytest.mark.parametrize("command", ["info", "verify", "shards", "log", "gc"])
def test_commands_on_what_is_not_a_pack(tmp_path, command):
    assert "is not a pack" in cli(command, tmp_path, code=1).stderr
    assert "does not exist" in cli(command, tmp_path / "absent", code=1).stderr
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("old", "new", "shown"), [("0.5", "1.5", "0.5 -> 1.5"), ("x|y", "y", "['x', 'y'] -> ['y']")]
)
def test_diff_shows_labels_of_every_type(tmp_path, old, new, shown):
    for label in (old, new):
        table = f"file,label\na.bin,{label}\nb.bin,{old}\n".encode()
        pack = pack_of(tmp_path, {"a.bin": b"a", "b.bin": b"b", "t.csv": table}, labels="t.csv")
    assert cli("diff", pack, 1, 2).stdout.splitlines()[0] == f"relabelled a.bin  ({shown})"


def nights(folder, fmt, monkeypatch, days_ago):
    """Build one snapshot for each number, on a clock that is so many days behind."""
    now = time.time()
    for night, days in enumerate(days_ago):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda days=days: now - days * 86400)
            pack = pack_of(folder, {"a/0.bin": b"%d" % night}, fmt)
    return pack


@pytest.mark.parametrize(
    ("days_ago", "removed"),
    [
        ([20, 10, 0], [1]),
        ([0, 30, 30], []),  # a clock that is behind
        ([20, 10, 1, 30, 0], [1]),
        ([30, -900, 20, 10, 0], [2, 3]),  # one that is ahead does not keep all later snapshots
    ],
)
def test_gc_does_not_trust_a_wrong_clock(tmp_path, fmt, monkeypatch, days_ago, removed):
    pack = nights(tmp_path, fmt, monkeypatch, days_ago)
    assert cli_json("gc", pack, "--keep", "7d")["snapshots_removed"] == removed


def test_gc_removes_a_damaged_snapshot_once_it_has_expired(tmp_path, fmt, monkeypatch):
    pack = nights(tmp_path, fmt, monkeypatch, [30, 20, 10, 0])
    cli("tag", pack, "v2", 2)
    os.truncate(pack / ".packer/snapshots/000002.json", 0)
    before = tree(pack / ".packer/shards")
    assert "`packer gc` removes it" in cli("log", pack, code=1).stderr
    assert "000002.json is damaged" in cli("gc", pack, code=1).stderr
    cli("tag", pack, "v2", "--delete")
    assert "000002.json is damaged" in cli("gc", pack, "--keep", "15d", code=1).stderr
    assert tree(pack / ".packer/shards") == before

    assert cli_json("gc", pack)["snapshots_removed"] == [1, 2]
    assert [entry["removed"] for entry in cli_json("log", pack)] == [False, False, True, True]
    assert stored(pack, 3) == labelled({"a/0.bin": b"2"})
    assert len(tree(pack / ".packer/shards")) == 2
