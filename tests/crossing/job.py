"""A training job that reads the packs, and checks each sample and each epoch against the model."""

import collections
import itertools
import json
import math
import random

import numpy as np
import torch
from torchvision.transforms import v2

import readers
from tests.crossing.pack import DERIVED
from tests.crossing.source import CLASSES, FRAMES

CROP, SMALL_CROP = (48, 48), (24, 32)
# An image covers its shape without a resize, so that its pixels can be compared exactly.
BUCKET_SHAPES = {(96, 128): (96, 112), (128, 96): (112, 96)}


def stem(path):
    return int(path.rpartition("/")[2].removesuffix(".jpg"))


def central(pixels, shape):
    top, left = ((have - want) // 2 for have, want in zip(pixels.shape, shape))
    return pixels[top : top + shape[0], left : left + shape[1]]


class Job:
    """Its ranks are a list of loaders in this process."""

    def __init__(self, packs, features, seed):
        self._packs, self._features, self._rng = packs, features, random.Random(seed)
        has_classes, has_notes = "boxes" not in features, "label table" in features
        has_sizes = not any(pack.lacks_sizes for pack in packs)
        self._subset = self._choose("subset", path=True, label=True, note=has_notes)
        self._weights = self._choose("weights", path=True, label=has_classes)
        self._buckets = self._choose(
            "buckets", aspect=has_sizes, path=True, label=has_classes, note=has_notes
        )
        # A Ray driver must not fork.
        self._workers = int("Ray" not in features and self._rng.random() < 0.2)
        self._epochs = itertools.count()
        self.open()

    def _choose(self, feature, **is_possible):
        """Choose what a feature goes by, if the scenario has it."""
        if feature in self._features:
            return self._rng.choice([way for way, possible in is_possible.items() if possible])

    def open(self):
        """Start afresh on the latest snapshots, with any number of ranks and any batch size."""
        ranks, batch_size = self._rng.choice([1, 1, 2]), self._rng.choice([3, 4, 5])
        self._loaders = [self._loader(rank, ranks, batch_size) for rank in range(ranks)]
        self._now_reads_the_latest()

    def refresh(self):
        for loader in self._loaders:
            loader.dataset.refresh()
        self._now_reads_the_latest()

    def _now_reads_the_latest(self):
        self.contents = [pack.readable for pack in self._packs]

    def protect_snapshots(self):
        for pack in self._packs:
            fields = self._fields(pack)
            pack.keep(readers.open_dataset(pack.url_to_read, split="train", fields=fields).snapshot)

    def check_epoch(self):
        self.check_counts(self.start_epoch(), self.contents)

    def start_epoch(self, steps=None):
        """Read a new epoch, or some steps of it, and return the paths."""
        epoch = next(self._epochs)
        for loader in self._loaders:
            loader.set_epoch(epoch)
        lengths = set(map(len, self._loaders))
        paths, steps_taken = self._read(self.contents, steps)
        assert steps or lengths == {steps_taken}
        return paths

    def state(self):
        first, *others = (json.dumps(loader.state_dict()) for loader in self._loaders)
        assert all(other == first for other in others)
        return json.loads(first)

    def finish_epoch(self, state, contents):
        for loader in self._loaders:
            loader.load_state_dict(state)
        return self._read(contents)[0]

    def check_counts(self, paths, contents):
        """Each sample came as often as its weight says, rounded up or down."""
        counts, total = collections.Counter(paths), 0
        for each in contents:
            chosen = {p: s for p, s in each.samples.items() if self._is_chosen(s)}
            weights = {path: self._weight(s, chosen.values()) for path, s in chosen.items()}
            for path, weight in weights.items():
                due = round(len(chosen) * weight / sum(weights.values()), 6)
                assert math.floor(due) <= counts.pop(path, 0) <= math.ceil(due), path
            total += len(chosen)
        assert not counts and len(paths) == total

    # What the job asks for, each beside what that means in the model.

    def _take_subset(self, dataset):
        if self._subset == "path":
            return dataset.subset(where=lambda row: stem(row["path"]) % 4 != 0)
        if self._subset == "label":
            return dataset.subset(classes=["cat"])
        return dataset.subset(where={"note": ["a", "b"]}) if self._subset else dataset

    def _is_chosen(self, sample):
        by = {
            None: True,
            "path": sample.name % 4 != 0,
            "label": sample.label == "cat",
            "note": sample.note in "ab",
        }
        return sample.split == "train" and by[self._subset]

    def _weight_arguments(self):
        if self._weights == "path":
            return {"sample_weights": lambda row: stem(row["path"]) % 3}
        return {"balance": True} if self._weights else {}

    def _weight(self, sample, chosen):
        if self._weights == "path":
            return sample.name % 3
        return 1 / sum(other.label == sample.label for other in chosen) if self._weights else 1

    def _bucket_by(self):
        if self._buckets == "aspect":
            return readers.aspect_buckets(shapes=list(BUCKET_SHAPES.values()))
        return (lambda row: stem(row["path"]) % 2) if self._buckets == "path" else self._buckets

    def _bucket(self, sample):
        by = {"aspect": sample.size, "path": sample.name % 2}
        return (by | {"label": sample.label, "note": sample.note}).get(self._buckets)

    def _transforms(self):
        crop = v2.Compose([v2.ToImage(), v2.CenterCrop(CROP)])
        if "views" in self._features:
            small = v2.Compose([v2.ToImage(), v2.CenterCrop(SMALL_CROP)])
            return {"transform": readers.views(crop, small)}
        if "boxes" in self._features:
            return {"map": readers.fuse(v2.Compose([*crop.transforms, v2.SanitizeBoundingBoxes()]))}
        return {"map" if "masks" in self._features else "transform": readers.fuse(crop)}

    def _fields(self, pack):
        return pack.source.fields + [DERIVED] * ("derived field" in self._features)

    def _loader(self, rank, ranks, batch_size):
        arguments = {"split": "train", "as_dict": True, "shuffle": True}
        arguments |= {"rank": rank, "world_size": ranks}
        arguments |= self._transforms() | self._weight_arguments()
        datasets = [
            readers.open_dataset(pack.url_to_read, fields=self._fields(pack), **arguments)
            for pack in self._packs
        ]
        dataset, *others = map(self._take_subset, datasets)
        if others:  # `classes` keeps a new class of the first pack from moving the second's ids
            dataset = readers.mix([dataset, *others], classes=CLASSES[::-1])
        # Views leave masks whole, and those have two sizes.
        collate = {"collate_fn": list} if {"views", "masks"} <= self._features else {}
        workers = {"num_workers": self._workers, "persistent_workers": bool(self._workers)}
        return readers.Loader(
            dataset, batch_size, bucket_by=self._bucket_by(), **collate, **workers
        )

    # Reading, and checking each sample.

    def _read(self, contents, steps=None):
        """Return the paths of all ranks, and their number of steps, which must be equal."""
        model = {
            path: (pack, sample, each.version)
            for pack, each in zip(self._packs, contents)
            for path, sample in each.samples.items()
        }
        paths, steps_taken = [], set()
        for loader in self._loaders:
            batches = list(map(self._unbatch, itertools.islice(loader, steps)))
            steps_taken.add(len(batches))
            for batch in batches:
                assert len({self._bucket(model[got["path"]][1]) for got in batch}) == 1
                for got in batch:
                    self._check_sample(got, *model[got["path"]], loader.dataset.classes)
                    paths.append(got["path"])
        assert len(steps_taken) == 1
        return paths, steps_taken.pop()

    def _unbatch(self, batch):
        if isinstance(batch, list):
            return batch
        if "views" in self._features:
            batch["image"] = list(zip(*batch["image"], strict=True))
        return [dict(zip(batch, values)) for values in zip(*batch.values(), strict=True)]

    def _check_sample(self, got, pack, sample, version, classes):
        features, pixels = self._features, pack.source.pixels(sample)
        views = got["image"] if "views" in features else [got["image"]]
        for view, shape in zip(views, (CROP, SMALL_CROP)):
            assert np.array_equal(view.permute(1, 2, 0), central(pixels, shape))
        if sample.sidecars is None:
            assert got.get("mask") is None and got.get("video") is None
        else:
            self._check_sidecars(got, sample)
        if "derived field" in features:
            assert np.array_equal(got[DERIVED], pack.derived_value(sample, version))
        if "label table" in features:
            assert got["note"] == sample.note
        if "boxes" in features:
            self._check_target(got["label"], sample, classes)
        else:
            assert classes[got["label"]] == sample.label

    def _check_sidecars(self, got, sample):
        if "masks" in self._features:
            whole = BUCKET_SHAPES[sample.size] if self._buckets == "aspect" else sample.size
            shape = whole if "views" in self._features else CROP
            assert np.array_equal(got["mask"], central(sample.mask, shape))
        if "video" in self._features:
            assert len(got["video"]) == FRAMES
            assert (got["video"].to(torch.int64) - sample.grey).abs().max() <= 4

    def _check_target(self, target, sample, classes):
        (name, box), _ = sample.boxes  # the crop loses the second
        top, left = ((have - want) // 2 for have, want in zip(sample.size, CROP))
        cropped = np.clip(np.subtract(box, [left, top, left, top]), 0, CROP[0])
        assert target["boxes"].tolist() == [cropped.tolist()]
        assert [classes[label] for label in target["labels"]] == [name]
        assert target["labels"].all(), "0 is the background"
        assert target["category_id"].tolist() == [10 + CLASSES.index(name)]
        assert target["image_id"] == sample.name
