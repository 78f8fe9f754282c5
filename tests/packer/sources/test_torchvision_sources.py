"""torchvision's own dataset objects as sources."""

import struct

import numpy as np
from torchvision.datasets import MNIST, FakeData

import packer
import readers
from tests.support.helpers import write


def test_mnist_comes_back_grey_and_exact(tmp_path, fmt):
    pixels = np.random.default_rng(0).bytes(20 * 28 * 28)
    for part in ("train", "t10k"):
        files = {
            f"{part}-images-idx3-ubyte": struct.pack(">4I", 2051, 20, 28, 28) + pixels,
            f"{part}-labels-idx1-ubyte": struct.pack(">2I", 2049, 20) + bytes(range(10)) * 2,
        }
        write(tmp_path / "MNIST/raw", files)
    source = MNIST(tmp_path)
    packer.build(source, fmt, tmp_path / "pack")
    packed = readers.MapDataset(tmp_path / "pack")
    assert packed.classes == source.classes
    assert [(i.mode, i.tobytes(), n) for i, n in packed] == [
        ("L", i.tobytes(), n) for i, n in source
    ]


def test_repeated_class_names_stay_apart(tmp_path):
    source = FakeData(12, (3, 8, 8), num_classes=3)
    source.classes = ["crane", "heron", "crane"]
    packer.build(source, out=tmp_path / "pack")
    assert readers.open_dataset(tmp_path / "pack").class_to_idx == {
        "crane": 0,
        "heron": 1,
        "crane (2)": 2,
    }
