"""HDF5 shards: for each field one contiguous byte array and the offsets into it."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from packer.pack.formats import METADATA, Sample

_PIECE = 16 << 20


class _Output(io.FileIO):
    """Raises a full disk's error on closing. Told at once, some HDF5s make it a SystemError."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        return self._try(super().write, data, len(data))

    def truncate(self, size: int | None = None) -> int:
        return self._try(super().truncate, size, size or 0)

    def close(self) -> None:
        super().close()
        error, self._error = self._error, None
        if error:
            raise error

    def _try(self, call: Callable[[Any], int], argument: Any, otherwise: int) -> int:
        try:
            return call(argument)
        except OSError as error:
            self._error = self._error or error
            return otherwise


def weigh(sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    return (sizes + 12).sum(axis=1) + 20 + 8 * labelled


def write(path: str, fields: Sequence[str], samples: Iterable[Sample]) -> np.ndarray:
    import h5py

    keys, labels, sizes, extensions = [], [], [], []
    with ExitStack() as stack:
        # A contiguous array needs its size up front, and that is known only after the last file.
        folder = os.path.dirname(path)
        spools = [stack.enter_context(SpooledTemporaryFile(_PIECE, dir=folder)) for _ in fields]
        for key, label, members in samples:
            keys.append(key)
            if label is not None:
                labels.append(label)
            for spool, member in zip(spools, members):
                sizes.append(spool.write(member[1]) if member else 0)
                extensions.append(member[0].rpartition(".")[2] if member else "")
        bounds = np.zeros((len(keys) + 1, len(fields)), "<i8")
        bounds[1:] = np.reshape(sizes, (-1, len(fields))).cumsum(axis=0)
        kinds = np.array(extensions, "S").reshape(-1, len(fields))

        # Given a Python file, h5py takes no lock.
        output = stack.enter_context(io.BufferedRandom(_Output(path, "w+")))
        file = stack.enter_context(h5py.File(output, "w"))
        file.create_dataset("keys", data=np.array(keys, "S"), track_times=False)
        if labels:
            file.create_dataset("labels", data=np.array(labels, "<i8"), track_times=False)
        starts = []
        for i, (name, spool) in enumerate(zip(fields, spools)):
            group = file.create_group(name)
            group.create_dataset("offsets", data=bounds[:, i], track_times=False)
            group.create_dataset("extensions", data=kinds[:, i], track_times=False)
            data = group.create_dataset("data", (bounds[-1, i],), "u1", track_times=False)
            spool.seek(0)
            for at in range(0, len(data), _PIECE):
                data[at : at + _PIECE] = np.frombuffer(spool.read(_PIECE), np.uint8)
            starts.append(data.id.get_offset() or 0)  # an empty array has no place
    return (bounds[:-1] + starts)[kinds != b""]


def members(path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    import h5py

    with open(path, "rb") as stream, h5py.File(stream, "r") as file:
        keys = [key.decode() for key in file["keys"][:]]
        for name in [*fields, METADATA] if METADATA in file else fields:
            data, spans = file[name]["data"], pairwise(file[name]["offsets"][:].tolist())
            for key, extension, (start, end) in zip(keys, file[name]["extensions"][:], spans):
                if extension:
                    yield key, data[start:end].tobytes()
        if "labels" in file and "labels" not in fields:
            yield from zip(keys, (b"%d" % label for label in file["labels"][:].tolist()))
