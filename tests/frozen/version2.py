"""How the packs in `v2` are read. `__main__` recorded the results, and the tests compare them.

Nothing that is recorded depends on the exact pixels that a JPEG or video library gives.
"""

import json

import torch
from xxhash import xxh3_64_hexdigest

import readers
from tests.frozen import FOLDER
from tests.support.helpers import cli_json

V2 = FOLDER / "v2"
GREY_STEP = 20  # frame n of a video is n times this bright

# For each pack, the snapshots whose samples are recorded, and the derived fields of each.
SNAPSHOTS = {
    "captions": {"first": [], "derived": ["latent", "note", "score"], "latest": ["latent"]},
    "photos": {"latest": []},
    "coco": {"latest": []},
    "yolo": {"derived": ["latent"], "latest": []},
    "videos": {"latest": []},
    "tars": {"latest": ["latent"]},
}
INFO = [
    *("format_version", "snapshot", "id", "options", "classes", "class_counts", "label_type"),
    *("fields", "derived", "entry_points", "metadata", "needs_compact"),
]


def plain(value):
    """Return a value as JSON holds it. Stored bytes become their hash."""
    if isinstance(value, dict):
        return {name: plain(entry) for name, entry in value.items()}
    if isinstance(value, bytes | memoryview):
        return xxh3_64_hexdigest(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if hasattr(value, "__getitem__") and not isinstance(value, str):
        return [plain(entry) for entry in value]
    return round(value, 3) if isinstance(value, float) else value


def samples(pack, snapshot, derived):
    """Return each split's table, its samples as they are stored, and its derived values."""
    found, has_boxes = {}, pack.name.startswith(("coco", "yolo"))
    for split in cli_json("info", pack, "--snapshot", snapshot)["splits"] or [""]:
        common = {"split": split or None, "snapshot": snapshot, "as_dict": True}
        dataset = readers.open_dataset(pack, decode="bytes", **common)
        found[split] = entry = {"table": dataset.table(), "stored": list(dataset)}
        if has_boxes:
            entry["category_ids"] = dataset.category_ids
            for exif in (True, False):
                decoded = readers.open_dataset(pack, exif=exif, **common)
                entry[f"exif={exif}"] = [[each["image"].shape, each["label"]] for each in decoded]
        for name in derived:
            fields = ["image", name] if has_boxes else [name]  # boxes are placed on the image
            values = readers.open_dataset(pack, fields=fields, **common)
            entry[name] = [sample[name] for sample in values]
    return plain(found)


def describe(pack):
    """Return what the commands say of a pack, and the samples of its recorded snapshots."""
    info, snapshots = cli_json("info", pack), SNAPSHOTS[pack.name.partition("-")[0]]
    return {
        "info": {name: info[name] for name in INFO},
        "log": cli_json("log", pack),
        "samples": {which: samples(pack, which, derived) for which, derived in snapshots.items()},
    }


def path_and_draw(sample):
    """Name a sample, with a draw that stands for an augmentation."""
    return f"{sample['path']} {int(torch.randint(99, ()))}"


def shape_and_crop(sample):
    shape = sample["image" if "image" in sample else "latent"].shape
    return plain([sample["path"], shape, sample["original_size"], sample["crop_offset"]])


def frame_numbers(sample):
    brightness = sample["video"].float().mean((1, 2, 3))
    return [sample["path"], *(brightness / GREY_STEP).round().int().tolist()]


def captions(fmt, **options):
    common = {"split": "train", "shuffle": True, "seed": 7, "as_dict": True, "map": path_and_draw}
    return readers.open_dataset(V2 / f"captions-{fmt}", **common | options)


def mixed(fmt):
    parts = [captions(fmt), captions(fmt, snapshot="first").subset(classes="cat")]
    return readers.mix(parts, weights=[2, 1])


def clips(fmt):
    decode = readers.clips(3, stride=2, start="random")
    options = {"shuffle": True, "seed": 7, "as_dict": True, "map": frame_numbers}
    return readers.open_dataset(V2 / f"videos-{fmt}", decode=decode, **options)


def batches(dataset, batch_size=4, **options):
    return readers.Loader(dataset, batch_size, collate_fn=list, **options)


def aspects(**options):
    return readers.aspect_buckets(shapes=[(6, 10), (8, 8), (10, 6)], **options)


BUDGET = {"batch_size": None, "max_batch_length": 24, "bucket_by_length": "text"}
# Each takes a format. Those that take ranks too are also resumed on another number of them.
LOADERS = {
    "deferred": lambda fmt: batches(captions(fmt)),
    "derived": lambda fmt: batches(captions(fmt, fields=["latent"])),
    "aspect": lambda fmt: batches(
        captions(fmt, map=shape_and_crop), bucket_by=aspects(crop="random")
    ),
    "aspect of latents": lambda fmt: batches(
        captions(fmt, fields=["latent"], map=shape_and_crop), bucket_by=aspects()
    ),
    "shape": lambda fmt: batches(captions(fmt, fields=["latent"]), bucket_by="latent"),
    "column": lambda fmt, **ranks: batches(captions(fmt, **ranks), 2, bucket_by="speaker"),
    "function": lambda fmt: batches(
        captions(fmt), bucket_by=lambda row: row["width"] > row["height"], drop_last=True
    ),
    "budget": lambda fmt, **ranks: batches(captions(fmt, **ranks), **BUDGET),
    "budget by column": lambda fmt: batches(captions(fmt), bucket_by="label", **BUDGET),
    "balanced": lambda fmt: batches(
        captions(fmt, balance=True, epoch_size=30), bucket_by="speaker"
    ),
    "mix": lambda fmt: batches(mixed(fmt)),
    "mix in buckets": lambda fmt: batches(mixed(fmt), bucket_by=aspects()),
    "clips": lambda fmt: batches(clips(fmt), 1),
}
ON_RANKS = ("column", "budget")


def on_two_ranks(name, fmt, state):
    """Return the rest of the epoch on each of two ranks, and their state one step into it."""
    found = []
    for rank in range(2):
        loader = LOADERS[name](fmt, rank=rank, world_size=2)
        loader.load_state_dict(state)
        steps = iter(loader)
        first, saved = next(steps), loader.state_dict()
        found.append([first, *steps])
    return {"ranks": found, "state": saved}


def expected(name):
    return json.loads((V2 / f"{name}.json").read_text())
