"""Stock tools read our shards, and the formats' known traps do not bite."""

import errno
import fcntl
import os
import re
import resource
import shutil
import struct
import subprocess

import h5py
import lmdb
import numpy as np
import pytest
import webdataset
import xxhash

import readers
from tests.support.helpers import (
    FORMATS,
    cli,
    cli_json,
    images,
    labelled,
    links,
    numbers,
    pack_of,
    picture,
    python,
    rebuild,
    stored,
    tree,
    write,
    zipped,
)
from tests.support.pages import blocks
from tests.support.tars import write_tar

pytestmark = pytest.mark.every_format

FILES = images(60) | {
    "cat/a.1.jpg": picture(70),
    "cat/a.2.JPEG": picture(71),
    "v1.5/b.JPG": picture(72),
}
EXPECTED = sorted(
    (data, ["cat", "dog", "v1.5"].index(p.split("/")[0])) for p, data in FILES.items()
)


def tool(*command):
    if not shutil.which(command[0]):
        assert not os.environ.get("CI"), f"CI must install {command[0]}"
        pytest.skip(f"needs {command[0]}")
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert run.stderr == ""
    return run.stdout


def pairs(members):
    """Samples from members named `<key>.jpg` and `<key>.cls`."""
    keys = {name.partition(".")[0] for name in members}
    assert len(members) == 2 * len(keys)
    return sorted((members[f"{key}.jpg"], int(members[f"{key}.cls"])) for key in keys)


def test_gnu_tar(tmp_path):
    (tmp_path / "out").mkdir()
    for link in links(pack_of(tmp_path, FILES)):
        tool("tar", "-xf", link, "-C", tmp_path / "out", "--warning=no-timestamp")
    assert pairs(tree(tmp_path / "out")) == EXPECTED


def test_webdataset(tmp_path):
    pack = pack_of(tmp_path, FILES)
    for urls in ([str(link) for link in links(pack)], cli("shards", pack).stdout.splitlines()):
        samples = list(webdataset.WebDataset(urls, shardshuffle=False))
        assert sorted((s["jpg"], int(s["cls"])) for s in samples) == EXPECTED
    assert len({int(s["cls"]) for s in samples[:8]}) > 1  # mixed, even when read in sequence
    ours = readers.open_dataset(pack, as_dict=True, decode="bytes")
    assert [(s["key"], s["image"]) for s in ours] == [(s["__key__"], s["jpg"]) for s in samples]
    decoded = webdataset.WebDataset(urls, shardshuffle=False).decode("pil").to_tuple("jpg", "cls")
    assert {image.size for image, _ in decoded} == {(16, 16)}


@pytest.mark.slow
@pytest.mark.parametrize("shard_size", [None, "1GB"])
def test_hugging_face_datasets(tmp_path, shard_size, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    files = {f"train/{path}": data for path, data in FILES.items()} | {"test/cat/x.jpg": picture(0)}
    pack = pack_of(tmp_path, files | {"train/cat/gone.jpg": picture(80)}, shard_size=shard_size)
    (tmp_path / "source/train/cat/gone.jpg").unlink()
    rebuild(tmp_path, shard_size=shard_size)  # the older shard must stay out of sight
    loaded = datasets.load_dataset(str(pack), cache_dir=str(tmp_path / "cache"))
    train = loaded["train"].cast_column("jpg", datasets.Image(decode=False))
    assert sorted((s["jpg"]["bytes"], s["cls"]) for s in train) == EXPECTED
    assert len(loaded["test"]) == 1


def test_mixed_extensions_are_flagged_for_hugging_face(tmp_path):
    write(tmp_path / "source", images(3) | {"cat/x.png": picture(0, format="PNG")})
    assert "Hugging Face" in rebuild(tmp_path).warnings[0]


def test_plain_lmdb_and_mdb_stat(tmp_path):
    members, entries = {}, 0
    for link in links(pack_of(tmp_path, FILES, "lmdb")):
        with (
            lmdb.open(str(link), subdir=False, readonly=True, lock=False) as env,
            env.begin() as txn,
        ):
            members |= {key.decode(): value for key, value in txn.cursor()}
        entries += int(re.search(r"Entries: (\d+)", tool("mdb_stat", "-n", link))[1])
    assert pairs(members) == EXPECTED
    assert entries == 2 * len(FILES)
    assert not rebuild(tmp_path, "lmdb").committed  # mdb_stat's lock files are in nobody's way


def test_plain_h5py_and_h5dump(tmp_path):
    found, dumped = [], b""
    for link in links(pack_of(tmp_path, FILES, "hdf5")):
        with h5py.File(link) as file:
            data, at = file["image/data"], file["image/offsets"][:]
            found += [(data[at[i] : at[i + 1]].tobytes(), n) for i, n in enumerate(file["labels"])]
        assert 'DATASET "labels"' in tool("h5dump", "-H", link)
        tool("h5dump", "-d", "/image/data", "-b", "-o", tmp_path / "dump", link)
        dumped += (tmp_path / "dump").read_bytes()
    assert sorted(found) == EXPECTED
    assert dumped == b"".join(data for data, _ in found)


def test_every_size_around_page_and_block_edges(tmp_path, fmt):
    sizes = [
        0,
        0,
        1,
        5,
        5,
        *range(505, 516),
        *range(1990, 2060),
        *range(4070, 4100),
        9000,
        20 << 20,
    ]
    rng = np.random.default_rng(0)
    files = {
        f"a/{i}.bin": rng.bytes(size)[:-1] + b"\0" * bool(size) for i, size in enumerate(sizes)
    }
    pack = pack_of(tmp_path, files, fmt, shard_size="1GB")
    assert stored(pack) == labelled(files)
    assert cli_json("verify", pack)["ok"]


def test_only_empty_files(tmp_path, fmt):
    pack = pack_of(tmp_path, {"a.bin": b"", "b.bin": b""}, fmt)
    assert stored(pack) == {"a.bin": (b"", None), "b.bin": (b"", None)}
    assert cli_json("verify", pack)["ok"]


@pytest.fixture(scope="module")
def tiny_files(tmp_path_factory):
    files = {f"{i}.bin": b"%020d" % i for i in range(100_000)}
    return zipped(tmp_path_factory.mktemp("tiny") / "source.zip", files)


def build_in_little_address_space(source, pack, fmt):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    options = ["--format", fmt, "--shard-size", "1GB", "--workers", "2", "-o", pack]
    python("-m", "packer", "build", source, *options, preexec_fn=limit)
    return sum(link.stat().st_size for link in links(pack))


@pytest.mark.slow
@pytest.mark.parametrize("fmt", ["lmdb", "hdf5"])
@pytest.mark.exhaustive
def test_many_tiny_files_need_no_size_flag(tiny_files, tmp_path, fmt):
    assert build_in_little_address_space(tiny_files, tmp_path, fmt) < 100_000 * 64
    assert all(b"%020d" % int(path[:-4]) == data for path, (data, _) in stored(tmp_path).items())


def test_lmdb_map_grows_after_a_tiny_first_file(tmp_path):
    files = {"0.bin": b"x"} | {f"{i}.bin": bytes([i]) * 3_000_000 for i in range(1, 21)}
    size = build_in_little_address_space(write(tmp_path / "source", files), tmp_path / "p", "lmdb")
    assert size < 1.01 * 60_000_000
    assert stored(tmp_path / "p") == {path: (data, None) for path, data in files.items()}


def test_no_file_locks(tmp_path, fmt, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(fcntl, "lockf", refuse)
    pack = pack_of(tmp_path, numbers(20), fmt)
    assert sorted(int(x) for x, _ in readers.open_dataset(pack)) == list(range(20))


def test_a_lock_on_a_shard_stops_nobody(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(5), fmt)
    with open(links(pack)[0], "rb") as shard:
        fcntl.flock(shard, fcntl.LOCK_EX)
        assert len(list(readers.open_dataset(pack))) == 5
        assert cli_json("verify", pack)["ok"]


@pytest.mark.parametrize("missing", [["symlink"], ["symlink", "link"]])
def test_file_systems_without_links(tmp_path, fmt, monkeypatch, missing):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    for name in missing:
        monkeypatch.setattr(os, name, refuse)
    pack = pack_of(tmp_path, numbers(40), fmt)
    shutil.rmtree(tmp_path / "source/c0")
    (tmp_path / "source/c1/1.bin").write_bytes(b"edited")
    assert rebuild(tmp_path, fmt).snapshot == 2
    shards = [open(path, "rb").read() for path in cli("shards", pack).stdout.splitlines()]  # noqa: SIM115
    assert [link.read_bytes() for link in links(pack)] == shards
    assert cli_json("verify", pack)["stale_links"] == []


def test_the_format_pages_examples(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    write("images", images(20))
    for fmt in FORMATS:
        cli("build", "images", "--format", fmt, "--workers", 1)
    for command in blocks("internals/format.md", "sh"):
        assert tool(*command.split())
    for code in blocks("internals/format.md", "python"):
        exec(code, names := {})
        assert names["image"]
        assert names["label"] in (0, 1)


def test_an_index_is_what_the_format_page_says(tmp_path):
    pack = pack_of(tmp_path, {"a/0.bin": b"zero", "b/1.bin": b"one"})
    (index,), shard = (pack / ".packer/indexes").iterdir(), links(pack)[0].resolve()
    data = index.read_bytes()
    assert data[:32] == struct.pack("<8sQQQ", b"PACKIDX1", 2, 1, 14)
    for number in range(2):
        *row, check = struct.unpack_from("<10Q", data, 32 + 80 * number)
        path = data[216 + 7 * number :][:7]
        content = shard.read_bytes()[row[4] :][: row[5]]
        assert content == (tmp_path / "source" / path.decode()).read_bytes()
        assert row[0] << 64 | row[1] == xxhash.xxh3_128_intdigest(path)
        assert row[6] == row[7] == xxhash.xxh3_64_intdigest(content)
        terms = [x ^ x >> 29 for x in row] + [number]
        total = sum(x * (2 * i + 1) * 0x9E3779B97F4A7C15 for i, x in enumerate(terms))
        assert check == (total + int(shard.name[:16], 16)) % 2**64


def test_an_hdf5_field_may_be_called_labels(tmp_path):
    files = {"txt": b"text", "labels.json": b"[7]", "cls": b"1"}
    write_tar(
        tmp_path / "data.tar", {f"{i}.{end}": data for i in range(3) for end, data in files.items()}
    )
    cli("build", tmp_path / "data.tar", "--format", "hdf5", "--out", tmp_path / "pack")
    cli("verify", tmp_path / "pack")
    sample = next(iter(readers.open_dataset(tmp_path / "pack", as_dict=True)))
    assert (sample["labels"], sample["label"]) == ([7], 1)
    with h5py.File(links(tmp_path / "pack")[0]) as shard:
        assert set(shard["cls"][:]) == {1} and bytes(shard["labels/data"][:3]) == b"[7]"
