"""`packer update` and the flags about the format's version."""

import os
import shutil

import msgspec
import pandas
import pytest

import packer
from packer.base.errors import UsageError
from packer.pack import snapshot
from packer.pack.history import History, record_name
from packer.storage import open_store
from tests.support.helpers import (
    cli,
    cli_json,
    images,
    labelled,
    numbers,
    pack_files,
    pack_of,
    rebuild,
    stored,
    write,
)
from tests.support.tars import write_tar


def version(pack):
    return History(open_store(pack)).version


def forge(pack, **entries):
    """Change the latest record, as the maker of a pack could."""
    store = open_store(pack)
    forged = msgspec.structs.replace(History(store).head, **entries)
    store.write(record_name(forged.number), snapshot.encode(forged))


def test_it_repeats_the_build_from_any_folder(tmp_path, fmt, monkeypatch):
    write(tmp_path / "source", {"a.bin": b"a", "b.bin": b"b", "c.tmp": b"c"})
    write(tmp_path, {"source/t.csv": b"file,kind\na.bin,x\nb.bin,y\n", "names.txt": b"y\nx\n"})
    monkeypatch.chdir(tmp_path)
    flags = "--labels source/t.csv --classes names.txt --exclude *.tmp --shard-size 1MB"
    cli("build", "source", "-o", "pack", "--format", fmt, "--workers", 1, *flags.split())

    decoys = {"t.csv": b"file,kind\na.bin,y\nb.bin,y\n", "names.txt": b"x\ny\n", "source/z": b"z"}
    monkeypatch.chdir(write(tmp_path / "elsewhere", decoys))
    said = cli("update", "../pack", "--workers", 1).stdout.splitlines()
    assert said[0].endswith(f"from {tmp_path}/source") and said[1].endswith(f"{tmp_path}/names.txt")
    assert "up to date at snapshot 1" in said[2]

    write(tmp_path / "source", {"t.csv": b"file,kind\na.bin,x\nb.bin,x\n"})
    assert cli_json("update", "../pack", "--dry-run")["relabelled"] == 1
    report = cli_json("update", "../pack", "--workers", 1)
    assert (report["snapshot"], report["format"], report["classes"]) == (2, fmt, ["y", "x"])
    assert stored(tmp_path / "pack") == {"a.bin": (b"a", "x"), "b.bin": (b"b", "x")}


def test_archives_patterns_and_packs_are_sources_too(tmp_path):
    pack = pack_of(tmp_path, numbers(4))
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path / "source")
    write_tar(tmp_path / "data-0.tar", {"a.bin": b"a"})
    for number, source in enumerate([archive, tmp_path / "data-{0..0}.tar", pack]):
        packer.build(source, out=tmp_path / f"from-{number}", workers=1)
        assert not cli_json("update", tmp_path / f"from-{number}", "--workers", 1)["committed"]


@pytest.mark.slow
def test_a_bucket_is_reached_through_the_environment(tmp_path, s3, cache):
    source = s3.publish(pack_of(tmp_path, numbers(4)))
    packer.build(source, out=f"{source}-again", workers=1)
    assert f"from {source}\n" in cli("update", f"{source}-again", "--workers", 1).stdout


def test_only_a_flag_raises_the_version(tmp_path, fmt):
    pack = pack_of(tmp_path, images(4), fmt, format_version=1)
    write(tmp_path / "source", images(6))
    rebuild(tmp_path, fmt)
    write(tmp_path / "source", images(8))
    assert not cli_json("update", pack, "--workers", 1)["warnings"]
    cli("update", pack, "--upgrade", "--dry-run")
    assert version(pack) == 1

    assert "will stop" in cli("update", pack, "--upgrade", "--workers", 1).stderr
    assert version(pack) == 2 and stored(pack) == labelled(images(8))
    again = cli_json("update", pack, "--upgrade", "--workers", 1)
    assert not again["committed"] and not again["warnings"]
    with pytest.raises(packer.PackerError, match="version 2 already, and --format-version 1"):
        rebuild(tmp_path, fmt, format_version=1)


@pytest.mark.parametrize("value", [0, 3, "1", True])
def test_an_unknown_version_is_refused(value):
    with pytest.raises(UsageError, match="--format-version must be 1 or 2"):
        packer.build("source", format_version=value)


def test_packs_that_it_cannot_build_again(tmp_path):
    pack = pack_of(tmp_path, numbers(4))
    packer.build([(b"a", 0), (b"b", 1)], out=tmp_path / "objects", workers=1)
    frame = pandas.DataFrame({"file": list(numbers(4)), "label": list("abab")})
    packer.build(tmp_path / "source", out=tmp_path / "frame", labels=frame, workers=1)
    (tmp_path / "tars").mkdir()
    write_tar(tmp_path / "tars/data-0.tar", {"a.bin": b"a"})
    cli("index", tmp_path / "tars", "--workers", 1)
    cli("copy", pack, tmp_path / "copy")
    assert "is a copy" in cli("update", tmp_path / "copy", "--workers", 1).stdout

    shutil.rmtree(tmp_path / "source")
    for name, words in {
        "objects": "from a Python object",
        "frame": "from a DataFrame",
        "tars": "Run `packer index` again",
        "copy": "update the original",
        "pack": "source, which is no file or folder here",
        "nothing": "does not exist",
    }.items():
        assert words in cli("update", tmp_path / name, code=1).stderr


def test_a_pack_chooses_no_server_login_or_setting(tmp_path, web):
    pack = pack_of(tmp_path, numbers(4))
    source, url = str(tmp_path / "source"), web.publish(tmp_path)
    host = url.split("/")[2]
    os.mkfifo(tmp_path / "pipe")
    places = [
        f"{url}/pack",
        f"http://user:hunter2@{host}/t.csv",
        f"simplecache::{url}/pack",
        f"zip://a::file://{tmp_path}/a.zip",
        f"ftp://{host}/a",
        f"s3://{host}/a",
        str(tmp_path / "pipe"),
        "/a\0b",
        "/a\ud800",
    ]
    forgeries = [{"source": place} for place in [*places, "source", "", "pipe:true", "~/a"]]
    for place in places:
        forgeries += [{"options": {"labels": [f"val={place}"]}}, {"options": {"classes": place}}]
        forgeries += [{"options": {"corrections": place}}]
    settings = [
        {"storage_options": {"endpoint_url": url}},
        {"engine": "ray"},
        {"out": str(tmp_path / "other")},
        {"accept": True},
        {"derive": {"a": "os:abort"}},
        {"\x1b[2J": 1},
        {"format": "os"},
        {"labels": "t.csv"},
        {"labels": [1]},
        {"max_side": "8"},
        {"max_side": -1},
        {"max_pixels": None},
        {"shard_size": 0},
        {"tiled": 1},
        {"encoding": "base64"},
        {"kind": ["bin"]},
        {"field": ["="]},
        {"split": ["val=2"]},
        {"label_pattern": "("},
    ]
    for forgery in forgeries + [{"options": options} for options in settings]:
        forge(pack, **{"source": source, "options": {}, **forgery})
        before = pack_files(pack)
        result = cli("update", pack, code=1)
        assert result.stderr.startswith("Error: ") and not result.stdout, forgery
        assert "hunter2" not in result.output and "\x1b" not in result.output
        assert pack_files(pack) == before
    assert not web.requests
