"""A build goes through its columns a few thousand samples at a time, to save memory."""

import numpy as np

from packer.base import arrays
from packer.base.text import texts_builder
from packer.builder.compare import match
from tests.support.helpers import rebuild, stored, tree, write

OPTIONS = {"check": "none", "split": "val=0.3", "exclude": "*/7.*", "shard_size": 10_000}


def build_and_rebuild(folder):
    """Return the counts of a rebuild with each kind of change, and the shards and indexes."""
    files = {f"{'ab'[i % 2]}/{i}.jpg": b"image %d" % i for i in range(30)}
    files |= {f"{'ab'[i % 2]}/{i}.txt": b"text %d" % i for i in range(25)}
    source = write(folder / "source", files | {"b/README.txt": b"no sample"})
    rebuild(folder, **OPTIONS)

    write(source, {"a/0.txt": b"edited", "a/new.jpg": b"added"})
    (source / "a/26.jpg").unlink()
    (source / "a/28.jpg").rename(source / "b/28.jpg")
    report = rebuild(folder, **OPTIONS)
    counts = report.added, report.edited, report.deleted, report.moved, report.files_read
    shards = {name: data for name, data in tree(folder / "pack").items() if "shards/" in name}
    return counts, stored(folder / "pack"), shards


def test_the_size_of_the_parts_changes_nothing(tmp_path, monkeypatch):
    counts, samples, shards = build_and_rebuild(tmp_path / "whole")
    assert counts == (1, 1, 1, 1, 3)
    assert len(samples) == 29 and len(shards) > 10

    monkeypatch.setattr(arrays.slices, "__defaults__", (2,))
    monkeypatch.setattr(texts_builder, "_JOINED_AT_ONCE", 3)
    monkeypatch.setattr(match, "_LEDGERS_AT_ONCE", 2)
    assert build_and_rebuild(tmp_path / "parts") == (counts, samples, shards)


def test_positions_are_narrowed_only_if_they_fit():
    assert arrays.narrow(np.array([-1, 2**31 - 1])).dtype == np.int32
    assert arrays.narrow(np.array([-1, 2**31])).tolist() == [-1, 2**31]
