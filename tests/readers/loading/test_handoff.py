"""Shared memory is used again only when nobody can still see it."""

import pytest
import torch

import readers
from tests.support.helpers import numbers, pack_of


@pytest.mark.parametrize("keep_every", [1, 3])
def test_kept_batches_and_views_of_them_never_change(tmp_path, keep_every):
    def large(samples):
        return torch.full((2, 200_000), float(samples[0][0]))

    ds = readers.open_dataset(pack_of(tmp_path, numbers(60)))
    data = readers.Loader(ds, num_workers=2, collate_fn=large)
    kept = [batch[1, -5:] for step, batch in enumerate(data) if step % keep_every == 0]
    assert [view.tolist() for view in kept] == [[float(x)] * 5 for x, _ in ds][::keep_every]
