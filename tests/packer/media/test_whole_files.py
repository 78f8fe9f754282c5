"""A file that the decoder reads whole is packed, and one of which a part would be lost is named."""

import io
import struct
import sys
import tarfile
import warnings
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from PIL import Image

import packer
from packer import media
from packer.base.errors import BadSample
from packer.base.limits import Limits
from packer.media.image import decode
from tests.packer.layout.test_guesses import build
from tests.packer.media.test_values import tone
from tests.support.helpers import picture, rebuild, stored
from tests.support.samples import by_path, skipped
from tests.support.tars import link, write_tar

PILLOW_FORMATS = {
    **{"avif": "AVIF", "heic": "HEIF", "heif": "HEIF", "apng": "PNG", "mpo": "MPO", "pnm": "PPM"},
    **dict.fromkeys(("jp2", "j2k", "jpf", "jpx"), "JPEG2000"),
    **{name: name.upper() for name in ("tga", "qoi", "pcx")},
}


def saved(image, format, **options):
    out = io.BytesIO()
    image.save(out, format, **options)
    return out.getvalue()


def opus():
    out = io.BytesIO()
    soundfile.write(out, np.zeros(8000), 8000, format="OGG", subtype="OPUS")
    return out.getvalue()


@pytest.mark.parametrize("extension", media.IMAGE.joining_extensions)
def test_less_usual_images_join_the_others(tmp_path, extension):
    pytest.importorskip("pillow_heif").register_heif_opener()
    files = {
        f"{i}.{extension.upper()}": picture(i, format=PILLOW_FORMATS[extension]) for i in range(3)
    }
    assert build(tmp_path, files | {"a.jpg": picture(9)}).samples == 4
    assert {sample["image"].shape for sample in by_path(tmp_path / "pack").values()} == {
        (3, 16, 16)
    }


@pytest.mark.parametrize("extension", media.AUDIO.joining_extensions)
def test_less_usual_sounds_join_the_others(tmp_path, extension):
    data = opus() if extension == "opus" else tone(format="OGG" if extension == "oga" else "AIFF")
    report = build(
        tmp_path, {"a.wav": tone(), f"b.{extension}": data, f"cut.{extension}": data[:-300]}
    )
    assert [len(sample["audio"]) for sample in by_path(tmp_path / "pack").values()] == [8000, 8000]
    assert list(skipped(report)) == [f"cut.{extension}"]


def test_alone_they_are_bytes_until_a_flag_says_otherwise(tmp_path, fmt):
    data = opus()
    report = build(tmp_path, {"a.opus": data, "b.opus": data}, fmt=fmt)
    assert "--kind opus=audio" in [guess["flag"] for guess in report.guesses]
    assert "keeps the pack's guess" in build(tmp_path, {"c.wav": tone()}, fmt=fmt).warnings[0]
    assert by_path(tmp_path / "pack")["a.opus"]["file"] == data
    rebuild(tmp_path, fmt, kind="opus=audio", reconfigure=True)
    assert len(by_path(tmp_path / "pack")["a.opus"]["audio"]) == 8000


def test_heic_waits_for_its_extra(tmp_path, monkeypatch):
    pytest.importorskip("pillow_heif").register_heif_opener()
    files = {"a.jpg": picture(0), "b.heic": picture(1, format="HEIF")}
    with monkeypatch.context() as without_extra:
        without_extra.setitem(sys.modules, "pillow_heif", None)
        decode._register_heic_plugin.cache_clear()
        assert "`heic` extra" in skipped(build(tmp_path, files))["b.heic"]
    assert rebuild(tmp_path).added == 1


def mp3_frame(bit_rate_bits, kilobits):
    """Silence in MPEG-1 Layer III: 1,152 samples, mono, at 44.1 kHz."""
    return bytes([0xFF, 0xFB, bit_rate_bits << 4, 0xC4]).ljust(144_000 * kilobits // 44100, b"\0")


SMALL, LARGE = mp3_frame(1, 32), mp3_frame(14, 320)
TITLE = b"ID3\3\0\0\0\0\0\x0fTIT2\0\0\0\x05\0\0\0Info"


@pytest.mark.parametrize(
    ("data", "frames"),
    [
        (lambda: tone(format="OGG") + tone(4000, format="OGG"), 12000),
        (lambda: opus() * 3, 24000),
        (lambda: LARGE + SMALL * 50, 51 * 1152),
        (lambda: TITLE + SMALL + LARGE * 50, 51 * 1152),
        (lambda: TITLE + LARGE + SMALL * 50 + b"TAG".ljust(128), 51 * 1152),
        (lambda: tone(80000, format="MP3") * 2, 160000),
    ],
    ids=["ogg chain", "opus chain", "falling rate", "title", "tags", "joined mp3"],
)
def test_audio_is_decoded_to_its_end(data, frames):
    assert media.AUDIO.check(data(), Limits()).length == pytest.approx(frames, rel=0.03)


def test_a_chain_of_different_rates_is_refused():
    with pytest.raises(BadSample, match="different rates"):
        media.AUDIO.check(tone(format="OGG") + tone(rate=16000, format="OGG"), Limits())


@pytest.mark.parametrize("oddity", ["scan", "version", "stray bytes"])
def test_an_odd_header_does_not_hide_a_lost_half(oddity):
    data = bytearray(picture(0, (96, 96), quality=95))
    scan = data.index(b"\xff\xda")
    if oddity == "scan":
        data[scan + 12] = 0
    elif oddity == "version":
        data[data.index(b"JFIF") + 5] = 3
    else:
        data[scan:scan] = b"\1\2"
    decode.check(bytes(data))
    with pytest.raises(BadSample, match="cut short"):
        decode.check(bytes(data[: (scan + len(data)) // 2]) + b"\xff\xd9")


def png_of_48_bits():
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 2, 2, 16, 2, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(bytes(26))) + chunk(b"IEND")
    )


PAGES = {"save_all": True, "append_images": [Image.new("L", (8, 8), 200)]}
PARTLY_DECODED = {
    "deep.png": (png_of_48_bits(), "8 of the 16 bits"),
    "bands.tif": (saved(Image.new("RGBX", (8, 8)), "TIFF"), "3 of its 4 bands"),
    "pages.tif": (saved(Image.new("L", (8, 8)), "TIFF", **PAGES), "several pages"),
    "film.gif": (saved(Image.new("L", (8, 8)), "GIF", **PAGES), "several pages or frames"),
}


@pytest.mark.parametrize("options", [{}, {"quality": 80, "check": "none"}, {"decoded": True}])
@pytest.mark.parametrize("name", PARTLY_DECODED)
def test_a_lost_part_is_named_and_stays_in_the_stored_bytes(tmp_path, name, options):
    data, words = PARTLY_DECODED[name]
    (warning,) = build(tmp_path, {name: data}, **options).warnings
    assert name in warning and words in warning
    assert stored(tmp_path / "pack")[name][0] == data


def test_colours_under_transparency_survive_shrinking(tmp_path):
    build(
        tmp_path,
        {"a.png": saved(Image.new("RGBA", (16, 16), (200, 100, 50, 0)), "PNG")},
        max_side=8,
    )
    pixels = by_path(tmp_path / "pack", mode="unchanged")["a.png"]["image"]
    assert pixels[:, 0, 0].tolist() == [200, 100, 50, 0]


@pytest.mark.parametrize("options", [{}, {"max_side": 8}])
def test_a_mask_that_may_not_line_up_is_named(tmp_path, options):
    exif = Image.Exif()
    exif[0x0112] = 3
    images = {"fine": {}, "small": {}, "turned": {"exif": exif}}
    files = {f"i/{name}.jpg": picture(0, (24, 16), **tags) for name, tags in images.items()}
    files |= {
        f"m/{name}.png": picture(0, (6, 6) if name == "small" else (24, 16), "PNG")
        for name in images
    }
    (warning,) = build(tmp_path, files, field=["image=i", "mask=m"], **options).warnings
    assert "m/small.png: this mask is 6 x 6" in warning
    assert "m/turned.png: its image is turned" in warning
    assert "fine" not in warning


def test_threads_leave_the_warning_filters_alone():
    data, before, interval = (
        picture(0, (99, 99), "PNG"),
        list(warnings.filters),
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(decode.to_array, [data] * 400))
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == before


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_hard_link_means_the_member_before_it(tmp_path, mode):
    members = [
        ("a/x.txt", b"first"),
        link("b/link.txt", "a/x.txt", tarfile.LNKTYPE),
        link("b/soft.txt", "../a/x.txt"),
        ("a/x.txt", b"second"),
        link("a/x.txt", "a/x.txt", tarfile.LNKTYPE),
    ]
    packer.build(write_tar(tmp_path / "set.tar", members, mode), out=tmp_path / "pack", workers=1)
    found = {path: data for path, (data, _) in stored(tmp_path / "pack").items()}
    assert found == {"a/x.txt": b"second", "b/link.txt": b"first", "b/soft.txt": b"second"}


def zip_from_windows(path, names, encoding, with_unicode_paths=False):
    """`zipfile` writes such names only as UTF-8, so placeholders are replaced afterwards."""
    placeholders = {}
    with zipfile.ZipFile(path, "w") as archive:
        for number, name in enumerate(names):
            raw = name.encode(encoding)
            info = zipfile.ZipInfo(chr(ord("A") + number) * len(raw))
            info.create_system = 0
            if with_unicode_paths:
                field = struct.pack("<BI", 1, zlib.crc32(raw)) + name.encode()
                info.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(info, b"text")
            placeholders[info.filename.encode()] = raw
    for placeholder, raw in placeholders.items():
        path.write_bytes(path.read_bytes().replace(placeholder, raw))
    return path


def test_names_in_a_zip_from_windows(tmp_path):
    classes = ["ソファ", "ソース", "犬"]
    names = [f"{name}/1.txt" for name in classes]
    plain = zip_from_windows(tmp_path / "a.zip", names, "cp932")
    report = packer.build(plain, out=tmp_path / "a", workers=1)
    assert len(report.classes) == 3
    assert "--encoding" in report.warnings[0]
    assert packer.build(plain, out=tmp_path / "b", encoding="cp932", workers=1).classes == classes
    marked = zip_from_windows(tmp_path / "c.zip", names, "cp932", with_unicode_paths=True)
    assert packer.build(marked, out=tmp_path / "c", workers=1).classes == classes
