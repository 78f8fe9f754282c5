"""The limits on what a file may decode to, and the flags that raise them."""

import zipfile

import numpy as np
import pytest
import soundfile
from PIL import Image

from packer import PackerError
from tests.packer.media.test_values import saved
from tests.support.helpers import cli, images, pack_of, picture, rebuild, write
from tests.support.samples import by_path, skipped


@pytest.mark.parametrize(
    ("name", "data", "option", "low"),
    [
        ("big.jpg", picture(0, (64, 64)), "max_pixels", 4095),
        ("big.png", picture(0, (64, 64), "PNG"), "max_pixels", 4095),
        ("big.jpg", picture(0, (64, 64)), "max_file_size", 2000),
    ],
    ids=["jpeg", "png", "size"],
)
def test_raising_a_limit_lets_a_skipped_file_in(tmp_path, name, data, option, low):
    write(tmp_path / "source", images(2) | {f"cat/{name}": data})
    flag = "--" + option.replace("_", "-")
    assert flag in skipped(rebuild(tmp_path, **{option: low}))[f"cat/{name}"]
    report = rebuild(tmp_path, **{option: 4096})
    assert (report.added, report.files_read) == (1, 1)
    with pytest.raises(PackerError, match=flag):
        rebuild(tmp_path, **{option: low})


def test_a_thin_jpeg_at_the_pixel_limit_is_taken(tmp_path):
    assert len(by_path(pack_of(tmp_path, {"a.jpg": picture(0, (1, 600))}, max_pixels=600))) == 1


def test_readers_follow_a_raised_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("packer.media.image.decode.MAX_PIXELS", 1000)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    pack = pack_of(tmp_path, {"a.png": picture(0, (64, 64), "PNG")}, max_pixels=4096)
    Image.MAX_IMAGE_PIXELS = 500
    assert by_path(pack)["a.png"]["image"].shape == (3, 64, 64)


def test_small_files_that_decode_to_too_much_are_refused(tmp_path):
    huge = bytearray(picture(0))
    at = huge.index(b"\xff\xc0") + 5
    huge[at : at + 4] = b"\xea\x60\xea\x60"  # 60,000 pixels a side
    files = {"a.jpg": bytes(huge), "b.npz": saved(np.savez_compressed, x=np.zeros(10**5))}
    files["c.flac"] = saved(soundfile.write, np.zeros(10**5), 8000, format="FLAC")
    for name, data in files.items():
        source = write(tmp_path / name, {name: data})
        run = cli("build", source, "-o", tmp_path / "p", "--max-file-size", "100kB", code=1)
        assert ("--max-pixels" if name == "a.jpg" else "--max-file-size") in run.stderr


def test_table_and_archive_limits_name_their_flags(tmp_path, monkeypatch):
    source = write(tmp_path / "source", images(2) | {"t.csv": b"file,label\n0,a\n1,b\n"})
    arguments = "--labels", "t.csv", "--max-table-size", 10
    assert (
        "--max-table-size" in cli("build", source, "-o", tmp_path / "p", *arguments, code=1).stderr
    )
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as out:
        out.writestr("zeros.bin", bytes(10**6))
    monkeypatch.setattr("packer.base.limits.FREE_EXPANSION", 1000)
    command = "build", tmp_path / "a.zip", "-o", tmp_path / "p"
    assert "--max-expansion" in cli(*command, code=1).stderr
    assert "samples   1" in cli(*command, "--max-expansion", 2000).stdout
