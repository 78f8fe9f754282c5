"""Fused pipelines against torchvision on Pillow, where nothing is left to chance."""

import pickle
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from packer.base.errors import BadSample, UsageError
from packer.media.image import decode
from readers.images import fuse
from tests.packer.media.test_jpeg import mutate
from tests.support.pictures import encode, opened, picture

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
both = pytest.mark.parametrize("t", [v1, v2], ids=["v1", "v2"])

STORED = {
    "baseline": lambda size, seed: encode(picture(*size, seed=seed)),
    "tiled": lambda size, seed: encode(picture(*size, seed=seed), restart_marker_blocks=1),
    "progressive": lambda size, seed: encode(picture(*size, seed=seed), progressive=True),
    "grey": lambda size, seed: encode(picture(*size, "L", seed)),
    "cmyk": lambda size, seed: encode(picture(*size, "CMYK", seed)),
    "png": lambda size, seed: encode(picture(*size, seed=seed), "PNG"),
    "rgba": lambda size, seed: encode(picture(*size, "RGBA", seed), "PNG"),
    "ppm": lambda size, seed: encode(picture(*size, seed=seed), "PPM"),
    "pgm": lambda size, seed: encode(picture(*size, "L", seed), "PPM"),
}
LARGE, SMALL = (131, 170), (23, 30)


def files(kind, size=LARGE, count=3):
    return [STORED[kind](size, seed) for seed in range(count)]


def run(compose, images, mode="RGB", exif=True, **options):
    fused = fuse(compose, **options)
    return fused.finish(fused.load(images, mode, exif))


def assert_matches(compose, images, tolerance=0, mode="RGB"):
    results = run(compose, images, mode, reduced_scale=False)
    assert len(results) == len(images)
    for result, data in zip(results, images):
        image = ImageOps.exif_transpose(opened(data))
        expected = compose(image if mode == "unchanged" else image.convert(mode))
        torch.testing.assert_close(result, expected, atol=tolerance, rtol=0, msg=f"{compose}")
    return results


def places(compose):
    return [line[4:20].strip() for line in repr(fuse(compose)).splitlines()[1:-2]]


def exact_geometry(t):
    flip, upend = t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1)
    return [
        [],
        [t.CenterCrop((15, 21))],
        [flip, t.CenterCrop((16, 19)), upend],
        [upend, t.CenterCrop((140, 175)), flip],
        [t.CenterCrop((9, 201))],
        [t.RandomHorizontalFlip(0), t.Pad((1, 2, 3, 4), fill=(9, 8, 7)), flip],
        [t.Pad((3, 5), padding_mode="reflect"), t.CenterCrop(27)],
        [t.CenterCrop(10), t.RandomCrop((16, 14), (1, 2, 3, 4), padding_mode="symmetric")],
        [t.CenterCrop(1), flip, upend],
    ]


def resizing_geometry(t):
    return [
        [t.Resize(20)],
        [t.Resize((40, 11))],
        [t.Resize(50, max_size=55)],
        [t.Resize(64), t.CenterCrop(33)],
        [t.Resize(200), t.RandomHorizontalFlip(1), t.CenterCrop((50, 41))],
        [t.CenterCrop(19), t.Resize(32), t.CenterCrop(40)],
        [t.Resize(8), t.Resize(40)],
        [t.RandomResizedCrop(24, scale=(2, 2), ratio=(1, 1))],
    ]


@both
@pytest.mark.parametrize("size", [LARGE, SMALL])
@pytest.mark.parametrize("kind", STORED)
def test_crops_and_flips_are_exact_and_resizes_within_one_level(t, kind, size):
    images = files(kind, size)
    for tolerance, pipelines in enumerate([exact_geometry(t), resizing_geometry(t)]):
        for steps in pipelines:
            compose = t.Compose([*steps, t.PILToTensor()])
            assert "per sample" not in places(compose)
            assert assert_matches(compose, images, tolerance).is_contiguous()
            assert_matches(compose, images[:1], tolerance)


@pytest.mark.parametrize("kernel", ["bicubic", "lanczos", "nearest", "box"])
def test_other_filters_are_within_two_levels(kernel):
    for size in (50, 300):
        steps = [v1.Resize(size, InterpolationMode(kernel)), v1.CenterCrop(41), v1.PILToTensor()]
        assert_matches(v1.Compose(steps), files("tiled"), 2)


def test_seeded_chains_of_geometry_match():
    rng = random.Random(0)
    for case in range(300):
        size = (rng.randint(60, 150), rng.randint(60, 150))
        options = {"restart_marker_blocks": case % 2, "orientation": max(1, rng.randint(-3, 8))}
        data = encode(picture(*size, seed=case), quality=98, **options)

        def near(size=size):
            return [rng.choice((n, n + 1, n + 3, n - 2, rng.randint(5, 200))) for n in size]

        kernel = rng.choice(["bilinear", "bicubic"])
        steps = [
            v2.Resize(near(), kernel),
            v2.CenterCrop(near()),
            v2.CenterCrop(near()),
            v2.RandomHorizontalFlip(1),
            v2.RandomVerticalFlip(1),
        ]
        steps, image = rng.sample(steps, 4), decode.to_pil(data)
        compose = v2.Compose([*steps, v2.PILToTensor()])
        result = run(compose, [data], reduced_scale=False)[0]
        error = (result.int() - compose(image)).abs().float()
        assert error.mean() < 0.5, case
        assert kernel != "bilinear" or error.max() <= 2, case
        unflipped = [step for step in steps if not hasattr(step, "p")]
        if options["orientation"] == 1:
            on_tensors = v2.Compose([v2.PILToTensor(), *unflipped])
            assert torch.equal(run(on_tensors, [data], reduced_scale=False)[0], on_tensors(image))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", [{}, {"restart_marker_blocks": 1}, {"format": "PNG"}], ids=str)
def test_exif_rotation_comes_before_the_geometry(orientation, kind):
    data = encode(picture(*LARGE), orientation=orientation, **kind)
    crop = [v1.RandomHorizontalFlip(1), v1.CenterCrop((40, 61)), v1.PILToTensor()]
    assert_matches(v1.Compose(crop), [data])
    assert_matches(v1.Compose([v1.Resize(70), *crop]), [data], 1)
    stored = run(v1.Compose(crop), [data], exif=False)[0]
    assert torch.equal(stored, v1.Compose(crop)(opened(data)))


def test_a_batch_may_mix_every_kind_of_file():
    images = [data for kind in STORED for size in (SMALL, LARGE) for data in files(kind, size, 1)]
    for mode in ("RGB", "L"):
        compose = v1.Compose([v1.Resize((20, 20)), v1.PILToTensor()])
        assert assert_matches(compose, images, 1, mode).shape == (18, len(mode), 20, 20)


@pytest.mark.parametrize("mode", ["L", "RGB", "P", "RGBA", "1", "I;16"])
def test_unchanged_images_follow_pillows_rules_for_their_mode(mode):
    images = [encode(picture(*SMALL, "L", seed).convert(mode), "PNG") for seed in range(2)]
    compose = v1.Compose([v1.Resize(12), v1.CenterCrop(9), v1.ToTensor()])
    assert_matches(compose, images, 1.01 / 255 if mode in ("L", "RGB") else 0, "unchanged")


def conversions():
    to_float, normalize = v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)
    return [
        ([v1.ToTensor()], 0),
        ([v2.ToImage(), to_float], 0),
        ([v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)], 0),
        ([v2.ToImage(), v2.ToDtype(torch.float32)], 0),
        ([v2.ToImage(), v2.ToDtype(torch.int16, scale=True)], 0),
        ([v2.ToImage(), v2.ToDtype(torch.bfloat16, scale=True), normalize], 0),
        ([v1.ToTensor(), v1.Normalize(MEAN, STD)], 1e-6),
        ([v1.ToTensor(), v1.Normalize(0.5, 0.5, inplace=True), normalize], 1e-5),
        ([v1.ToTensor(), v1.Normalize(torch.tensor(MEAN), torch.tensor(STD))], 1e-6),
        ([v2.PILToTensor(), to_float, normalize, v2.ToPureTensor()], 1e-6),
        ([v1.ToTensor(), normalize, v2.ToDtype(torch.float64)], 0),
    ]


@pytest.mark.parametrize(("steps", "tolerance"), conversions())
def test_conversions_run_on_the_batch_after_a_uint8_handover(steps, tolerance):
    compose, images = v2.Compose(steps), files("ppm")
    assert fuse(compose).load(images, "RGB", True).dtype == torch.uint8
    assert assert_matches(compose, images, tolerance).view(3, -1).shape[1] == 3 * 131 * 170


@pytest.mark.parametrize("last", [v1.PILToTensor(), v1.ToTensor()])
@pytest.mark.parametrize("first", [v1.Resize(20), v1.RandomCrop(20, 2), v1.RandomVerticalFlip(1)])
@pytest.mark.parametrize("count", [1, 3])
def test_grey_batches_do_not_turn_a_model_channels_last(first, last, count):
    for kind in ("grey", "pgm"):
        batch = run(v1.Compose([first, last]), files(kind, SMALL, count), "L")
        assert batch.stride() == torch.empty(batch.shape).stride()


def test_large_batches_convert_in_chunks_without_touching_their_input():
    fused = fuse(v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)]))
    batch = torch.randint(0, 256, (17, 3, 224, 224), dtype=torch.uint8)
    before = batch.clone()
    torch.testing.assert_close(fused.finish(batch), v1.Normalize(MEAN, STD)(before / 255))
    assert torch.equal(batch, before)


def test_a_batch_is_not_recycled_while_any_part_of_it_is_kept():
    fused = fuse(v1.ToTensor())

    def batch(value):
        return fused.finish(torch.full((8, 3, 224, 224), value, dtype=torch.uint8))

    weight = torch.ones((), requires_grad=True)
    view, array, graph = batch(255)[3, :, 5], batch(255).numpy()[1], (batch(255) * weight).mean()
    for _ in range(5):
        assert not batch(0).any()
    graph.backward()
    assert view.min() == array.min() == round(weight.grad.item(), 3) == 1


def test_finish_stays_on_the_batchs_device():
    fused = fuse(v2.Compose([v1.ToTensor(), v2.Normalize(MEAN, STD)]))
    result = fused.finish(torch.empty(2, 3, 4, 4, dtype=torch.uint8, device="meta"))
    assert (result.device.type, result.dtype) == ("meta", torch.float32)


def test_geometry_after_a_conversion_is_fused_where_it_means_the_same():
    to_float = v2.ToDtype(torch.float32, scale=True)
    for first in ([v2.ToImage(), v2.ToDtype(torch.uint8, scale=True)], [v1.ToTensor()]):
        compose = v2.Compose([*first, v2.Resize(40), v2.CenterCrop(50), to_float])
        assert "per sample" not in places(compose)
        assert_matches(compose, files("baseline"), 1.01 / 255)
    for last in (
        v2.Resize(40, antialias=False),
        v2.Resize(200, "bicubic"),
        v2.Pad(2, fill=1),
        v2.Compose([v2.Normalize(MEAN, STD), v2.Pad(2)]),
    ):
        compose = v2.Compose([v1.ToTensor(), last])
        assert places(compose)[-1] == "per sample"
        assert_matches(compose, files("baseline"), 1e-6)


def test_other_transforms_run_in_their_place_on_the_type_they_expect():
    seen = []

    def note(sample):
        seen.append(type(sample))
        return sample

    steps = [v2.CenterCrop(20), note, v2.RandomInvert(1), v2.RandomHorizontalFlip(1), v2.ToImage()]
    steps += [note, v2.ToDtype(torch.float32, scale=True), note, v2.ToPureTensor(), note]
    compose = v2.Compose(steps)
    run(compose, files("baseline", count=2))
    assert seen == [Image.Image] * 2 + [tv_tensors.Image] * 4 + [torch.Tensor] * 2
    assert assert_matches(compose, files("baseline")).shape == (3, 3, 20, 20)


@pytest.mark.parametrize(
    "steps",
    [
        [v1.Grayscale(), v1.ToTensor(), v1.Normalize([0.5], [0.5])],
        [v1.Grayscale(), v1.ToTensor(), v2.Normalize(MEAN, STD)],
        [v1.ToTensor(), torch.flatten],
        [np.array, v1.ToTensor()],
        [lambda image: image.convert("F"), v1.ToTensor()],
        [v1.FiveCrop(9), lambda crops: torch.stack([v1.ToTensor()(c) for c in crops])],
        [v1.ToTensor(), lambda x: x * 2, v1.Normalize(MEAN, STD)],
        [v2.ToDtype(torch.float32, scale=True), v2.PILToTensor()],
        [v1.ToTensor(), v1.ToPILImage(), v1.CenterCrop(5), v1.ToTensor()],
    ],
)
def test_unusual_pipelines_give_what_compose_gives(steps):
    assert_matches(v1.Compose([v1.CenterCrop(20), *steps]), files("baseline"), 1e-6)


def test_a_subclass_is_not_mistaken_for_its_parent():
    class CenterCrop(v1.CenterCrop):
        def forward(self, image):
            return image.crop((0, 0, 7, 7))

    assert_matches(v1.Compose([CenterCrop(20), v1.ToTensor()]), files("baseline"))


def test_results_that_cannot_be_stacked_come_as_a_finished_list():
    images = files("baseline", count=2) + files("png", SMALL, 1) + files("baseline", count=1)
    compose = v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)])
    assert isinstance(assert_matches(compose, images), list)
    crops = run(v1.CenterCrop(9), images)
    assert [crop.tobytes() for crop in crops] == [
        v1.CenterCrop(9)(opened(data)).tobytes() for data in images
    ]
    assert run(compose, []) == []


def test_reduced_scale_applies_only_to_strong_shrinking_and_can_be_turned_off():
    images = files("baseline", (403, 517), 1)
    for side, reduced in [(101, False), (100, True), (50, True), (25, True)]:
        compose = v1.Compose([v1.Resize(side), v1.CenterCrop(side - 4), v1.PILToTensor()])
        error = (run(compose, images).int() - assert_matches(compose, images, 1)).abs().float()
        assert bool(error.max() > 0) == reduced
        assert error.mean() < 2


def test_a_fused_pipeline_pickles_and_still_takes_decoded_images():
    compose = v1.Compose([v1.Resize(20), v1.ToTensor(), v1.Normalize(MEAN, STD)])
    copy, images = pickle.loads(pickle.dumps(fuse(fuse(compose)))), files("tiled")
    assert torch.equal(copy.finish(copy.load(images, "RGB", True)), run(compose, images))
    assert torch.equal(copy(opened(images[0])), compose(opened(images[0])))


def test_repr_says_where_each_transform_runs():
    inner = v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip()])
    compose = v2.Compose([inner, v2.ColorJitter(0.1), v2.ToImage()])
    assert places(compose) == ["while decoding", "while decoding", "per sample", "per batch"]
    assert "ColorJitter(" in repr(fuse(compose))


@pytest.mark.parametrize("size", [LARGE, SMALL])
@pytest.mark.parametrize("kind", ["baseline", "tiled", "png", "ppm"])
def test_an_undecodable_image_raises_bad_sample(kind, size):
    good = files(kind, size, 2)
    for bad in (good[0][:-100], b"", b"<html>"):
        with pytest.raises(BadSample):
            run(v1.Compose([v1.CenterCrop(4), v1.ToTensor()]), [*good, bad])


@pytest.mark.parametrize("kind", ["baseline", "tiled"])
def test_mutated_jpegs_give_the_right_pixels_or_bad_sample(kind):
    rng, (original,) = random.Random(kind), files(kind, count=1)
    compose = v1.Compose([v1.CenterCrop(40), v1.PILToTensor()])
    fused, compared, refused = fuse(compose), 0, 0
    for case in range(400):
        data = mutate(original, rng)
        try:
            result = fused.load([data], "RGB", True)[0]
            expected = compose(decode.to_pil(data))
        except BadSample:
            refused += 1
            continue
        compared += 1
        assert torch.equal(result, expected), f"case {case}"
    assert min(compared, refused) > 30


def test_mistakes_in_the_pipeline_are_not_blamed_on_the_data():
    with pytest.raises(UsageError, match="Compose"):
        fuse([v1.ToTensor()])
    with pytest.raises(UsageError, match="pad_if_needed"):
        run(v1.RandomCrop(500), files("baseline"))
    with pytest.raises(ValueError, match="max_size"):
        run(v1.Resize(50, max_size=40), files("baseline"))
    with pytest.raises(TypeError, match="float"):
        run(v1.Compose([v1.PILToTensor(), v1.Normalize(MEAN, STD)]), files("baseline"))


def test_torchvision_is_imported_only_once_fuse_is_called():
    code = "import sys, readers.images; print('torchvision' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
