"""Programs that read packs, and reduce each batch to a digest of its types and contents."""

import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.transforms import v2
from xxhash import xxh3_64

import readers

SEED = 7
SAVED_AFTER = 2  # batches


@dataclass(frozen=True)
class Case:
    """One way to read. `make_loader` takes the packs' paths by the name of their data."""

    make_loader: Callable
    steps: int | None  # how many batches of an epoch are compared; None for all


CASES = {}


def case(steps=None):
    def register(make_loader):
        CASES[make_loader.__name__] = Case(make_loader, steps)
        return make_loader

    return register


def _open(pack, **options):
    return readers.open_dataset(pack, **{"shuffle": True, "seed": SEED} | options)


class _OwnJitter(v2.ColorJitter):
    """Runs per sample inside `fuse`, as in the release. The compiled jitter has other draws."""


def _photo_transform():
    return v2.Compose(
        [
            v2.RandomResizedCrop(64),
            v2.RandomHorizontalFlip(),
            _OwnJitter(0.4, 0.4),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )


def _cifar_transform():
    geometry = [v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip()]
    return v1.Compose([*geometry, v1.ToTensor(), v1.Normalize([0.5] * 3, [0.25] * 3)])


@case()
def shuffled(packs):
    return readers.Loader(_open(packs["cifar"], split="train", decode="bytes"), 512)


@case()
def unshuffled(packs):
    dataset = _open(packs["imagenet"], shuffle=False, decode="bytes", as_dict=True)
    return readers.Loader(dataset, 64)


@case()
def one_rank_of_three(packs):
    dataset = _open(packs["cifar"], split="test", decode="bytes", rank=1, world_size=3)
    return readers.Loader(dataset, 100, drop_last=True)


@case()
def balanced(packs):
    dataset = _open(packs["cifar"], split="test", decode="bytes", balance=True, epoch_size=3000)
    return readers.Loader(dataset.subset(fraction=0.2, seed=1), 128)


@case()
def weighted_by_metadata(packs):
    dataset = _open(packs["digits"], split="val", decode="bytes", sample_weights="take")
    return readers.Loader(dataset, 64)


@case()
def stratified(packs):
    dataset = _open(packs["cifar"], split="test", decode="bytes").subset(fraction=0.3)
    return readers.Loader(dataset, 32, min_per_class=2)


@case()
def mixed(packs):
    cifar = _open(packs["cifar"], split="test", decode="bytes", balance=True)
    photos = _open(packs["imagenet"], decode="bytes")
    return readers.Loader(readers.mix([cifar, photos], weights=[9, 1], epoch_size=2000), 64)


@case(steps=3)
def mixed_and_augmented(packs):
    cifar = _open(packs["cifar"], split="test", transform=_photo_transform())
    photos = _open(packs["imagenet"], transform=readers.fuse(_photo_transform()))
    return readers.Loader(readers.mix([cifar, photos], weights=[1, 1]), 8)


@case(steps=12)
def audio_in_buckets(packs):
    dataset = _open(packs["digits"], split="train")
    return readers.Loader(dataset, 16, bucket_by_length=True, collate_fn=readers.pad_collate)


@case(steps=3)
def photos_through_torchvision(packs):
    return readers.Loader(_open(packs["imagenet"], transform=_photo_transform()), 4)


@case(steps=3)
def photos_through_fuse(packs):
    return readers.Loader(_open(packs["imagenet"], transform=readers.fuse(_photo_transform())), 8)


@case(steps=3)
def cifar_through_torchvision(packs):
    return readers.Loader(_open(packs["cifar"], split="train", transform=_cifar_transform()), 16)


@case(steps=4)
def cifar_through_fuse_in_a_worker(packs):
    dataset = _open(packs["cifar"], split="train", transform=readers.fuse(_cifar_transform()))
    return readers.Loader(dataset, 64, num_workers=1, multiprocessing_context="fork")


def record(name, packs):
    """Return the batches of two epochs, and a state saved early in the first."""
    loader, steps = CASES[name].make_loader(packs), CASES[name].steps
    loader.set_epoch(1)
    batches = itertools.islice(loader, steps)
    before = [digest(batch) for batch in itertools.islice(batches, SAVED_AFTER)]
    state = json.loads(json.dumps(loader.state_dict()))
    after = [digest(batch) for batch in batches]
    loader.set_epoch(2)
    next_epoch = [digest(batch) for batch in itertools.islice(loader, steps)]
    return {
        "length": len(loader),
        "before the state": before,
        "state": state,
        "after the state": after,
        "next epoch": next_epoch,
    }


def resume(name, packs, state):
    """Return the batches that follow a state which `record` saved."""
    loader, steps = CASES[name].make_loader(packs), CASES[name].steps
    loader.load_state_dict(state)
    remaining = None if steps is None else steps - SAVED_AFTER
    return [digest(batch) for batch in itertools.islice(loader, remaining)]


def record_in_dataloader(packs):
    """Return what torch's own `DataLoader` gives, from a stream and from a `MapDataset`."""
    stream = _open(packs["cifar"], split="test", decode="bytes")
    mapped = readers.MapDataset(packs["cifar"], split="test", decode="bytes")
    sampler = readers.StratifiedBatchSampler(mapped, 128, min_per_class=8, seed=SEED)
    loaders = [DataLoader(stream, 128), DataLoader(mapped, batch_sampler=sampler)]
    return [[digest(batch) for batch in loader] for loader in loaders]


def record_everything(packs_by_format):
    """Run every case on every format."""
    records = {}
    for format, packs in packs_by_format.items():
        records["DataLoader", format] = record_in_dataloader(packs)
        for name in CASES:
            records[name, format] = record(name, packs)
    return records


def read_whole(packs):
    """Return, for each pack, every sample's bytes and class name by its path."""
    contents = []
    for pack in packs:
        dataset = readers.open_dataset(pack, decode="bytes", as_dict=True)
        contents.append({s["path"]: (s["image"], dataset.classes[s["label"]]) for s in dataset})
    return contents


def digest(batch):
    hasher = xxh3_64()
    _feed(hasher, batch)
    return hasher.hexdigest()


def _feed(hasher, value):
    hasher.update(type(value).__name__.encode())
    if isinstance(value, bytes):
        hasher.update(value)
    elif isinstance(value, torch.Tensor | np.ndarray):
        array = value.numpy() if isinstance(value, torch.Tensor) else value
        hasher.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    elif isinstance(value, Mapping):
        _feed(hasher, list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            _feed(hasher, item)
    else:
        hasher.update(repr(value).encode())
