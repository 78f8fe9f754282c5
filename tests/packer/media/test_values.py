"""Decoding by field, extents, and limits."""

import io
import sys
import zipfile

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import packer
import readers
from packer import BadSample, DamagedPack, PackerError
from packer.pack import index
from packer.pack.history import History
from packer.pack.reading.shards import ShardReader
from packer.storage import open_store
from tests.conftest import unpacked
from tests.support.helpers import FORMATS, cli, corrupt, images, pack_of, picture, rebuild, write
from tests.support.samples import by_path, skipped


def tone(frames=8000, rate=8000, format="WAV", channels=1):
    wave, out = 0.5 * np.sin(np.arange(frames) * 2 * np.pi * 440 / rate), io.BytesIO()
    soundfile.write(out, np.stack([wave] * channels, axis=1), rate, format=format)
    return out.getvalue()


def saved(save, *arrays, **named):
    out = io.BytesIO()
    save(out, *arrays, **named)
    return out.getvalue()


def extents(pack):
    """Each field's length and rate, by path."""
    content = History(open_store(pack)).head.content
    shards = ShardReader(open_store(pack), content.shards, len(content.fields))
    (rows,) = shards.scan()
    found = zip(shards.paths(rows), index.columns(rows.table, index.EXTENT).tolist())
    return {p.decode(): [divmod(e, 2**index.LENGTH_BITS)[::-1] for e in its] for p, its in found}


@pytest.mark.parametrize("check", ["decode", "none"])
def test_each_kind_is_decoded_and_measured(tmp_path, fmt, check):
    array = np.asfortranarray(np.arange(15, dtype=">f4").reshape(5, 3))
    files = {"a.wav": tone(900, channels=2), "a.npy": saved(np.save, array), "a.xyz": b"\0raw"}
    files |= {"a.txt": "\ufeffné\r\n".encode(), "a.json": b'{"n": [1]}'}
    pack = pack_of(tmp_path, files, fmt, check=check)
    ((audio, numbers, text, parsed, other),) = readers.open_dataset(pack)
    assert (audio.shape, audio.dtype) == ((900, 2), torch.float32)
    assert (numbers.tolist(), numbers.dtype) == (array.tolist(), torch.float32)
    assert (text, parsed, other) == ("né\r\n", {"n": [1]}, b"\0raw")
    assert extents(pack) == {"a.wav": [(900, 8000), (5, 0), (4, 0), (0, 0), (0, 0)]}
    assert by_path(pack, decode={"text": "bytes"})["a.wav"]["text"] == files["a.txt"]


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG", "MP3"])
def test_audio_formats_and_their_cut_files(tmp_path, format):
    data = tone(40_000, format=format)
    write(tmp_path / "source", {f"a.{format}": data, f"cut.{format}": data[: len(data) * 3 // 4]})
    assert list(skipped(rebuild(tmp_path))) == [f"cut.{format}"]
    ((audio,),) = readers.open_dataset(tmp_path / "pack")
    assert audio.shape == (40_000,)
    assert torch.fft.rfft(audio).abs().argmax() == 440 * 5


def test_mixed_rates_are_an_error_unless_resampled(tmp_path, fmt):
    write(tmp_path / "source", {"a.wav": tone(), "b.wav": tone(16000, 16000)})
    assert "8000, 16000 Hz" in rebuild(tmp_path, fmt).warnings[0]
    with pytest.raises(PackerError, match="sample_rate=16000"):
        readers.open_dataset(tmp_path / "pack")
    assert len(by_path(tmp_path / "pack", decode="bytes")) == 2
    ((batch,),) = readers.Loader(readers.open_dataset(tmp_path / "pack", sample_rate=4000), 2)
    assert batch.shape == (2, 4000)
    assert torch.fft.rfft(batch).abs().argmax(dim=1).tolist() == [440, 440]


def test_audio_without_its_library_names_the_extra(tmp_path, monkeypatch):
    write(tmp_path / "source", {"a.wav": tone()})
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(PackerError, match=r"packer\[audio\]"):
        rebuild(tmp_path)


@pytest.mark.parametrize("format", FORMATS)
def test_pickles_and_cut_arrays_are_never_loaded(tmp_path, format):
    objects = np.array([{}, None])
    files = {"good.npz": saved(np.savez_compressed, x=np.ones(7), names=np.array(["a"]))}
    bad = {"a.npy": saved(np.save, objects), "b.npz": saved(np.savez, x=objects)}
    bad |= {"c.npy": saved(np.save, np.ones(99))[:-8], "d.npy": b"", "e.npz": b"PK"}
    write(tmp_path / "source", files | bad)
    reasons = skipped(rebuild(tmp_path, format))
    assert (reasons.keys(), "pickled" in reasons["b.npz"]) == (bad.keys(), True)
    ((found,),) = readers.open_dataset(tmp_path / "pack")
    assert (found["x"].tolist(), found["names"].tolist()) == ([1] * 7, ["a"])
    assert extents(tmp_path / "pack") == {"good.npz": [(7, 0)]}
    rebuild(tmp_path, format, check="none", reconfigure=True, include="a.npy")
    with pytest.raises(BadSample, match=r"a\.npy.*pickled"):
        by_path(tmp_path / "pack")


def test_text_in_other_encodings(tmp_path):
    files = {f"{e}.txt": "café".encode(e) for e in ("utf-8", "utf-16", "utf-16-be", "cp1252")}
    write(tmp_path / "source", files)
    (warning,) = rebuild(tmp_path).warnings
    assert "1 suspect file" in warning
    assert {sample["text"] for sample in by_path(tmp_path / "pack").values()} == {"café"}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"])
def test_image_formats(tmp_path, format):
    data = picture(0, format=format)
    ((pixels,),) = readers.open_dataset(pack_of(tmp_path, {f"a.{format}": data}))
    assert np.array_equal(pixels.permute(1, 2, 0), Image.open(io.BytesIO(data)).convert("RGB"))


def test_depth_alpha_and_palettes_follow_one_rule(tmp_path):
    ramp = np.arange(0, 65536, 4096, np.uint16).reshape(4, 4)
    rgba = np.arange(64, dtype=np.uint8).reshape(4, 4, 4)
    palette = Image.fromarray(rgba[..., :3]).quantize(4)
    pictures = {"deep": Image.fromarray(ramp), "alpha": Image.fromarray(rgba), "palette": palette}
    pack = pack_of(tmp_path, {f"{n}.png": saved(p.save, "PNG") for n, p in pictures.items()})
    rgb = {
        "deep": np.dstack([ramp >> 8] * 3),
        "alpha": rgba[..., :3],
        "palette": palette.convert("RGB"),
    }
    for mode, expected in (("RGB", rgb), ("unchanged", pictures)):
        tensors, pils = (by_path(pack, mode=mode, decode=how) for how in ("tensor", "pil"))
        for name, pixels in expected.items():
            assert np.array_equal(pils[f"{name}.png"]["image"], pixels)
            assert np.array_equal(
                tensors[f"{name}.png"]["image"].permute(1, 2, 0).squeeze(), pixels
            )


def test_masks_of_every_depth(tmp_path):
    ids = np.arange(12).reshape(3, 4)
    arrays = {"bits": ids % 2 == 1, "deep": (ids * 5000).astype("u2")}
    files = {f"m/{n}.png": saved(Image.fromarray(a).save, "PNG") for n, a in arrays.items()}
    samples = by_path(pack_of(tmp_path, files, field="mask=m"))
    assert samples["m/bits.png"]["mask"].tolist() == (ids % 2).tolist()
    assert samples["m/deep.png"]["mask"].tolist() == (ids * 5000).tolist()


def test_an_image_and_its_mask_turn_alike(tmp_path, exif_photos):
    photos = {i: (exif_photos / f"Landscape_{i}.jpg").read_bytes() for i in (1, 6)}
    files = {f"{folder}/{i}.jpg": data for folder in "im" for i, data in photos.items()}
    pack = pack_of(tmp_path, files, field=["image=i", "mask=m"])
    for image, mask in readers.open_dataset(pack):
        assert image.shape[1] < image.shape[2]
        assert torch.equal(image, mask)


def test_fields_that_were_not_asked_for_are_not_read(tmp_path, fmt):
    pack = pack_of(tmp_path, {"a.jpg": picture(0), "a.txt": b"words"}, fmt)
    corrupt(pack, picture(0))
    assert list(readers.open_dataset(pack, fields=["text"])) == [("words",)]
    with pytest.raises(DamagedPack):
        by_path(pack)


def test_spoken_digits(tmp_path, tmp_path_factory):
    digits = unpacked(tmp_path_factory, "digits.tar.gz")
    names = sorted(path.name for path in digits.glob("*.wav"))
    rows = "".join(f"{name},{name[0]},{name.split('_')[1]}\n" for name in names)
    write(tmp_path, {"t.csv": f"file,digit,speaker\n{rows}".encode()})
    options = {"labels": tmp_path / "t.csv", "split": "val=0.3", "split_by": "speaker"}
    report = packer.build(digits, out=tmp_path / "pack", workers=1, **options)
    assert (report.samples, len(report.classes), report.splits["val"] % 500) == (3000, 10, 0)
    found = extents(tmp_path / "pack")
    for path, sample in list(by_path(tmp_path / "pack", split="val").items())[:50]:
        assert np.array_equal(sample["audio"], soundfile.read(digits / path, dtype="float32")[0])
        assert (found[path], sample["label"]) == ([(len(sample["audio"]), 8000)], int(path[0]))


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
