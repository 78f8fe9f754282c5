"""FFCV's loaders, and its writer as a command: MODE SOURCE OUT WORKERS.

FFCV lives in another environment, so it is imported only where it is used.
"""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.files import listing


class Images:
    def __init__(self, source: Path, grey: bool) -> None:
        self.files, self.grey = listing(source), grey

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        path, label = self.files[index]
        image = Image.open(path)
        return np.array(image)[None] if self.grey else np.array(image.convert("RGB")), label


def write(mode: str, source: Path, out: Path, workers: int) -> None:
    """`mode` is "jpg" (quality 90), "raw" (RGB pixels) or "grey" (one-channel pixels)."""
    from ffcv.fields import IntField, NDArrayField, RGBImageField
    from ffcv.writer import DatasetWriter

    images = Images(source, mode == "grey")
    if images.grey:
        field = NDArrayField(np.dtype(np.uint8), images[0][0].shape)
    else:
        field = RGBImageField(write_mode=mode, jpeg_quality=90)
    fields = {"image": field, "label": IntField()}
    DatasetWriter(str(out / "data.beton"), fields, num_workers=workers).from_indexed_dataset(images)


def _loader(path: Path, batch: int, workers: int, image: list) -> Iterable:
    from ffcv.fields.decoders import IntDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import ToTensor

    return Loader(
        str(path / "data.beton"),
        batch_size=batch,
        num_workers=workers,
        order=OrderOption.RANDOM,
        os_cache=True,
        drop_last=False,
        pipelines={"image": image, "label": [IntDecoder(), ToTensor()]},
    )


def photos(path: Path, batch: int, workers: int, side: int) -> Iterable:
    from ffcv import transforms as ops
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder

    crop = RandomResizedCropRGBImageDecoder((side, side))
    steps = [crop, ops.RandomHorizontalFlip(), ops.ToTensor(), ops.ToTorchImage()]
    return _loader(path, batch, workers, steps)


def fashion(path: Path, batch: int, workers: int, mean: float, std: float) -> Iterable:
    import torch
    from ffcv import transforms as ops
    from ffcv.fields.decoders import NDArrayDecoder
    from torchvision.transforms import Normalize

    # FFCV's own NormalizeImage takes three channels only.
    normalize = Normalize([255 * mean], [255 * std], inplace=True)
    steps = [NDArrayDecoder(), ops.ToTensor(), ops.Convert(torch.float32), normalize]
    return _loader(path, batch, workers, steps)


def cifar(
    path: Path, batch: int, workers: int, padding: int, mean: Sequence[float], std: Sequence[float]
) -> Iterable:
    from ffcv import transforms as ops
    from ffcv.fields.decoders import SimpleRGBImageDecoder

    steps = [
        SimpleRGBImageDecoder(),
        ops.RandomHorizontalFlip(),
        ops.RandomTranslate(padding),
        ops.NormalizeImage(255 * np.array(mean), 255 * np.array(std), np.float32),
        ops.ToTensor(),
        ops.ToTorchImage(),
    ]
    return _loader(path, batch, workers, steps)


if __name__ == "__main__":
    mode, source, out, workers = sys.argv[1:]
    write(mode, Path(source), Path(out), int(workers))
