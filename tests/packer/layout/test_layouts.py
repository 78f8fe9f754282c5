"""Sidecars, parallel folders, splits and globs."""

import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import readers
from packer import PackerError
from tests.support.helpers import (
    cli,
    cli_json,
    images,
    links,
    pack_of,
    picture,
    rebuild,
    tree,
    write,
)
from tests.support.samples import by_path, skipped, stock_members


def captioned(count, start=0):
    files = images(count, start=start)
    for path in list(files):
        files[path[:-3] + "txt"] = f"légende of {path}".encode()
        files[path[:-3] + "json"] = json.dumps({"boxes": [path] * len(path)}).encode()
    return files


def palette_mask(size=(16, 16)):
    ids = np.resize(np.array([0, 1, 2, 255], np.uint8).repeat(3), size[::-1])
    image, out = Image.fromarray(ids), io.BytesIO()
    image.putpalette([value for i in range(256) for value in (i * 7 % 256, 9, i)])
    image.save(out, "PNG")
    return ids, out.getvalue()


def test_sidecars_are_one_sample(tmp_path, fmt):
    files = captioned(12) | {"cat/0-1.jpg": picture(50), "cat/0-1.txt": b"another"}
    strays = {"README.md": b"", "cat/README.txt": b"", "cat/b.txt": b"orphan", "list.csv": b"a,b"}
    write(tmp_path / "source", files | strays)
    report = rebuild(tmp_path, fmt, shard_size="5kB")
    assert (report.samples, report.fields) == (13, ["image", "text", "json"])
    assert skipped(report).keys() == strays.keys()
    assert "orphan" in skipped(report)["cat/b.txt"]
    assert "json is missing from 1 sample of 13, such as cat/0-1.jpg" in report.warnings[0]

    samples = by_path(tmp_path / "pack")
    assert samples["dog/11.jpg"]["text"] == "légende of dog/11.jpg"
    assert samples["dog/11.jpg"]["json"] == {"boxes": ["dog/11.jpg"] * 10}
    assert (samples["cat/0-1.jpg"]["text"], samples["cat/0-1.jpg"]["json"]) == ("another", None)
    assert cli_json("verify", tmp_path / "pack")["ok"]
    cli("unpack", tmp_path / "pack", tmp_path / "back")
    assert tree(tmp_path / "back") == files
    key = samples["dog/1.jpg"]["key"]
    assert stock_members(tmp_path / "pack", fmt)[key]["txt"] == files["dog/1.txt"]


@pytest.mark.parametrize("extra", [{}, {"map": lambda sample: sample}])
def test_a_batch_has_none_for_a_missing_field(tmp_path, extra):
    files = images(4) | {"cat/0.txt": b"zero", "dog/1.txt": b""}
    dataset = readers.open_dataset(pack_of(tmp_path, files), **extra)
    ((pixels, texts, labels),) = readers.Loader(dataset, batch_size=4)
    assert (pixels.shape, labels.shape) == ((4, 3, 16, 16), (4,))
    expected = {"cat/0.jpg": "zero", "dog/1.jpg": "", "cat/2.jpg": None, "dog/3.jpg": None}
    assert dict(zip(dataset.paths, texts)) == expected


def test_sidecars_survive_rebuilds(tmp_path, fmt):
    files = captioned(20)
    pack = pack_of(tmp_path, files, fmt)
    assert rebuild(tmp_path, fmt).files_read == 0
    edits = {"cat/0.txt": b"edited", **captioned(1, start=20)}
    write(tmp_path / "source", edits)
    for gone in ("dog/1.json", "dog/3.jpg"):
        (tmp_path / "source" / gone).unlink()
    report = rebuild(tmp_path, fmt)
    assert (report.added, report.edited, report.deleted) == (1, 2, 1)
    assert report.files_read <= 5
    cli("unpack", pack, tmp_path / "back")
    gone = ("dog/1.json", "dog/3.")
    assert tree(tmp_path / "back") == {
        path: data for path, data in (files | edits).items() if not path.startswith(gone)
    }


def test_images_of_one_stem_are_two_samples_that_share_a_sidecar(tmp_path, fmt):
    files = {"1.jpg": picture(0), "1.png": picture(1, format="PNG"), "1.txt": b"both"}
    files |= {"2.jpg": picture(2), "2.jpg.txt": b"own"}
    pack = pack_of(tmp_path, files, fmt)
    texts = {path: sample["text"] for path, sample in by_path(pack).items()}
    assert texts == {"1.jpg": "both", "1.png": "both", "2.jpg": "own"}
    assert cli_json("unpack", pack, tmp_path / "back")["files"] == 5
    assert tree(tmp_path / "back") == files


def test_a_bad_or_unclear_sidecar_takes_its_sample_along(tmp_path):
    write(tmp_path / "source", captioned(4) | {"cat/0.json": b"{cut", "dog/1.TXT": b"which?"})
    for _ in range(2):
        report = rebuild(tmp_path)
        assert report.samples == 2
        assert len(skipped(report)) == 7
        assert "not valid JSON" in skipped(report)["cat/0.json"]


@pytest.mark.parametrize(
    ("names", "fields", "samples"),
    [
        ("a.mp4 a.txt b.mp4 b.txt", ["file", "text"], 2),
        ("a.jpg a.xml b.jpg b.xml", ["image", "file"], 2),
        ("a.jpg a.xml a.csv", ["image", "csv", "xml"], 1),
        ("a.txt b.txt c.txt README.txt LICENSE labels.csv", ["text"], 3),
        ("x/a.csv x/b.csv README.md", ["file"], 2),
        ("a.bin b.txt c.json", ["file"], 3),
    ],
)
def test_the_files_decide_the_fields(tmp_path, names, fields, samples):
    write(tmp_path / "source", dict.fromkeys(names.split(), b"1"))
    report = rebuild(tmp_path, check="none")
    assert (report.fields, report.samples) == (fields, samples)


@pytest.mark.parametrize(
    ("names", "warning"),
    [
        ("seg_train/sea/1 seg_test/ice/2 seg_pred/3", "If they are splits"),
        ("images/1 masks/1", "--field image=images"),
        ("train/caf\xe9/1 train/dog/2 val/cafe\u0301/3 val/dog/4", "give them one name"),
    ],
)
def test_folders_that_may_not_be_classes_are_a_warning(tmp_path, names, warning):
    write(tmp_path / "source", dict.fromkeys(names.split(), b"1"))
    (found,) = rebuild(tmp_path).warnings
    assert warning in found


def test_masks_keep_their_ids_through_joint_transforms(tmp_path, fmt):
    ids, mask = palette_mask((32, 16))
    files = {f"images/{i}.jpg": picture(i, (32, 16)) for i in range(4)}
    files |= {f"masks/{i}.png": mask for i in range(5)}
    source = write(tmp_path / "source", files)
    fields = ("--field", "seg=masks:mask", "--field", "image=images")
    report = cli_json("build", source, "--format", fmt, "-o", tmp_path / "pack", *fields)
    assert (report["fields"], report["classes"]) == (["image", "seg"], [])
    assert [s["path"] for s in report["skipped"]] == ["masks/4.png"]

    _, found = next(iter(readers.open_dataset(tmp_path / "pack", mode="RGB")))
    assert isinstance(found, tv_tensors.Mask)
    assert np.array_equal(found, ids)
    joint = v2.Compose([v2.Resize((11, 11)), v2.ToDtype(torch.float32, scale=True)])
    dataset = readers.open_dataset(tmp_path / "pack", map=joint)
    ((pixels, masks),) = readers.Loader(dataset, batch_size=4)
    assert (pixels.dtype, masks.shape) == (torch.float32, (4, 11, 11))
    assert masks.unique().tolist() == [0, 1, 2, 255]


def test_resizing_at_build_time_invents_no_ids(tmp_path, fmt):
    out = io.BytesIO()
    Image.fromarray(palette_mask((64, 64))[0]).save(out, "PNG")  # grey, so it could be blended
    files = {"images/a.jpg": picture(0, (64, 64)), "masks/a_mask.png": out.getvalue()}
    options = {"field": {"image": "images", "mask": "masks"}, "max_side": 23, "quality": 50}
    (sample,) = by_path(pack_of(tmp_path, files, fmt, **options)).values()
    assert sample["image"].shape[1:] == sample["mask"].shape == (23, 23)
    assert sample["mask"].unique().tolist() == [0, 1, 2, 255]


@pytest.mark.parametrize("shape", ["{field}/{split}/{name}", "{split}/{field}/{name}"])
def test_yolo_folders(tmp_path, fmt, shape):
    files = {"data.yaml": b"nc: 1"}
    for i, split in enumerate(["train", "train", "train", "val"]):
        files[shape.format(field="images", split=split, name=f"{i}.jpg")] = picture(i)
        if i:
            files[shape.format(field="labels", split=split, name=f"{i}.txt")] = b"%d .5 .5 1 1" % i
    pack = pack_of(tmp_path, files, fmt, field=["image=images", "labels=labels"])
    train = {path[-5]: sample["labels"] for path, sample in by_path(pack, split="train").items()}
    assert train == {"0": None, "1": "1 .5 .5 1 1", "2": "2 .5 .5 1 1"}
    assert len(by_path(pack, split="val")) == 1
    assert cli_json("verify", pack)["ok"]
    with pytest.raises(PackerError, match="--field: the pack has image=images labels=labels"):
        rebuild(tmp_path, fmt)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("--field image=nowhere", 1, "no files in such a folder"),
        ("--field image=cat --field mask=dog", 1, "such as dog/1.jpg"),
        ("--field images", 2, "NAME=DIR"),
        ("--field a=cat --field a=dog", 2, "of its own"),
        ("--split val=1.5", 2, "val=0.1"),
        ("--split val=0.6 --split test=0.4", 2, "does not add up"),
        ("--split-by x", 2, "needs a split"),
        ("--split val=0.1 --split-by speaker", 2, "not a metadata column"),
        ("--split val=0.1 --split-by (", 2, "regular expression"),
        ("--split val=0.1 --split-by ^(cat)/", 1, "dog/1.jpg does not match"),
        ("--include [z-a]", 2, "not a glob"),
        ("--include *.png", 1, "--include"),
        ("--label-type float", 2, "--labels"),
    ],
)
def test_options_that_cannot_work_say_why(tmp_path, arguments, code, message):
    source = write(tmp_path / "source", images(4))
    run = cli("build", source, "-o", tmp_path / "pack", *arguments.split(), code=code)
    assert message in run.stderr
    assert not (tmp_path / "pack").exists()


def sides(pack):
    names = cli_json("info", pack)["splits"]
    return {path: name for name in names for path in readers.open_dataset(pack, split=name).paths}


def test_a_sample_never_changes_sides(tmp_path, fmt):
    files = {f"c{i % 3}/{i}.bin": b"%d" % i for i in range(600)}
    pack = pack_of(tmp_path, dict(list(files.items())[:400]), fmt, split="val=0.2")
    before = sides(pack)
    assert 50 < list(before.values()).count("val") < 110
    write(tmp_path / "source", dict(list(files.items())[400:]))
    assert rebuild(tmp_path, fmt, split={"val": 0.2}).files_read == 200
    assert sides(pack).items() > before.items()
    report = rebuild(tmp_path, fmt, split="train=0.7,val=20%,test=0.1", reconfigure=True)
    assert (report.files_read, list(report.splits)) == (0, ["train", "val", "test"])
    after = sides(pack)
    assert all((after[path] == "val") == (side == "val") for path, side in before.items())
    assert {link.name.split("-")[0] for link in links(pack)} == {"train", "val", "test"}


def test_split_takes_from_the_train_folder_only(tmp_path):
    files = {f"{split}/c/{i}.bin": b"" for split in ("train", "test") for i in range(40)}
    found = sides(pack_of(tmp_path, files, split="val=0.5"))
    assert {(path.split("/")[0], side) for path, side in found.items()} == {
        *(("train", "train"), ("train", "val"), ("test", "test"))
    }
    with pytest.raises(PackerError, match="already has the splits"):
        rebuild(tmp_path, split="test=0.5", reconfigure=True)


@pytest.mark.parametrize("by", ["Patient", r"^p(\d+)_"])
def test_a_group_stays_on_one_side(tmp_path, by):
    files = {f"p{i % 20}_{i}.bin": b"" for i in range(100)}
    rows = "".join(f"{path},0,{path.split('_')[0]}\n" for path in files)
    files["t.csv"] = f"file,label,patient\n{rows}".encode()
    found = sides(pack_of(tmp_path, files, labels="t.csv", split="val=0.3", split_by=by))
    assert set(found.values()) == {"train", "val"}
    assert len({(path.split("_")[0], side) for path, side in found.items()}) == 20


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"include": "*.a"}, "x/1.a x/old/3.a y/4.a"),
        ({"exclude": "old"}, "x/1.a x/2.b y/4.a"),
        ({"include": "x/*.a"}, "x/1.a"),
        ({"include": "x/**/*.a"}, "x/1.a x/old/3.a"),
        ({"include": ["x/", "[!1-3].?"], "exclude": ["**/old/*", "*.b"]}, "x/1.a y/4.a"),
    ],
)
def test_globs(tmp_path, options, kept):
    files = dict.fromkeys(["x/1.a", "x/2.b", "x/old/3.a", "y/4.a"], b"")
    write(tmp_path / "source", files)
    report = rebuild(tmp_path, **options)
    assert sorted(by_path(tmp_path / "pack")) == kept.split()
    assert (report.excluded, report.skipped) == (sorted(files.keys() - {*kept.split()}), [])


def test_a_glob_matches_decomposed_accents(tmp_path):
    write(tmp_path / "source", {"cafe\u0301/1": b"", "tea/2": b""})
    assert rebuild(tmp_path, exclude="caf\xe9").classes == ["tea"]


def test_an_excluded_file_need_not_be_readable(tmp_path):
    (write(tmp_path / "source", images(2)) / "cat/gone.jpg").symlink_to("nowhere")
    assert rebuild(tmp_path, exclude="gone.*", strict=True).samples == 2
