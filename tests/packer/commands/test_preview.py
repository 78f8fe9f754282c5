"""`packer preview` and `packer diff --html`. Pages are opened in a real browser."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image

import packer
from tests.packer.commands.test_info import FLAWED
from tests.support.helpers import (
    cli,
    cli_json,
    corrupt,
    images,
    pack_of,
    picture,
    python,
    rebuild,
    write,
    zipped,
)

HOSTILE = '<img src=x onerror="document.title=1"><b>&amp;{{7*7}}'
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def look(browser, tmp_path):
    """Opens a pack's page, without its security policy, so that escaping alone must hold."""
    context = browser.new_context(bypass_csp=True, offline=True)

    def opened(pack, *options, code=0, command="preview -o"):
        name, flag = command.split()
        result = cli_json(name, pack, flag, tmp_path / "page.html", *options, code=code)
        page, asked = context.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        assert [url for url in asked if not url.startswith("data:")] == [page.url]
        assert page.evaluate("[...document.images].every(i => i.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator("script, [onerror]").count() == 0
        warnings = [text for text in texts(page, "#warnings li") if not text.startswith("Held")]
        assert warnings == result["warnings"]
        return page

    yield opened
    context.close()


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def pixels(page, selector):
    addresses = page.locator(selector).evaluate_all("all => all.map(image => image.src)")
    return [
        np.array(Image.open(io.BytesIO(base64.b64decode(a.split(",")[1]))).convert("RGB"), int)
        for a in addresses
    ]


def saved(array, format, **options):
    out = io.BytesIO()
    if format == "NPY":
        np.save(out, array)
    elif format == "WAV":
        soundfile.write(out, array, options["rate"], format="WAV")
    else:
        Image.fromarray(array).save(out, format, **options)
    return out.getvalue()


def table(rows):
    return "\n".join(map(json.dumps, rows)).encode()


@pytest.mark.slow
def test_the_page_shows_what_is_in_the_pack(tmp_path, fmt, look):
    pack = pack_of(tmp_path, FLAWED, fmt)
    page = look(pack, "--per-class", 4)
    assert texts(page, "#warnings li") == cli_json("info", pack)["warnings"]
    assert " ".join(texts(page, "#classes tbody td")).split() == [
        *("0", "cat", "31", "2", "33"),
        *("1", "dog", "2", "0", "2"),
        *("2", "fox", "0", "1", "1"),
    ]
    assert texts(page, "#samples h3") == ["cat 33", "dog 2", "fox 1"]
    assert texts(page, "#samples .group:first-child .split") == ["train"] * 2 + ["val"] * 2
    for path, shown in zip(
        texts(page, "#samples .path"), pixels(page, "#samples img"), strict=True
    ):
        assert np.array_equal(shown, Image.open(io.BytesIO(FLAWED[path])))
    assert texts(page, "#duplicates h3") == [
        "3 copies across splits",
        "2 copies with different labels",
        "2 copies",
    ]
    assert texts(page, "#skipped td")[0] == "train/dog/broken.jpg"
    assert texts(page, "#skipped td")[1] == cli_json("info", pack)["skipped"][0]["reason"]
    assert "16 x 16 (36)" in texts(page, "#sizes")[0]


@pytest.mark.slow
def test_names_and_captions_stay_text(tmp_path, fmt, look):
    caption = f"</div></figure><script>document.title=1</script>{HOSTILE}"
    files = {f"{HOSTILE}.jpg": picture(1), f"{HOSTILE}.txt": caption.encode()}
    files |= {f"{HOSTILE}2.jpg": picture(1), f"{HOSTILE}3.jpg": b""}
    rows = [{"file": p, "label": HOSTILE, "note": "</body>"} for p in files if p.endswith("jpg")]
    write(tmp_path, {"labels.jsonl": table(rows)})
    write(tmp_path / "source", files)
    packer.build(tmp_path / "source", fmt, tmp_path / HOSTILE, labels=tmp_path / "labels.jsonl")
    page = look(tmp_path / HOSTILE)
    assert page.title().endswith(f"{HOSTILE}: preview")
    assert caption in texts(page, "#samples .box")
    assert f"{HOSTILE}.jpg" in texts(page, "#samples .path")
    assert texts(page, "#samples h3") == [f"{HOSTILE} 2"]
    assert f"{HOSTILE}3.jpg" in texts(page, "#skipped td")
    assert "note: </body>" in texts(page, "#samples .dim")


@pytest.mark.slow
def test_names_that_cannot_be_shown_are_spelled_out(tmp_path, look):
    page = look(pack_of(tmp_path, {"c\x1b/\udce9\u202e.jpg": picture(1)}))
    assert texts(page, "#samples .path") == ["c\\x1b/\\xe9\\u202e.jpg"]
    assert "\x1b" not in cli("info", tmp_path / "pack").output


@pytest.mark.slow
def test_every_kind_of_field_is_shown(tmp_path, fmt, look):
    mask, wave = np.zeros((40, 60), np.uint8), np.sin(np.arange(8000) / 3) / 2
    mask[:, 30:] = 1
    files = {
        "image/1.png": saved(np.full((300, 400), 0x8000, np.uint16), "PNG"),
        "mask/1.png": saved(mask, "PNG"),
        "audio/1.wav": saved(wave, "WAV", rate=8000),
        "array/1.npy": saved(np.array([[1, np.nan], [np.inf, 2], [0, 5]]), "NPY"),
        "text/1.txt": "héllo".encode("utf-16"),
        "json/1.json": b'{"a": "\\ud800"}',
        "file/1.bin": b"\x00\xff",
        "image/2.png": picture(1, format="PNG"),
        "audio/2.wav": saved(np.stack([wave, wave], 1), "WAV", rate=16000),
        "array/2.npy": saved(np.ones((3, 20, 30)), "NPY"),
    }
    fields = {path.split("/")[0]: path.split("/")[0] for path in files}
    page = look(pack_of(tmp_path, files, fmt, field=fields))
    first = "#samples figure:has-text('image/1.png')"
    assert abs(pixels(page, f"{first} [title=image] img")[0] - 128).max() < 3
    (colours,) = pixels(page, f"{first} [title=mask] img")
    assert colours[0, 0].sum() == 0 and colours[0, -1].sum() > 200
    notes = ["400 x 300", "ids 0 1", "1.00 s, 8,000 Hz", "float64 [3, 2]", "2 B"]
    assert sorted(texts(page, f"{first} small")) == sorted(notes)
    assert sorted(texts(page, f"{first} .box")) == ["00 ff", "héllo", '{"a": "\\ud800"}']
    assert page.locator(f"{first} [title=array] polyline").count() == 2
    duration = "a => new Promise(r => { a.onloadedmetadata = () => r(a.duration); a.load() })"
    assert page.locator(f"{first} audio").evaluate(duration) == pytest.approx(1, abs=0.2)
    assert "mask: missing" in texts(page, "#samples .box")
    warnings = " ".join(texts(page, "#warnings li"))
    assert "mask is missing from 1 sample" in warnings and "8000, 16000 Hz" in warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "labels", "headings", "shown"),
    [
        ("index", [3, 3, 1, 1], ["1 2", "3 2"], []),
        ("multi", [["a"], ["a", "b"], ["b"], []], ["a 2", "b 2", "no class 1"], ["a, b", "a"]),
        ("float", [0.5, 0.5, -2.0, 5.0], ["all samples 4"], ["-2.0", "5.0"]),
        ("float", [[1, 2], [1, 2], [3, 4], [3, 8]], ["all samples 4"], ["3.0, 8.0"]),
    ],
)
def test_every_type_of_label_is_shown(tmp_path, look, kind, labels, headings, shown):
    rows = [{"file": f"{i}.jpg", "label": label} for i, label in enumerate(labels)]
    files = {f"{i}.jpg": picture(i // 2) for i in range(4)} | {"l.jsonl": table(rows)}
    pack = pack_of(tmp_path, files, labels="l.jsonl", label_type=kind)
    page, info = look(pack), cli_json("info", pack)
    assert texts(page, "#samples h3") == headings
    assert set(shown) <= set(texts(page, "#samples .label"))
    conflicts = (labels[0] != labels[1]) + (labels[2] != labels[3])
    assert (info["label_type"], info["duplicates"]["with_different_labels"]) == (kind, conflicts)
    if kind == "float":
        columns = np.reshape(labels, (4, -1)).T
        assert info["targets"][""] == [
            {"min": c.min(), "mean": c.mean(), "max": c.max()} for c in columns
        ]
        assert page.locator("#targets .bars").count() == len(columns)
        assert f"mean {columns[0].mean():g}" in cli("info", pack).stdout
    else:
        assert sum(info["class_counts"][""].values()) == 4


def test_photos_are_shown_upright(tmp_path, look):
    upright, exif = np.zeros((300, 200, 3), np.uint8), Image.Exif()
    upright[:100], exif[0x0112] = 255, 6
    page = look(pack_of(tmp_path, {"1.jpg": saved(np.rot90(upright), "JPEG", exif=exif)}))
    (shown,) = pixels(page, "#samples img")
    assert shown.shape == (112, 75, 3) and shown[:30].min() > 240 and shown[50:].max() < 15
    assert "200 x 300 (1)" in texts(page, "#sizes")[0]


def test_damage_is_shown_and_fails_the_command(tmp_path, fmt, look):
    files = images(4) | {"cat/unchecked.jpg": b"nothing"}
    pack = pack_of(tmp_path, files, fmt, check="none")
    corrupt(pack, files["dog/1.jpg"])
    page = look(pack, code=1)
    assert "wrong bytes for dog/1.jpg" in texts(page, "#warnings li")[0]
    assert texts(page, "#samples .bad") == ["image: not an image", "image: damaged in its shard"]


def test_the_page_stops_growing(tmp_path, monkeypatch):
    from packer.pack.reading.shards import ShardReader

    samples = ((b"%d" % (i // 2), i % 1500) for i in range(12_000))
    packer.build(samples, out=tmp_path / "pack", workers=1)
    read, sizes = ShardReader.read, []
    monkeypatch.setattr(ShardReader, "read", lambda *a: sizes.append(len(a[1])) or read(*a))
    monkeypatch.chdir(tmp_path)
    result = cli_json("preview", "pack")
    assert (result["file"], result["shown"]) == ("pack-preview.html", 1000)
    assert sum(sizes) < 1100 and (tmp_path / result["file"]).stat().st_size < 700_000
    assert cli_json("preview", "pack", "--class", "1499", "--per-class", 50)["shown"] == 8
    assert "... 1,480 more" in cli("info", "pack").stdout


def test_an_old_snapshot_does_not_claim_that_nothing_was_skipped(tmp_path, look):
    pack = pack_of(tmp_path, images(2) | {"cat/bad.jpg": b""})
    write(tmp_path / "source", images(2, start=2))
    rebuild(tmp_path)
    page = look(pack, "--snapshot", 1)
    assert page.locator("#samples figure").count() == 2
    assert "only for the latest" in texts(page, "#skipped")[0]


def test_preview_refuses_bad_arguments(tmp_path):
    pack, page = pack_of(tmp_path, images(2)), tmp_path / "page.html"
    assert "It has cat" in cli("preview", pack, "-o", page, "--class", "cats", code=2).stderr
    assert "is a folder" in cli("preview", pack, "-o", tmp_path, code=2).stderr
    assert "not a page" in cli("preview", pack, "-o", pack / "shard-000000.tar", code=2).stderr
    under_a_file = tmp_path / "source/cat/0.jpg/page.html"
    assert "Cannot write" in cli("preview", pack, "-o", under_a_file, code=1).stderr
    assert "not a pack" in cli("preview", tmp_path / "source", "-o", page, code=1).stderr
    assert not page.exists()


def test_preview_does_not_import_torch(tmp_path):
    pack = pack_of(tmp_path, images(2))
    imports = python("-X", "importtime", "-m", "packer", "preview", pack, cwd=tmp_path).stderr
    assert " jinja2\n" in imports and " torch\n" not in imports


@pytest.mark.slow
def test_the_page_of_a_held_build_with_hostile_names(tmp_path, fmt, look):
    odd = f"{HOSTILE}\u202e\udcff"
    shown = f"{HOSTILE}\\u202e\\xff"
    files = {f"cat/{i}.jpg": picture(i) for i in range(5)} | {f"{odd}/{odd}.jpg": picture(5)}
    pack, source = pack_of(tmp_path, files, fmt, max_change="relabelled=0"), tmp_path / "source"
    (source / "cat/0.jpg").rename(source / f"{odd}/0.jpg")
    (source / "cat/1.jpg").rename(source / f"cat/{'n' * 240}.jpg")
    (source / "cat/2.jpg").unlink()
    write(source, {f"{odd}/{odd}.jpg": picture(6), f"new{odd}/7.jpg": picture(7)})
    cli("update", pack, "--workers", 1, code=4)

    page = look(pack, command="diff --html")
    assert page.title().endswith(": changes")
    assert texts(page, "#summary") == ["From snapshot 1 to the held-back build: 6 → 6 samples"]
    assert texts(page, "#warnings li") == ["Held back for relabelled: 1, and the limit is 0"]
    assert texts(page, "#classes tbody td") == [
        *("cat", "5", "3", "-2", shown, "1", "2", "+1", f"new{shown}", "0", "1", "+1")
    ]
    assert texts(page, "#label-changes tbody td") == ["cat", shown, "1"]
    assert texts(page, "#relabelled ins") == [shown]
    assert texts(page, "#deleted .path") == ["cat/2.jpg"]
    assert texts(page, "#added .path") == [f"new{shown}/7.jpg"]
    assert texts(page, "#moved div.dim") == ["was at: cat/1.jpg"]
    before, after = page.locator("#edited img").evaluate_all("all => all.map(i => i.src)")
    assert before != after and page.locator("img").count() == 6


@pytest.mark.slow
def test_the_page_of_a_large_change_is_small(tmp_path, look):
    def build(shift):
        rows = (f"{i}.txt,{(i + shift) % 1200},{shift}" for i in range(2400))
        write(tmp_path, {"t.csv": "\n".join([f"file,label,{HOSTILE[:20]}", *rows]).encode()})
        options = {"labels": tmp_path / "t.csv", "label_type": "class", "label_column": "label"}
        packer.build(source, out=tmp_path / "pack", workers=1, **options)

    source = zipped(tmp_path / "a.zip", {f"{i}.txt": b"%d" % i for i in range(2400)})
    build(0)
    build(1)
    page = look(tmp_path / "pack", command="diff --html")
    assert texts(page, "h2") == ["Classes", "Relabelled 2,400"]
    assert (page.locator("figure").count(), page.locator("#classes tbody tr").count()) == (
        200,
        1000,
    )
    assert (tmp_path / "page.html").stat().st_size < 400_000
    said = cli("diff", tmp_path / "pack", "--html", tmp_path / "t.csv", code=2).stderr
    assert "exists and is not a page" in said
