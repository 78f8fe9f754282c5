"""A batch arrives as it was made, and then belongs to the caller."""

import multiprocessing
from collections import UserDict
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import readers
from readers.loading.handoff import SegmentSupply
from tests.support.helpers import numbers, pack_of, picture


def large(samples):
    return torch.full((2, 200_000), float(samples[0][0]))


@pytest.fixture(scope="module")
def sixty(tmp_path_factory):
    return readers.open_dataset(pack_of(tmp_path_factory.mktemp("sixty"), numbers(60)))


@pytest.mark.parametrize("keep_every", [1, 3])
def test_kept_batches_and_views_of_them_never_change(sixty, keep_every):
    data = readers.Loader(sixty, num_workers=2, collate_fn=large)
    before = psutil.Process().num_fds()
    kept = [batch[1, -5:] for step, batch in enumerate(data) if step % keep_every == 0]
    assert psutil.Process().num_fds() - before <= 32, "however many are kept"
    assert [view.tolist() for view in kept] == [[float(x)] * 5 for x, _ in sixty][::keep_every]


def test_a_forked_child_has_a_batch_of_its_own(sixty):
    fork = multiprocessing.get_context("fork")
    ours, theirs = fork.Pipe()

    def look_later(batch):
        batch[0] = -1
        theirs.send("changed")
        theirs.recv()
        theirs.send(batch[1].unique().tolist())

    batches = iter(readers.Loader(sixty, num_workers=1, collate_fn=large))
    first = next(batches)
    child = fork.Process(target=look_later, args=(first,), daemon=True)
    child.start()
    assert ours.recv() == "changed"
    (number,) = first.unique().tolist()
    del first
    assert sum(1 for _ in batches) == 59
    ours.send("look")
    assert ours.recv() == [number]
    child.join()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_changing_a_batch_changes_no_later_one(tmp_path, workers, fused, mode):
    files = {f"c{i % 2}/{i}.png": picture(i, (6, 4), "PNG") for i in range(4)}
    transform = readers.fuse(v2.Compose([v2.PILToTensor()])) if fused else None
    ds = readers.open_dataset(
        pack_of(tmp_path, files, decoded=True), transform=transform, mode=mode
    )
    data = readers.Loader(ds, 1, num_workers=workers, persistent_workers=bool(workers))
    epochs = [[], [], []]
    for epoch in epochs:
        for tensor in (tensor for batch in data for tensor in batch):
            epoch.append(tensor.tolist())
            tensor.fill_(7)
    assert epochs[0] == epochs[1] == epochs[2]


def sent(value):
    supply = SegmentSupply()
    segment = supply.take()
    segment.write(value)
    return supply.receive(segment)


def test_tensors_arrive_as_they_were_sent():
    tensors = [
        torch.arange(5),
        torch.tensor(True),
        torch.empty(0, 3),
        torch.rand(300_000),
        torch.rand(600, 600).T,
        torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
        torch.ones(2).bfloat16(),
        torch.ones(2, requires_grad=True),
        torch.tensor([1j]).conj(),
        tv_tensors.Mask(torch.ones(2, 2)),
        tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(8, 9)),
    ]
    with_gaps = [torch.rand(4, 4)[::2, 1], torch.ones(1).expand(3, 2), torch.eye(2).to_sparse()]
    received = sent(tensors + with_gaps)
    torch.testing.assert_close(received, tensors + with_gaps, atol=0, rtol=0)
    for ours, theirs in zip(tensors, received):
        assert (type(ours), vars(ours)) == (type(theirs), vars(theirs))
        assert (ours.stride(), ours.requires_grad) == (theirs.stride(), theirs.requires_grad)


@dataclass
class Example:
    tokens: UserDict
    pixels: np.ndarray


def test_any_value_that_pickles_arrives():
    plain = {"large": [b"a" * 2**20, b"", b"bc"], "paths": ("p", "q"), "gap": None}
    received, example = sent((plain, Example(UserDict(ids=torch.arange(3)), np.ones(2**18))))
    assert received == plain
    assert type(example.tokens) is UserDict and example.tokens["ids"].tolist() == [0, 1, 2]
    example.pixels += 1
    assert example.pixels.sum() == 2**19


def test_a_segment_is_used_again_once_its_batch_is_dropped():
    supply = SegmentSupply()
    segment = supply.take()
    segment.write([torch.ones(2**20), torch.arange(3)])
    images, labels = supply.receive(segment)
    assert supply.take() is not segment
    del images
    assert supply.take() is segment
    segment.write([torch.zeros(2**20), torch.zeros(3)])
    assert labels.tolist() == [0, 1, 2]
