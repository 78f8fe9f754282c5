"""`readers.views`: each view is what its own pipeline makes, from one decode."""

import pickle

import pytest
import torch
from PIL import ImageOps
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import readers
from packer.base.errors import BadSample, UsageError
from packer.media.image import jpeg
from tests.readers.images.support import LARGE, MEAN, SMALL, STD, STORED, files
from tests.support import tars
from tests.support.helpers import pack_of
from tests.support.pictures import encode, opened, picture

TO_FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
FIXED = [
    v2.Compose([v2.CenterCrop((12, 16)), v2.RandomInvert(1), v2.PILToTensor()]),
    v2.Compose([v2.RandomHorizontalFlip(1), v2.Resize((9, 9)), v2.PILToTensor()]),
    v2.Compose([v2.CenterCrop(20), v2.Pad(2), *TO_FLOAT]),
]


def random_view(side):
    steps = [v2.RandomResizedCrop(side), v2.RandomHorizontalFlip(), v2.ColorJitter(0.4, 0.4)]
    return v2.Compose([*steps, *TO_FLOAT])


def photos(count=12, start=0):
    numbers = range(start, start + count)
    return {f"c{i % 2}/{i:02}.jpg": encode(picture(*LARGE, seed=i)) for i in numbers}


def made(transforms, images, mode="RGB"):
    """Each sample's views."""
    views = readers.views(*transforms)
    loaded = views.load(images, mode)
    return loaded if isinstance(loaded, list) else list(zip(*views.finish(loaded)))


def assert_fixed_views(found, data, transforms=FIXED, mode="RGB"):
    image = ImageOps.exif_transpose(opened(data)).convert(mode)
    for view, transform in zip(found, transforms, strict=True):
        tolerance = 2 if view.dtype == torch.uint8 else 1e-5
        torch.testing.assert_close(view, transform(image), atol=tolerance, rtol=0)


@pytest.mark.parametrize("size", [LARGE, SMALL])
@pytest.mark.parametrize("kind", STORED)
def test_each_view_is_what_its_pipeline_makes(kind, size):
    images = files(kind, size)
    exact = [readers.fuse(transform, reduced_scale=False) for transform in FIXED]
    for found, data in zip(made(exact, images), images, strict=True):
        assert_fixed_views(found, data)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_views_are_upright(orientation):
    data = encode(picture(*LARGE), orientation=orientation)
    exact = [readers.fuse(FIXED[0], reduced_scale=False), *FIXED[1:]]
    assert_fixed_views(made(exact, [data])[0], data)


@pytest.mark.parametrize("sizes", [[SMALL] * 2, [LARGE] * 2, [LARGE, SMALL, LARGE]])
def test_one_view_never_changes_another(sizes):
    images = [encode(picture(*size, "L", seed)) for seed, size in enumerate(sizes)]
    inverted = v2.Compose([v2.RandomVerticalFlip(1), v2.RandomInvert(1), v2.PILToTensor()])
    transforms = [inverted, v2.PILToTensor(), v2.Compose([v2.RandomInvert(1), v2.PILToTensor()])]
    for found, data in zip(made(transforms * 2, images, "L"), images, strict=True):
        assert_fixed_views(found, data, transforms * 2, "L")


def test_other_modes_run_the_original_pipelines():
    data = encode(picture(*LARGE, "RGBA"), "PNG")
    transforms = [FIXED[1], v2.PILToTensor()]
    assert_fixed_views(made(transforms, [data], "unchanged")[0], data, transforms, "RGBA")


def test_only_the_box_around_the_crops_is_decoded_and_only_once(monkeypatch):
    boxes, plan = [], jpeg.plan_part
    monkeypatch.setattr(jpeg, "plan_part", lambda *a: boxes.append(a[2:4]) or plan(*a))
    crops = [v2.Compose([v2.CenterCrop(size), v2.PILToTensor()]) for size in [(11, 40), (31, 10)]]
    made(crops, files("baseline", count=2))
    assert boxes == [((50, 81), (65, 105))] * 2


def test_a_small_view_costs_a_large_one_no_detail():
    data = encode(picture(400, 400))
    transforms = [v2.Compose([v2.Resize(side), v2.PILToTensor()]) for side in (16, 300)]
    assert_fixed_views(made(transforms, [data])[0], data, transforms)


def test_views_draw_independently():
    flip = v2.Compose([v2.RandomHorizontalFlip(), v2.PILToTensor()])
    torch.manual_seed(0)
    for size in (SMALL, LARGE):
        pairs = made([flip, flip], files("baseline", size, 1) * 100)
        assert 30 < sum(torch.equal(*pair) for pair in pairs) < 70


@pytest.mark.parametrize("decoded", [False, True])
def test_every_way_of_reading_gives_a_list_of_batches(tmp_path, fmt, decoded):
    source = photos(6)
    pack = pack_of(tmp_path, source, fmt, decoded=decoded)
    views = readers.views(*(readers.fuse(its, reduced_scale=False) for its in FIXED))
    dataset = readers.open_dataset(pack, transform=views, as_dict=True)
    loaders = [
        readers.Loader(dataset, 6),
        readers.Loader(dataset, 6, device="cpu", pin_memory=False),
        DataLoader(dataset, 6),
        DataLoader(readers.MapDataset(pack, transform=views, as_dict=True), 6),
        readers.Loader(readers.mix([dataset, dataset]), 6),
    ]
    for loader in loaders:
        batch = next(iter(loader))
        assert type(batch["image"]) is list and len(batch["path"]) == 6
        for path, *found in zip(batch["path"], *batch["image"], strict=True):
            assert_fixed_views(found, source[path])
    sample = next(iter(dataset))
    assert type(sample["image"]) is list
    assert_fixed_views(sample["image"], source[sample["path"]])


def test_unindexed_tars(tmp_path):
    images = files("baseline", count=4)
    tars.write_shards(tmp_path, [tars.sample(i, jpg=data) for i, data in enumerate(images)])
    views = readers.views(FIXED[0], FIXED[2])
    batch, labels = next(iter(DataLoader(readers.open_dataset(tmp_path, transform=views), 4)))
    assert labels.tolist() == [0, 1, 2, 0]
    for data, *found in zip(images, *batch, strict=True):
        assert_fixed_views(found, data, FIXED[::2])


def test_floats_are_made_on_the_device_and_a_device_transform_gets_all_views(tmp_path):
    views = readers.views(random_view(16), random_view(8))
    dataset = readers.open_dataset(pack_of(tmp_path, photos(4)), transform=views)
    assert [view.dtype for view in views.load(files("baseline"))] == [torch.uint8] * 2
    loader = readers.Loader(dataset, 4, device="meta", device_transform=lambda both: both[::-1])
    batch, _ = next(iter(loader))
    assert [(v.device.type, v.dtype, v.shape[-1]) for v in batch] == [
        ("meta", torch.float32, 8),
        ("meta", torch.float32, 16),
    ]


@pytest.mark.slow
@pytest.mark.every_format
def test_a_seed_decides_the_views_for_any_workers_and_after_a_resume(tmp_path, fmt):
    pack = pack_of(tmp_path, photos(), fmt)
    views = pickle.loads(pickle.dumps(readers.views(random_view(16), random_view(16))))

    def loader(workers, seed=1):
        dataset = readers.open_dataset(pack, shuffle=True, seed=seed, transform=views)
        return readers.Loader(dataset, 4, num_workers=workers)

    expected = list(loader(0))
    assert not torch.equal(*expected[0][0])
    assert not torch.equal(next(iter(loader(0, seed=2)))[0][0], expected[0][0][0])
    torch.testing.assert_close(list(loader(2)), expected, atol=0, rtol=0)
    stopped, resumed = loader(0), loader(1)
    batches = iter(stopped)
    next(batches)
    resumed.load_state_dict(stopped.state_dict())
    torch.testing.assert_close(list(resumed), expected[1:], atol=0, rtol=0)


def test_a_bad_image_is_named_or_skipped(tmp_path):
    source = photos(4)
    source["c0/02.jpg"] = source["c0/02.jpg"][:300]
    pack = pack_of(tmp_path, source, check="none")
    views = readers.views(random_view(8), random_view(4))
    with pytest.raises(BadSample, match=r"c0/02\.jpg"):
        list(readers.Loader(readers.open_dataset(pack, transform=views), 4))
    ((batch, _),) = readers.Loader(readers.open_dataset(pack, transform=views, on_error="skip"), 4)
    assert [(view.dtype, *view.shape) for view in batch] == [
        (torch.float32, 3, 3, 8, 8),
        (torch.float32, 3, 3, 4, 4),
    ]


def test_a_view_that_is_no_tensor_leaves_the_others_converted_once(tmp_path):
    source = photos(2)
    views = readers.views(FIXED[2], lambda image: image.width)
    dataset = readers.open_dataset(pack_of(tmp_path, source), transform=views, as_dict=True)
    (batch,) = readers.Loader(dataset, 2)
    images, widths = batch["image"]
    assert widths.tolist() == [LARGE[1]] * 2
    assert_fixed_views(images[:1], source[batch["path"][0]], FIXED[2:])


def test_print_shows_each_view():
    shown = repr(readers.views(FIXED[0], v2.Compose([v2.RandomPerspective()])))
    assert "while decoding  CenterCrop" in shown and "per sample      RandomPerspective" in shown


@pytest.mark.parametrize(
    "arguments, fix",
    [([], "Write views"), ([FIXED], r"views\(\*transforms\)"), ([readers.views(str)], "nested")],
)
def test_wrong_arguments_name_the_fix(arguments, fix):
    with pytest.raises(UsageError, match=fix):
        readers.views(*arguments)
