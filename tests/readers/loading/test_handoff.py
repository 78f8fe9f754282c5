"""Shared memory is used again only when nobody can still see it."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

import readers
from readers.loading.handoff import Handoff
from tests.support.helpers import numbers, pack_of


@pytest.mark.parametrize("keep_every", [1, 3])
def test_kept_batches_and_views_of_them_never_change(tmp_path, keep_every):
    def large(samples):
        return torch.full((2, 200_000), float(samples[0][0]))

    ds = readers.open_dataset(pack_of(tmp_path, numbers(60)))
    data = readers.Loader(ds, num_workers=2, collate_fn=large)
    kept = [batch[1, -5:] for step, batch in enumerate(data) if step % keep_every == 0]
    assert [view.tolist() for view in kept] == [[float(x)] * 5 for x, _ in ds][::keep_every]


def test_small_and_large_values_arrive_as_they_were_sent():
    tensors = [
        torch.arange(5),
        torch.rand(300_000),
        torch.rand(600, 600).T,
        torch.ones(2).bfloat16(),
    ]
    others = {
        "large": [b"a" * 2**20, b"", b"bc"],
        "small": [b"x"],
        "paths": ("p", "q"),
        "gap": None,
    }
    sent = ForkingPickler.dumps(Handoff().wrap((tensors, others)))
    assert len(sent) < 10_000
    received_tensors, received_others = pickle.loads(sent)
    torch.testing.assert_close(received_tensors, tensors, atol=0, rtol=0)
    assert received_others == others
