"""A first build, and the commands that look at it."""

import os
import pty
import subprocess
import sys

import pytest

import packer
from packer.base.errors import PackerError
from packer.base.text.texts import Texts
from tests.support.helpers import (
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
)

pytestmark = pytest.mark.every_format


def test_class_folders_need_no_option(tmp_path, fmt, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = images(40)
    write("images", files)
    out = cli("build", "images", "--format", fmt).stdout
    assert stored(f"images-{fmt}") == labelled(files)
    for part in ("samples   40", "classes   2 (cat, dog)", f"open_dataset('images-{fmt}', shuffle"):
        assert part in out
    assert cli_json("unpack", f"images-{fmt}", "back")["files"] == 40
    assert tree("back") == files


def test_splits_share_one_class_map(tmp_path, fmt):
    files = {f"train/{path}": data for path, data in images(9, "abc").items()}
    files |= {f"val/{path}": data for path, data in images(4, "ac", start=9).items()}
    pack = pack_of(tmp_path, files | {"test/0.jpg": picture(20)}, fmt)
    info = cli_json("info", pack)
    assert info["splits"] == {"train": 9, "val": 4, "test": 1}
    assert info["class_counts"]["val"] == {"a": 2, "b": 0, "c": 2}
    assert stored(pack) == labelled(files) | {"test/0.jpg": (picture(20), None)}
    assert [link.stem for link in links(pack)] == ["test-000000", "train-000000", "val-000000"]
    assert [s["link"] for s in cli_json("shards", pack, "--split", "val")] == [links(pack)[2].name]


def test_flat_folder_is_unlabelled(tmp_path, fmt):
    files = {f"{i}.jpg": picture(i) for i in range(5)} | {"more/5.jpg": picture(5)}
    assert stored(pack_of(tmp_path, files, fmt)) == {p: (d, None) for p, d in files.items()}


def test_a_class_may_be_called_train(tmp_path):
    files = images(6, ["car", "plane", "train"])
    assert stored(pack_of(tmp_path, files)) == labelled(files)


def test_class_ids_follow_imagefolder(tmp_path):
    from torchvision.datasets import ImageFolder

    write(tmp_path / "source", images(15, [*map(str, range(12)), "B", "a", "é"]))
    assert rebuild(tmp_path).classes == ImageFolder(tmp_path / "source").classes


def test_any_file_type_comes_back_unchanged(tmp_path, fmt):
    files = {
        "a/empty": b"",
        "a/nul.bin": b"x\0\0",
        "a/label.cls": b"not a number",
        "b/deep/er/" + "n" * 200 + ".tar.gz": os.urandom(70_000),
        "b/odd.ext ension": b"?",
    }
    pack = pack_of(tmp_path, files, fmt)
    assert cli_json("verify", pack)["ok"]
    cli("unpack", pack, tmp_path / "back")
    assert tree(tmp_path / "back") == files


def test_equal_stems_and_dotted_names_stay_apart(tmp_path, fmt):
    names = ["cat/1.jpg", "dog/1.jpg", "cat/1.png", "cat/a.b.jpg", "cat/a_b.jpg", "v1.5/b.JPG"]
    files = {name: picture(i) for i, name in enumerate(names)}
    assert stored(pack_of(tmp_path, files, fmt)) == labelled(files)


@pytest.mark.parametrize("size", [(16, 16), (300, 300)])
@pytest.mark.thinned
@pytest.mark.long
def test_shards_are_identical_for_any_workers(tmp_path, fmt, size):
    source = write(tmp_path / "source", {f"c{i % 3}/{i}.jpg": picture(i, size) for i in range(90)})
    for shard_size in (None, "1GB"):
        packs = [tmp_path / f"{workers}-{shard_size}" for workers in (1, 2, 5)]
        for pack, workers in zip(packs, (1, 2, 5)):
            packer.build(source, fmt, pack, workers=workers, shard_size=shard_size)
            os.utime(source / "c0/0.jpg")
        first, *others = ([link.read_bytes() for link in links(pack)] for pack in packs)
        assert all(other == first for other in others)


def test_shard_size_is_a_ceiling(tmp_path, fmt):
    files = {f"a/{i}.bin": os.urandom(10_000) for i in range(300)}
    sizes = [p.stat().st_size for p in links(pack_of(tmp_path, files, fmt, shard_size="500kB"))]
    assert 450_000 < min(sizes[:-1]) <= max(sizes) < 530_000


def test_names_in_any_encoding_under_any_locale(tmp_path, fmt):
    names = [
        "猫/🐈.jpg",
        "caf\u00e9/a.jpg",
        "cafe\u0301/a.jpg",
        "x\udcff/\udcfe.jpg",
        "a/\x1b[2J\n.jpg",
    ]
    files = {name: picture(i) for i, name in enumerate(names)}
    source = write(tmp_path / "source", files | {"a/猫\udcff\x1b.jpg": b"bad"})
    plain_c = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    for out, env in (("c", plain_c), ("utf8", {"LC_ALL": "C.UTF-8"})):
        run = python(
            "-m", "packer", "build", source, "--format", fmt, "-o", tmp_path / out, env=env
        )
        assert "\\xff\\x1b.jpg: not an image" in run.stdout
        assert stored(tmp_path / out) == labelled(files)
    assert cli_json("info", tmp_path / "c")["id"] == cli_json("info", tmp_path / "utf8")["id"]
    python("-m", "packer", "unpack", tmp_path / "c", tmp_path / "back", env=plain_c)
    assert tree(tmp_path / "back") == files


BAD = {
    "cat/cut.jpg": picture(1, (64, 64))[:1500],
    "cat/cut-and-closed.jpg": picture(1, (64, 64))[:1500] + b"\xff\xd9",
    "cat/cut.png": picture(1, (64, 64), "PNG")[:1500],
    "cat/empty.jpg": b"",
    "dog/page.jpg": b"<html>404</html>",
}


def test_corrupt_images_are_skipped_and_named(tmp_path, fmt):
    source = write(tmp_path / "source", images(100) | BAD)
    out = cli("build", source, "--format", fmt, "-o", tmp_path / "pack").stdout
    assert all(path in out for path in BAD)
    assert stored(tmp_path / "pack") == labelled(images(100))
    assert {s["path"] for s in cli_json("info", tmp_path / "pack")["skipped"]} == set(BAD)


def test_strict_names_every_bad_file_and_commits_nothing(tmp_path, fmt):
    source = write(tmp_path / "source", images(20) | BAD)
    for _ in range(2):
        run = cli("build", source, "--format", fmt, "-o", tmp_path / "pack", "--strict", code=1)
        assert all(path in run.stderr for path in BAD)
    assert links(tmp_path / "pack") == []
    assert "no snapshot yet" in cli("info", tmp_path / "pack", code=1).stderr


def test_check_none_packs_corrupt_images(tmp_path):
    assert stored(pack_of(tmp_path, BAD, check="none")) == labelled(BAD)


def test_stray_bytes_in_a_jpeg_are_only_suspect(tmp_path):
    write(tmp_path / "source", {"a/odd.jpg": picture(0)[:-2] + b"stray bytes " * 9 + b"\xff\xd9"})
    report = rebuild(tmp_path)
    assert report.samples == 1
    assert "a/odd.jpg" in report.warnings[0]


def test_hidden_files_and_litter_never_become_samples_or_classes(tmp_path, fmt):
    litter = [
        ".ipynb_checkpoints/x.jpg",
        "cat/._a.jpg",
        ".DS_Store",
        "dog/Thumbs.db",
        "__MACOSX/cat/a.jpg",
    ]
    write(tmp_path / "source", images(6) | dict.fromkeys(litter, picture(9)))
    report = rebuild(tmp_path, fmt)
    assert (report.classes, len(report.ignored), report.skipped) == (["cat", "dog"], 5, [])
    assert "ImageFolder would count it" in report.warnings[0]
    assert stored(tmp_path / "pack") == labelled(images(6))


def test_what_cannot_be_a_sample_is_named(tmp_path):
    source = write(tmp_path / "source", images(6) | {"README.md": b"hi", "loose.jpg": picture(7)})
    os.mkfifo(source / "cat/pipe.jpg")
    (source / "cat/loop").symlink_to("..")
    (source / "cat/dangling.jpg").symlink_to("nowhere")
    with open(source / "dog/huge.jpg", "wb") as file:
        file.truncate(3 * 10**9)
    report = rebuild(tmp_path)
    assert {s["path"] for s in report.skipped} == {
        *("README.md", "loose.jpg", "cat/pipe.jpg", "cat/loop", "cat/dangling.jpg", "dog/huge.jpg")
    }
    assert stored(tmp_path / "pack") == labelled(images(6))


def test_links_in_the_source_are_followed(tmp_path):
    source = write(tmp_path / "source", {"cat/0.jpg": picture(0)})
    (source / "dog").symlink_to(write(tmp_path / "elsewhere", {"1.jpg": picture(1)}))
    rebuild(tmp_path)
    assert stored(tmp_path / "pack") == labelled(images(2))


def test_a_pack_inside_its_source_is_not_packed(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "photos", images(4)))
    packer.build(".")
    assert not packer.build(".", strict=True).committed
    assert stored("photos-wds") == labelled(images(4))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "does not exist"),
        ({}, "no files to pack"),
        ({".hidden": b""}, "no files to pack"),
        ({"a/bad.jpg": b"x"}, "a/bad.jpg: not an image"),
    ],
)
def test_a_useless_source_touches_nothing(tmp_path, files, message):
    if files is not None:
        write(tmp_path / "source", files).mkdir(exist_ok=True)
    assert message in cli("build", tmp_path / "source", "-o", tmp_path / "pack", code=1).stderr
    assert not (tmp_path / "pack").exists()


def test_an_output_folder_in_other_use_is_left_alone(tmp_path):
    write(tmp_path / "source", images(2))
    write(tmp_path / "pack", {"thesis.tex": b"precious"})
    with pytest.raises(PackerError, match=r"thesis\.tex"):
        rebuild(tmp_path)
    assert os.listdir(tmp_path / "pack") == ["thesis.tex"]


def test_unpack_overwrites_nothing(tmp_path):
    pack = pack_of(tmp_path, images(2))
    assert "not empty" in cli("unpack", pack, tmp_path / "source", code=1).stderr


@pytest.mark.parametrize("path", [b"../escaped.bin", b"/escaped.bin", b"a/../../escaped.bin"])
def test_unpack_stays_inside_its_target(tmp_path, fmt, monkeypatch, path):
    path = os.fsencode(tmp_path) + path if path.startswith(b"/") else path
    with monkeypatch.context() as patch:
        patch.setattr("packer.pack.index.describe_all", lambda *_: Texts.of([path]))
        pack = pack_of(tmp_path, numbers(1), fmt)
    assert "outside the target" in cli("unpack", pack, tmp_path / "back", code=1).stderr
    assert not list(tmp_path.rglob("escaped.bin"))


@pytest.mark.parametrize(
    "wrong", [["--shard-size", "big"], ["--format", "zip"], ["--quality", "0"]]
)
def test_wrong_usage_exits_2(tmp_path, wrong):
    assert wrong[1] in cli("build", write(tmp_path, images(1)), *wrong, code=2).stderr


def test_progress_has_an_eta_on_a_terminal_only(tmp_path):
    source = write(tmp_path / "source", images(40))
    command = ["-m", "packer", "build", source, "-o"]
    assert python(*command, tmp_path / "quiet").stderr == ""
    screen, terminal = pty.openpty()
    subprocess.run(["stty", "cols", "80", "rows", "24"], stdin=terminal, check=True)
    subprocess.run([sys.executable, *command, tmp_path / "shown"], stderr=terminal, check=True)
    shown = os.read(screen, 10_000).decode()
    assert "Packing" in shown
    assert "/40 [00:00<" in shown


def test_help_loads_no_heavy_library_and_building_no_torch(tmp_path):
    source = write(tmp_path / "source", images(2))
    code = (
        "import sys, packer.cli; assert not {'numpy', 'PIL'} & set(sys.modules);"
        f"packer.build({str(source)!r}, 'hdf5', {str(tmp_path / 'p')!r});"
        "assert 'torch' not in sys.modules"
    )
    assert python("-c", code).stderr == ""


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train/n01/images", "train/n02/images", "val/images"], "val shares no class with train"),
        (["summer/sea", "summer/city", "winter/sea", "winter/city"], "folders city, sea"),
        (["PetImages/Cat", "PetImages/Dog"], "--field image=PetImages"),
    ],
)
def test_folders_that_are_hardly_classes_get_a_warning(tmp_path, folders, message):
    write(tmp_path / "source", images(8, folders))
    assert message in rebuild(tmp_path).warnings[0]


def test_a_link_to_a_folder_above_the_source_brings_nothing_in(tmp_path):
    write(tmp_path / "neighbour", images(2))
    (write(tmp_path / "source", images(2)) / "cat/up").symlink_to("../..")
    report = rebuild(tmp_path)
    assert (report.samples, report.skipped[0]["path"]) == (2, "cat/up")


def test_image_options_need_images(tmp_path):
    with pytest.raises(PackerError, match="cannot apply"):
        pack_of(tmp_path, numbers(3), max_side=8)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0, 60])
def test_a_scan_that_starts_during_the_imports_gives_the_same_pack(tmp_path, seconds):
    files = {**numbers(30), "c0/deeper/30.bin": b"30", "c1/.hidden": b""}
    expected = pack_of(tmp_path, files)
    job = f"""
import sys, packer, packer.sources.folder as folder
folder._HEAD_START_SECONDS, start_scan = {seconds}, folder.Folder.start_scan
folder.Folder.start_scan = lambda *arguments: print("numpy" in sys.modules, start_scan(*arguments))
print(packer.build("source", out="early", workers=2).ignored)
"""
    assert python("-c", job, cwd=tmp_path).stdout == "False None\n['c1/.hidden']\n"
    assert tree(tmp_path / "early/.packer/indexes") == tree(expected / ".packer/indexes")
