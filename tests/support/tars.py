"""Tars as other tools write them, and what stock webdataset finds in them."""

import io
import pickle
import tarfile

import numpy as np
import webdataset

from tests.support.helpers import picture


def sample(number, **more):
    return {"__key__": f"{number:04d}", "jpg": picture(number), "cls": number % 3, **more}


def write_shards(folder, samples, each=10, pattern="data-%03d.tar"):
    folder.mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(str(folder / pattern), maxcount=each, verbose=0) as writer:
        for one in samples:
            writer.write(one)
    return sorted(folder.glob(pattern.replace("%03d", "*")))


def write_tar(path, members, mode="w", **options):
    """A member is a name and its bytes, or a `TarInfo` alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as archive:
        for member in members.items() if isinstance(members, dict) else members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return path


def link(name, target, kind=tarfile.SYMTYPE):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def stock(tars, *extensions):
    """Each sample's key, the bytes of these extensions, and its label if it has one."""
    found = webdataset.WebDataset(list(map(str, tars)), shardshuffle=False)
    return [
        (s["__key__"], *map(s.get, extensions), *([int(s["cls"])] if "cls" in s else []))
        for s in found
    ]


def ours(dataset):
    """The same from a dataset of dicts."""
    return [(s["key"], *(v for n, v in s.items() if n not in ("key", "path"))) for s in dataset]


class Bomb:
    def __reduce__(self):
        return exec, ("raise SystemExit('unpickled')",)


def pickles(number):
    array = io.BytesIO()
    np.save(array, np.array([Bomb()], object))
    data = pickle.dumps(Bomb())
    found = {"npy": array.getvalue(), "pkl": data, "pth": data, "pyd": data}
    return {f"{number}.{extension}": value for extension, value in found.items()}
