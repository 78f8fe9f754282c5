"""`Selection`, its rows and its spec, on packs that differ in their fields and classes."""

import numpy as np
import pytest

from packer.storage import open_store
from readers.selection.rows import SelectedRows
from readers.selection.selection import MixOptions
from readers.selection.spec import PartSpec, SelectionSpec
from tests.support.helpers import images, numbers, pack_of

MIX = MixOptions(weights=None, epoch_size=None, classes=())


@pytest.fixture(scope="module")
def specs(tmp_path_factory, fmt):
    captioned = images(7) | {path.replace("jpg", "txt"): b"text" for path in images(7)}
    packs = [pack_of(tmp_path_factory.mktemp("part"), f, fmt) for f in (numbers(9), captioned)]
    return tuple(PartSpec(open_store(pack), "") for pack in packs)


def test_rows_of_several_packs_keep_their_order_when_cut_and_joined(specs):
    selection = SelectionSpec(specs, MIX).latest()
    by_id = [path for part in selection.parts for rows in part.scan() for path in part.paths(rows)]
    ids = np.random.default_rng(0).integers(0, selection.count, 40)
    rows, paths = selection.locate(ids), [by_id[i] for i in ids]
    assert selection.paths(rows) == paths
    assert [selection.classes[i] for i in selection.labels(rows)] == [
        path.split("/")[0] for path in paths
    ]
    cuts = [slice(0, 0), slice(3, 4), slice(5, 30), slice(1, None, 3)]
    for cut in cuts:
        assert selection.paths(rows[cut]) == paths[cut]
    joined = SelectedRows.join([rows[cut] for cut in cuts])
    assert selection.paths(joined[1:]) == [path for cut in cuts for path in paths[cut]][1:]


def test_a_mix_of_one_pack_has_the_order_of_a_mix(specs):
    plain, mixed = (SelectionSpec(specs[:1], mix).latest() for mix in (None, MIX))
    assert plain.weighted_order is None and mixed.weighted_order is not None
    orders = [s.order(True, 0, 0, 0).take(np.arange(9)).tolist() for s in (plain, mixed)]
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1])


@pytest.mark.parametrize("mix", [None, MIX])
def test_a_spec_finds_its_selection_again(specs, mix):
    spec = SelectionSpec(specs if mix else specs[:1], mix)
    latest = spec.latest()
    assert spec.by_key(latest.key).id == latest.id
    assert spec.by_id(latest.id).key == latest.key
    assert spec.by_id(latest.id[:-1]) is None
    assert spec.by_id(f"{latest.id}+{latest.id}") is None
