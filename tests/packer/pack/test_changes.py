import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from packer.pack.index import find_keys
from tests.support.helpers import cli, pack_of, rebuild, write

KEYS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)))


@settings(derandomize=True, database=None, deadline=None)
@given(KEYS, KEYS)
def test_keys_that_share_a_word_are_told_apart(keys, among):
    arrays = (np.array(some, np.uint64).reshape(-1, 2) for some in (keys, among))
    assert find_keys(*arrays).tolist() == [among.index(key) if key in among else -1 for key in keys]


def counted(folder, **options):
    """Rebuild, and return the counts of moves and of changed splits, which a dry run predicts."""
    predicted, built = (rebuild(folder, dry_run=dry_run, **options) for dry_run in (True, False))
    assert predicted.split_changes == built.split_changes
    return built.moved, built.split_changes


def with_splits(**splits):
    rows = "".join(f"{name}.bin,x,{split}\n" for name, split in splits.items())
    return {"t.csv": f"file,label,split\n{rows}".encode()}


@pytest.mark.parametrize("options", [{}, {"shard_size": "1MB", "reconfigure": True}])
def test_a_table_moves_samples_to_another_split(tmp_path, options):
    files = {f"{name}.bin": name.encode() for name in "abcd"}
    table = with_splits(a="train", b="train", c="val", d="val")
    pack = pack_of(tmp_path, files | table, labels="t.csv")
    table = with_splits(a="train", b="val", c="train", d="val")
    write(tmp_path / "source", table | {"b.bin": b"edited too"})
    assert counted(tmp_path, labels="t.csv", **options) == (0, 2)
    assert "1 edited, 2 changed split  [latest]" in cli("log", pack).stdout


def test_a_renamed_split_counts_though_its_shard_is_the_same(tmp_path):
    files = {f"{name}.bin": name.encode() for name in "abc"}
    pack_of(tmp_path, files | with_splits(a="train", b="val", c="val"), labels="t.csv")
    write(tmp_path / "source", with_splits(a="train", b="test", c="test"))
    assert counted(tmp_path, labels="t.csv") == (0, 2)


def test_only_a_move_between_splits_changes_the_split(tmp_path):
    copies = [f"{split}/cat/{i}.bin" for split in ("train", "val") for i in range(8)]
    pack_of(tmp_path, dict.fromkeys(copies, b"same") | {"val/cat/own.bin": b"own"})
    source = tmp_path / "source"
    for path in copies:
        (source / path).rename(source / path.replace(".bin", "-renamed.bin"))
    assert counted(tmp_path) == (16, 0)
    (source / "val/cat/own.bin").rename(source / "train/cat/own.bin")
    assert counted(tmp_path) == (1, 1)
