"""The batches of a mix."""

import io

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import default_collate
from torchvision.transforms import v2

import packer
import readers
from tests.support.helpers import corrupt, images, pack_of, picture


def by_sample(samples):
    """Makes a Loader go sample by sample. It ignores `collate_fn=default_collate`."""
    return default_collate(samples)


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_mix_batches_by_column_what_it_would_by_sample(tmp_path, fmt, as_dict):
    def fused(*steps):
        return readers.fuse(v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), *steps]))

    a = pack_of(tmp_path / "a", images(9), fmt)
    b = pack_of(tmp_path / "b", images(6, ("ant", "dog"), start=20), fmt)
    corrupt(b, picture(22))
    shared, crops = fused(), fused(v2.FiveCrop(4))
    other = fused(v2.Normalize([1], [2]))
    for pair in [(None, None), (shared, shared), (shared, other), (crops, crops)]:
        parts = [
            readers.open_dataset(pack, transform=tf, as_dict=as_dict)
            for pack, tf in zip((a, b), pair)
        ]
        parts[1] = parts[1].subset(paths=["ant/22.jpg"], invert=True)
        both = readers.mix(parts, shuffle=True)
        (ours,) = readers.Loader(both, 15)
        (theirs,) = readers.Loader(both, 15, collate_fn=by_sample)
        if as_dict:
            assert (ours.pop("path"), ours.pop("key")) == (theirs.pop("path"), theirs.pop("key"))
        torch.testing.assert_close(ours, theirs)

    both = readers.mix([readers.open_dataset(pack, on_error="skip") for pack in (a, b)], [9, 6])
    ((pixels, labels),) = readers.Loader(both, 15)
    assert (len(pixels), labels.bincount().tolist()) == (14, [5, 7, 2])


def test_a_mix_needs_one_sample_rate(tmp_path):
    packs = []
    for rate in (8000, 16000):
        soundfile.write(out := io.BytesIO(), np.zeros(80), rate, format="WAV")
        packs.append(pack_of(tmp_path / str(rate), {"a/1.wav": out.getvalue()}))
    with pytest.raises(packer.PackerError, match="sample_rate=16000"):
        readers.mix(map(readers.open_dataset, packs))
    mixed = readers.mix(readers.open_dataset(pack, sample_rate=8000) for pack in packs)
    assert sorted(len(audio) for audio, _ in mixed) == [40, 80]


def test_later_fields_are_not_mistaken(tmp_path):
    pack = pack_of(tmp_path, {"1.jpg": picture(0), "1.txt": b"one"})
    with pytest.raises(packer.PackerError, match="the field text, use map="):
        readers.open_dataset(pack, target_transform=str.upper)
    swapped = readers.open_dataset(pack, fields=["text", "image"])
    with pytest.raises(packer.PackerError, match="must look alike"):
        readers.mix([readers.open_dataset(pack), swapped])


def test_a_batch_is_normalised_although_the_first_pack_decodes_otherwise(tmp_path):
    pack = pack_of(tmp_path, images(4))
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize([1], [2])]
    fused = readers.fuse(v2.Compose(steps))
    parts = [
        readers.open_dataset(pack, transform=fused, decode="tensor"),
        readers.open_dataset(pack, transform=fused),
    ]
    both = readers.mix(parts)
    one_by_one = readers.Loader(both, 1, collate_fn=by_sample)
    torch.testing.assert_close(list(readers.Loader(both, 1)), list(one_by_one))
