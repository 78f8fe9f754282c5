"""Lists in a sample stay with their sample, whatever a `map` does."""

import json

import pytest
import torch

import readers
from tests.support.helpers import images, pack_of, write

ROWS = [
    {"file": f"cat/{i}.jpg", "captions": [f"{i}a", f"{i}b"], "box": [i, 9], "ids": [7] * i}
    for i in range(3)
]


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    write(folder, {"rows.jsonl": "\n".join(map(json.dumps, ROWS)).encode()})
    return pack_of(folder, images(3, ["cat"]), labels=folder / "rows.jsonl", label_column="none")


def one_batch(pack, **options):
    (batch,) = readers.Loader(readers.open_dataset(pack, **options), 3)
    return batch


def test_metadata_is_batched_as_without_a_map(pack):
    plain, mapped = (one_batch(pack, as_dict=True, map=function) for function in (None, dict))
    for name in ("captions", "box", "ids"):
        assert mapped[name] == plain[name]
        assert dict(zip(mapped["path"], mapped[name])) == {row["file"]: row[name] for row in ROWS}


def test_renamed_captions_stay_with_their_sample_and_tensors_are_stacked(pack):
    def reshape(sample):
        return sample["path"], sample["captions"], {"views": [sample["image"]] * 2}

    paths, captions, nested = one_batch(pack, as_dict=True, map=reshape)
    assert dict(zip(paths, captions)) == {row["file"]: row["captions"] for row in ROWS}
    assert [view.shape for view in nested["views"]] == [(3, 3, 16, 16)] * 2
    as_tensor = one_batch(pack, as_dict=True, map=lambda s: {"box": torch.tensor(s["box"])})
    assert as_tensor["box"].shape == (3, 2)


def test_a_json_field_is_batched_as_without_a_map(tmp_path):
    pack = pack_of(tmp_path, {f"c{i}/{i}.json": b"[%d, 9]" % i for i in range(3)})
    assert one_batch(pack, map=tuple)[0] == one_batch(pack)[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decode": False}, 'decode="bytes"'),
        ({"decode": {"image": False}}, 'decode="bytes"'),
        ({"fields": []}, "at least one of image.*targets"),
    ],
)
def test_asking_for_nothing_is_not_taken_for_everything(pack, options, message):
    for open_pack in (readers.open_dataset, readers.MapDataset):
        with pytest.raises(ValueError, match=message):
            open_pack(pack, **options)
