"""Compiled steps among other steps, and in a `Loader`."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import readers
from readers.images import fuse
from readers.images.augment.erase import erase
from tests.readers.images.support import (
    MEAN,
    SMALL,
    STD,
    assert_matches,
    both,
    files,
    places,
    run,
)
from tests.support.helpers import images, pack_of, python


def unknown(sample):
    return sample


def forbid(monkeypatch, *transforms):
    for transform in transforms:
        monkeypatch.setattr(transform, "forward", lambda *_: pytest.fail("it ran per sample"))


@both
@pytest.mark.parametrize("stored", [files("baseline"), files("png") + files("png", SMALL)])
def test_steps_after_an_unknown_one_stay_fast(t, stored, monkeypatch):
    later = [t.RandomSolarize(99, 1), t.CenterCrop(20), t.RandomHorizontalFlip(1), t.Grayscale()]
    compose = t.Compose([unknown, *later, unknown, v1.ToTensor(), t.Normalize([0.5], [0.5])])
    fast = ["compiled", "per batch", "compiled", "compiled"]
    assert places(compose) == ["per sample", *fast, "per sample", "per batch", "per batch"]
    assert fuse(compose).per_sample == [unknown, unknown]
    expected = assert_matches(compose, stored, 1e-6)
    forbid(monkeypatch, *later)
    assert torch.equal(run(compose, stored), expected)


@pytest.mark.parametrize(
    "make",
    [
        v1.functional.pil_to_tensor,
        v1.functional.to_tensor,
        lambda image: v1.functional.to_tensor(image).double(),
        lambda image: v1.functional.pil_to_tensor(image).expand(2, -1, -1, -1),
        lambda image: v1.functional.pil_to_tensor(image).flip(1).transpose(1, 2),
        lambda image: v1.functional.pil_to_tensor(image.convert("RGBA")),
        lambda image: tv_tensors.Mask(v1.functional.pil_to_tensor(image)),
        lambda image: {"image": v1.functional.pil_to_tensor(image)},
    ],
)
def test_whatever_an_unknown_step_returns_is_treated_as_torchvision_treats_it(make):
    steps = [v2.CenterCrop(20), make, v2.RandomInvert(1), v2.RandomVerticalFlip(1), v2.Pad(1)]
    assert_matches(v2.Compose(steps), files("baseline"))


def test_no_kernel_overwrites_what_an_unknown_step_keeps():
    kept = torch.zeros(3, 4, 4, dtype=torch.uint8)
    for count in (1, 3):
        result = run(v2.Compose([lambda _: kept, v2.RandomInvert(1)]), files("png", count=count))
        assert (result == 255).all() and not kept.any()


def test_images_of_one_batch_may_come_out_with_different_channels():
    results = run(
        v2.Compose([v2.RandomApply([v2.Grayscale()]), v2.ToImage()]), files("png", count=20)
    )
    assert {len(image) for image in results} == {1, 3}


class OwnJitter(v2.ColorJitter):
    pass


@pytest.mark.parametrize(
    "steps",
    [
        [OwnJitter((2, 2))],
        [v2.RandomApply([v2.RandomInvert(1), unknown], 1)],
        [v2.RandomChoice([v2.CenterCrop(9)])],
        [v2.RandomRotation((30, 30), expand=True)],
        [v2.RandomRotation((30, 30), fill={"others": 9})],
        [v2.ToImage(), v2.RandomRotation((30, 30), fill=0.5)],
        [v1.ToTensor(), v2.ColorJitter((2, 2))],
        [v1.ToTensor(), v2.RandomSolarize(0.5, 1)],
    ],
)
def test_what_has_no_equal_runs_in_its_place_and_is_named(steps):
    assert fuse(v2.Compose(steps)).per_sample == steps[-1:]
    assert places(v2.Compose(steps))[-1] == "per sample"
    assert_matches(v2.Compose([*steps, v2.ToImage()]), files("png"))


def test_torchvision_still_refuses_what_it_would_refuse():
    with pytest.raises(AttributeError, match="shape"):
        run(v1.RandomErasing(1), files("png"))
    with pytest.raises(ValueError, match="bicubic"):
        run(v2.Compose([v2.ToImage(), v2.RandomRotation((9, 9), "bicubic")]), files("png"))


def recipe():
    steps = [v2.RandomResizedCrop(12), v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandAugment()]
    steps += [v1.ToTensor(), v2.Normalize(MEAN, STD), v2.RandomErasing(value="random")]
    return v2.Compose(steps)


def timm_recipe():
    create = pytest.importorskip("timm.data").create_transform
    return create(12, True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.5, re_mode="pixel")


@pytest.mark.slow
@pytest.mark.every_format
@pytest.mark.parametrize("make", [recipe, timm_recipe])
def test_a_seed_gives_the_same_batches_for_any_workers_and_after_a_resume(make, tmp_path, fmt):
    pack, fused = pack_of(tmp_path, images(24), fmt), fuse(make())

    def loader(workers, seed=1, transform=fused):
        dataset = readers.open_dataset(pack, transform=transform)
        context = "fork" if workers else None
        return readers.Loader(
            dataset,
            4,
            shuffle=False,
            seed=seed,
            num_workers=workers,
            multiprocessing_context=context,
        )

    def pixels(batches):
        return torch.cat([batch for batch, _ in batches])

    expected = pixels(loader(0))
    assert torch.equal(pixels(loader(2, transform=pickle.loads(pickle.dumps(fused)))), expected)
    assert not torch.equal(pixels(loader(0, seed=2)), expected)
    interrupted, resumed = loader(0), loader(1)
    start = pixels(itertools.islice(interrupted, 2))
    resumed.load_state_dict(interrupted.state_dict())
    assert torch.equal(torch.cat([start, pixels(resumed)]), expected)


def erasing():
    steps = [v2.CenterCrop(12), v1.ToTensor(), v2.Normalize(MEAN, STD)]
    return v2.Compose([*steps, v2.RandomErasing(1, (0.1, 0.3), value=99)])


def erased(batch):
    """Return the erased pixels of each image, each of which must have some."""
    masks = (batch == 99).all(1)
    assert masks.flatten(1).any(1).all()
    return masks


def test_a_final_erasing_waits_for_the_conversion_to_floats():
    fused = fuse(erasing())
    batch = fused.load(files("png", count=6))
    assert batch.dtype == torch.uint8
    assert torch.equal(fused.finish(batch, 1), fused.finish(batch, 1))
    assert not torch.equal(erased(fused.finish(batch, 1)), erased(fused.finish(batch, 2)))
    assert fused.finish(batch.to("meta"), 1).shape == batch.shape

    on_device, on_cpu = torch.zeros(3, 9, 9), np.zeros((3, 9, 9), np.float32)
    for pixels in (on_device, on_cpu):
        erase(pixels, (1, 2, 3, 4), "noise", 7)
    assert on_cpu.any() and np.array_equal(on_device, on_cpu)


def test_images_that_cannot_wait_are_erased_at_once():
    _, *uncropped = erasing().transforms
    ragged = fuse(v2.Compose(uncropped)).load(files("png") + files("png", SMALL))
    floats = fuse(v2.Compose([v1.functional.to_tensor, v2.ToDtype(torch.float32), uncropped[-1]]))
    for image in [*ragged, *floats.finish(floats.load(files("png")))]:
        erased(image[None])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:pin_memory")
@pytest.mark.parametrize("way", ["plain", "mix", "views"])
def test_a_final_erasing_is_the_same_in_whichever_process_it_runs(way, tmp_path):
    transform = readers.views(erasing(), erasing()) if way == "views" else fuse(erasing())
    dataset = readers.open_dataset(pack_of(tmp_path, images(12)), transform=transform)
    if way == "mix":
        dataset = readers.mix([dataset, dataset], weights=[1, 1])

    def masks(batches):
        return erased(torch.cat([torch.cat(x) if way == "views" else x for x, _ in batches]))

    expected = masks(readers.Loader(dataset, 4))
    assert len(expected.unique(dim=0)) >= len(expected) - 1
    for options in ({}, {"device": "cpu"}, {"pin_memory": True}):
        loader = readers.Loader(
            dataset, 4, num_workers=1, multiprocessing_context="fork", **options
        )
        assert torch.equal(masks(loader), expected)
    assert len(masks(torch.utils.data.DataLoader(dataset, 4))) == len(expected)


def test_fuse_draws_no_random_number():
    compose, before = recipe(), (torch.get_rng_state(), np.random.get_state()[2])
    fuse(compose)
    assert torch.equal(torch.get_rng_state(), before[0]) and np.random.get_state()[2] == before[1]


LOADED_KERNELS = """
import gc, sys, numpy as np, readers
from packer.base.system.compiled import Kernel
from torchvision.transforms import v2

def loaded():
    kernels = [item for item in gc.get_objects() if type(item) is Kernel and item._dispatchers]
    ours = [item for item in kernels if ".augment." in item.__module__]
    return sorted(item.__name__ for item in ours for _ in item.dispatcher.signatures)

readers.fuse(v2.Compose([v2.RandomInvert(), v2.ToImage(), v2.RandomErasing()]))
assert "numba" not in sys.modules and "timm" not in sys.modules
readers.fuse(v2.ColorJitter(0.4))
assert loaded() == ["_scale_around"], loaded()

steps = [v2.TrivialAugmentWide(), v2.AutoAugment(interpolation="bilinear"), v2.GaussianBlur(9)]
fused = readers.fuse(v2.Compose([*steps, v2.ColorJitter(hue=0.1)]))
before = loaded()
for channels in (1, 3):
    fused.transform_rendered(np.random.randint(9, 200, (300, channels, 20, 24), np.uint8))
assert loaded() == before and len(set(before)) == len(before), (before, loaded())
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_fuse_loads_just_the_kernels_that_its_pipeline_uses():
    """Forked workers then inherit them."""
    python("-c", LOADED_KERNELS)


@pytest.mark.parametrize("count", [1, 3])
def test_no_kernel_overwrites_stored_pixels(count, tmp_path, fmt):
    """A grey image that is stored decoded needs no copy on its way to the kernels."""
    stored = {f"a/{i}.pgm": data for i, data in enumerate(files("pgm", SMALL, count))}
    inverted = fuse(v2.Compose([v2.RandomInvert(1), v2.ToImage()]))
    pack = pack_of(tmp_path, stored, fmt, decoded=True)
    dataset = readers.open_dataset(pack, mode="L", transform=inverted)
    [(first, _)], [(second, _)] = (list(readers.Loader(dataset, 3)) for _ in range(2))
    [(plain, _)] = readers.Loader(readers.open_dataset(pack, mode="L"), 3)
    assert torch.equal(first, 255 - plain) and torch.equal(second, first)
    data = list(stored.values())
    assert torch.equal(inverted.load(data, "L"), inverted.load(data, "L"))
    assert data == files("pgm", SMALL, count)
