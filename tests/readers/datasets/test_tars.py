"""Streaming tars that have no index."""

import functools
import http.server
import itertools
import os
import pickle
import threading
from collections import Counter

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import transforms as T

import readers
from packer.base.errors import BadSample, DamagedPack, PackerError, UsageError
from readers.datasets import tars as streaming
from tests.support.helpers import cli, picture
from tests.support.tars import link, ours, sample, stock, write_shards, write_tar

RAW = {"as_dict": True, "decode": "bytes"}
KEYS = [f"{i:04d}" for i in range(30)]


@pytest.fixture(scope="module")
def tars(tmp_path_factory):
    samples = (sample(i, txt=f"caption {i}") for i in range(30))
    return write_shards(tmp_path_factory.mktemp("tars"), samples, pattern="data-%03d.tar.gz")


def keys(dataset):
    return [one["key"] for one in dataset]


def test_every_way_to_name_them_reads_like_stock_with_one_note(tars, caplog):
    folder, expected = tars[0].parent, stock(tars, "jpg", "txt")
    for given in (folder, tars, f"{folder}/data-{{000..002}}.tar.gz", folder / "*.gz"):
        caplog.clear()
        dataset = readers.open_dataset(given, **RAW)
        assert ours(dataset) == ours(pickle.loads(pickle.dumps(dataset))) == expected
        assert len(caplog.messages) == 1 and "`packer index`" in caplog.messages[0]


def test_samples_look_as_they_do_with_an_index(tmp_path):
    samples = (sample(i, json={"n": i}, **{"mask.png": picture(i, format="PNG")}) for i in range(4))
    (tar,) = write_shards(tmp_path, samples)
    cli("index", tar)
    for options in (
        {},
        {"fields": ["json", "image"], "mode": "L", "target_transform": float},
        {"transform": readers.fuse(T.Compose([T.CenterCrop(8), T.ToTensor()]))},
        {"as_dict": True, "map": lambda s: [len(s["path"]), s["label"], *map(len, s)]},
    ):
        streamed, indexed = (list(readers.open_dataset(s, **options)) for s in (tar, tmp_path))
        torch.testing.assert_close(streamed, indexed, rtol=0, atol=0)


def test_shares_cover_every_sample_once():
    for tars in range(1, 8):
        for ranks in range(1, 6):
            found, parts = Counter(), list(map(streaming.TarSlice, range(tars)))
            for rank in range(ranks):
                workers, of_rank = rank + 1, streaming.share_of(parts, rank, ranks)
                for worker in range(workers):
                    mine = streaming.share_of(of_rank, worker, workers)
                    assert mine
                    found.update((t, i) for t, start, step in mine for i in range(start, 50, step))
            assert found == Counter((t, i) for t in range(tars) for i in range(50))


def test_more_ranks_and_workers_than_tars(tars):
    found = []
    for rank in range(2):
        dataset = readers.open_dataset(tars, shuffle=True, rank=rank, world_size=2, **RAW)
        found += keys(DataLoader(dataset, None, num_workers=2))
    assert found != sorted(found) == KEYS


def test_passes_differ_and_repeat_with_their_seed(tars, monkeypatch):
    monkeypatch.setattr(streaming, "_BUFFER_SAMPLES", 7)
    a, b, c = (readers.open_dataset(tars, shuffle=True, seed=s, **RAW) for s in (0, 0, 1))
    first, second = keys(a), keys(a)
    assert keys(b) == first != second and first != keys(c) and sorted(second) == KEYS
    loader = DataLoader(a, None, num_workers=1, persistent_workers=True)
    for epoch in (1, 2):
        a.set_epoch(epoch)
        b.set_epoch(epoch)
        assert keys(loader) == keys(b) != first


def test_what_needs_an_index_says_so(tars):
    dataset = readers.open_dataset(tars)
    for attempt in (
        lambda: readers.open_dataset(tars, balance=True),
        lambda: readers.open_dataset(tars, epoch_size=5),
        lambda: readers.Loader(dataset, 4),
        lambda: readers.mix([dataset]),
        lambda: dataset.classes,
        lambda: dataset[0],
        lambda: len(dataset),
    ):
        with pytest.raises((UsageError, AttributeError, TypeError), match="needs an index"):
            attempt()
    with pytest.raises(PackerError, match="packer index"):
        readers.MapDataset(tars[0].parent)
    with pytest.raises(UsageError, match="no field 'jpg'"):
        readers.open_dataset(tars, fields=["jpg"])


def test_a_pipe_is_never_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for given in ("pipe:touch ran", ["pipe:touch ran"], ["{pipe:touch ran,}"]):
        with pytest.raises(PackerError):
            list(readers.open_dataset(given))
    assert os.listdir() == []


def test_splits_are_not_mixed(tmp_path):
    for number, name in enumerate(["train", "val"]):
        write_shards(tmp_path / name, [sample(number)])
    with pytest.raises(UsageError, match="'train', 'val'"):
        readers.open_dataset(tmp_path)
    assert keys(readers.open_dataset(tmp_path, split="val", **RAW)) == ["0001"]


def test_late_surprises_are_raised_or_logged(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(streaming, "_SCHEMA_SAMPLES", 1)
    members = {"0.jpg": picture(0), "1.png": picture(1, format="PNG"), "1.txt": b"late"}
    good = write_tar(tmp_path / "0.tar", members)
    assert len(list(readers.open_dataset(good))) == 2
    assert "0.tar/1.txt" in caplog.messages[-1]

    cut = write_tar(tmp_path / "1.tar", {"2.jpg": picture(2)})
    os.truncate(cut, 1536)
    broken = write_tar(tmp_path / "2.tar", {"3.jpg": b"no image", "4.jpg": picture(4)})
    orphan = write_tar(tmp_path / "3.tar", {"5.txt": b"alone"})
    for tar, error in ((cut, DamagedPack), (broken, BadSample), (orphan, BadSample)):
        with pytest.raises(error, match=f"{tar.name}.*on_error"):
            list(readers.open_dataset([good, tar]))
    assert keys(readers.open_dataset(tmp_path, as_dict=True, on_error="skip")) == ["0", "1", "4"]

    apart = write_tar(tmp_path / "4.tar", {"a.jpg": b"", "b.jpg": b"", "a.txt": b"", "b.txt": b""})
    linked = write_tar(tmp_path / "5.tar", [("a.jpg", b""), link("b.jpg", "a.jpg")])
    for tar in (apart, linked):
        with pytest.raises(PackerError, match=f"{tar.name}.*`packer index`"):
            list(readers.open_dataset(tar, on_error="skip", **RAW))


class Flaky(http.server.SimpleHTTPRequestHandler):
    """Every other download breaks off."""

    turns = itertools.cycle([True, False])

    def copyfile(self, source, target):
        data = source.read()
        target.write(data[: len(data) // 2] if next(self.turns) else data)


def test_urls_are_retried_and_keep_their_secrets(tars):
    handler = functools.partial(Flaky, directory=tars[0].parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/data-{{000..00%d}}.tar.gz?sig=secret"
            dataset = readers.open_dataset(url % 2, **RAW)
            assert ours(dataset) == stock(tars, "jpg", "txt")
            assert sorted(keys(DataLoader(dataset, None, num_workers=1))) == KEYS
            with pytest.raises(PackerError, match=r"data-003\.tar\.gz") as caught:
                list(readers.open_dataset(url % 3))
            assert "secret" not in str(caught.value) + repr(list(dataset))
        finally:
            server.shutdown()
