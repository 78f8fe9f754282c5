"""The peers' writers, as a command: python -m benchmarks.writers NAME SOURCE OUT WORKERS.

Each imports only its own library, because start-up is timed. Each prints its sample count.
"""

import json
import multiprocessing
import os
import random
import sys
from pathlib import Path

from benchmarks.files import listing, read

Files = list[tuple[str, int]]
SHARDS = 16  # divides evenly among the workers of a stock reader


def _write_tars(files: Files, pattern: str, per_shard: int) -> int:
    import webdataset

    # A whole-number mtime spares each member a PAX header, in writing and in reading.
    options = {"maxcount": per_shard, "encoder": False, "mtime": 0, "verbose": 0}
    with webdataset.ShardWriter(pattern, **options) as writer:
        for n, (path, label) in enumerate(files):
            writer.write({"__key__": f"{n:08}", "jpg": read(path), "cls": b"%d" % label})
        return writer.total


def write_webdataset(files: Files, out: Path, workers: int) -> int:
    import webdataset  # noqa: F401  (once, before the fork)

    random.Random(0).shuffle(files)
    per_shard = -(-len(files) // max(SHARDS, workers))
    jobs = [(files[n::workers], f"{out}/{n}-%06d.tar", per_shard) for n in range(workers)]
    if workers == 1:
        return _write_tars(*jobs[0])
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        return sum(pool.starmap(_write_tars, jobs))


def write_lmdb(files: Files, out: Path, workers: int) -> int:
    import lmdb

    with lmdb.open(str(out), map_size=2**36) as env:
        with env.begin(write=True) as txn:
            for n, (path, label) in enumerate(files):
                txn.put(b"%08d" % n, label.to_bytes(2, "big") + read(path), append=True)
        return env.stat()["entries"]


def write_h5py(files: Files, out: Path, workers: int) -> int:
    import h5py
    import numpy as np

    contents = [read(path) for path, _ in files]
    with h5py.File(out / "data.h5", "w") as file:
        file["data"] = np.frombuffer(b"".join(contents), np.uint8)
        file["offsets"] = np.cumsum([0, *map(len, contents)])
        file["labels"] = [label for _, label in files]
        return len(file["labels"])


def _litdata_sample(file: tuple[str, int]) -> tuple[bytes, int]:
    return read(file[0]), file[1]


def write_litdata(files: Files, out: Path, workers: int) -> int:
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = str(out.parent / "litdata-cache")
    os.environ["DATA_OPTIMIZER_DATA_CACHE_FOLDER"] = str(out.parent / "litdata-data-cache")
    import litdata

    random.Random(0).shuffle(files)
    litdata.optimize(
        _litdata_sample,
        files,
        str(out),
        chunk_size=-(-len(files) // SHARDS),
        num_workers=workers,
        reorder_files=False,
        start_method="fork",  # spawn would import torch again in every worker
        verbose=False,
    )
    chunks = json.loads((out / "index.json").read_text())["chunks"]
    return sum(chunk["chunk_size"] for chunk in chunks)


WRITERS = {
    "webdataset": write_webdataset,
    "lmdb": write_lmdb,
    "h5py": write_h5py,
    "litdata": write_litdata,
}

if __name__ == "__main__":
    name, source, out, workers = sys.argv[1:]
    print(WRITERS[name](listing(Path(source)), Path(out), int(workers)))
