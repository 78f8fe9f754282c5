import multiprocessing

import pytest

from tests.support.helpers import numbers, pack_of

# Otherwise each forkserver worker spends seconds importing torch, and each rank seconds more on
# the libraries that Lightning and transformers share, which torchmetrics imports.
multiprocessing.set_forkserver_preload(["readers", "torch._dynamo", "torchmetrics"])


@pytest.fixture(scope="session")
def numbered(tmp_path_factory, fmt):
    """Gives a pack of `numbers(count)` that no test may change."""
    packs = {}

    def get(count, shard_size=None):
        if (count, shard_size) not in packs:
            folder = tmp_path_factory.mktemp("numbered")
            packs[count, shard_size] = pack_of(folder, numbers(count), fmt, shard_size=shard_size)
        return packs[count, shard_size]

    return get
