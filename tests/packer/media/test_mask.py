"""Segmentation masks."""

import numpy as np
import torch
from PIL import Image

import readers
from tests.packer.media.test_values import saved
from tests.support.helpers import pack_of
from tests.support.samples import by_path


def test_masks_of_every_depth(tmp_path):
    ids = np.arange(12).reshape(3, 4)
    arrays = {"bits": ids % 2 == 1, "deep": (ids * 5000).astype("u2")}
    files = {f"m/{n}.png": saved(Image.fromarray(a).save, "PNG") for n, a in arrays.items()}
    samples = by_path(pack_of(tmp_path, files, field="mask=m"))
    assert samples["m/bits.png"]["mask"].tolist() == (ids % 2).tolist()
    assert samples["m/deep.png"]["mask"].tolist() == (ids * 5000).tolist()


def test_an_image_and_its_mask_turn_alike(tmp_path, exif_photos):
    photos = {i: (exif_photos / f"Landscape_{i}.jpg").read_bytes() for i in (1, 6)}
    files = {f"{folder}/{i}.jpg": data for folder in "im" for i, data in photos.items()}
    pack = pack_of(tmp_path, files, field=["image=i", "mask=m"])
    for image, mask in readers.open_dataset(pack):
        assert image.shape[1] < image.shape[2]
        assert torch.equal(image, mask)
