"""The folders of small files that every contender starts from."""

import gzip
import io
import os
import subprocess
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.files import once
from benchmarks.settings import Missing, Settings

FASHION = Path("/usr/share/datasets/fashion-mnist")
ADDED = "added-"  # starts the name of each file that the rebuild section adds
_COMMENT = b"\xff\xfe\x00\x12"  # a JPEG comment of 16 bytes


@dataclass(frozen=True)
class Source:
    path: Path
    count: int


def cifar(settings: Settings, name: str = "cifar") -> Source:
    """CIFAR-10's training JPEGs. Another name gives a copy that may be edited."""
    per_class = 200 if settings.quick else 5000

    def fill(folder: Path) -> None:
        with _archive(settings, "cifar.tar.gz") as tar:
            for member in tar:
                path = Path(member.name)
                if member.isfile() and path.parts[1] == "train" and int(path.stem) < per_class:
                    _write(folder.joinpath(*path.parts[2:]), tar.extractfile(member).read())

    return Source(drop_added(once(settings.scratch / name, fill)), 10 * per_class)


def photos(settings: Settings) -> Source:
    """The 500 ImageNet photos, each under several names."""
    copies = 1 if settings.quick else 4

    def fill(folder: Path) -> None:
        with _archive(settings, "imagenet.tar") as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                data = tar.extractfile(member).read()
                for copy in range(copies):
                    _write(folder / Path(member.name).parent.name / f"{copy}.jpg", data)

    return Source(once(settings.scratch / "photos", fill), 500 * copies)


def few_photos(settings: Settings, count: int = 500) -> Source:
    """So many of the ImageNet photos, once each, for work that is too slow for `photos`."""
    originals = _originals(settings)[:count]

    def fill(folder: Path) -> None:
        for original in originals:
            _write(folder / original.parent.name / original.name, original.read_bytes())

    return Source(once(settings.scratch / f"few-photos-{count}", fill), len(originals))


def masked_photos(settings: Settings) -> Source:
    """`few_photos` in images/, and in masks/ a palette PNG of smooth regions for each."""
    originals = _originals(settings)

    def fill(folder: Path) -> None:
        (folder / "masks").mkdir()
        for original in originals:
            name = original.parent.name
            _write(folder / "images" / f"{name}.jpg", original.read_bytes())
            photo = Image.open(original)
            smooth = photo.convert("L").resize((8, 8)).resize(photo.size, Image.Resampling.BICUBIC)
            mask = Image.fromarray(np.asarray(smooth) // 48)
            mask.putpalette(bytes(range(256)) * 3)
            mask.save(folder / "masks" / f"{name}.png")

    return Source(once(settings.scratch / "masked-photos", fill), len(originals))


def _originals(settings: Settings) -> list[Path]:
    return sorted(photos(settings).path.glob("*/0.jpg"))[: 100 if settings.quick else None]


def distinct_photos(settings: Settings, copies: int) -> Source:
    """The 500 ImageNet photos, each in so many copies, of which no two have the same bytes."""
    originals = photos(settings).path

    def fill(folder: Path) -> None:
        for original in originals.glob("*/0.jpg"):
            jpeg = original.read_bytes()
            for copy in range(copies):
                _write(folder / original.parent.name / f"{copy}.jpg", stamp(jpeg))

    return Source(once(settings.scratch / f"photos-{copies}", fill), 500 * copies)


def fashion_idx(settings: Settings) -> Path:
    """Fashion-MNIST, laid out as torchvision expects it."""

    def fill(folder: Path) -> None:
        if not FASHION.exists():
            raise Missing("Debian's dataset-fashion-mnist is not installed")
        for path in FASHION.glob("train-*.gz"):
            _write(folder / "FashionMNIST" / "raw" / path.stem, gzip.decompress(path.read_bytes()))
        for path in FASHION.glob("t10k-*.gz"):
            # torchvision wants the test files to exist, but reads only the training set.
            (folder / "FashionMNIST" / "raw" / path.stem).touch()

    return once(settings.scratch / "fashion-idx", fill)


def fashion(settings: Settings) -> Source:
    """Fashion-MNIST's training images as PNG files."""
    count = 2000 if settings.quick else 60_000

    def fill(folder: Path) -> None:
        raw = fashion_idx(settings) / "FashionMNIST" / "raw"
        images = np.fromfile(raw / "train-images-idx3-ubyte", np.uint8, offset=16)
        labels = np.fromfile(raw / "train-labels-idx1-ubyte", np.uint8, offset=8)
        for n, (pixels, label) in enumerate(zip(images.reshape(-1, 28, 28), labels[:count])):
            _write(folder / str(label) / f"{n:05}.png", _encode(pixels, "PNG"))

    return Source(once(settings.scratch / "fashion", fill), count)


def tiny(settings: Settings, count: int) -> Source:
    """Distinct 8x8 JPEGs in 100 class folders."""
    if settings.quick:
        count = max(count // 50, 1)

    def fill(folder: Path) -> None:
        pixels = np.random.default_rng(0).integers(256, size=(100, 8, 8, 3), dtype=np.uint8)
        for label in range(min(count, 100)):
            jpeg = _encode(pixels[label], "JPEG")
            (folder / f"{label:02}").mkdir()
            for n in range(label, count, 100):
                (folder / tiny_path(n)).write_bytes(stamp(jpeg))

    return Source(drop_added(once(settings.tiny / f"tiny-{count}", fill)), count)


def tiny_path(number: int) -> str:
    """Return the path of one of the files of `tiny`."""
    return f"{number % 100:02}/{number:07}.jpg"


def stamp(jpeg: bytes) -> bytes:
    """Return the same picture in different bytes."""
    body = jpeg[22:] if jpeg[2:6] == _COMMENT else jpeg[2:]
    return jpeg[:2] + _COMMENT + os.urandom(16) + body


def change(paths: list[str], prefix: str = "") -> None:
    """Give files new bytes, in place or as copies whose names start with `prefix`."""
    # A nightly job meets changes that are hours old.
    then = time.time() - 3600
    for path in map(Path, paths):
        target = path.with_name(prefix + path.name)
        target.write_bytes(stamp(path.read_bytes()))
        os.utime(target, (then, then))
    os.sync()


def drop_added(folder: Path) -> Path:
    subprocess.run(["find", folder, "-name", f"{ADDED}*", "-delete"], check=True)
    return folder


def _archive(settings: Settings, name: str) -> tarfile.TarFile:
    if not (settings.data / name).exists():
        raise Missing(f"{settings.data / name} does not exist; name its folder with --data")
    return tarfile.open(settings.data / name)


def _encode(pixels: np.ndarray, kind: str) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind)
    return buffer.getvalue()


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
