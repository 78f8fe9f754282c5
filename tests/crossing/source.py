"""The model: a folder of samples that changes at random, and knows what it holds.

Nothing here uses packer. Each file is made from a number, so a `Sample` says all there is to know.
"""

import functools
import io
import itertools
import json
import random
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from tests.support.helpers import picture, write

CLASSES = ["cat", "dog", "emu", "fox"]
SPLITS = ["train", "val"]
FRAMES = 3


class Sample(NamedTuple):
    name: int  # the stem of its files
    split: str
    written_class: str  # by its folder, its row of the table, or its first box
    corrected_class: str | None
    image: int
    sidecars: int | None  # its mask and its video, if it has them
    note: str  # its metadata

    @property
    def label(self):
        return self.corrected_class or self.written_class

    @property
    def size(self):
        """The image's height and width."""
        return (96, 128) if self.image % 2 else (128, 96)

    @property
    def boxes(self):
        """Classes with XYXY boxes. A central crop cuts the first, and loses the second."""
        return [(self.label, [20 + self.image % 30, 44, 60, 70]), ("dog", [0, 0, 6, 6])]

    @property
    def mask(self):
        height, width = self.size
        blocks = np.random.default_rng(self.sidecars).integers(0, 5, (height // 4, width // 4))
        return blocks.repeat(4, 0).repeat(4, 1).astype(np.uint8)

    @property
    def grey(self):
        """The colour of all frames of its video."""
        return 20 + self.sidecars % 13 * 16


class Source:
    def __init__(self, folder, features, seed, first_number=0):
        self.folder, self._features, self._rng = folder, features, random.Random(seed)
        self._numbers = itertools.count(first_number)
        self._classes = ["cat", *self._rng.sample(CLASSES[1:], 2)]  # the third comes later
        self._files = {}
        self._samples = [self._new(SPLITS[i % 5 == 0], self._classes[i % 2]) for i in range(25)]
        self._write()

    @property
    def samples(self):
        """What a build would find now, by the path of the image."""
        return {f"{self._stem(sample)}.jpg": sample for sample in self._samples}

    @property
    def fields(self):
        sidecars = {"mask": "masks", "video": "video"}
        return ["image", *(name for name, needs in sidecars.items() if needs in self._features)]

    @property
    def options(self):
        """The options that tell a build what the files mean."""
        options = {}
        if len(self.fields) > 1:
            patterns = {"image": "*.jpg", "mask": "*_mask.png", "video": "*.mp4"}
            options["field"] = {name: patterns[name] for name in self.fields}
        if "video" in self._features:
            options["kind"] = {"mp4": "video"}
        if "boxes" in self._features:
            options["boxes"] = [self.folder / f"{split}.json" for split in SPLITS]
        if "label table" in self._features:
            options["labels"] = self.folder / "labels.csv"
            options["label_column"] = "none" if "boxes" in self._features else "label"
        if "corrections" in self._features:
            options["corrections"] = self.folder / "fixes.csv"
        return options

    def jpeg(self, sample):
        return _jpeg(sample.image, sample.size, "entry points" in self._features)

    def pixels(self, sample):
        return _decoded(self.jpeg(sample))

    def change(self):
        """Relabel, move and delete a few samples. Half of the time, also bring in new images."""
        rng, samples = self._rng, self._samples
        rng.shuffle(samples)
        changes = [
            {"written_class": rng.choice(self._classes)},
            {"name": next(self._numbers)},
            {"name": next(self._numbers), "written_class": rng.choice(self._classes)},
            {"split": "val"},
            {"split": "train"},
        ]
        if "label table" in self._features:
            changes.append({"note": rng.choice("abc")})
        if "corrections" in self._features:
            changes += [{"corrected_class": name} for name in (None, *self._classes[:2])]
        if len(self.fields) > 1:
            changes += [{"sidecars": next(self._numbers)}, {"sidecars": None}]
        for i, change in enumerate(changes):
            if rng.random() < 0.7:
                samples[i] = samples[i]._replace(**change)
        del samples[len(samples) - rng.randrange(3) :]
        if rng.random() < 0.5:
            self._change_images()
        self._write()

    def _change_images(self):
        """Edit an image, swap two, and add a new one and an exact copy."""
        *_, edited, one, other, copied = samples = self._samples
        samples[-4:-1] = [
            edited._replace(image=next(self._numbers)),
            one._replace(image=other.image, sidecars=other.sidecars),
            other._replace(image=one.image, sidecars=one.sidecars),
        ]
        samples.append(self._new("train", self._rng.choice(self._classes)))
        samples.append(copied._replace(name=next(self._numbers)))

    def _new(self, split, name_of_class):
        number = next(self._numbers)
        return Sample(number, split, name_of_class, None, number, number, self._rng.choice("abc"))

    def _stem(self, sample):
        if self._features & {"boxes", "label table"}:
            return f"{sample.split}/{sample.name}"
        return f"{sample.split}/{sample.written_class}/{sample.name}"

    def _write(self):
        """Bring the folder up to date, and touch no file that stays the same."""
        files = self._tables()
        for sample in self._samples:
            stem = self._stem(sample)
            files[f"{stem}.jpg"] = self.jpeg(sample)
            if sample.sidecars is None:
                continue
            if "masks" in self._features:
                files[f"{stem}_mask.png"] = _png(sample.mask)
            if "video" in self._features:
                files[f"{stem}.mp4"] = _video(sample.grey)
        for path in self._files.keys() - files.keys():
            (self.folder / path).unlink()
        write(self.folder, dict(files.items() - self._files.items()))
        self._files = files

    def _tables(self):
        samples, texts = self.samples.items(), {}
        if "boxes" in self._features:
            for split in SPLITS:
                texts[f"{split}.json"] = _coco({p: s for p, s in samples if s.split == split})
            rows = ["path,note", *(f"{path},{s.note}" for path, s in samples)]
        else:
            rows = ["path,label,note", *(f"{p},{s.written_class},{s.note}" for p, s in samples)]
        if "label table" in self._features:
            texts["labels.csv"] = "\n".join(rows)
        if "corrections" in self._features:
            fixes = [f"{path},{s.corrected_class or ''}" for path, s in samples]
            texts["fixes.csv"] = "\n".join(["path,label", *fixes])
        return {path: text.encode() for path, text in texts.items()}


def _coco(samples):
    images, annotations = [], []
    for path, sample in samples.items():
        height, width = sample.size
        images.append({"id": sample.name, "file_name": path, "width": width, "height": height})
        for i, (name, (left, top, right, bottom)) in enumerate(sample.boxes):
            annotation = {"id": 2 * sample.name + i, "image_id": sample.name}
            annotation["category_id"] = 10 + CLASSES.index(name)
            annotation["bbox"] = [left, top, right - left, bottom - top]
            annotations.append(annotation)
    names = sorted({name for sample in samples.values() for name, _ in sample.boxes})
    categories = [{"id": 10 + CLASSES.index(name), "name": name} for name in names]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


@functools.cache
def _jpeg(number, size, is_large):
    return picture(number, size[::-1], quality=90 if is_large else 30)


@functools.lru_cache(256)
def _decoded(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg)))


def _png(ids):
    out = io.BytesIO()
    Image.fromarray(ids).save(out, "PNG", compress_level=1)
    return out.getvalue()


@functools.cache
def _video(grey):
    out = io.BytesIO()
    with av.open(out, "w", "mp4") as file:
        stream = file.add_stream("mpeg4", rate=25, width=48, height=48)
        for _ in range(FRAMES):
            frame = av.VideoFrame.from_ndarray(np.full((48, 48, 3), grey, np.uint8), "rgb24")
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return out.getvalue()
