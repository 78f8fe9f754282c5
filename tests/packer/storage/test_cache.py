import contextlib
import errno
import fcntl
import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest

import packer
from packer.pack.reading import cached
from packer.storage import CacheSettings, LocalStore
from packer.storage.cache.catalog import Catalog, Transaction
from packer.storage.cache.reader import RangeCache
from packer.storage.cache.requests import StoredFile
from packer.storage.cache.segments import SegmentWriter
from packer.storage.ranges import ByteRanges
from packer.storage.threads import IoThreads
from readers.selection.selection import Selection
from tests.support.helpers import flip, pack_of, rebuild, write
from tests.support.loops import batches, flat, loader, seen
from tests.support.padded_packs import pack_size, padded, size

pytestmark = pytest.mark.usefixtures("cache")


def segments(cache):
    return [path for path in cache.glob("*/*") if len(path.name) == 16]


@pytest.mark.slow
def test_a_cache_smaller_than_the_pack_stays_within_its_size(heavy, web, cache):
    remote, local = loader(web.publish(heavy), 4, 2, cache_size="3MB"), loader(heavy, 4)
    assert pack_size(heavy) > 8e6
    for _ in range(2):
        web.requests.clear()
        for (x, _), expected in zip(remote, batches(local), strict=True):
            assert x.tolist() == expected
            sizes = [0]
            for entry in os.scandir(cache / "ranges-1"):
                with contextlib.suppress(FileNotFoundError):
                    sizes.append(entry.stat().st_size)
            assert sum(sizes) < 3.2e6  # it changes while we count
        assert web.bytes() < 1.15 * pack_size(heavy)
    assert size(cache) <= 3e6


def test_jobs_share_one_download(heavy, web):
    url, fork = web.publish(heavy), multiprocessing.get_context("fork")

    def job(seed):
        assert sorted(seen(loader(url, 4, seed=seed))) == list(range(320))

    jobs = [fork.Process(target=job, args=[seed]) for seed in range(3)]
    for process in jobs:
        process.start()
    for process in jobs:
        process.join()
    assert [process.exitcode for process in jobs] == [0, 0, 0]
    assert web.bytes() < 1.15 * pack_size(heavy)


@pytest.mark.parametrize(
    ("quick_seconds", "room", "is_fetched_at_once"),
    [(1e9, 3, True), (0, 3, False), (1e9, 1.5, False)],
    ids=["quick", "slow", "little room"],
)
def test_only_a_quick_download_with_room_to_spare_is_prefetched_at_once(
    heavy, web, monkeypatch, quick_seconds, room, is_fetched_at_once
):
    monkeypatch.setattr(cached, "_PREFETCH_BYTES", pack_size(heavy) // 4)
    monkeypatch.setattr(cached, "_QUICK_DOWNLOAD_SECONDS", quick_seconds)
    prefetched, prefetch = [], Selection.prefetch

    def noting(selection, ids, *arguments, **options):
        prefetched.append(ids.tolist())
        prefetch(selection, ids, *arguments, **options)

    monkeypatch.setattr(Selection, "prefetch", noting)
    remote = loader(web.publish(heavy), 20, cache_size=int(room * pack_size(heavy)))
    assert batches(remote) == batches(loader(heavy, 20))
    assert len(flat(prefetched)) == len(set(flat(prefetched))) == 320 - 20
    assert (len(prefetched) == 1) == is_fetched_at_once
    assert web.bytes() < 1.1 * pack_size(heavy)


def test_dropping_pages_unmaps_only_evicted_segments(tmp_path, cache):
    store = LocalStore(tmp_path)
    write(tmp_path, {".packer/file": b"ab" * 500_000})
    reader = RangeCache(store, CacheSettings(), [StoredFile("file", b"id", 1_000_000)], None)
    first, second = (ByteRanges(np.array([at]), np.array([at + 2])) for at in (0, 900_001))
    assert reader.read(first) == [b"ab"]
    (evicted,) = segments(cache)
    assert reader.read(second) == [b"ba"]
    evicted.unlink()
    assert reader.read_known(first) == [b"ab"]

    reader.drop_pages()
    assert len(reader._maps) == 1
    assert reader.read_known(first) is None and reader.read_known(second) == [b"ba"]


def test_entries_are_named_by_content(tmp_path, fmt, web):
    a, b = (pack_of(tmp_path / n, padded(30, start=s), fmt) for n, s in (("a", 0), ("b", 30)))
    running = [loader(web.publish(pack), 4) for pack in (a, b)]
    assert [sorted(seen(job)) for job in running] == [list(range(30)), list(range(30, 60))]
    write(tmp_path / "a/source", {"c0/0.bin": b"99".ljust(1200)})
    rebuild(tmp_path / "a", fmt)
    assert sorted(seen(loader(web.publish(a), 4))) == [*range(1, 30), 99]
    with pytest.warns(UserWarning, match="superseded"):
        running[0].dataset._part._ask_after = 0
        assert sorted(seen(running[0])) == list(range(30))

    web.requests.clear()
    b.rename(tmp_path / "moved")
    assert sorted(seen(loader(web.publish(tmp_path / "moved"), 4))) == list(range(30, 60))
    assert not web.sent()


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["flip", "cut", "delete", "catalog", "everything"])
def test_a_harmed_cache_heals(small, web, cache, harm):
    url, arguments = web.publish(small), {"as_dict": True}
    expected = [(b["file"].tolist(), b["path"]) for b in loader(small, 16, **arguments)]

    def check():
        assert [(b["file"].tolist(), b["path"]) for b in loader(url, 16, **arguments)] == expected

    check()
    for path in segments(cache):
        if harm == "flip":
            for offset in range(40, path.stat().st_size, 997):
                flip(path, offset)
        elif harm == "cut":
            os.truncate(path, path.stat().st_size // 2)
        elif harm != "catalog":
            path.unlink()
    if harm in ("catalog", "everything"):
        (cache / "ranges-1/catalog").write_bytes(b"not a database" * 1000)
    check()
    check()
    web.requests.clear()
    check()
    assert not web.sent()


def test_the_download_of_a_killed_job_is_never_used(small, web, cache):
    url, stalled = web.publish(small), threading.Event()
    web.rule = lambda r: (
        (stalled.set() or "stall") if "/shards/" in r.path and r.method == "GET" else None
    )
    job = multiprocessing.get_context("fork").Process(target=lambda: seen(loader(url, 16)))
    job.start()
    assert stalled.wait(60)
    os.kill(job.pid, signal.SIGKILL)
    job.join()
    assert list(cache.glob("*/*.part"))
    web.rule = lambda _: None
    assert batches(loader(url, 16)) == batches(loader(small, 16))


def test_it_serves_a_slow_mount(heavy, tmp_path, monkeypatch):
    expected = batches(loader(heavy, 64))
    assert batches(loader(heavy, 64, cache_dir=tmp_path)) == expected
    monkeypatch.setattr(LocalStore, "read_range", None)
    monkeypatch.setattr("packer.pack.reading.mapped.RangeReader", None)
    assert batches(loader(heavy, 64, cache_dir=tmp_path)) == expected


@pytest.mark.exhaustive
def test_a_full_disk_does_not_end_the_epoch(small, server, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(SegmentWriter, "write", full)
    assert batches(loader(server.publish(small), 50)) == batches(loader(small, 50))
    assert caplog.text.count("Cannot fill the cache") == 1


def test_wrong_cache_arguments_are_named(small, tmp_path):
    write(tmp_path, {"file": b""})
    with pytest.raises(packer.PackerError, match=r"cache_dir=.*file"):
        loader(small, 1, cache_dir=tmp_path / "file")
    with pytest.raises(packer.PackerError, match="not a size"):
        loader(small, 1, cache_size="lots")


def test_a_bad_entry_that_cannot_be_dropped_is_not_taken_for_damage(small, web, cache, monkeypatch):
    def paths(pack):
        return [(b["file"].tolist(), b["path"]) for b in loader(pack, 100, as_dict=True)]

    def full(_, segments):
        if segments:
            raise OSError(errno.ENOSPC, "No space left on device")

    url, expected = web.publish(small), paths(small)
    assert paths(url) == expected
    for path in segments(cache):
        path.write_bytes(bytes(path.stat().st_size))
    monkeypatch.setattr(Transaction, "drop", full)
    assert paths(url) == expected


def test_a_failing_mount_is_not_blamed_on_the_cache(small, tmp_path, monkeypatch, caplog):
    def failing(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(LocalStore, "read_range", failing)
    with pytest.raises(packer.PackerError, match=f"Cannot read {small}: Input/output error"):
        seen(loader(small, 50, cache_dir=tmp_path))
    assert "Cannot fill the cache" not in caplog.text


def test_a_superseded_reader_seldom_asks_again(tmp_path, web):
    pack = pack_of(tmp_path, padded(5))
    view = loader(web.publish(pack), 5).dataset._part
    write(tmp_path / "source", padded(6))
    rebuild(tmp_path)
    web.delay = 0.03
    assert view.newer_snapshot() == 2
    web.requests.clear()
    assert view.newer_snapshot() is None and not web.requests


def test_a_suspended_job_does_not_hang_those_that_share_its_cache(
    small, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("PACKER_TIMEOUT", "0.05")
    expected = batches(loader(small, 100))
    with open(write(tmp_path, {"ranges-1/lock": b""}) / "ranges-1/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        reading = loader(small, 100, cache_dir=tmp_path)
        assert batches(reading) == expected
    assert "another process holds" in caplog.text and not segments(tmp_path)
    assert len(seen(reading)) == 200 and segments(tmp_path)


def test_a_fork_waits_for_a_transaction_and_leaves_the_catalog_usable(tmp_path):
    catalog = Catalog(CacheSettings(str(tmp_path)))
    inside, finished = threading.Event(), threading.Event()

    def slow(_):
        inside.set()
        time.sleep(0.2)
        finished.set()

    def use_and_fork(generations):
        assert finished.is_set()
        assert IoThreads(1).submit(catalog.transact, lambda _: 7).result(30) == 7
        if generations:
            child = multiprocessing.get_context("fork").Process(
                target=use_and_fork, args=[generations - 1]
            )
            child.start()
            child.join()
            assert child.exitcode == 0

    threading.Thread(target=catalog.transact, args=[slow]).start()
    assert inside.wait(30)
    child = multiprocessing.get_context("fork").Process(target=use_and_fork, args=[1])
    child.start()
    child.join()
    assert child.exitcode == 0
    use_and_fork(0)


def test_the_catalog_follows_the_umask_so_that_a_group_can_share_it(tmp_path):
    earlier = os.umask(0o002)
    try:
        catalog = Catalog(CacheSettings(str(tmp_path)))
    finally:
        os.umask(earlier)
    assert {entry.stat().st_mode & 0o777 for entry in os.scandir(catalog.folder)} == {0o664}
