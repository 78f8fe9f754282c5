"""Batches that kernels read and convert are those of the ordinary way, bit for bit."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import packer
import readers
from packer.base.system.compiled import bounds_checked
from readers.batches import maker
from readers.images import convert, resample
from tests.support.helpers import corrupt, numbers, pack_of, python

STATS = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
PIPELINES = {
    "ToTensor": [v1.ToTensor()],
    "one mean": [v1.ToTensor(), v1.Normalize([0.286], [0.353])],
    "three means": [v1.ToTensor(), v1.Normalize(*STATS)],
    "v2": [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)],
    "unscaled": [v2.PILToTensor(), v2.ToDtype(torch.float32)],
    "uint8": [v2.PILToTensor()],
    "float16": [v2.ToImage(), v2.ToDtype(torch.float16, scale=True)],
}


def pixels(seed, shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def decoded_pack(folder, shapes, fmt="wds"):
    files = {}
    for i, shape in enumerate(shapes):
        Image.fromarray(pixels(i, shape)).save(out := io.BytesIO(), "PNG")
        files[f"c{i % 3}/{i}.png"] = out.getvalue()
    return pack_of(folder, files, fmt, decoded=True)


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    shapes = {"grey": (7, 13), "colour": (7, 13, 3)}
    return {
        name: decoded_pack(tmp_path_factory.mktemp(name), [shapes[name]] * 21) for name in shapes
    }


@pytest.fixture
def epoch(monkeypatch):
    """Return an epoch's batches, with or without kernels."""

    def run(pack, kernels, batch_size=8, **options):
        monkeypatch.setattr(maker, "_FEWEST_SAMPLES_FOR_KERNELS", 1 if kernels else 10**9)
        monkeypatch.setattr(convert, "is_numba_loaded", lambda: kernels)
        dataset = readers.open_dataset(pack, shuffle=True, **options)
        batches = list(readers.Loader(dataset, batch_size))
        assert dataset._shared_snapshot.selection.parts[0].shards.uses_kernels == kernels
        return batches

    return run


def assert_same(found, expected):
    assert type(found) is type(expected)
    if torch.is_tensor(expected):
        assert (found.dtype, found.stride()) == (expected.dtype, expected.stride())
        assert torch.equal(found, expected)
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("stored, mode", [("grey", "L"), ("grey", "RGB"), ("colour", "RGB")])
def test_converted_batches_are_the_same(packs, epoch, stored, mode, pipeline):
    if (mode, pipeline) == ("L", "three means"):
        pipeline = "one mean"
    options = {"transform": readers.fuse(v2.Compose(PIPELINES[pipeline])), "mode": mode}
    assert_same(epoch(packs[stored], True, **options), epoch(packs[stored], False, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"decode": "bytes"},
        {"decode": "bytes", "as_dict": True},
        {"decode": "tensor"},
        {"transform": readers.fuse(v1.ToTensor()), "as_dict": True},
        {"transform": readers.fuse(v1.ToTensor()), "mode": "L"},
    ],
)
def test_other_batches_are_the_same(packs, epoch, options):
    assert_same(epoch(packs["colour"], True, **options), epoch(packs["colour"], False, **options))


def test_one_pass_does_all_the_work_within_bounds(packs, epoch, monkeypatch):
    transform = readers.fuse(v1.Compose(PIPELINES["three means"]))
    expected = [epoch(pack, False, transform=transform) for pack in packs.values()]
    monkeypatch.setattr(maker.BatchMaker, "read", None)
    with bounds_checked():
        assert_same([epoch(pack, True, transform=transform) for pack in packs.values()], expected)


def test_images_of_one_size_and_two_shapes_are_told_apart(tmp_path, epoch):
    pack = decoded_pack(tmp_path, [(4, 6), (6, 4), (2, 4, 3), (5, 5)] * 3)
    options = {"transform": readers.fuse(v1.ToTensor()), "batch_size": 1}
    assert_same(epoch(pack, True, **options), epoch(pack, False, **options))


def test_a_wrong_pixel_is_named_or_skipped_in_any_epoch(tmp_path, fmt, monkeypatch):
    monkeypatch.setattr(maker, "_FEWEST_SAMPLES_FOR_KERNELS", 1)
    pack = decoded_pack(tmp_path, [(7, 13)] * 21, fmt)
    dataset = readers.open_dataset(pack, transform=readers.fuse(v1.ToTensor()), mode="L")
    loader = readers.Loader(dataset, 8)
    assert sum(len(images) for images, _ in loader) == 21
    corrupt(pack, pixels(4, (7, 13)).tobytes())
    with pytest.raises(packer.DamagedPack, match=r"c1/4\.png.*packer build"):
        list(loader)
    dataset.on_error = "skip"
    batches = [images for images, _ in loader]
    assert sum(map(len, batches)) == 20 and max(images.max() for images in batches) <= 1


@pytest.mark.slow
@pytest.mark.exhaustive
def test_small_work_does_not_import_numba(tmp_path):
    pack_of(tmp_path, numbers(20))
    job = """
import sys, packer.cli, readers
packer.build("source", out="other", workers=1)
assert len(list(readers.Loader(readers.open_dataset("pack", shuffle=True), 4))) == 5
# Nor do workers, for a pack of any size.
readers.batches.maker._FEWEST_SAMPLES_FOR_KERNELS = 1
look = lambda samples: "numba" in sys.modules
print(any(readers.Loader(readers.open_dataset("pack"), 4, num_workers=1, collate_fn=look)))
print("numba" in sys.modules or "llvmlite" in sys.modules)
"""
    assert python("-c", job, cwd=tmp_path).stdout.split() == ["False", "False"]


def test_forked_workers_inherit_the_kernel_that_resizes(packs, monkeypatch):
    monkeypatch.setattr(resample._resample, "_dispatchers", {})
    transform = readers.views(v2.Compose([v2.Resize((4, 4)), v2.PILToTensor()]), v2.PILToTensor())
    dataset = readers.open_dataset(packs["colour"], transform=transform)
    assert len(list(readers.Loader(dataset, 8, num_workers=1))) == 3
    assert resample._resample._dispatchers[False].signatures
