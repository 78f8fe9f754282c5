"""Packs and loader states as each format version wrote them. These files never change.

This module reads `v1`, and `version2` reads `v2`. `python -m tests.frozen` wrote the latter.
"""

import json
from pathlib import Path

import msgspec
import torch
from xxhash import xxh3_64_hexdigest

import readers
from packer.pack import snapshot

FOLDER = Path(__file__).parent
LOADERS = {
    "plain": ({}, {}),
    "first snapshot": ({"snapshot": "first"}, {}),
    "second rank": ({"rank": 1, "world_size": 2}, {}),
    "balanced": ({"balance": True, "epoch_size": 30}, {}),
    "bucketed": ({}, {"bucket_by_length": "text"}),
    "stratified": ({}, {"min_per_class": 1}),
    "subset": ({}, {}),
    "mixed": ({}, {}),
}


def describe(sample):
    """Everything about a sample, and a draw that stands for an augmentation."""
    content = xxh3_64_hexdigest(sample["image"]), sample["text"], sample["weight"]
    return [sample["path"], sample["key"], *content, sample["label"], int(torch.randint(99, ()))]


def loader(pack, name="plain", batch_size=4):
    arguments, options = LOADERS[name]
    common = {"split": "train", "shuffle": True, "seed": 7, "decode": {"image": "bytes"}}
    dataset = readers.open_dataset(pack, as_dict=True, map=describe, **common | arguments)
    if name == "subset":
        dataset = dataset.subset(fraction=0.8, seed=1)
    if name == "mixed":
        dataset = readers.mix([dataset, dataset.subset(classes="cat")], weights=[2, 1])
    return readers.Loader(dataset, batch_size, collate_fn=list, **options)


def expected(version):
    return json.loads((FOLDER / f"v{version}/expected.json").read_text())


def set_source(pack, source):
    """Make a pack's snapshots say that they were built from another folder."""
    for file in (pack / ".packer/snapshots").iterdir():
        record = snapshot.RecordDecoder().decode(file.read_bytes(), file.name)
        if isinstance(record, snapshot.Snapshot):
            file.unlink()
            file.write_bytes(snapshot.encode(msgspec.structs.replace(record, source=str(source))))
