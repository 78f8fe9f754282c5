"""Functions to derive with, and ways to see what a pack has stored of them."""

import numpy as np

from packer import media
from packer.base.text import decode_path
from packer.pack.history import History
from packer.pack.reading.shards import ShardReader
from packer.storage import open_store
from tests.support.helpers import stored

SMALL_SHARDS = {"shard_size": "10kB"}


class Doubler:
    """Doubles the numbers of `helpers.numbers`, and remembers which it was given.

    `at` maps the number of a call, from 0, to something that happens before it.
    """

    def __init__(self, at=()):
        self.seen, self.calls, self.at = [], 0, dict(at)

    def __call__(self, files):
        self.at.pop(self.calls, lambda: None)()
        self.calls += 1
        self.seen += map(int, files)
        return np.array([[2 * int(file)] for file in files])


def head(pack):
    return History(open_store(pack)).head


def values(pack, name="double"):
    """Each sample's value by path, or None where it has none."""
    store, content, found = open_store(pack), head(pack).content, {}
    kind = media.kind_named(content.column(name).kind)
    for shard in content.shards:
        owner = ShardReader(store, [shard], len(content.fields))
        files = [None] * shard.samples
        if column := shard.column(name):
            reader = ShardReader(store, [column.shard], 1)
            files = reader.read(reader.shard_rows(0), 0)
        for path, file in zip(owner.paths(owner.shard_rows(0)), files, strict=True):
            value = None if file is None else kind.decode(file, media.DecodeOptions())
            found[decode_path(path)] = value
    return found


def assert_doubled(pack, name="double"):
    """The field is complete and right, and no checkpoint of it is left."""
    found = {path: value.tolist() for path, value in values(pack, name).items()}
    assert found == {path: [2 * int(data)] for path, (data, _) in stored(pack).items()}
    assert head(pack).content.missing(name) == 0
    assert not [file for file in open_store(pack).names("ledger/derived") if file.startswith(name)]
