"""`pad_collate`."""

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, unpack_sequence

import packer
import readers


def test_padded_batches_can_be_packed():
    sequences = [torch.rand(n, 3) for n in (2, 5, 1)]
    padded, lengths, labels = readers.pad_collate(list(zip(sequences, [7, 8, 9])), -1)
    assert (padded.shape, lengths.tolist(), labels.tolist()) == ((3, 5, 3), [2, 5, 1], [7, 8, 9])
    assert (padded[0, 2:] == -1).all()
    packed = pack_padded_sequence(padded, lengths, batch_first=True, enforce_sorted=False)
    assert all(map(torch.equal, unpack_sequence(packed), sequences))


def test_padding_takes_lists_arrays_and_several_sequences():
    def listed(*arguments, **options):
        return [item.tolist() for item in readers.pad_collate(*arguments, **options)]

    assert listed([[], [2**40 + 1]]) == [[[0], [2**40 + 1]], [0, 1]]
    assert readers.pad_collate([([], 0), ([1], 0)])[0].dtype == torch.int64
    assert listed([(np.ones(1),), (np.ones(2),)]) == [[[1, 0], [1, 1]], [1, 2]]
    assert listed([([1], [5, 6]), ([2, 3], [7])], {1: -1}, sequences=[0, 1]) == [
        *([[1, 0], [2, 3]], [1, 2]),
        *([[5, 6], [7, -1]], [2, 1]),
    ]
    tagged = [([1], [5]), ([2, 3], [6, 7])]
    assert listed(tagged, 9) == [[[1, 9], [2, 3]], [1, 2], [[5, 0], [6, 7]]]


def test_padding_dicts():
    samples = [
        {"path": "a", "ids": [4], "mask": [1], "label": torch.ones(3), "age": None},
        {"path": "b", "ids": [5, 6], "mask": [1, 1], "label": torch.zeros(3), "age": 3},
    ]
    batch = readers.pad_collate(padding_value=1)(samples)
    assert {name: getattr(v, "tolist", lambda v=v: v)() for name, v in batch.items()} == {
        "path": ["a", "b"],
        "ids": [[4, 1], [5, 6]],
        "lengths": [1, 2],
        "mask": [[1, 0], [1, 1]],
        "label": [[1, 1, 1], [0, 0, 0]],
        "age": [None, 3],
    }


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([("some text", 0)], {}, "Tokenize"),
        ([(torch.ones(4, 2), 0), (torch.ones(4, 3), 0)], {}, "time first"),
        ([([1], [1, 2]), ([1], [1])], {}, r"sequences=\[0, 1\]"),
        ([{"x": [1]}], {"sequences": ["y"]}, "no entry 'y'"),
        ([{"x": [1], "lengths": 1}], {}, "already have"),
    ],
)
def test_padding_errors(samples, options, message):
    with pytest.raises(packer.PackerError, match=message):
        readers.pad_collate(samples, **options)


def test_a_padding_value_must_fit_the_type():
    with pytest.raises(packer.PackerError, match="cannot hold the padding value -1"):
        readers.pad_collate([(torch.ones(2, dtype=torch.uint8), 0)], padding_value=-1)
