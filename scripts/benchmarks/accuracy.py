"""Whether a model learns as well from a fused recipe as from torchvision's own.

One small network is trained on CIFAR-10 with each of them, for several seeds. The two agree if
their mean accuracies differ by no more than the accuracies of one of them differ between seeds.
"""

import multiprocessing
import tarfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import readers
from benchmarks import sources, stores
from benchmarks.report import Section, Table, Targets
from benchmarks.settings import CORES, Settings, log

SEEDS = (0, 1, 2)
BATCH = 128
OWN = "torchvision, from `ImageFolder`"
FUSED = "`readers.fuse`, from a pack"


def normalise() -> list[Callable]:
    return [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize((0.491, 0.482, 0.447), (0.247, 0.243, 0.262)),
    ]


def recipe() -> Callable:
    return v2.Compose(
        [
            v2.RandomCrop(32, padding=4),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.4, 0.4, 0.4),
            v2.RandAugment(2, 9),
            *normalise(),
            v2.RandomErasing(0.25),
        ]
    )


def own_loader(folder: Path, seed: int) -> DataLoader:
    generator = torch.Generator().manual_seed(seed)
    return DataLoader(ImageFolder(folder, recipe()), BATCH, shuffle=True, generator=generator)


def fused_loader(pack: Path, seed: int) -> readers.Loader:
    transform = readers.fuse(recipe())
    dataset = readers.open_dataset(pack, shuffle=True, seed=seed, transform=transform)
    return readers.Loader(dataset, BATCH)


def held_out(settings: Settings, classes: list[str]) -> tuple[Tensor, Tensor]:
    """Return CIFAR's test images and their labels. Pillow decodes them for both contenders."""
    per_class = 50 if settings.quick else 1000
    images, labels = [], []
    with tarfile.open(settings.data / "cifar.tar.gz") as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            path = Path(member.name)
            if path.parts[1] == "test" and int(path.stem) < per_class:
                images.append(np.asarray(Image.open(tar.extractfile(member)).convert("RGB")))
                labels.append(classes.index(path.parent.name))
    pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
    return v2.Compose(normalise())(pixels).as_subclass(Tensor), torch.tensor(labels)


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in [(3, 16, 2), (16, 32, 1), (32, 64, 2), (64, 64, 2)]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, 10))
    return model.to(memory_format=torch.channels_last)  # which is faster on a CPU


def train(load: Callable[[int], Iterable], seed: int, test_set: tuple[Tensor, Tensor]) -> float:
    """Train a network for one epoch on one core, and return its test accuracy in percent."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model, loader = network(), load(seed)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, len(loader))
    for images, labels in loader:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
        schedule.step()

    images, labels = test_set
    model.eval()
    with torch.inference_mode():
        guesses = torch.cat([model(some).argmax(1) for some in images.split(BATCH)])
    return 100 * (guesses == labels).float().mean().item()


def run(settings: Settings) -> Section:
    source = sources.cifar(settings)
    test_set = held_out(settings, sorted(folder.name for folder in source.path.iterdir()))
    loaders = {
        OWN: partial(own_loader, source.path),  # the slower first, so that the cores end together
        FUSED: partial(fused_loader, stores.pack(source, "wds")),
    }
    # A fork could hang in the threads that torch has used by now.
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as pool:
        runs = {
            name: [pool.submit(train, load, seed, test_set) for seed in SEEDS]
            for name, load in loaders.items()
        }
        log(f"training {len(runs) * len(SEEDS)} networks, {CORES} at a time")
        accuracies = {name: [run.result() for run in its] for name, its in runs.items()}

    table = Table("Accuracy on CIFAR, %", ["Recipe", *(f"Seed {seed}" for seed in SEEDS), "Mean"])
    for name, values in accuracies.items():
        table.rows.append([name, *(f"{value:.2f}" for value in [*values, mean(values)])])
    spread = max(max(values) - min(values) for values in accuracies.values())
    difference = abs(mean(accuracies[FUSED]) - mean(accuracies[OWN]))
    targets = Targets()
    work = "difference of the means, against the wider spread between seeds"
    targets.at_most(work, difference, round(spread, 2), " points")
    method = (
        f"A network of four convolutions trains for one epoch on {source.count:,} images, "
        "with a padded crop, a flip, colour jitter, RandAugment and erasing. It is tested on "
        f"{len(test_set[1]):,} others. A seed gives both recipes the same first weights, but "
        "another order and other augmentations."
    )
    return Section(method, [table, targets], ["torch", "torchvision"], len(SEEDS))
