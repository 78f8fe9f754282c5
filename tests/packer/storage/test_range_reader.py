import errno
import os
import signal
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from packer.pack.history import History
from packer.storage import open_store
from packer.storage.local import ranges
from packer.storage.local.mapping import FileMapping
from packer.storage.local.ranges import RangeReader
from tests.support.helpers import numbers, pack_of, python, write


class Files:
    """Some files of random bytes, with a reader for them. `opened` lists what that opens."""

    def __init__(self, folder, sizes):
        rng = np.random.default_rng(0)
        self.folder, self.opened = folder, []
        self.data = [rng.bytes(size) for size in sizes]
        write(folder, {str(i): data for i, data in enumerate(self.data)})
        self.reader = RangeReader(np.array(sizes), self.open)

    @contextmanager
    def open(self, file):
        self.opened.append(file)
        with open(self.folder / str(file), "rb") as opened:
            if os.fstat(opened.fileno()).st_size != len(self.data[file]):
                raise EOFError(file)
            yield opened.fileno()

    def check_random_reads(self, seed, count=200):
        rng = np.random.default_rng(seed)
        files = rng.integers(len(self.data), size=count)
        starts = rng.integers(10_000, size=count)  # some lie past the end of their file
        ends = starts + rng.integers(3000, size=count)
        expected = [self.data[file][a:b] for file, a, b in zip(files, starts, ends)]
        assert self.reader.read(files, starts, ends) == expected
        assert self.reader.read_unmapped(files, starts, ends) == expected


def refuse(*_):
    raise OSError(errno.ENODEV, "No such device")


@pytest.mark.parametrize("maps", ["work", "are refused", "are few"])
def test_ranges_are_the_files_bytes(tmp_path, monkeypatch, maps):
    if maps == "are refused":
        monkeypatch.setattr(FileMapping, "add", refuse)
    if maps == "are few":
        monkeypatch.setattr(ranges, "_MOST_MAPPED_FILES", 3)
    files = Files(tmp_path, [1, 4096, 4097, 9000, 8192, 12_000])
    for seed in range(20):
        files.check_random_reads(seed, count=2 if seed % 2 else 200)
        if seed % 3 == 0:
            files.reader.drop_pages()


def test_many_files_are_opened_once_and_none_stays_open(tmp_path):
    files, descriptors = Files(tmp_path, [100] * 3000), psutil.Process().num_fds()
    order = np.random.default_rng(0).permutation(6000) % 3000
    for batch in np.split(order, 30):
        values = files.reader.gather(batch, batch % 50, 8)
        assert values.tolist() == [files.data[i][i % 50 :][:8] for i in batch]
        files.reader.drop_pages()
    assert sorted(files.opened) == list(range(3000))
    assert psutil.Process().num_fds() <= descriptors


def test_a_cut_file_is_opened_again_and_its_zeros_are_not_returned(tmp_path):
    files = Files(tmp_path, [20_000, 20_000])
    both, starts = np.array([0, 1]), np.array([100, 100])
    assert files.reader.gather(both, starts, 8) is not None
    os.truncate(tmp_path / "1", 50)  # the rest of its first page now reads as zeros
    assert files.reader.gather(both, starts, 8) is None
    with pytest.raises(EOFError):
        files.reader.read(both, starts, starts + 8)
    write(tmp_path, {"1": files.data[1]})
    files.check_random_reads(0)


CUT_WHILE_READING = """
import glob, os, sys
import packer, readers
pack, name, workers = sys.argv[1:]
loader = readers.Loader(readers.open_dataset(pack, shuffle=True), 16, num_workers=int(workers))
try:
    for epoch in range(2):
        for step, _ in enumerate(loader):
            if (epoch, step) == (0, 5):
                os.truncate(glob.glob(f"{pack}/.packer/*/{name}")[0], 0)
except packer.DamagedPack as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize("part, workers", [("shard", 0), ("shard", 2), ("index", 0)])
@pytest.mark.thinned
@pytest.mark.long
@pytest.mark.exhaustive
def test_a_file_cut_under_a_loader_is_named(tmp_path, fmt, part, workers):
    files = {path: data.ljust(8000) for path, data in numbers(400).items()}
    pack = pack_of(tmp_path, files, fmt)
    shard = History(open_store(pack)).resolve(None).content.shards[0]
    name = os.path.basename(shard.names[part == "index"])
    assert name in python("-c", CUT_WHILE_READING, pack, name, workers).stdout


ANOTHER_BUS_ERROR = """
import mmap, os, sys
import readers
print(len(list(readers.open_dataset(sys.argv[1]))), flush=True)
with open(sys.argv[2], "w+b") as file:
    file.truncate(8192)
    data = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    data[5000]
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_bus_error_of_the_users_own_is_not_hidden(tmp_path):
    pack = pack_of(tmp_path, numbers(5))
    result = python("-c", ANOTHER_BUS_ERROR, pack, tmp_path / "own", code=-signal.SIGBUS)
    assert result.stdout == "5\n"
