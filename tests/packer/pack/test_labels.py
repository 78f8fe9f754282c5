"""How labels are stored and renumbered."""

import numpy as np
import pytest

from packer.pack import labels


@pytest.mark.parametrize("metadata", [b"", b'{"age":3}'])
@pytest.mark.parametrize("target", [None, 0.0, [], [0, 2], [1.5, -2.0]])
def test_a_target_comes_back_out_of_the_metadata(metadata, target):
    assert labels.extract_target(labels.store_target(metadata, target)) == (metadata, target)


def test_renumbering_leaves_missing_labels_and_numbers_alone():
    new_ids = [2, 0, 1]
    column = np.array([0, labels.NO_LABEL, 2], np.uint64)
    assert labels.class_ids_or_none(labels.renumber_class_ids(column, new_ids)) == [2, None, 1]
    assert labels.renumber([[0, 1], [], None], "multi", new_ids) == [[0, 2], [], None]
    assert labels.renumber([0.0, 1.0], "float", new_ids) == [0.0, 1.0]


def test_new_classes_never_take_a_reserved_id():
    assert labels.append_classes(("dog", "cat"), ["ant", "cat"]) == ("dog", "cat", "ant")
    assert labels.classes_for_fixed_ids(("0", "1", "2"), ("0", "1")) == ("0", "1", "2")
