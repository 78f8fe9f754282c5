"""`bucket_by` and `max_batch_length`, through real packs and loaders."""

import io
import json
import warnings
from collections import Counter
from itertools import chain

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms import v2

import packer
import readers
from packer.base.errors import UsageError
from tests.support import detection
from tests.support.helpers import cli, pack_of, picture, rebuild, write

BUCKETS = readers.aspect_buckets(area=32**2, step=8)
SIZES = [(60, 60), (90, 40), (40, 90), (64, 48), (61, 59), (60, 60), (90, 41)]


def encoded(pixels, format, orientation=1):
    out, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    if format == "NPY":
        np.save(out, pixels)
    else:
        Image.fromarray(pixels).save(out, format, quality=98, exif=exif)
    return out.getvalue()


def smooth(seed, size):
    small = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return np.array(Image.fromarray(small).resize(size, Image.Resampling.BICUBIC))


def photos(count, start=0):
    files = {
        f"c{i % 5 // 4}/{i}.jpg": picture(i, SIZES[i % 7]) for i in range(start, start + count)
    }
    return files | {f"c0/{start}-tall.jpg": picture(0, (20, 200))}


@pytest.fixture(scope="module")
def packs(tmp_path_factory, fmt):
    def build(files):
        return pack_of(tmp_path_factory.mktemp("pack"), files, fmt, shard_size="40kB")

    return build(photos(45)), build(photos(12, start=100))


def paths_of(loader):
    return [batch["path"] for batch in loader]


DATASETS = {
    "plain": lambda open, a, b: open(a),
    "subset": lambda open, a, b: open(a).subset(fraction=0.6),
    "weights": lambda open, a, b: open(a, balance=True, epoch_size=37),
    "mix": lambda open, a, b: readers.mix([open(a).subset(classes="c0"), open(b)], [1, 2]),
}


@pytest.mark.every_format
@pytest.mark.parametrize("case", DATASETS)
def test_an_epoch_has_its_samples_through_a_resume_on_other_ranks(packs, case):
    random = np.random.default_rng(len(case))

    def loader(epoch, rank, ranks, size, **options):
        def open(pack, **more):
            place = {"rank": rank, "world_size": ranks}
            return readers.open_dataset(pack, shuffle=True, as_dict=True, **place, **more)

        made = readers.Loader(DATASETS[case](open, *packs), size, **options)
        made.set_epoch(epoch)
        return made

    for epoch in range(2):
        expected = Counter(chain(*paths_of(loader(epoch, 0, 1, 1))))
        before, after = random.choice([1, 2, 3, 4], 2, replace=False).tolist()
        seen, states = [], []
        for rank in range(before):
            whole, part = (loader(epoch, rank, before, 3, bucket_by=BUCKETS) for _ in range(2))
            steps, batches = len(whole), []
            for batch in whole:
                assert len(whole) == steps and batch["image"].shape[2:] in BUCKETS.shapes
                batches.append(batch["path"])
            assert len(batches) == steps
            running = iter(part)
            assert [next(running)["path"] for _ in range(2)] == batches[:2]
            seen += batches[0] + batches[1]
            states.append((steps, json.loads(json.dumps(part.state_dict()))))
            whole.load_state_dict(states[-1][1])
            assert paths_of(whole) == batches[2:]
        assert all(each == states[0] for each in states)
        rests = []
        for rank in range(after):
            resumed = loader(epoch, rank, after, 4, bucket_by=BUCKETS)
            resumed.load_state_dict(states[0][1])
            rests.append(paths_of(resumed))
        assert len(set(map(len, rests))) == 1
        assert (
            Counter(seen + [path for rest in rests for batch in rest for path in batch]) == expected
        )


@pytest.mark.slow
def test_workers_give_the_same_crops_and_follow_a_refresh(tmp_path):
    pack = pack_of(tmp_path, photos(14))
    flip = readers.fuse(v2.Compose([v2.RandomHorizontalFlip(), v2.ToImage()]))
    dataset = readers.open_dataset(pack, shuffle=True, as_dict=True, transform=flip)
    buckets = readers.aspect_buckets(32**2, 8, crop="random")
    alone = readers.Loader(dataset, 3, bucket_by=buckets)
    pooled = readers.Loader(dataset, 3, bucket_by=buckets, num_workers=2, persistent_workers=True)
    for total in 15, 23:
        ours, theirs = list(alone), list(pooled)
        assert sum(len(batch["path"]) for batch in theirs) == total
        for one, other in zip(ours, theirs, strict=True):
            assert all(torch.equal(one[name], other[name]) for name in ("image", "crop_offset"))
        write(tmp_path / "source", photos(7, start=50))
        rebuild(tmp_path)
        dataset.refresh()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_lambda_serves_workers_that_are_not_forked(packs):
    dataset = readers.open_dataset(packs[0], as_dict=True, decode="bytes")
    by_width = {"bucket_by": lambda row: row["width"]}
    pooled = readers.Loader(dataset, 4, num_workers=1, multiprocessing_context="spawn", **by_width)
    assert paths_of(pooled) == paths_of(readers.Loader(dataset, 4, **by_width))


TO_FLOAT = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)])
WAYS = {
    "tensors": {},
    "fused": {"transform": readers.fuse(TO_FLOAT)},
    "plain transform": {"transform": TO_FLOAT},
    "fused map": {"map": readers.fuse(v2.Compose([v2.ToImage(), v2.Identity()]))},
    "with alpha": {"mode": "RGBA"},
    "as stored": {"exif": False},
}


@pytest.mark.parametrize("way", WAYS)
def test_images_are_resized_and_cropped_where_they_say(tmp_path, way):
    files = {
        f"{i}.{format.lower()}": encoded(smooth(i, (w * 4, h * 4)), format, 1 + i)
        for i, ((w, h), format) in enumerate(zip(SIZES, ["JPEG", "PNG"] * 4))
    }
    dataset = readers.open_dataset(pack_of(tmp_path, files), as_dict=True, **WAYS[way])
    buckets = readers.aspect_buckets(64**2, 16, crop="random")
    offsets = []
    for batch in readers.Loader(dataset, 3, bucket_by=buckets):
        height, width = batch["image"].shape[2:]
        columns = batch["path"], batch["original_size"].tolist(), batch["crop_offset"].tolist()
        for image, path, size, (top, left) in zip(batch["image"], *columns, strict=True):
            source = Image.open(io.BytesIO(files[path]))
            source = source if way == "as stored" else ImageOps.exif_transpose(source)
            assert size == [source.height, source.width]
            misfit = [abs(np.log(h / w * source.width / source.height)) for h, w in buckets.shapes]
            assert (height, width) == buckets.shapes[np.argmin(misfit)]
            scale = max(height / source.height, width / source.width)
            resized = source.resize([round(side * scale) for side in source.size], Image.BILINEAR)
            expected = np.array(resized.crop((left, top, left + width, top + height)), float)
            assert np.abs(image[:3].permute(1, 2, 0).numpy() - expected).mean() < 2
            offsets.append(top + left)
    assert len(offsets) == 7 and any(offsets)


def test_masks_stay_on_their_images_under_max_side(tmp_path):
    files = {}
    for i, (width, height) in enumerate(SIZES):
        mask = np.zeros((height * 3, width * 3), np.uint8)
        mask[20 + i : 90, 30 : 80 + i] = 7
        files[f"images/{i}.jpg"] = encoded(np.dstack([mask * 30] * 3), "JPEG")
        files[f"masks/{i}.png"] = encoded(mask, "PNG")
    dataset = readers.open_dataset(
        pack_of(tmp_path, files, max_side=100, field=["image=images/*.jpg", "mask=masks/*.png"]),
        as_dict=True,
    )
    sizes = []
    for batch in readers.Loader(
        dataset, 4, bucket_by=readers.aspect_buckets(48**2, 16, crop="random")
    ):
        assert batch["mask"].unique().tolist() == [0, 7]
        assert ((batch["image"][:, 0] > 105) == (batch["mask"] == 7)).float().mean() > 0.98
        sizes += batch["original_size"].tolist()
    assert sorted(sizes) == sorted([height * 3, width * 3] for width, height in SIZES)


def test_derived_latents_batch_by_their_shape(tmp_path, fmt):
    def encode(images):
        return [np.array(BUCKETS.fit(image).reduce(8)).transpose(2, 0, 1) for image in images]

    pack = pack_of(tmp_path, photos(20), fmt)
    packer.derive(pack, "latent", encode)
    write(tmp_path / "source", photos(3, start=40))  # old values are carried into a new shard
    rebuild(tmp_path, fmt)
    packer.derive(pack, "latent", encode)
    dataset = readers.open_dataset(pack, fields=["latent"], as_dict=True)
    by_shape = list(readers.Loader(dataset, 4, bucket_by="latent"))
    by_aspect = list(readers.Loader(dataset, 4, bucket_by=BUCKETS))
    assert sorted(paths_of(by_shape)) == sorted(paths_of(by_aspect))
    assert sum(len(batch["latent"]) for batch in by_shape) == 25
    assert {(3, 3, 5), (3, 5, 3)} <= {batch["latent"].shape[1:] for batch in by_shape}
    assert all(batch["original_size"].shape == (len(batch["path"]), 2) for batch in by_aspect)


def test_columns_functions_and_shapes_choose_buckets(tmp_path):
    files = {f"{i}.npy": encoded(np.zeros((2, *[(3, 4), (4, 3)][i % 2])), "NPY") for i in range(18)}
    rows = [f"{i}.npy,c{i % 4},{['ann', 'bob', ''][i % 3]}" for i in range(18)]
    table = write(tmp_path, {"t.csv": "\n".join(["file,label,Speaker", *rows]).encode()}) / "t.csv"
    dataset = readers.open_dataset(pack_of(tmp_path, files, labels=table), as_dict=True)
    for bucket_by, modulus in [
        ("array", 2),
        ("Speaker", 3),
        ("label", 4),
        ("path", 18),
        (lambda row: [row["speaker"], torch.tensor(row["label_id"] % 2), float("nan")], 6),
    ]:
        loader = readers.Loader(dataset, 99, bucket_by=bucket_by, collate_fn=list)
        batches = sorted(sorted(int(s["path"][:-4]) for s in batch) for batch in loader)
        assert batches == [list(range(first, 18, modulus)) for first in range(modulus)]


def test_a_budget_names_a_long_sample_and_delivers_it(tmp_path):
    texts = {f"c{i % 2}/{i}.txt": ("é" * (1 + i * 7 % 30)).encode() for i in range(60)}
    dataset = readers.open_dataset(pack_of(tmp_path, texts | {"c0/long.txt": b"x" * 101}))
    with pytest.warns(UserWarning, match=r"1 sample over max_batch_length=100.*c0/long.txt \(101"):
        loader = readers.Loader(dataset, max_batch_length=100, shuffle=True)
        capped = readers.Loader(dataset, 5, max_batch_length=100, bucket_by="label")
    for each in loader, capped:
        batches = [batch for batch, _ in each]
        assert len(batches) == len(each) and sum(map(len, batches)) == 61
        assert [b for b in batches if len(b) * max(map(len, b)) > 100] == [["x" * 101]]
    assert max(len(labels) for _, labels in loader) > 5 == max(len(labels) for _, labels in capped)
    assert all(len(labels.unique()) == 1 for _, labels in capped)


@pytest.mark.slow
def test_spoken_digits_fill_their_batches_with_little_padding(digits, tmp_path):
    packer.build(digits, "wds", tmp_path / "pack", workers=1, check="none")
    seconds = {}
    for budget in 8, 20:
        batches = []
        for rank in range(2):
            place = {"rank": rank, "world_size": 2}
            dataset = readers.open_dataset(tmp_path / "pack", as_dict=True, decode="bytes", **place)
            table = dataset.table()
            seconds = dict(zip(table["path"], np.divide(table["length"], table["sample_rate"])))
            batches += paths_of(readers.Loader(dataset, shuffle=True, max_batch_length=budget))
        padded = [len(batch) * max(map(seconds.get, batch)) for batch in batches]
        assert sorted(chain(*batches)) == sorted(seconds) and max(padded) <= budget + 1e-9
        assert sum(seconds.values()) > 0.9 * sum(padded) and np.mean(padded) > 0.85 * budget


def test_a_state_is_refused_by_other_buckets(packs):
    dataset = readers.open_dataset(packs[0], decode="bytes")
    loader = readers.Loader(dataset, 4, bucket_by=lambda row: row["width"])
    running = iter(loader)
    next(running)
    state = loader.state_dict()
    assert (state["version"], readers.Loader(dataset, 4).state_dict()["version"]) == (2, 1)
    for bucket_by, message in [(lambda row: row["height"] > 50, "other buckets"), (None, "each")]:
        with pytest.raises(UsageError, match=message):
            readers.Loader(dataset, 4, bucket_by=bucket_by).load_state_dict(state)


def test_what_cannot_come_is_warned_of(packs):
    dataset = readers.open_dataset(packs[0], decode="bytes", shuffle=True, rank=0, world_size=3)
    with pytest.warns(UserWarning, match="leaves out whole buckets"):
        list(readers.Loader(dataset, 2, bucket_by=BUCKETS, drop_last=True))
    with pytest.warns(UserWarning, match="leaves out 1 of them"):
        list(readers.Loader(dataset, 1, bucket_by=BUCKETS))
    with warnings.catch_warnings(action="error"):
        list(readers.Loader(dataset, 2, bucket_by=BUCKETS))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bucket_by": "colour"}, "must be a column.*width"),
        ({"bucket_by": 3}, "must be readers.aspect_buckets"),
        ({"bucket_by": readers.aspect_buckets}, "Call it"),
        ({"bucket_by": "label", "bucket_by_length": True}, "give max_batch_length"),
        ({"bucket_by": "label", "min_per_class": 1}, "cannot be combined"),
        ({"max_batch_length": 0}, "above 0"),
        ({"max_batch_length": 9}, "needs a field with a length"),
    ],
)
def test_wrong_arguments_say_what_to_give(packs, arguments, message):
    with pytest.raises(UsageError, match=message):
        readers.Loader(readers.open_dataset(packs[0]), 4, **arguments)


def test_an_old_pack_is_told_to_upgrade(tmp_path):
    pack = pack_of(tmp_path, photos(7), format_version=1)
    with pytest.raises(UsageError, match=r"packer update .*pack --upgrade"):
        readers.Loader(readers.open_dataset(pack), 4, bucket_by=BUCKETS)
    cli("update", pack, "--upgrade", "--workers", 1)
    loader = readers.Loader(readers.open_dataset(pack), 4, bucket_by=BUCKETS)
    assert sum(len(images) for images, _ in loader) == 8


@pytest.mark.slow
def test_a_remote_pack_is_upgraded_and_read_in_buckets(tmp_path, s3, cache):
    local = pack_of(tmp_path, photos(20))
    for version in 1, 2:
        report = packer.build(tmp_path / "source", "wds", s3.url, workers=1, format_version=version)
    assert report.files_read == 0
    datasets = (readers.open_dataset(pack, shuffle=True, as_dict=True) for pack in (local, s3.url))
    ours, theirs = (paths_of(readers.Loader(each, 3, bucket_by=BUCKETS)) for each in datasets)
    assert ours == theirs and sum(map(len, ours)) == 21


def test_images_with_boxes_are_grouped_by_a_function(tmp_path):
    found = detection.scenes(6)
    files = detection.images_of(found) | {"boxes.json": json.dumps(detection.coco(found)).encode()}
    dataset = readers.open_dataset(pack_of(tmp_path, files, boxes=tmp_path / "source/boxes.json"))
    batches = list(readers.Loader(dataset, 4, bucket_by=lambda row: row["width"]))
    assert sum(len(images) for images, _ in batches) == 6
    assert all(len({image.shape[2] for image in images}) == 1 for images, _ in batches)
