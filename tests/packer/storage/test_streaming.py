"""A pack behind a URL reads exactly like the same pack in a folder."""

import pickle
import shutil

import pytest
from torch.utils.data import DataLoader

import packer
import readers
from tests.support.helpers import cli, corrupt, images, links, pack_of, python, rebuild, write
from tests.support.loops import batches, dataset, flat, loader, seen
from tests.support.padded_packs import pack_size, padded

pytestmark = [pytest.mark.every_format, pytest.mark.usefixtures("cache")]


@pytest.mark.slow
@pytest.mark.long
def test_batches_equal_the_local_ones(large, server):
    url = server.publish(large)
    remote, local = loader(url, 64, 2), loader(large, 64)
    assert batches(remote) == batches(local)
    assert len(server.sent()) < 200  # for 9,000 samples, of which the first batches come singly
    assert server.bytes() < 1.1 * pack_size(large)

    server.requests.clear()
    assert batches(remote) == batches(local)
    assert sorted(seen(DataLoader(dataset(url, seed=5), 50))) == list(range(9000))
    assert not server.sent() and not server.sent(part="/indexes/")


def test_the_first_batch_waits_for_little_more_than_itself(large, web):
    first = next(iter(loader(web.publish(large), 16)))
    assert len(first[0]) == 16
    assert web.bytes("/shards/") < 100_000 < min(link.stat().st_size for link in links(large))


@pytest.mark.slow
@pytest.mark.long
def test_each_rank_fetches_little_more_than_its_share(heavy, web, tmp_path):
    url, shares = web.publish(heavy), []
    for rank in range(4):
        place = {"rank": rank, "world_size": 4}
        shares.append(seen(loader(url, 8, 2, cache_dir=tmp_path / str(rank), **place)))
        assert shares[-1] == seen(loader(heavy, 8, **place))
    assert sorted(flat(shares)) == list(range(320))
    assert web.bytes() < 1.1 * pack_size(heavy)


@pytest.mark.slow
def test_a_resume_fetches_only_what_is_left(large, web):
    url, unbroken = web.publish(large), loader(large, 100)
    steps = iter(unbroken)
    for _ in range(80):
        next(steps)
    resumed = loader(url, 100)
    resumed.load_state_dict(unbroken.state_dict())
    assert batches(resumed) == batches(steps)
    assert web.bytes("/shards/") < 0.25 * pack_size(large)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.thinned
def test_workers_make_their_own_clients(small, s3, cache, method):
    data = dataset(s3.publish(small), storage_options=s3.options, cache_dir=cache)
    next(iter(data))
    workers = readers.Loader(data, 8, num_workers=1, multiprocessing_context=method)
    assert sorted(seen(workers)) == list(range(200))
    assert sorted(x for x, _ in pickle.loads(pickle.dumps(data))) == list(range(200))


def test_every_kind_of_access_works(tmp_path, fmt, web):
    files = images(40) | {f"cat/{i}.txt": b"caption %d" % i * (i > 0) for i in range(0, 30, 2)}
    pack = pack_of(tmp_path, files, fmt)

    def everything(place, **cache):
        options = {"decode": "bytes", "as_dict": True, **cache}
        data, mapped = readers.open_dataset(place, **options), readers.MapDataset(place, **options)
        balanced = readers.open_dataset(place, balance=True, epoch_size=70, **options)
        mixed = readers.mix([data, readers.open_dataset(pack, **options)])
        streams = data, data.subset(classes="cat"), balanced, mixed, [mapped[7], mapped[2]]
        return [data.paths, data.targets, *map(list, streams)]

    url = web.publish(pack)
    assert everything(url) == everything(pack)
    assert everything(url, cache_dir=tmp_path / "none", cache_size=1) == everything(pack)


def test_other_fsspec_urls_work(small, tmp_path):
    archive = shutil.make_archive(tmp_path / "all", "zip", small.parent, "pack")
    remote = loader("zip://pack", 16, storage_options={"fo": archive})
    assert batches(remote) == batches(loader(small.as_uri(), 16)) == batches(loader(small, 16))


def test_a_reader_keeps_its_snapshot_and_can_refresh(tmp_path, fmt, server):
    pack = pack_of(tmp_path, padded(60), fmt)
    url = server.publish(pack)
    data = dataset(url)
    write(tmp_path / "source", padded(10, start=60) | {"c0/0.bin": b"70"})
    rebuild(tmp_path, fmt)
    cli("tag", pack, "first", 1)
    server.publish(pack)
    with pytest.warns(UserWarning, match="superseded"):
        assert sorted(x for x, _ in data) == list(range(60))
    assert data.refresh()
    assert sorted(x for x, _ in data) == list(range(1, 71))
    assert dataset(url, snapshot="first").total == 60


def test_a_web_server_needs_no_listing_for_a_long_history(tmp_path, web):
    pack = pack_of(tmp_path, padded(5))
    for number in range(2, 41):
        cli("rollback", pack, 1)
        if number in (2, 4, 5, 16, 17, 40):
            assert dataset(web.publish(pack)).snapshot == number


def test_damage_is_named_with_its_url_and_can_be_skipped(tmp_path, fmt, web):
    files = padded(50) | {"c1/7.bin": b"   +7   "}
    pack = pack_of(tmp_path, files, fmt)
    shard, url = corrupt(pack, files["c1/7.bin"]).resolve().name, web.publish(pack)
    with pytest.raises(packer.DamagedPack, match=rf"{url}/.packer/shards/{shard}.*c1/7\.bin"):
        seen(loader(url, 8))
    assert sorted(seen(loader(url, 8, on_error="skip"))) == [i for i in range(50) if i != 7]
    cli("verify", pack, code=1)
    rebuild(tmp_path, fmt)
    assert sorted(seen(loader(url, 8))) == list(range(50))  # though the cache had the bad bytes


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.exhaustive
def test_leaving_early_is_quiet(small, s3, workers):
    url, s3.delay = s3.publish(small), 0.02
    code = f"""
import readers
data = readers.open_dataset({url!r}, shuffle=True, transform=int)
steps = iter(readers.Loader(data, 2, num_workers={workers}))
print(len(next(steps)[0]) + len(next(steps)[0]))
"""
    run = python("-c", code)
    assert (run.stdout, run.stderr) == ("4\n", "")
