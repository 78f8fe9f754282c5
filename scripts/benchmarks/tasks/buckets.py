"""Aspect buckets against Pillow, the padding under a budget, and the time to a first batch."""

import math
import random
import tarfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import readers
from benchmarks import files, sources, stores
from benchmarks.child import first
from benchmarks.commands import expect
from benchmarks.race import Contender, Work, race
from benchmarks.report import Table, Targets, ratio
from benchmarks.settings import Missing, Settings
from benchmarks.sources import Source

BATCH, AREA, STEP = 16, 512**2, 64
PILLOW, OURS = "Pillow dataset with a bucket sampler", "packer wds, `aspect_buckets`"
BUDGETS, FIRST = "A budget of length, on the spoken digits", "The first bucketed batch"
METHOD = (
    "Aspect buckets have an area of 512 x 512 and a step of 64. Both contenders resize bilinearly, "
    "crop at the centre and normalise. The Pillow dataset knows its sizes beforehand, and resizes "
    "only the box that it keeps. Padding is the share of all delivered values, and a batch's fill "
    "is its padded seconds over the budget, on average. A first batch is timed from opening the "
    "pack, in a new process without workers, and includes loading any kernel from its cache."
)


def run(settings: Settings, targets: Targets) -> tuple[str, list[Table]]:
    work = Work("Photos in aspect buckets", sources.few_photos(settings), BATCH, "float32 3x*")
    contenders = [
        Contender(PILLOW, stores.loose, pillow_loader),
        Contender(OURS, partial(stores.pack, fmt="wds"), our_loader),
    ]
    table, rates = race(settings, work, contenders)
    speed = ratio(rates.get(OURS), rates.get(PILLOW))
    targets.at_least("Aspect buckets against Pillow", speed, 2, "x")
    return METHOD, [table, _budgets(settings, targets), _first_batches(settings, targets)]


def _normalise() -> v2.Compose:
    steps = [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.5] * 3, [0.5] * 3),
    ]
    return v2.Compose(steps)


def our_loader(path: Path, batch: int, workers: int) -> Iterable:
    dataset = readers.open_dataset(path, shuffle=True, transform=readers.fuse(_normalise()))
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    return readers.Loader(dataset, batch, bucket_by=readers.aspect_buckets(AREA, STEP), **options)


class BucketedPhotos(Dataset):
    """Loose photos, each of which is fitted into the nearest of the same shapes."""

    def __init__(self, path: Path) -> None:
        self.files, self.transform = files.listing(path), _normalise()
        shapes = readers.aspect_buckets(AREA, STEP).shapes
        self.shapes = []
        for file, _ in self.files:
            with Image.open(file) as image:
                tallness = image.height / image.width
            self.shapes.append(min(shapes, key=lambda s: abs(math.log(s[0] / s[1] / tallness))))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> tuple[torch.Tensor, int]:
        (file, label), (height, width) = self.files[number], self.shapes[number]
        image = Image.open(file)
        image.draft("RGB", (2 * width, 2 * height))
        scale = min(image.width / width, image.height / height)
        left = max(0, (image.width - width * scale) / 2)
        top = max(0, (image.height - height * scale) / 2)
        box = left, top, image.width - left, image.height - top
        image = image if image.mode == "RGB" else image.convert("RGB")
        return self.transform(image.resize((width, height), Image.Resampling.BILINEAR, box)), label


class BucketSampler:
    def __init__(self, shapes: list[tuple[int, int]], batch: int) -> None:
        self.batch, self.buckets = batch, defaultdict(list)
        for number, shape in enumerate(shapes):
            self.buckets[shape].append(number)

    def __iter__(self) -> Iterator[list[int]]:
        batches = []
        for members in self.buckets.values():
            random.shuffle(members)
            batches += [members[i : i + self.batch] for i in range(0, len(members), self.batch)]
        random.shuffle(batches)
        return iter(batches)


def pillow_loader(path: Path, batch: int, workers: int) -> Iterable:
    dataset = BucketedPhotos(path)
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    return DataLoader(dataset, batch_sampler=BucketSampler(dataset.shapes, batch), **options)


def _digits(settings: Settings) -> Source:
    archive = settings.data / "digits.tar.gz"
    if not archive.exists():
        raise Missing(f"{archive} does not exist; see `--data`")

    def fill(folder: Path) -> None:
        with tarfile.open(archive, "r|gz") as tar:
            for member in tar:
                if member.isfile() and member.name.endswith(".wav"):
                    (folder / Path(member.name).name).write_bytes(tar.extractfile(member).read())

    return Source(files.once(settings.scratch / "digits", fill), 3000)


def _budgets(settings: Settings, targets: Targets) -> Table:
    table = Table(BUDGETS, ["Budget, s", "Ranks", "Steps", "Padding", "Fill"])
    if not settings.wants(BUDGETS, "packer"):
        return table
    pack = stores.pack(_digits(settings), "wds", "--no-labels")
    for budget, ranks in (10, 1), (10, 2), (20, 1), (20, 2), (50, 1), (200, 1):
        steps, padding, fill = first(partial(_padding_and_fill, pack, budget, ranks))
        table.rows.append([str(budget), str(ranks), str(steps), f"{padding:.1%}", f"{fill:.1%}"])
        if (budget, ranks) == (20, 2):
            targets.at_most("Padding, 20 s on two ranks", 100 * padding, 10, "%")
            targets.at_least("Fill, 20 s on two ranks", 100 * fill, 85, "%")
    return table


def _padding_and_fill(pack: Path, budget: int, ranks: int) -> Iterator[tuple[int, float, float]]:
    real = padded = samples = 0
    for rank in range(ranks):
        dataset = readers.open_dataset(pack, shuffle=True, rank=rank, world_size=ranks)
        loader = readers.Loader(dataset, max_batch_length=budget, collate_fn=readers.pad_collate)
        for sounds, lengths in loader:
            real += int(lengths.sum())
            padded += sounds.numel()
            samples += len(sounds)
    expect("samples in an epoch", samples, 3000)
    yield len(loader), 1 - real / padded, padded / 8000 / (budget * ranks * len(loader))


def _first_batches(settings: Settings, targets: Targets) -> Table:
    table = Table(FIRST, ["`bucket_by`", "Samples", "Seconds"])
    ways = {"`aspect_buckets`": readers.aspect_buckets(32**2, 8), '`"label"`': "label"}
    for name, bucket_by in ways.items():
        if settings.wants(FIRST, f"packer {name}"):
            source = sources.tiny(settings, 1_000_000)
            task = partial(_first_batch, stores.pack(source, "wds", "--check", "none"), bucket_by)
            first(task)  # fills the cache of kernels
            seconds = median(first(task) for _ in range(settings.repeats))
            table.rows.append([name, f"{source.count:,}", f"{seconds:.2f}"])
            targets.at_most(f"First batch of {source.count:,} by {name}", seconds, 1, " s")
    return table


def _first_batch(pack: Path, bucket_by: Any) -> Iterator[float]:
    start = time.perf_counter()
    loader = readers.Loader(readers.open_dataset(pack, shuffle=True), BATCH, bucket_by=bucket_by)
    images, _ = next(iter(loader))
    seconds = time.perf_counter() - start
    expect("the axes of a batch", images.ndim, 4)
    yield seconds
