"""Ways to see samples of several fields, as our readers and stock readers get them."""

import tarfile
from collections import defaultdict

import readers
from tests.support.helpers import links


def by_path(pack, **arguments):
    dataset = readers.open_dataset(pack, as_dict=True, **arguments)
    return {sample["path"]: sample for sample in dataset}


def skipped(report):
    return {entry["path"]: entry["reason"] for entry in report.skipped}


def stock_members(pack, fmt):
    """Each sample's members by key and last extension, or as `meta`, read with no code of ours."""
    found = defaultdict(dict)
    for link in links(pack):
        for name, data in {"wds": _tar, "lmdb": _lmdb, "hdf5": _hdf5}[fmt](link):
            key, _, extension = name.partition(".")
            found[key]["meta" if extension == "meta.json" else extension.split(".")[-1]] = data
    return found


def _tar(path):
    with tarfile.open(path) as archive:
        return [(member.name, archive.extractfile(member).read()) for member in archive]


def _lmdb(path):
    import lmdb

    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as env, env.begin() as txn:
        return [(key.decode(), value) for key, value in txn.cursor()]


def _hdf5(path):
    import h5py

    with h5py.File(path) as file:
        for name, group in file.items():
            for i, key in enumerate(file["keys"] if isinstance(group, h5py.Group) else ()):
                if extension := group["extensions"][i].decode():
                    start, end = group["offsets"][i : i + 2]
                    yield f"{key.decode()}.{name}.{extension}", group["data"][start:end].tobytes()
