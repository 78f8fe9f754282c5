"""Packs with deferred rewrites, and what stock readers find in a pack."""

import os
from collections import defaultdict
from pathlib import Path

from packer.pack import formats, index
from packer.pack.history import History
from packer.storage import open_store
from tests.support.helpers import links, pack_of, rebuild, stored, write
from tests.support.padded_packs import padded

SHARD_SIZE = "90kB"  # about thirty `padded` samples, so that a few deletions rewrite nothing


def head(pack):
    return History(open_store(pack)).head


def start(folder, files, fmt="wds", **options):
    return pack_of(folder, files, fmt, **{"shard_size": SHARD_SIZE, **options})


def defer(folder, fmt="wds", **options):
    return rebuild(folder, fmt, **{"shard_size": SHARD_SIZE, "defer_rewrites": True, **options})


def move(source, old, new):
    os.renames(Path(source, old), Path(source, new))


def change_a_little(source):
    """Make one change of each kind to a folder of `padded` files."""
    move(source, "c0/0.bin", "c1/0.bin")
    os.remove(source / "c1/1.bin")
    write(source, {"c2/2.bin": b"1002".ljust(1500), "c0/1000.bin": b"1000".ljust(1500)})


def deferred_pack(folder, fmt="wds", count=90):
    """Return a pack whose first snapshot has links, and whose second needs `compact`."""
    pack = start(folder, padded(count), fmt)
    change_a_little(folder / "source")
    assert defer(folder, fmt).needs_compact
    return pack


def shard_files(pack):
    return set(open_store(pack).names("shards"))


def stock_view(pack):
    """Return each key's members, as the format's own library finds them through the links."""
    content, found = head(pack).content, defaultdict(list)
    fields = [field.name for field in content.fields]
    for link in links(pack):
        for key, data in formats.load(content.format).members(str(link), fields):
            found[key].append(bytes(data))
    return {key: sorted(members) for key, members in found.items()}


def true_view(pack):
    """Return what `stock_view` must give for a pack of class folders, if it gives anything."""
    classes, samples = head(pack).content.classes, stored(pack)
    keys = index.key_names(index.hash_pairs([path.encode() for path in samples]))
    members = (sorted([data, b"%d" % classes.index(name)]) for data, name in samples.values())
    return dict(zip(keys, members))
