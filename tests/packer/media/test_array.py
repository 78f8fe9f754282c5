"""NumPy arrays."""

import numpy as np
import pytest

import readers
from packer import BadSample
from tests.packer.media.test_values import lengths_and_rates, saved
from tests.support.helpers import FORMATS, rebuild, write
from tests.support.samples import by_path, skipped


@pytest.mark.parametrize("format", FORMATS)
def test_pickles_and_cut_arrays_are_never_loaded(tmp_path, format):
    objects = np.array([{}, None])
    files = {"good.npz": saved(np.savez_compressed, x=np.ones(7), names=np.array(["a"]))}
    bad = {"a.npy": saved(np.save, objects), "b.npz": saved(np.savez, x=objects)}
    bad |= {"c.npy": saved(np.save, np.ones(99))[:-8], "d.npy": b"", "e.npz": b"PK"}
    write(tmp_path / "source", files | bad)
    reasons = skipped(rebuild(tmp_path, format))
    assert (reasons.keys(), "pickled" in reasons["b.npz"]) == (bad.keys(), True)
    ((found,),) = readers.open_dataset(tmp_path / "pack")
    assert (found["x"].tolist(), found["names"].tolist()) == ([1] * 7, ["a"])
    assert lengths_and_rates(tmp_path / "pack") == {"good.npz": [(7, 0)]}
    rebuild(tmp_path, format, check="none", reconfigure=True, include="a.npy")
    with pytest.raises(BadSample, match=r"a\.npy.*pickled"):
        by_path(tmp_path / "pack")
