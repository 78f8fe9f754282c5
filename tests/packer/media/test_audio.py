"""Audio: formats, sample rates, and real recordings."""

import sys

import numpy as np
import pytest
import soundfile
import torch

import packer
import readers
from packer import PackerError
from tests.conftest import unpacked
from tests.packer.media.test_values import lengths_and_rates, tone
from tests.support.helpers import rebuild, write
from tests.support.samples import by_path, skipped


@pytest.mark.parametrize("format", ["WAV", "FLAC", "OGG", "MP3"])
def test_audio_formats_and_their_cut_files(tmp_path, format):
    data = tone(40_000, format=format)
    write(tmp_path / "source", {f"a.{format}": data, f"cut.{format}": data[: len(data) * 3 // 4]})
    assert list(skipped(rebuild(tmp_path))) == [f"cut.{format}"]
    ((audio,),) = readers.open_dataset(tmp_path / "pack")
    assert audio.shape == (40_000,)
    assert torch.fft.rfft(audio).abs().argmax() == 440 * 5


def test_mixed_rates_are_an_error_unless_resampled(tmp_path, fmt):
    write(tmp_path / "source", {"a.wav": tone(), "b.wav": tone(16000, 16000)})
    assert "8000, 16000 Hz" in rebuild(tmp_path, fmt).warnings[0]
    with pytest.raises(PackerError, match="sample_rate=16000"):
        readers.open_dataset(tmp_path / "pack")
    assert len(by_path(tmp_path / "pack", decode="bytes")) == 2
    ((batch,),) = readers.Loader(readers.open_dataset(tmp_path / "pack", sample_rate=4000), 2)
    assert batch.shape == (2, 4000)
    assert torch.fft.rfft(batch).abs().argmax(dim=1).tolist() == [440, 440]


def test_audio_without_its_library_names_the_extra(tmp_path, monkeypatch):
    write(tmp_path / "source", {"a.wav": tone()})
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(PackerError, match=r"packer\[audio\]"):
        rebuild(tmp_path)


def test_spoken_digits(tmp_path, tmp_path_factory):
    digits = unpacked(tmp_path_factory, "digits.tar.gz")
    names = sorted(path.name for path in digits.glob("*.wav"))
    rows = "".join(f"{name},{name[0]},{name.split('_')[1]}\n" for name in names)
    write(tmp_path, {"t.csv": f"file,digit,speaker\n{rows}".encode()})
    options = {"labels": tmp_path / "t.csv", "split": "val=0.3", "split_by": "speaker"}
    report = packer.build(digits, out=tmp_path / "pack", workers=1, **options)
    assert (report.samples, len(report.classes), report.splits["val"] % 500) == (3000, 10, 0)
    found = lengths_and_rates(tmp_path / "pack")
    for path, sample in list(by_path(tmp_path / "pack", split="val").items())[:50]:
        assert np.array_equal(sample["audio"], soundfile.read(digits / path, dtype="float32")[0])
        assert (found[path], sample["label"]) == ([(len(sample["audio"]), 8000)], int(path[0]))
