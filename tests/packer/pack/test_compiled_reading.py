"""The kernels read what the ordinary way reads, and a forged index cannot lead them astray."""

import os
import sys

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

import packer
from packer.base.system.compiled import bounds_checked
from packer.pack.history import History
from packer.pack.reading.shards import ShardReader
from packer.storage import open_store
from tests.support.helpers import corrupt, flip, pack_of

SIZES = [0, 1, 3, 8, 16, 17, 128, 129, 240, 241, 1024, 1025, 5000]  # xxh3 changes method at these


def files(count=60):
    """Samples with a first field of each size in turn, and mostly a second."""
    random = np.random.default_rng(0)
    first = {f"c{i % 3}/{i}.bin": random.bytes(SIZES[i % len(SIZES)] or 2) for i in range(count)}
    second = {f"c{i % 3}/{i}.dat": b"x" * (i % 7) for i in range(count) if i % 5}
    return first | second


def reader_of(pack, kernels=True):
    store = open_store(pack)
    content = History(store).head.content
    reader = ShardReader(store, content.shards, len(content.fields))
    if kernels:
        reader.use_kernels()
        assert reader.uses_kernels
    return reader


def forbid_ordinary_reads(reader):
    reader._files.read = reader._files.stored_rows = None


def assert_reads_alike(compiled, ordinary):
    ids = np.random.default_rng(1).permutation(len(ordinary))
    for some in (ids, ids[:1], ids[::-3].astype(np.int32)):
        rows, expected = compiled.locate(some), ordinary.locate(some)
        assert np.array_equal(rows.shard, expected.shard)
        assert np.array_equal(rows.number, expected.number)
        assert np.array_equal(rows.keys, expected.keys)
        for field in range(ordinary.fields):
            values = compiled.read(rows, field)
            assert values == ordinary.read(expected, field)
            assert {type(value) for value in values} <= {bytes, type(None)}


def test_kernels_read_the_same(tmp_path, fmt):
    pack = pack_of(tmp_path, files(), fmt)
    compiled = reader_of(pack)
    forbid_ordinary_reads(compiled)
    assert_reads_alike(compiled, reader_of(pack, kernels=False))


def test_kernels_read_from_the_cache(tmp_path, web, cache):
    pack = pack_of(tmp_path, {path: data for path, data in files().items() if "bin" in path})
    compiled, ordinary = reader_of(web.publish(pack)), reader_of(pack, kernels=False)
    assert_reads_alike(compiled, ordinary)  # which fills the cache
    assert_reads_alike(compiled, ordinary)  # which maps what it holds
    forbid_ordinary_reads(compiled)
    assert_reads_alike(compiled, ordinary)


@pytest.mark.every_format
def test_damage_under_a_running_reader_is_named(tmp_path, fmt):
    source = files()
    pack = pack_of(tmp_path, source, fmt, shard_size="1GB")
    reader, everything = reader_of(pack), np.arange(60)
    rows = reader.locate(everything)
    reader.read(rows, 0)
    shard = corrupt(pack, source["c0/12.bin"]).resolve()
    with pytest.raises(packer.DamagedPack, match=rf"{shard.name}.*c0/12\.bin.*packer build"):
        reader.read(rows, 0)

    reader.read(rows[np.array([path != b"c0/12.bin" for path in reader.paths(rows)])], 0)
    os.truncate(shard, 4096)  # while it is mapped
    with pytest.raises(packer.DamagedPack, match=f"{shard.name} has 4,096 bytes"):
        reader.read(rows, 0)

    (index,) = (pack / ".packer/indexes").iterdir()
    reader.locate(everything)
    flip(index, 32 + 16)
    with pytest.raises(packer.DamagedPack, match="row that fails its check"):
        reader.locate(everything)
    reader.locate(everything[1:])
    os.truncate(index, 0)
    with pytest.raises(packer.DamagedPack, match=f"{index.name}.* has 0 bytes"):
        reader.locate(everything)


@pytest.mark.parametrize("remote", [False, True])
def test_forged_ranges_give_bytes_of_the_shard_or_an_error(tmp_path, remote, request):
    pack = pack_of(tmp_path, files(13), shard_size="1GB")
    data = next((pack / ".packer/shards").iterdir()).read_bytes()
    if remote:
        request.getfixturevalue("cache")
        pack = request.getfixturevalue("web").publish(pack)
    reader = reader_of(pack)
    reader.read(reader.locate(np.arange(13)), 0)
    edges = [0, 1, len(data) - 1, len(data), len(data) + 1, 2**31, 2**40, 2**63, 2**64 - 1]
    with bounds_checked():
        for offset in edges:
            for size in edges[1:]:
                rows = reader.locate(np.array([0, 1]))
                rows.offsets(0)[:], rows.sizes(0)[:] = offset, size
                # Beyond its end, a mapped file reads as zeros.
                padded = data[offset : offset + size].ljust(min(size, 2 * len(data)), b"\0")
                rows.checksums(0)[:] = xxh3_64_intdigest(padded)
                is_inside = offset + size <= len(data)
                for read in (reader._compiled.read, reader._compiled.read_matrix):
                    values = read(reader.run_kernel, rows, 0)
                    if values is not None:
                        assert is_inside and bytes(values[1]) == padded
                    assert remote or (values is not None) == is_inside


def test_a_missing_numba_only_costs_time(tmp_path, monkeypatch):

    monkeypatch.delattr(packer.pack.reading, "compiled", raising=False)
    monkeypatch.setitem(sys.modules, "packer.pack.reading.compiled", None)
    reader = reader_of(pack_of(tmp_path, {"a/0.bin": b"zero"}), kernels=False)
    reader.use_kernels()
    assert not reader.uses_kernels and reader.read(reader.locate(np.arange(1)), 0) == [b"zero"]
