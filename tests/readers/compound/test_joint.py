"""`map=readers.fuse(joint)`, against the same pipeline as a plain `map`."""

import io
import pickle
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2
from torchvision.tv_tensors import Image as TvImage
from torchvision.tv_tensors import Mask

import readers
from packer.base.errors import BadSample
from readers.images.recognise import slow_with_masks
from tests.support import tars
from tests.support.helpers import pack_of
from tests.support.pictures import encode, picture

SIZES = [(90, 121), (117, 80), (64, 64), (33, 47)]
FIELDS = {"image": "images", "mask": "masks"}
DTYPES = v2.ToDtype({TvImage: torch.float32, Mask: torch.int64}, scale=True)
IGNORE = {Mask: 255, "others": 7}


def npy(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


def with_palette(ids):
    image = Image.fromarray(ids.astype(np.uint8))
    image.putpalette(bytes(range(255, -1, -1)) * 3)
    return image


MASKS = {
    "grey.png": lambda ids: encode(Image.fromarray(ids.astype(np.uint8)), "PNG"),
    "palette.png": lambda ids: encode(with_palette(ids % 21), "PNG"),
    "16-bit.png": lambda ids: encode(Image.fromarray(ids.astype(np.uint16)), "PNG"),
    "1-bit.png": lambda ids: encode(Image.fromarray(ids % 2 == 0), "PNG"),
    "colour.png": lambda ids: encode(Image.fromarray(np.dstack([ids] * 3).astype("u1")), "PNG"),
    "layers.npy": lambda ids: npy(np.stack([ids, -ids]).astype(np.int16)),
    "bool.npy": lambda ids: npy(ids % 2 == 0),
}


def scenes(mask="palette.png", sizes=SIZES):
    """Photos, and masks in which neighbouring pixels have unrelated ids."""
    files = {}
    for number, size in enumerate(sizes):
        ids = np.random.default_rng(number).integers(0, 60000, size)
        files[f"images/{number}.jpg"] = encode(picture(*size, seed=number), quality=98)
        files[f"masks/{number}.{mask[-3:]}"] = MASKS[mask](ids)
    return files


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return pack_of(tmp_path_factory.mktemp("scenes"), scenes(), field=FIELDS)


@pytest.fixture(scope="module")
def coordinates(tmp_path_factory):
    """Red and green are twice a pixel's row and column. The mask is 1 + 256 * row + column."""
    files = {}
    for number, size in enumerate(SIZES * 4):
        rows, columns = np.indices(size)
        colours = np.dstack([2 * rows, 2 * columns, np.full(size, 255)]).astype(np.uint8)
        stored = {"quality": 100, "subsampling": 0, "comment": b" " * 5000}
        files[f"images/{number}.jpg"] = encode(Image.fromarray(colours), **stored)
        files[f"masks/{number}.png"] = MASKS["16-bit.png"](1 + 256 * rows + columns)
    return pack_of(tmp_path_factory.mktemp("coordinates"), files, field=FIELDS)


def assert_same(found, expected, levels=2):
    """Masks and all else must be equal, and images within some levels."""
    assert type(found) is type(expected) and len(found) == len(expected)
    keys = list(expected) if isinstance(expected, dict) else range(len(expected))
    assert not isinstance(found, dict) or list(found) == keys
    for key in keys:
        ours, theirs = found[key], expected[key]
        assert type(ours) is type(theirs) or isinstance(ours, Image.Image), key
        if isinstance(ours, Image.Image):
            ours, theirs = map(v2.functional.pil_to_tensor, (ours, theirs))
        if not torch.is_tensor(ours):
            assert ours == theirs
        elif key in (0, "image"):
            tolerance = levels if ours.dtype == torch.uint8 else levels / 250
            torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)
        else:
            torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def assert_as_written(pack, steps, batches=True, levels=2, **options):
    joint = v2.Compose(steps)
    fused = readers.open_dataset(pack, map=readers.fuse(joint, reduced_scale=False), **options)
    plain = readers.open_dataset(pack, map=joint, **options)
    for found, expected in zip(fused, plain, strict=True):
        assert_same(found, expected, levels)
    if batches:
        for found, expected in zip(*(readers.Loader(ds, 3) for ds in (fused, plain)), strict=True):
            assert_same(found, expected, levels)


def swap(sample):
    return sample[1], sample[0]


def halve_ids(sample):
    return sample[0], Mask(sample[1] // 2)


def to_dict(sample):
    return {"image": sample[0], "target": sample[1]}


FIXED = {
    "shrink": [v2.Resize((23, 37))],
    "enlarge": [v2.Resize((128, 190)), v2.CenterCrop((70, 50))],
    "flip first": [v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1), v2.Resize((20, 31))],
    "two resizes": [v2.Resize(50), v2.CenterCrop(44), v2.RandomVerticalFlip(1), v2.Resize(19)],
    "whole box": [v2.Resize((40, 40)), v2.RandomResizedCrop(27, (1, 1), (1, 1))],
    "random resize": [v2.RandomResize(40, 41), v2.CenterCrop(40)],
    "crop beyond": [v2.CenterCrop(100)],
    "fills": [v2.CenterCrop(30), v2.Pad((1, 2, 3, 4), fill=IGNORE)],
    "one fill": [v2.CenterCrop(30), v2.RandomCrop(34, padding=2, fill=9)],
    "no fill for masks": [v2.ToImage(), v2.CenterCrop(30), v2.Pad(2, fill={TvImage: (1, 2, 3)})],
    "negative fill": [v2.ToImage(), DTYPES, v2.CenterCrop(9), v2.Pad(2, fill={Mask: -100})],
    "mirrored": [v2.Pad(5, padding_mode="reflect"), v2.Resize((30, 30))],
    "colour first": [v2.RandomInvert(1), v2.Resize((30, 30)), v2.RandomHorizontalFlip(1)],
    "colour only": [v2.CenterCrop(30), v2.ColorJitter((1.5, 1.5)), v2.RandomPosterize(7, 1)],
    "converted": [v2.ToImage(), v2.Resize((30, 30)), DTYPES, v2.Normalize([0.5], [1.0])],
    "converted first": [v2.ToImage(), DTYPES, v2.Resize((30, 30)), v2.ToPureTensor()],
    "after floats": [v2.ToImage(), DTYPES, v2.Normalize([0.5], [1.0]), v2.CenterCrop(30)],
    "plain masks": [v2.CenterCrop(30), v2.ToPureTensor(), v2.RandomHorizontalFlip(1)],
    "turn": [v2.CenterCrop(30), v2.RandomRotation((90, 90)), v2.ToImage()],
    "shift": [v2.CenterCrop(30), v2.RandomAffine(0, scale=(0.4, 0.4), fill=IGNORE), v2.ToImage()],
    "unknown": [v2.CenterCrop(30), halve_ids, v2.RandomVerticalFlip(1), v2.ToImage(), DTYPES],
    "unknown first": [halve_ids, v2.Resize((30, 30)), v2.ToImage()],
    "unknown last": [v2.CenterCrop(30), v2.ToImage(), DTYPES, halve_ids],
    "reordered": [v2.CenterCrop(30), swap, v2.RandomVerticalFlip(1), swap, v2.ToImage()],
    "new structure": [v2.CenterCrop(30), to_dict, v2.RandomVerticalFlip(1), v2.ToImage()],
    "nearest": [v2.Resize((30, 30), v2.InterpolationMode.NEAREST_EXACT), v2.ToImage()],
}


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.thinned
def test_equals_the_pipeline_as_written(pack, name):
    assert_as_written(pack, FIXED[name], levels=3)
    assert_as_written(pack, FIXED[name], batches=False, levels=3, decode={"image": "pil"})


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.thinned
def test_masks_keep_their_ids(tmp_path, mask):
    pack = pack_of(tmp_path, scenes(mask, SIZES[:2]), field=FIELDS)
    steps = [v2.ToImage(), DTYPES, v2.Resize((37, 150)), v2.Pad(3, fill={Mask: 255, "others": 0})]
    assert_as_written(pack, steps)
    assert_as_written(pack, [v2.CenterCrop(50), v2.RandomRotation((90, 90)), v2.RandomInvert(1)])


def test_nearest_picks_the_pixels_that_torch_picks(tmp_path):
    sizes = [(height, 200 - height) for height in range(1, 200, 7)]
    pack = pack_of(tmp_path, scenes("16-bit.png", sizes), field=FIELDS)
    for size in [(224, 82), (14, 58)]:
        assert_as_written(pack, [v2.Resize(size)], batches=False)


@pytest.mark.parametrize("decode", ["tensor", "pil"])
def test_a_turned_mask_differs_only_between_two_pixels(pack, decode):
    turn = v2.RandomAffine((33, 33), scale=(0.9, 0.9), shear=(7, 7), fill=IGNORE, center=(20, 9))
    joint = v2.Compose([v2.RandomRotation((-21, -21), "bilinear"), turn])
    datasets = (
        readers.open_dataset(pack, map=its, decode={"image": decode})
        for its in (readers.fuse(joint), joint)
    )
    for (_, found), (_, expected) in zip(*datasets, strict=True):
        assert (found != expected).float().mean() < 0.002
        assert set(found.unique().tolist()) <= {*range(21), 255}


def test_known_steps_stay_fast_around_an_unknown_one(pack, monkeypatch):
    before = [v2.RandomCrop(30, fill=IGNORE), v2.ColorJitter(0.4)]
    after = [v2.RandomResizedCrop(20), v2.RandomRotation(9), v2.RandomInvert(), v2.ToImage()]
    for step in [*before, *after]:
        monkeypatch.setattr(step, "forward", None)
    fused = readers.fuse(v2.Compose([*before, halve_ids, *after, DTYPES]))
    ((images, masks),) = readers.Loader(readers.open_dataset(pack, map=fused), 4)
    assert (images.shape, masks.max()) == ((4, 3, 20, 20), 10)


RANDOM = {
    "resized crop": [v2.RandomResizedCrop(48), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()],
    "padded crop": [v2.RandomResize(60, 130), v2.RandomCrop(72, 3, pad_if_needed=True)],
    "two crops": [v2.RandomHorizontalFlip(), v2.Resize(70), v2.RandomResizedCrop(48, (0.5, 1))],
    "after colour": [v2.RandomPosterize(8), v2.RandomCrop(30), v2.RandomResizedCrop(40)],
    "affine": [v2.RandomCrop(32), v2.RandomAffine(40, (0.2, 0.2), (0.8, 1.2), 10, "bilinear")],
    "choice": [
        v2.RandomCrop(32),
        v2.RandomChoice([v2.RandomRotation(90), v2.RandomVerticalFlip(), v2.RandomPosterize(8)]),
        v2.RandomApply(torch.nn.ModuleList([v2.RandomRotation(30, fill={Mask: 0, "others": 0})])),
    ],
}


@pytest.mark.parametrize("decode", ["tensor", "pil"])
@pytest.mark.parametrize("name", RANDOM)
@pytest.mark.thinned
def test_a_mask_shows_where_its_image_came_from(coordinates, name, decode):
    def disagreement(function):
        """The share of pixels that are border in only one of the two, and the others' distances."""
        dataset = readers.open_dataset(coordinates, map=function, decode={"image": decode})
        ((images, masks),) = readers.Loader(dataset, 16)
        inside = (images[:, 2] > 245) & (masks > 0)
        assert len(masks.unique(dim=0)) > 8 and inside.float().mean() > 0.5
        places = torch.stack([(masks - 1) // 256, (masks - 1) % 256], 1)
        distances = (images[:, :2] / 2 - places).abs().amax(1)[inside]
        return ((images[:, 2] < 10) != (masks == 0)).float().mean(), distances

    joint = v2.Compose([*RANDOM[name], v2.ToImage()])
    assert slow_with_masks(joint.transforms) == []
    border, distances = disagreement(readers.fuse(joint))
    their_border, theirs = disagreement(joint)  # nearest neighbours lie up to a pixel off
    assert border < their_border + 0.02
    assert distances.mean() < theirs.mean() + 0.2 and distances.max() <= 4


@pytest.mark.parametrize("as_dict", [False, True])
def test_other_entries_pass_through(tmp_path, fmt, as_dict):
    files = {}
    for path, data in scenes().items():
        folder, name = path.split("/")
        files[f"{folder}/c{int(name[0]) % 2}/{name}"] = data
        files[f"notes/c{int(name[0]) % 2}/{name[0]}.json"] = b'{"tags": [%s]}' % name[0].encode()
    pack = pack_of(tmp_path, files, fmt, field=FIELDS | {"note": "notes"})
    assert len(next(iter(readers.open_dataset(pack)))) == 4
    assert_as_written(pack, FIXED["converted"], as_dict=as_dict)
    assert_as_written(pack, [v2.CenterCrop(20)], fields=["mask", "image"], as_dict=as_dict)
    assert_as_written(pack, FIXED["converted"], fields=["image"], as_dict=as_dict)


def test_an_image_moves_with_its_mask_also_behind_another_tensor(tmp_path):
    files = scenes(sizes=SIZES[:1])
    files |= {"later/0.jpg": files["images/0.jpg"], "arrays/0.npy": npy(np.eye(3))}
    pack = pack_of(tmp_path, files, field=FIELDS | {"later": "later", "array": "arrays"})
    flip = readers.fuse(v2.Compose([v2.RandomHorizontalFlip(1)]))
    for fields in ["image", "later", "mask"], ["array", "image", "mask"]:
        (plain,) = readers.open_dataset(pack, fields=fields)
        (flipped,) = readers.open_dataset(pack, fields=fields, map=flip)
        for name, before, after in zip(fields, plain, flipped, strict=True):
            assert torch.equal(after, before if name == "array" else before.flip(-1))


def test_every_way_of_reading(pack):
    joint = v2.Compose(FIXED["converted"])

    def loaders(function):
        dataset = readers.open_dataset(pack, map=function)
        yield DataLoader(dataset, 4)
        yield DataLoader(readers.MapDataset(pack, map=function), 4)
        yield readers.Loader(dataset, 4, device="cpu")
        yield readers.Loader(dataset, 4, collate_fn=lambda samples: samples[-1])
        yield readers.Loader(readers.mix([dataset, readers.open_dataset(pack, map=joint)]), 8)

    for fused, plain in zip(loaders(readers.fuse(joint)), loaders(joint)):
        assert_same(next(iter(fused)), next(iter(plain)))
    on_device = readers.Loader(
        readers.open_dataset(pack, map=readers.fuse(joint)), 4, device="meta"
    )
    assert [(its.device.type, its.dtype) for its in next(iter(on_device))] == [
        ("meta", torch.float32),
        ("meta", torch.int64),
    ]


def test_unindexed_tars(tmp_path):
    files = scenes()
    stored = [
        {"jpg": files[f"images/{i}.jpg"], "mask.png": files[f"masks/{i}.png"]} for i in (0, 1)
    ]
    tars.write_shards(tmp_path, [tars.sample(i, **its) for i, its in enumerate(stored)])
    assert type(next(iter(readers.open_dataset(tmp_path)))[1]) is Mask
    assert_as_written(tmp_path, FIXED["converted"], batches=False)


def test_predecoded_images(tmp_path):
    pack = pack_of(tmp_path, scenes(), field=FIELDS, decoded=True)
    assert_as_written(pack, FIXED["colour first"])
    assert_as_written(pack, FIXED["converted"], mode="L")


@pytest.mark.parametrize("exif", [True, False])
def test_the_image_and_the_mask_are_each_turned_upright(tmp_path, exif):
    ids = np.random.default_rng(0).integers(0, 21, (90, 121))
    files = {}
    for turn in (3, 6, 7):
        files[f"images/{turn}.jpg"] = encode(picture(90, 121), orientation=turn)
        files[f"masks/{turn}.png"] = encode(with_palette(ids), "PNG", orientation=turn)
    pack = pack_of(tmp_path, files, field=FIELDS)
    assert_as_written(pack, [v2.CenterCrop((50, 60)), v2.Resize((30, 20))], exif=exif)


def test_a_mask_of_another_size_is_left_to_torchvision(tmp_path):
    files = scenes() | {"masks/1.png": scenes()["masks/0.png"]}
    pack = pack_of(tmp_path, files, field=FIELDS)
    assert_as_written(pack, [v2.Resize((30, 30))])
    with pytest.raises(ValueError, match="multiple HxW"):
        list(readers.open_dataset(pack, map=readers.fuse(v2.RandomCrop(20))))


def test_an_absent_mask_stays_absent(tmp_path):
    files = scenes()
    del files["masks/1.png"]
    pack = pack_of(tmp_path, files, field=FIELDS)
    joint = v2.Compose(FIXED["converted"])
    fused, plain = (readers.open_dataset(pack, map=its) for its in (readers.fuse(joint), joint))
    ((images, masks),), ((expected, expected_masks),) = (
        readers.Loader(d, 4) for d in (fused, plain)
    )
    assert sum(mask is None for mask in masks) == 1
    for found, wanted in zip(zip(images, masks), zip(expected, expected_masks), strict=True):
        assert_same(found, wanted)


def test_what_torchvision_refuses_is_refused(pack):
    for step, error in [(v2.RandAugment(), TypeError), (DTYPES, ValueError)]:
        with pytest.raises(error):
            list(readers.open_dataset(pack, map=readers.fuse(step)))


@pytest.mark.parametrize("path", ["images/1.jpg", "masks/1.png"])
def test_a_bad_file_is_named_or_skipped(tmp_path, path):
    files = scenes()
    files[path] = files[path][:200]
    pack = pack_of(tmp_path, files, field=FIELDS, check="none")
    fused = readers.fuse(v2.Compose(FIXED["converted"]))
    with pytest.raises(BadSample, match=path):
        list(readers.Loader(readers.open_dataset(pack, map=fused), 4))
    ((images, masks),) = readers.Loader(readers.open_dataset(pack, map=fused, on_error="skip"), 4)
    assert (images.shape, masks.shape, masks.dtype) == ((3, 3, 30, 30), (3, 30, 30), torch.int64)


@pytest.mark.slow
@pytest.mark.every_format
def test_a_seed_decides_the_batches_for_any_workers_and_after_a_resume(tmp_path, fmt):
    pack = pack_of(tmp_path, scenes(sizes=SIZES * 3), fmt, field=FIELDS)
    steps = [v2.RandomResizedCrop(24), v2.RandomRotation(20), v2.ColorJitter(0.4), v2.ToImage()]
    fused = pickle.loads(pickle.dumps(readers.fuse(v2.Compose([*steps, DTYPES]))))

    def loader(workers, seed=1):
        dataset = readers.open_dataset(pack, seed=seed, map=fused)
        return readers.Loader(dataset, 4, num_workers=workers)

    expected = list(loader(0))
    assert not torch.equal(next(iter(loader(0, seed=2)))[1], expected[0][1])
    torch.testing.assert_close(list(loader(2)), expected, atol=0, rtol=0)
    stopped, resumed = loader(0), loader(1)
    batches = iter(stopped)
    next(batches)
    resumed.load_state_dict(stopped.state_dict())
    torch.testing.assert_close(list(resumed), expected[1:], atol=0, rtol=0)


def test_print_names_what_stays_slow_as_a_map():
    def notes(*steps):
        lines = repr(readers.fuse(v2.Compose(steps))).splitlines()[1:-2]
        return [line.partition("  # but ")[2] for line in lines]

    assert notes(v2.RandomCrop(8), v2.ColorJitter(0.1), v2.RandomPerspective()) == [""] * 3
    assert notes(v2.ToImage(), DTYPES) == ["", "fast as a map"]
    assert notes(v2.ToPureTensor(), v2.RandomInvert()) == ["", "per sample as a map"]


@pytest.mark.parametrize("wrap", [v2.Compose, lambda steps: readers.fuse(v2.Compose(steps))])
def test_a_transform_that_leaves_the_mask_behind_is_warned_of(pack, wrap):
    flip = wrap([v2.RandomHorizontalFlip(), v2.ToImage()])
    with pytest.warns(UserWarning, match="after RandomHorizontalFlip the two no longer match"):
        next(iter(readers.Loader(readers.open_dataset(pack, transform=flip), 1)))

    harmless = wrap([v2.Resize(8), v2.ColorJitter(0.1), v2.RandomGrayscale(), v2.ToImage()])
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        next(iter(readers.open_dataset(pack, transform=flip, fields=["image"])))
        next(iter(readers.open_dataset(pack, transform=harmless)))
