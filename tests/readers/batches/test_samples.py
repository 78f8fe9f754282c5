"""What a sample and a batch look like."""

import io
import logging
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, default_collate, get_worker_info
from torchvision.transforms import v2

import packer
import readers
from tests.support.helpers import corrupt, images, numbers, pack_of, picture, tree
from tests.support.loops import loader, seen


def encoded(image, format, **options):
    out = io.BytesIO()
    image.save(out, format, **options)
    return out.getvalue()


def pillow(data):
    return torch.from_numpy(np.array(Image.open(io.BytesIO(data)).convert("RGB"))).permute(2, 0, 1)


def by_path(pack, **arguments):
    return {s["path"]: s["image"] for s in readers.open_dataset(pack, as_dict=True, **arguments)}


@pytest.fixture(scope="module")
def pack(tmp_path_factory, fmt):
    return pack_of(tmp_path_factory.mktemp("images"), images(20), fmt)


def test_open_dataset_picks_the_class(pack, fmt):
    kinds = {"wds": readers.WdsDataset, "lmdb": readers.LmdbDataset, "hdf5": readers.Hdf5Dataset}
    ds = readers.open_dataset(pack)
    assert type(ds) is kinds.pop(fmt)
    assert isinstance(ds, torch.utils.data.IterableDataset)
    assert (ds.classes, ds.class_to_idx) == (["cat", "dog"], {"cat": 0, "dog": 1})
    with pytest.raises(packer.PackerError, match="open_dataset"):
        kinds.popitem()[1](pack)


def test_decode_choices(pack):
    data = images(20)["dog/3.jpg"]
    assert by_path(pack, decode="bytes")["dog/3.jpg"] == data
    assert torch.equal(by_path(pack)["dog/3.jpg"], pillow(data))
    assert by_path(pack, decode={"image": "pil"})["dog/3.jpg"].mode == "RGB"
    assert by_path(pack, mode="L")["dog/3.jpg"].shape == (1, 16, 16)
    assert by_path(pack, transform=type)["dog/3.jpg"] is Image.Image
    assert by_path(pack, transform=type, decode="tensor")["dog/3.jpg"] is torch.Tensor


TO_FLOAT = v2.Compose([v2.CenterCrop(8), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"as_dict": True},
        {"transform": TO_FLOAT, "target_transform": float},
        {"transform": readers.fuse(TO_FLOAT), "as_dict": True},
        {"transform": readers.fuse(TO_FLOAT), "map": lambda s: (s[0] * 2, s[1] + 1)},
        {"decode": "bytes"},
    ],
)
def test_batches_equal_torchs_own_collation(pack, arguments):
    def plain(batch):
        if isinstance(batch, torch.Tensor):
            return batch.dtype, batch.is_contiguous(), batch.tolist()
        if isinstance(batch, dict):
            return {name: plain(item) for name, item in batch.items()}
        return list(map(plain, batch)) if isinstance(batch, list | tuple) else batch

    ds = readers.open_dataset(pack, **arguments)
    expected = plain(list(DataLoader(ds, 8)))
    assert plain(list(readers.Loader(ds, 8))) == expected
    assert plain(list(readers.Loader(ds, 8, num_workers=2))) == expected
    assert plain(list(readers.Loader(ds, 8, collate_fn=lambda s: default_collate(s)))) == expected


def test_large_undecoded_batches_cross_from_workers_whole(tmp_path):
    files = {f"a/{i}.bin": bytes([i]) * 70_000 * i for i in range(12)}
    ds = readers.open_dataset(pack_of(tmp_path, files))
    assert [x for x, _ in readers.Loader(ds, 12, num_workers=1)] == [[files[p] for p in ds.paths]]


def test_unlabelled_samples_are_one_tuples(tmp_path, fmt):
    ds = readers.open_dataset(pack_of(tmp_path, {"a.bin": b"a"}, fmt))
    assert (list(ds), list(readers.Loader(ds)), ds.classes) == ([(b"a",)], [[[b"a"]]], [])


def test_every_kind_of_image_gives_sensible_rgb(tmp_path):
    orange = Image.new("RGB", (16, 16), (250, 120, 10))
    ramp = Image.fromarray(np.linspace(0, 65535, 256).astype(np.uint16).reshape(16, 16))
    files = {
        "rgb.jpg": encoded(orange, "JPEG"),
        "progressive.jpg": encoded(orange, "JPEG", progressive=True),
        "cmyk.jpg": encoded(orange.convert("CMYK"), "JPEG"),
        "rgba.png": encoded(orange.convert("RGBA"), "PNG"),
        "png-named.jpg": encoded(orange, "PNG"),
        "palette.gif": encoded(orange, "GIF"),
    }
    others = {"grey.jpg": encoded(orange.convert("L"), "JPEG"), "deep.png": encoded(ramp, "PNG")}
    pack = pack_of(tmp_path, files | others)
    for arguments in ({}, {"transform": v2.PILToTensor()}):
        ds = readers.open_dataset(pack, **arguments)
        found = dict(zip(ds.paths, next(iter(readers.Loader(ds, 8)))[0]))
        for path in files:
            assert found[path][:, 8, 8].tolist() == pytest.approx([250, 120, 10], abs=4), path
        assert found["grey.jpg"][:, 8, 8].tolist() == pytest.approx([146] * 3, abs=2)
        assert found["deep.png"][0].flatten().tolist() == list(range(256))
    assert by_path(pack, mode="unchanged")["deep.png"].numpy().max() == 65535


def test_exif_rotation_is_applied_once(exif_photos, tmp_path):
    files = dict(sorted((p, d) for p, d in tree(exif_photos).items() if p.endswith(".jpg"))[:9])
    pack = pack_of(tmp_path, files)
    turned, stored = by_path(pack), by_path(pack, exif=False)
    for path, data in files.items():
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
        assert np.array_equal(turned[path].permute(1, 2, 0), upright), path
        assert torch.equal(stored[path], pillow(data)), path
    assert len({image.shape for image in stored.values()}) == 2


def test_undecodable_samples_raise_or_are_skipped(tmp_path, fmt, caplog):
    bad = {"cat/cut.jpg": picture(0, (64, 64))[:1500], "dog/page.jpg": b"<html>"}
    pack = pack_of(tmp_path, images(10) | bad, fmt, check="none")
    for arguments in ({}, {"transform": readers.fuse(TO_FLOAT)}):
        with pytest.raises(packer.BadSample, match=r"(cut|page)\.jpg \(key \w+\) in .*shards"):
            list(readers.Loader(readers.open_dataset(pack, **arguments), 4))
        ds = readers.open_dataset(pack, on_error="skip", as_dict=True, **arguments)
        assert sorted(p for b in readers.Loader(ds, 4) for p in b["path"]) == sorted(images(10))
        assert sorted(sample["path"] for sample in ds) == sorted(images(10))
    assert all(path in caplog.text for path in bad)


def test_skipping_keeps_ranks_in_step_even_when_a_whole_batch_is_lost(tmp_path, fmt, caplog):
    pack = pack_of(tmp_path, numbers(8, start=10**12), fmt)
    corrupt(pack, b"%d" % 10**12)
    with caplog.at_level(logging.WARNING):
        shares = [seen(loader(pack, 1, rank=r, world_size=2, on_error="skip")) for r in range(2)]
    assert [len(share) for share in shares] == [4, 4]
    assert {*shares[0], *shares[1]} == set(range(10**12 + 1, 10**12 + 8))
    assert "is repeated" in caplog.text
    assert len(seen(loader(pack, 1, on_error="skip"))) == 7


def test_a_transforms_own_error_is_never_skipped(pack):
    with pytest.raises(ZeroDivisionError):
        list(readers.open_dataset(pack, transform=lambda _: 1 / 0, on_error="skip"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "train"}, "no splits"),
        ({"fields": ["jpg"]}, "It has image"),
        ({"decode": "numpy"}, "Choose from auto"),
        ({"mode": "rgb"}, "RGB"),
        ({"on_error": "ignore"}, "raise, skip"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"world_size": 2}, "needs rank"),
    ],
)
def test_wrong_arguments_fail_at_once(pack, arguments, message):
    with pytest.raises(ValueError, match=message):
        readers.open_dataset(pack, **arguments)


def test_a_pack_with_splits_needs_one_named(tmp_path):
    pack = pack_of(tmp_path, {"train/a/0.bin": b"0", "val/a/1.bin": b"1"})
    with pytest.raises(ValueError, match="'train', 'val'"):
        readers.open_dataset(pack)
    assert list(readers.open_dataset(pack, split="val")) == [(b"1", 0)]


def test_images_of_unequal_size_say_what_to_do(tmp_path):
    pack = pack_of(tmp_path, {"a.jpg": picture(0), "b.jpg": picture(0, (8, 8))})
    with pytest.raises(ValueError, match="Resize or crop"):
        list(readers.Loader(readers.open_dataset(pack), 2))


def test_worker_init_fn_reaches_the_dataset(pack):
    def prepare(worker):
        get_worker_info().dataset.transform = lambda _: worker

    data = readers.Loader(readers.open_dataset(pack), 10, num_workers=2, worker_init_fn=prepare)
    assert seen(data) == [0] * 10 + [1] * 10


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("as_dict", [False, True])
def test_device_transform_runs_on_batches_and_repeats(pack, device, as_dict):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")

    def run(**options):
        ds = readers.open_dataset(pack, transform=readers.fuse(TO_FLOAT), as_dict=as_dict)
        return torch.cat([b["image" if as_dict else 0] for b in readers.Loader(ds, 8, **options)])

    noisy = {"device": device, "device_transform": lambda x: x + 1 + torch.rand_like(x)}
    first = run(**noisy)
    assert first.device.type == device
    assert (first.cpu() - run()).mean() == pytest.approx(1.5, abs=0.05)
    assert torch.equal(run(num_workers=2, **noisy), first)


@pytest.mark.parametrize("fused", [False, True])
def test_pre_decoded_images_are_checked_once_and_then_gathered(tmp_path, fmt, fused):
    files = {f"c{i % 2}/{i}.png": picture(i, (6, 4), "PNG") for i in range(64)}
    pack = pack_of(tmp_path, files, fmt, decoded=True, shard_size="100kB")
    transform = readers.fuse(v2.Compose([v2.PILToTensor()])) if fused else None
    loader = readers.Loader(readers.open_dataset(pack, shuffle=True, transform=transform), 32)

    def epoch():
        loader.set_epoch(0)
        return torch.cat([images for images, _ in loader])

    first, second = epoch(), epoch()
    assert torch.equal(first, second)
    next(iter(loader))[0].zero_()
    with mock.patch("packer.pack.reading.shards.xxh3_64_intdigest", None):
        assert torch.equal(first, epoch())

    corrupt(pack, first[5].permute(1, 2, 0).numpy().tobytes())
    damaged = readers.Loader(readers.open_dataset(pack, transform=transform), 64)
    for _ in range(2):
        with pytest.raises(packer.DamagedPack, match="wrong bytes"):
            list(damaged)
