"""What `packer.derive` computes and stores, and what it refuses."""

import io
import tarfile
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import packer
import readers
from packer.commands.derive import progress
from packer.commands.derive.inputs import InputReader
from packer.pack.history import History
from packer.storage import open_store
from tests.packer.commands.derive.support import (
    SMALL_SHARDS,
    Doubler,
    assert_doubled,
    head,
    values,
)
from tests.support.helpers import (
    cli,
    cli_json,
    images,
    links,
    numbers,
    pack_of,
    picture,
    python,
    rebuild,
    tree,
    write,
)


@pytest.fixture
def pack(tmp_path):
    return pack_of(tmp_path, numbers(10))


@pytest.mark.every_format
def test_only_new_and_edited_samples_are_computed(tmp_path, fmt, capsys):
    pack, source = pack_of(tmp_path, numbers(40), fmt, **SMALL_SHARDS), tmp_path / "source"
    report = packer.derive(pack, "double", first := Doubler(), batch_size=16)
    assert (sorted(first.seen), first.calls) == (list(range(40)), 3)
    assert (report.snapshot, report.committed, report.computed) == (2, True, 40)
    assert "format version 2" in capsys.readouterr().err
    assert_doubled(pack)

    write(source, {"c0/new.bin": b"100", "c1/1.bin": b"101"})
    (source / "c2/2.bin").rename(source / "c0/2.bin")
    (source / "c0/3.bin").unlink()
    rebuild(tmp_path, fmt, **SMALL_SHARDS)
    packer.derive(pack, "double", second := Doubler())
    assert sorted(second.seen) == [100, 101]
    assert "format version" not in capsys.readouterr().err
    assert_doubled(pack)

    before = tree(pack)
    assert not packer.derive(pack, "double", third := Doubler()).committed
    assert (third.calls, tree(pack)) == (0, before)
    assert cli_json("verify", pack, "--workers", 1)["ok"]


def test_a_new_version_or_source_replaces_all_values_in_one_commit(tmp_path):
    texts = {path.replace(".bin", ".txt"): b"1" + data for path, data in numbers(6).items()}
    pictures = {path.replace(".bin", ".jpg"): picture(0) for path in numbers(6)}
    pack = pack_of(tmp_path, texts | pictures)
    packer.derive(pack, "x", lambda texts: texts, source="text")
    old = values(pack, "x")
    assert sorted(old.values()) == [f"1{n}" for n in range(6)]

    def lengths(texts):
        assert values(pack, "x") == old
        return list(map(len, texts))

    assert packer.derive(pack, "x", lengths, source="text", version="2", batch_size=2).snapshot == 3
    assert set(values(pack, "x").values()) == {2}
    packer.derive(pack, "x", lambda images: [image.mode for image in images], version="2")
    assert set(values(pack, "x").values()) == {"RGB"}


class OnDevice(torch.Tensor):
    """Like a tensor on a GPU, it has no NumPy form until it is copied."""

    def __array__(self, *_, **__):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")


ROW = np.array([0.5, -2], np.float32)


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (lambda n: [ROW.astype(np.float16)] * n, ROW.astype(np.float16)),
        (lambda n: np.asfortranarray(np.stack([ROW] * n)), ROW),
        (lambda n: torch.tensor(ROW, requires_grad=True).expand(n, 2), ROW),
        (lambda n: torch.tensor(ROW).expand(n, 2).bfloat16(), ROW),
        (lambda n: [torch.tensor(ROW).bfloat16().as_subclass(OnDevice)] * n, ROW),
        (lambda n: torch.full([n], 7), np.array(7)),
        (lambda n: np.zeros((n, 0), np.uint8), np.zeros(0, np.uint8)),
        (lambda n: [""] * n, ""),
        (lambda n: np.array(["\ufeffé"] * n), "\ufeffé"),
        (lambda n: (0.5 for _ in range(n)), 0.5),
        (lambda n: [None] * n, None),
        (
            lambda n: [{"box": torch.tensor([1, 2]), "p": np.float32(1)}] * n,
            {"box": [1, 2], "p": 1},
        ),
    ],
)
def test_results_of_each_kind(tmp_path, fmt, results, expected):
    pack = pack_of(tmp_path, numbers(3), fmt)
    packer.derive(pack, "x", lambda batch: results(len(batch)), batch_size=2)
    assert head(pack).content.missing("x") == 0
    for value in values(pack, "x").values():
        assert type(value) is type(expected)
        np.testing.assert_equal(value, expected)
        assert getattr(value, "dtype", None) == getattr(expected, "dtype", None)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch[1:], r"returned 3 results for 4 samples \(c\d/\d.bin"),
        (lambda batch: None, "returned None for 4 samples"),
        (lambda batch: "abcd", "returned a single str"),
        (lambda batch: dict.fromkeys("abcd"), "returned a single dict"),
        (lambda batch: torch.tensor(1), "returned a single"),
        (lambda batch: batch, r"for c\d/\d.bin has the type bytes"),
        (lambda batch: [{1}] * 4, "has the type set"),
        (lambda batch: [ROW, ROW, None, ROW], "is None, but an earlier one was an array"),
        (lambda batch: ["a"] * 4 if len(batch) == 4 else [ROW] * 2, "an array, but .* was text"),
        (lambda batch: (open("/absent") for _ in batch), r"raised FileNotFound.* 4 samples \(c\d/"),  # noqa: SIM115
        ("module:function", "must be callable"),
    ],
)
def test_bad_results_are_named_and_a_mended_function_needs_no_new_version(pack, function, message):
    with pytest.raises(packer.PackerError, match=message):
        packer.derive(pack, "double", function, batch_size=4)
    assert History(open_store(pack)).numbers == [1]
    packer.derive(pack, "double", Doubler())
    assert_doubled(pack)


def test_a_stored_field_keeps_its_kind(tmp_path, pack):
    packer.derive(pack, "double", Doubler())
    pack_of(tmp_path, numbers(1, start=10))
    with pytest.raises(ValueError, match=r"c1/10.bin is text, .* give a new version"):
        packer.derive(pack, "double", lambda batch: ["a"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(
            ({"name": name}, "cannot be called")
            for name in ["", "A", "a.b", "../a", "_a", "a\n", 1]
        ),
        *(({"name": name}, "cannot be called") for name in ["label", "path", "cls"]),
        ({"name": "image"}, "'image' is a field"),
        ({"name": "image", "function": None}, "'image' is a field"),
        ({"name": "age"}, "'age' is a metadata column"),
        ({"source": "txt"}, "no field 'txt'. Choose the source from: image"),
        ({"source": "width"}, "itself a derived field"),
        ({"version": 2}, "must be text"),
        ({"batch_size": 0}, "at least 1"),
    ],
)
def test_bad_arguments(pack_with_metadata, arguments, message):
    with pytest.raises(ValueError, match=message):
        packer.derive(pack_with_metadata, **{"name": "x", "function": list, **arguments})


@pytest.fixture(scope="module")
def pack_with_metadata(tmp_path_factory):
    table = b"file_name,label,age\na.jpg,cat,1\nb.jpg,dog,2\n"
    files = {"a.jpg": picture(0), "b.jpg": picture(1), "metadata.csv": table}
    pack = pack_of(tmp_path_factory.mktemp("metadata"), files, labels="metadata.csv")
    packer.derive(pack, "width", lambda images: [image.width for image in images])
    return pack


def test_places_that_hold_no_pack_or_cannot_be_written(tmp_path, pack, web, cache):
    with pytest.raises(packer.PackerError, match="does not exist"):
        packer.derive(tmp_path / "absent", "double", Doubler())
    assert not (tmp_path / "absent").exists()
    with pytest.raises(packer.PackerError, match="can only be read"):
        packer.derive(web.publish(pack), "double", Doubler())


def test_samples_without_the_source_field_get_no_value(tmp_path, fmt):
    files = images(30) | {path.replace(".jpg", ".txt"): path.encode() for path in images(30)}
    del files["cat/0.txt"], files["dog/1.txt"]
    pack = pack_of(tmp_path, files, fmt, shard_size=1)
    report = packer.derive(pack, "loud", lambda texts: list(map(str.upper, texts)), source="text")
    assert (report.computed, head(pack).content.missing("loud")) == (28, 0)
    lacking = dict.fromkeys(["cat/0.jpg", "dog/1.jpg"])
    assert values(pack, "loud") == {path: path.upper() for path in images(30)} | lacking
    assert cli_json("verify", pack, "--workers", 1)["ok"]


def test_the_function_gets_images_as_they_are_stored(tmp_path, fmt):
    def pixels(images):
        assert all(isinstance(image, Image.Image) for image in images)
        return list(map(np.asarray, images))

    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        "a/wide.png": picture(0, (32, 16), "PNG"),
        "b/tall.jpg": picture(1, (32, 16), exif=exif),
    }
    pack = pack_of(tmp_path, files, fmt)
    packer.derive(pack, "x", pixels)
    found = values(pack, "x")
    assert np.array_equal(found["a/wide.png"], Image.open(io.BytesIO(files["a/wide.png"])))
    assert found["b/tall.jpg"].shape == (32, 16, 3)

    for options, shape in [({"max_side": 8}, (4, 8, 3)), ({"decoded": True}, (16, 32, 3))]:
        rebuild(tmp_path, fmt, reconfigure=True, **options)
        assert packer.derive(pack, "x", pixels).computed == 2
        assert values(pack, "x")["a/wide.png"].shape == shape


def test_masks_keep_their_ids(tmp_path):
    ids = Image.new("P", (16, 16), 3)
    ids.putpalette(range(30))
    ids.save(mask := io.BytesIO(), "PNG")
    files = {"1.jpg": picture(1), "1_mask.png": mask.getvalue()}
    pack = pack_of(tmp_path, files, field=["image=*.jpg", "mask=*_mask.png"])
    packer.derive(pack, "x", lambda masks: list(map(np.unique, masks)), source="mask")
    assert values(pack, "x")["1.jpg"].tolist() == [3]


def test_adopted_tars(tmp_path):
    def add_tar(name, files):
        (link,) = links(pack_of(tmp_path / name, files))
        write(tmp_path / "tars", {f"{name}.tar": link.read_bytes()})
        cli("index", tmp_path / "tars", "--workers", 1)

    add_tar("a", numbers(8))
    packer.derive(tmp_path / "tars", "double", Doubler())
    add_tar("b", numbers(3, start=8))
    packer.derive(tmp_path / "tars", "double", function := Doubler())
    assert sorted(function.seen) == [8, 9, 10]
    assert_doubled(tmp_path / "tars")


def test_values_of_adopted_tars_have_the_tars_own_keys(tmp_path):
    keys = ["a/1", "long/" * 60 + "2", "caf\udce9"]
    (tmp_path / "tars").mkdir()
    with tarfile.open(tmp_path / "tars/a.tar", "w") as tar:
        for number, key in enumerate(keys):
            member = tarfile.TarInfo(f"{key}.txt")
            member.size = 1
            tar.addfile(member, io.BytesIO(b"%d" % number))
    cli("index", tmp_path / "tars", "--workers", 1)
    packer.derive(tmp_path / "tars", "twice", lambda texts: [2 * text for text in texts])

    (shard,) = cli_json("shards", tmp_path / "tars", "--field", "twice")
    with tarfile.open(shard["path"]) as tar:
        found = [(member.name, tar.extractfile(member).read()) for member in tar]
    assert found == [(f"{key}.twice.txt", b"%d%d" % (n, n)) for n, key in enumerate(keys)]
    samples = readers.open_dataset(tmp_path / "tars", fields=["twice"], as_dict=True)
    assert {s["key"]: s["twice"] for s in samples} == dict(zip(keys, ["00", "11", "22"]))
    assert cli_json("verify", tmp_path / "tars", "--workers", 1)["ok"]


def test_a_dry_run_and_a_held_build_say_what_the_field_would_lack(tmp_path, pack):
    packer.derive(pack, "double", Doubler())
    assert rebuild(tmp_path, dry_run=True).derived["double"]["missing"] == 0
    deleted = min(numbers(10))
    (write(tmp_path / "source", numbers(3, start=10)) / deleted).unlink()
    build = "build", tmp_path / "source", "-o", pack, "--workers", 1, "--defer-rewrites"
    for result in cli(*build, "--dry-run"), cli(*build, "--max-change", "deleted=0", code=4):
        assert "at most 3 values missing" in result.stdout
        assert "would then need `packer compact" in result.stdout
    assert "): 3 values missing" in cli(*build, "--accept").stdout


def test_a_pack_on_s3(tmp_path, fmt, s3, cache):
    url = s3.publish(pack_of(tmp_path, numbers(20), fmt))
    packer.derive(url, "double", Doubler(), batch_size=8)
    packer.build(write(tmp_path / "source", numbers(2, start=20)), fmt, url, workers=1)
    assert packer.derive(url, "double", Doubler()).computed == 2
    samples = readers.open_dataset(url, fields=["file", "double"])
    assert sorted((int(file), int(double)) for file, double, _ in samples) == [
        (n, 2 * n) for n in range(22)
    ]


def test_a_removed_field_leaves_no_file_after_gc(pack):
    before = tree(pack / ".packer/shards")
    packer.derive(pack, "double", Doubler())
    with pytest.raises(packer.PackerError):
        packer.derive(pack, "double", Doubler({1: lambda: 1 / 0}), version="2", batch_size=2)
    assert packer.derive(pack, "double", None).committed
    assert not packer.derive(pack, "double", None).committed
    cli("gc", pack, "--keep", 0)
    assert tree(pack / ".packer/shards") == before
    assert not tree(pack / ".packer/ledger/derived")


def test_a_rollback_still_holds_afterwards(tmp_path, pack):
    pack_of(tmp_path, numbers(1, start=10))
    cli("rollback", pack, 1)
    packer.derive(pack, "double", Doubler())
    with pytest.raises(packer.PackerError, match="--release"):
        rebuild(tmp_path)
    cli("rollback", pack, "--release")
    assert rebuild(tmp_path).added == 1


def test_later_batches_are_decoded_while_the_function_works(pack, monkeypatch):
    decode, decoded = InputReader._decode, threading.Semaphore(0)
    monkeypatch.setattr(InputReader, "_decode", lambda *all: [decode(*all), decoded.release()][0])

    def wait_for_three_batches():
        assert all(decoded.acquire(timeout=60) for _ in range(6))
        assert not decoded.acquire(blocking=False)

    packer.derive(pack, "double", Doubler({0: wait_for_three_batches}), batch_size=2)
    assert_doubled(pack)


def test_progress_without_a_terminal(pack, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    packer.derive(pack, "double", Doubler(), batch_size=4)
    printed = capsys.readouterr()
    assert "Deriving double: 8 of 10 samples" in printed.err and not printed.out
    assert "computed 10 of 10 samples" in printed.err


def test_torch_is_not_imported(pack):
    code = "import sys, packer; packer.derive(sys.argv[1], 'x', lambda b: list(map(len, b)))"
    python("-c", f"{code}; assert 'torch' not in sys.modules", pack)
    assert set(values(pack, "x").values()) == {1}
