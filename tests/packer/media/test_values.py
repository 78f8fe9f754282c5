"""Samples with fields of several kinds, and the helpers that the tests of each kind share."""

import io

import numpy as np
import pytest
import soundfile
import torch

import readers
from packer import DamagedPack
from packer.pack.history import History
from packer.pack.reading.shards import ShardReader
from packer.storage import open_store
from tests.support.helpers import corrupt, pack_of, picture
from tests.support.samples import by_path


def tone(frames=8000, rate=8000, format="WAV", channels=1):
    wave, out = 0.5 * np.sin(np.arange(frames) * 2 * np.pi * 440 / rate), io.BytesIO()
    soundfile.write(out, np.stack([wave] * channels, axis=1), rate, format=format)
    return out.getvalue()


def saved(save, *arrays, **named):
    out = io.BytesIO()
    save(out, *arrays, **named)
    return out.getvalue()


def lengths_and_rates(pack):
    """Each field's decoded length and sample rate, as the index has them, by path."""
    content = History(open_store(pack)).head.content
    shards = ShardReader(open_store(pack), content.shards, len(content.fields))
    (rows,) = shards.scan()
    samples = zip(shards.paths(rows), rows.decoded_lengths().tolist(), rows.sample_rates().tolist())
    return {path.decode(): list(zip(lengths, rates)) for path, lengths, rates in samples}


@pytest.mark.parametrize("check", ["decode", "none"])
def test_each_kind_is_decoded_and_measured(tmp_path, fmt, check):
    array = np.asfortranarray(np.arange(15, dtype=">f4").reshape(5, 3))
    files = {"a.wav": tone(900, channels=2), "a.npy": saved(np.save, array), "a.xyz": b"\0raw"}
    files |= {"a.txt": "\ufeffné\r\n".encode(), "a.json": b'{"n": [1]}'}
    pack = pack_of(tmp_path, files, fmt, check=check)
    ((audio, numbers, text, parsed, other),) = readers.open_dataset(pack)
    assert (audio.shape, audio.dtype) == ((900, 2), torch.float32)
    assert (numbers.tolist(), numbers.dtype) == (array.tolist(), torch.float32)
    assert (text, parsed, other) == ("né\r\n", {"n": [1]}, b"\0raw")
    assert lengths_and_rates(pack) == {"a.wav": [(900, 8000), (5, 0), (4, 0), (0, 0), (0, 0)]}
    assert by_path(pack, decode={"text": "bytes"})["a.wav"]["text"] == files["a.txt"]


def test_fields_that_were_not_asked_for_are_not_read(tmp_path, fmt):
    pack = pack_of(tmp_path, {"a.jpg": picture(0), "a.txt": b"words"}, fmt)
    corrupt(pack, picture(0))
    assert list(readers.open_dataset(pack, fields=["text"])) == [("words",)]
    with pytest.raises(DamagedPack):
        by_path(pack)
