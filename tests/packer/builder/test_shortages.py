"""A shortage, or a source that goes away, is never a verdict on the data."""

import errno
import io
import json
import mmap
import os
import resource
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageFile

import packer
from packer.commands import verify
from packer.pack.history import History
from packer.sources.folder import Folder
from tests.support.helpers import (
    cli,
    images,
    labelled,
    numbers,
    pack_of,
    picture,
    python,
    rebuild,
    stored,
    write,
)

pytestmark = pytest.mark.every_format


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def npz():
    np.savez(out := io.BytesIO(), x=np.arange(5))
    return out.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "owner", "method", "options"),
    [
        ("a/0.png", picture(0, format="PNG"), ImageFile.ImageFile, "load", {}),
        ("a/0.jpg", picture(0), Image.Image, "getexif", {"max_side": 99}),
        ("a/0.jpg", picture(0), Image.Image, "save", {"max_side": 8}),
        ("a/0.npz", npz(), zipfile.ZipFile, "open", {}),
        ("a/0.bin", b"0", os, "read", {}),
    ],
    ids=["decoding", "orientation", "encoding", "array", "reading"],
)
def test_a_file_that_met_a_shortage_is_packed_next_time(
    tmp_path, fmt, monkeypatch, name, data, owner, method, options
):
    write(tmp_path / "source", {name: data})
    with monkeypatch.context() as patch, pytest.raises(packer.PackerError, match="ut of memory"):
        patch.setattr(owner, method, failing(OSError(errno.ENOMEM, "no memory")))
        rebuild(tmp_path, fmt, **options)
    report = rebuild(tmp_path, fmt, **options)
    assert (report.samples, report.skipped) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["png", "webp"])
@pytest.mark.exhaustive
def test_a_large_image_under_a_real_cap_on_memory(tmp_path, extension):
    source = write(tmp_path / "source", images(3))
    Image.new("L", (9000, 9000)).convert("RGB").save(
        source / f"cat/big.{extension}", compress_level=1, method=0
    )
    build = "-m", "packer", "build", source, "-o", tmp_path / "pack", "--workers", 1, "--json"

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (350 << 20, 350 << 20))

    capped = python(*build, code=None, preexec_fn=cap)
    assert "ulimit -v" in capped.stderr or json.loads(capped.stdout)["skipped"]
    assert json.loads(python(*build).stdout)["samples"] == 4


def test_a_folder_that_cannot_be_listed_for_a_shortage_is_not_skipped(tmp_path, fmt, monkeypatch):
    write(tmp_path / "source", numbers(9))
    listdir, fail = os.listdir, failing(OSError(errno.EMFILE, "too many"))
    monkeypatch.setattr(os, "listdir", lambda p: fail() if p[-3:] == b"c1/" else listdir(p))
    with pytest.raises(packer.PackerError, match=r"c1/: out of file descriptors"):
        rebuild(tmp_path, fmt)


def test_verify_notes_no_damage_for_a_shortage(tmp_path, fmt, monkeypatch):
    pack = pack_of(tmp_path, numbers(9), fmt)
    monkeypatch.setattr(verify.checks, "_check_content", failing(OSError(errno.EMFILE, "too many")))
    assert "ulimit -n" in cli("verify", pack, "--workers", 1, code=1).stderr
    assert rebuild(tmp_path, fmt).shards_repaired == 0


def test_a_source_that_goes_while_it_is_read_again_loses_no_sample(tmp_path, fmt, monkeypatch):
    files, source, away = images(20), tmp_path / "source", tmp_path / "away"
    pack, read, paths = pack_of(tmp_path, files, fmt), Folder.read, []

    def read_until_unmounted(self, path, *rest):
        paths.append(path)
        if len(paths) == 16:
            source.rename(away)
        return read(self, path, *rest)

    monkeypatch.setattr(Folder, "read", read_until_unmounted)
    with pytest.raises(packer.PackerError, match="would lose the samples"):
        rebuild(tmp_path, fmt, max_side=8, reconfigure=True)
    assert stored(pack) == labelled(files)
    away.rename(source)
    assert rebuild(tmp_path, fmt, max_side=8, reconfigure=True).samples == 20


def test_another_source_may_not_shrink_the_pack_either(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(30), fmt)
    restored = write(tmp_path / "restored", numbers(3))
    with pytest.raises(packer.PackerError, match=r"restored gives 3 samples.*--allow-shrink"):
        packer.build(restored, fmt, pack, reconfigure=True)
    assert packer.build(restored, fmt, pack, reconfigure=True, allow_shrink=True).samples == 3


@pytest.mark.skipif(not shutil.which("jpegtran"), reason="needs jpegtran")
def test_a_starved_jpegtran_marks_no_file_bad(tmp_path, fmt, monkeypatch):
    write(tmp_path / "source", images(2))
    with monkeypatch.context() as patch, pytest.raises(packer.PackerError, match="less busy"):
        patch.setattr(subprocess, "run", failing(subprocess.TimeoutExpired("jpegtran", 1)))
        rebuild(tmp_path, fmt, tiled=True)
    assert rebuild(tmp_path, fmt, tiled=True).samples == 2


def test_a_codec_that_found_no_memory_to_load_is_a_shortage(tmp_path, fmt, monkeypatch):
    pack = pack_of(tmp_path, numbers(3), fmt)
    monkeypatch.setattr(History, "__init__", failing(LookupError("unknown encoding: EUC-KR")))
    with pytest.raises(LookupError):
        cli("log", pack)
    monkeypatch.setattr(mmap, "mmap", failing(OSError(errno.ENOMEM, "no memory")))
    assert "Out of memory" in cli("log", pack, code=1).stderr
