"""Archives, packs and Python objects as sources."""

import io
import os
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

import packer
import readers
from packer import DamagedPack, PackerError
from tests.support.helpers import (
    FORMATS,
    cli,
    cli_json,
    corrupt,
    flip,
    images,
    labelled,
    pack_of,
    picture,
    stored,
    tree,
    write,
)
from tests.support.samples import by_path, skipped, stock_members

ARCHIVES = ["zip", "tar", "tar.gz", "tar.xz"]


def archive(path, files, extra=()):
    """`extra` are tar members without content."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as out:
            for name, data in files.items():
                out.writestr(name, data)
        return path
    with tarfile.open(path, "w:" + path.name.partition(".tar")[2].lstrip(".")) as out:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            out.addfile(info, io.BytesIO(data))
        for name, kind, target in extra:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            out.addfile(info)
    return path


def content_id(pack):
    return cli_json("info", pack)["id"]


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_gives_the_pack_of_its_folder(tmp_path, fmt, kind, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = images(20, ["猫", "dog"])
    wrapped = {f"./pets/{path}": data for path, data in files.items()}
    source = archive(tmp_path / f"pets.{kind}", wrapped | {"__MACOSX/pets/._a.jpg": b""})
    report = packer.build(source, fmt, workers=2)
    assert (report.ignored, report.skipped) == (["__MACOSX/"], [])
    assert sorted(os.listdir()) == [f"pets-{fmt}", f"pets.{kind}"]
    assert content_id(report.pack) == content_id(pack_of(tmp_path, files, fmt))
    assert packer.build(source, fmt, workers=1).files_read == 0

    # The same size and time, so only the bytes tell.
    files["dog/1.jpg"] = files["dog/1.jpg"].replace(b"JFIF\0\1\1", b"JFIF\0\1\2")
    report = packer.build(archive(source, files), fmt, workers=1)
    assert (report.edited, report.added, stored(report.pack)) == (1, 0, labelled(files))


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_a_table_inside_an_archive(tmp_path, kind):
    files = {"data/a.jpg": picture(0), "data/a.txt": b"hi", "data/t.csv": b"id,label\na,cat"}
    source = archive(tmp_path / f"a.{kind}", files)
    assert packer.build(source, out=tmp_path / "p", labels="data/t.csv").classes == ["cat"]
    assert by_path(tmp_path / "p")["a.jpg"]["text"] == "hi"


def test_members_that_lead_outside_are_refused(tmp_path):
    hostile = {"../up.jpg": picture(5), f"{tmp_path}/absolute.jpg": picture(6)}
    extra = [
        ("dog/soft.jpg", tarfile.SYMTYPE, "../cat/0.jpg"),
        ("dog/hard.jpg", tarfile.LNKTYPE, "cat/0.jpg"),
        ("dog/out.jpg", tarfile.SYMTYPE, str(tmp_path / "private.jpg")),
        ("dog/loop.jpg", tarfile.SYMTYPE, "loop.jpg"),
        ("dog/pipe.jpg", tarfile.FIFOTYPE, ""),
    ]
    write(tmp_path, {"private.jpg": picture(7)})
    report = packer.build(
        archive(tmp_path / "a.tar", images(2) | hostile, extra), out=tmp_path / "p"
    )
    assert skipped(report).keys() == {*hostile, "dog/out.jpg", "dog/loop.jpg", "dog/pipe.jpg"}
    linked = dict.fromkeys(["dog/soft.jpg", "dog/hard.jpg"], picture(0))
    assert stored(tmp_path / "p") == labelled(images(2) | linked)


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_that_is_cut_short_is_an_error(tmp_path, kind):
    source = archive(tmp_path / f"a.{kind}", images(20))
    whole = source.read_bytes()
    for size in (1536, 1536 + 100, 1536 + 700):  # at, in and after a tar header
        source.write_bytes(whole[:size])
        assert "is damaged" in cli("build", source, "-o", tmp_path / "p", code=1).stderr


def test_a_damaged_tar_header_is_an_error(tmp_path):
    source = archive(tmp_path / "a.tar", images(20))
    flip(source, 1536 + 3)
    assert "is damaged" in cli("build", source, "-o", tmp_path / "p", code=1).stderr


def test_a_damaged_zip_member_is_named(tmp_path):
    source = archive(tmp_path / "a.zip", images(4))
    data = bytearray(source.read_bytes())
    data[400] ^= 1
    source.write_bytes(data)
    assert list(skipped(packer.build(source, out=tmp_path / "p", check="none"))) == ["cat/0.jpg"]


def test_another_kind_of_file_is_no_source(tmp_path):
    write(tmp_path, {"a.jpg": picture(0)})
    assert "nor a zip" in cli("build", tmp_path / "a.jpg", "-o", tmp_path / "p", code=1).stderr


def test_converting_gives_the_pack_of_a_direct_build(tmp_path, fmt):
    files = images(30) | {"cat/0.png": picture(9), "cat/0.txt": b"shared", "dog/1.txt": b""}
    rows = "".join(f"{p},a|{p[:3]},{p}!\n" for p in files if not p.endswith("txt"))
    files["t.csv"] = f"file,label,note\n{rows}".encode()
    options = {"labels": "t.csv", "split": "val=0.3", "shard_size": "1GB"}
    other = FORMATS[FORMATS.index(fmt) - 1]
    first = pack_of(tmp_path, files, other, **options)
    packer.build(tmp_path / "source", fmt, tmp_path / "direct", workers=1, **options)

    def convert():
        return packer.build(first, fmt, tmp_path / "converted", shard_size="1GB", workers=2)

    assert content_id(convert().pack) == content_id(tmp_path / "direct")
    pack_of(tmp_path, {"cat/2.txt": b"new"}, other, **options)
    report = convert()
    assert (report.edited, report.files_read) == (1, 1)


def test_converting_keeps_class_ids_and_stored_file_types(tmp_path):
    first = pack_of(tmp_path, images(4), classes=["dog", "fox", "cat"], decoded=True)
    report = packer.build(first, "lmdb", tmp_path / "new", exclude="0.jpg")
    assert (report.classes, report.excluded) == (["dog", "fox", "cat"], ["cat/0.jpg"])
    assert {tuple(its) for its in stock_members(tmp_path / "new", "lmdb").values()} == {
        ("cls", "ppm")
    }


def test_a_damaged_pack_is_not_converted(tmp_path):
    first = pack_of(tmp_path, images(4))
    corrupt(first, picture(1))
    with pytest.raises(DamagedPack, match=r"dog/1\.jpg"):
        packer.build(first, "lmdb", tmp_path / "new", workers=1)
    assert "its own source" in cli("build", first, "-o", first, code=2).stderr


def round_trip(tmp_path, dataset, fmt="wds", **arguments):
    packer.build(dataset, fmt, tmp_path / "pack", workers=2)
    return [sample for _, sample in sorted(by_path(tmp_path / "pack", **arguments).items())]


class Pictures:
    classes = ("zebra", "ant", "unseen")

    def __init__(self, modes):
        source = Image.open(io.BytesIO(picture(0)))
        self.images = [source.convert(mode) for mode in modes]

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        return self.images[i], i % 2


def test_a_dataset_keeps_pixels_modes_and_class_ids(tmp_path, fmt):
    dataset = Pictures(["RGB", "L", "1", "P", "RGBA", "LA", "CMYK", "I", "F"])
    dataset.images.append(Image.fromarray(np.arange(0, 65536, 256, np.uint16).reshape(16, 16)))
    for i, sample in enumerate(round_trip(tmp_path, dataset, fmt, decode="pil")):
        expected, found = dataset.images[i], sample["image"]
        assert (found.mode, found.tobytes(), sample["label"]) == (
            expected.mode,
            expected.tobytes(),
            i % 2,
        )
    assert readers.open_dataset(tmp_path / "pack").classes == list(Pictures.classes)
    assert not packer.build(dataset, fmt, tmp_path / "pack").committed
    dataset.images[0] = dataset.images[1]
    assert packer.build(dataset, fmt, tmp_path / "pack").edited == 1


def test_arrays_come_back_exactly(tmp_path, fmt):
    x, y = np.random.default_rng(0).normal(size=(30, 4, 3)).astype("f2"), np.linspace(0, 1, 30)
    samples = round_trip(tmp_path, (x, y), fmt)
    assert torch.equal(torch.stack([s["array"] for s in samples]), torch.from_numpy(x))
    assert [s["label"] for s in samples] == y.tolist()


def test_columns_may_be_lists(tmp_path):
    samples = round_trip(tmp_path, ([np.zeros(3), np.zeros(5), np.zeros(1)], [2, 0, 1]))
    assert [(len(s["array"]), s["label"]) for s in samples] == [(3, 2), (5, 0), (1, 1)]


def test_a_number_inside_a_tuple_is_a_warning(tmp_path):
    report = packer.build([(np.zeros(1), 1, "a.jpg")], out=tmp_path / "pack", workers=1)
    assert "If it is the label, give dicts" in report.warnings[0]


def test_wrappers_keep_the_names_of_classes(tmp_path):
    part = torch.utils.data.Subset(Pictures(["RGB", "L"]), [1, 0])
    report = packer.build(part + part, out=tmp_path / "pack", workers=1)
    assert (report.samples, report.classes) == (4, list(Pictures.classes))


def test_a_generator_of_dicts(tmp_path, fmt):
    pixels = torch.arange(48, dtype=torch.uint8).reshape(3, 4, 4)
    given = (
        {
            "Caption": f"\ufeffnumber {i}",
            "photo": tv_tensors.Image(pixels),
            "seg": tv_tensors.Mask(pixels[0].long() * 1000),
            "boxes": [[i, 2.5]],
            "age": np.int64(i),
            "label": "ba"[i],
        }
        for i in range(2)
    )
    sample = round_trip(tmp_path, given, fmt)[1]
    assert list(sample) == ["photo", "caption", "seg", "boxes", "path", "key", "age", "label"]
    assert torch.equal(sample["photo"], pixels)
    assert isinstance(sample["seg"], tv_tensors.Mask)
    assert torch.equal(sample["seg"], pixels[0].long() * 1000)
    plain = [sample[name] for name in ("caption", "boxes", "age", "label")]
    assert plain == ["\ufeffnumber 1", [[1, 2.5]], 1, 0]
    assert cli_json("verify", tmp_path / "pack")["ok"]


def test_a_torch_dataset_with_a_split(tmp_path):
    dataset = torch.utils.data.TensorDataset(torch.eye(40), torch.arange(40))
    report = packer.build(dataset, out=tmp_path / "pack", split="val=0.5")
    assert sum(report.splits.values()) == 40
    assert all(row.argmax() == y for row, y in readers.open_dataset(report.pack, split="val"))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (42, "of type int"),
        ([], "Nothing to pack"),
        ([("a", 0), (object(), 1)], "sample 1: its item 0 has the type object"),
        ([("a", 0), (b"b", 1)], "earlier samples is text"),
        ([("a", 0), ("b", None)], "Sample 1 has no label"),
        ([np.array([{}])], "pickle"),
        ([{"x": "a", "label": {"box": 1}}], "not a name, a number or a flat list"),
        (torch.utils.data.DataLoader(["a"]), "items are batches"),
        ({"train": torch.utils.data.TensorDataset(torch.eye(2))}, "a pack of its own"),
        ((np.zeros((3, 2)), np.zeros(2)), r"lengths \[3, 2\]"),
    ],
)
def test_what_cannot_be_stored_is_an_error(tmp_path, dataset, message):
    with pytest.raises(PackerError, match=message):
        packer.build(dataset, out=tmp_path / "pack")
    assert tree(tmp_path) == {}
