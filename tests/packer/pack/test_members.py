"""What `verify` reads of a shard is what a stock reader gets, one member at a time."""

import random
import tarfile

import h5py
import pytest

from packer.base.errors import DamagedPack
from packer.pack import formats
from packer.pack.formats import hdf5, wds
from tests.support.helpers import FORMATS, cli_json, flip, links, numbers, pack_of


def samples(sizes):
    rng = random.Random(0)
    for number, size in enumerate(sizes):
        yield f"{number:020x}", number, [None if size is None else ("bin", rng.randbytes(size))]


def by_tarfile(path):
    with tarfile.open(path, "r:") as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive)
        return [(name.partition(".")[0], file.read()) for name, file in files if file]


def outcome(read, errors):
    try:
        return list(read())
    except errors:
        return "refused"


def reads_as_with_tarfile(path):
    expected = outcome(lambda: by_tarfile(path), (tarfile.TarError, KeyError))
    return outcome(lambda: wds.members(path, []), DamagedPack) == expected


@pytest.mark.parametrize("mend_checksum", [False, True])
def test_a_changed_tar_header_reads_as_with_tarfile(tmp_path, mend_checksum):
    path, rng = tmp_path / "shard.tar", random.Random(0)
    offsets = wds.write(path, ["file"], samples([5, 512, 0]))
    sound, start = path.read_bytes(), offsets[1] - 512  # it follows a header of the same template
    changes = [(at, sound[start + at] ^ 1 << rng.randrange(8)) for at in range(512)]
    changes += [(156, type_flag) for type_flag in b"\x001234567SLxg"]
    changes += [(at, digit) for at in range(128, 136) for digit in b"17 "]
    for at, value in changes:
        header = bytearray(sound[start : start + 512])
        header[at] = value
        if mend_checksum:
            header[148:154] = b"%06o" % sum(header[:148] + b" " * 8 + header[156:])
        path.write_bytes(sound[:start] + header + sound[start + 512 :])
        assert reads_as_with_tarfile(path), (at, value)


def test_a_cut_tar_reads_as_with_tarfile(tmp_path):
    path = tmp_path / "shard.tar"
    wds.write(path, ["file"], samples([5, 600]))
    sound = path.read_bytes()
    for size in [*range(0, len(sound), 128), len(sound)]:
        path.write_bytes(sound[:size])
        assert reads_as_with_tarfile(path), size


def test_changed_hdf5_offsets_read_as_with_a_slice_for_each_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_READ_BYTES", 64)
    path, rng = str(tmp_path / "shard.h5"), random.Random(0)
    for _ in range(30):
        sizes = rng.choices([None, 0, 1, 20, 64, 200], k=12)
        hdf5.write(path, ["file"], samples(sizes))
        with h5py.File(path, "r+") as shard:
            data, offsets = shard["file/data"], shard["file/offsets"]
            offsets[rng.randrange(13)] ^= 1 << rng.randrange(10)
            present = [i for i, size in enumerate(sizes) if size is not None]
            files = [(f"{i:020x}", data[offsets[i] : offsets[i + 1]].tobytes()) for i in present]
        class_ids = [(f"{i:020x}", b"%d" % i) for i in range(12)]
        assert list(hdf5.members(path, ["file"])) == files + class_ids


@pytest.mark.parametrize("format", FORMATS)
def test_verify_finds_a_flipped_bit_anywhere(tmp_path, format):
    pack = pack_of(tmp_path, numbers(6), format)
    (shard,) = links(pack)
    for offset in random.Random(0).sample(range(shard.stat().st_size), 25):
        flip(shard, offset)
        assert not cli_json("verify", pack, code=1)["ok"]
        flip(shard, offset)
    assert cli_json("verify", pack)["ok"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("fault", ["key", "class id"])
def test_verify_finds_what_only_stock_readers_would_see(tmp_path, monkeypatch, format, fault):
    """The shard is written wrongly, so its digest and the checksums in its index all match."""
    write = formats.load(format).write

    def write_wrongly(path, fields, samples):
        *others, (key, class_id, files) = samples
        last = ("f" * 20, class_id, files) if fault == "key" else (key, class_id + 1, files)
        return write(path, fields, [*others, last])

    monkeypatch.setattr(formats.load(format), "write", write_wrongly)
    (damage,) = cli_json("verify", pack_of(tmp_path, numbers(6), format), code=1)["damaged"]
    assert "own library" in damage["problem"]
