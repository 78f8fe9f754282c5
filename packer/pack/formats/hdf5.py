"""HDF5 shards: for each field one contiguous byte array, and the offsets into it.

A shard has the datasets `keys` and, if there are class ids, `labels`. Each field is a group with
the datasets `data`, `offsets` and `extensions`. An empty extension stands for an absent file.
If a field is called `labels`, it keeps that name, and the class ids are in the dataset `cls`.
"""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from packer.base.system.shortages import require_spare_memory
from packer.pack.formats import METADATA, Sample

SUFFIX = ".h5"

_BUFFER_BYTES = 16 << 20  # of one field's data in memory at a time
_READ_BYTES = _WRITE_BYTES = 256 << 10
_FILE_OVERHEAD = 12  # an offset and an extension
_KEY_BYTES, _LABEL_BYTES = 20, 8


class _Hdf5Columns(NamedTuple):
    """All that a shard holds besides the files' bytes."""

    keys: list[str]
    class_ids: list[int]
    offsets: np.ndarray  # (samples + 1) x fields, within each field's data
    extensions: np.ndarray  # samples x fields


class _LateErrorFile(io.FileIO):
    """A file that raises the error of a failed write only when it is closed.

    Some versions of HDF5 turn an error that they see, as of a full disk, into a SystemError.
    """

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        return self._try(super().write, data, otherwise=len(data))

    def truncate(self, size: int | None = None) -> int:
        return self._try(super().truncate, size, otherwise=size or 0)

    def close(self) -> None:
        super().close()
        error = self._error
        self._error = None
        if error:
            raise error

    def _try(self, call: Callable[[Any], int], argument: Any, otherwise: int) -> int:
        try:
            return call(argument)
        except OSError as error:
            if self._error is None:
                self._error = error
            return otherwise


def weigh(sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Estimate each sample's bytes: its files, and its entries in the other datasets."""
    return (sizes + _FILE_OVERHEAD).sum(axis=1) + _KEY_BYTES + _LABEL_BYTES * labelled


def write(path: str, fields: Sequence[str], samples: Iterable[Sample]) -> np.ndarray:
    """Write an HDF5 file, and return the offset of each file within it."""
    import h5py

    with ExitStack() as stack:
        # A contiguous array needs its size up front, and that is known only after the last file.
        # So each field's bytes first go to a temporary file, its spool.
        folder = os.path.dirname(path)
        spools = [
            stack.enter_context(SpooledTemporaryFile(_BUFFER_BYTES, dir=folder)) for _ in fields
        ]
        keys, class_ids, offsets, extensions = _spool_samples(samples, spools)

        require_spare_memory()  # the HDF5 library may crash where an allocation fails
        # Given a Python file, h5py takes no lock.
        output = stack.enter_context(io.BufferedRandom(_LateErrorFile(path, "w+")))
        shard = stack.enter_context(h5py.File(output, "w"))
        shard.create_dataset("keys", data=np.array(keys, "S"), track_times=False)
        if class_ids:
            ids = np.array(class_ids, "<i8")
            shard.create_dataset(_class_ids_name(fields), data=ids, track_times=False)
        data_starts = [
            _write_field(shard.create_group(name), offsets[:, i], extensions[:, i], spools[i])
            for i, name in enumerate(fields)
        ]
    return (offsets[:-1] + data_starts)[extensions != b""]


def members(path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yield each member's sample key and bytes, field by field."""
    import h5py

    require_spare_memory()  # as in `write`
    with open(path, "rb") as file, h5py.File(file, "r") as shard:
        keys = [key.decode() for key in shard["keys"][:]]
        names = [*fields, METADATA] if METADATA in shard else fields
        for name in names:
            files = _split(shard[name]["data"], shard[name]["offsets"][:].tolist())
            for key, extension, data in zip(keys, shard[name]["extensions"][:].tolist(), files):
                if extension:
                    yield key, data
        if _class_ids_name(fields) in shard:
            for key, class_id in zip(keys, shard[_class_ids_name(fields)][:].tolist()):
                yield key, b"%d" % class_id  # `labels.class_id_file`, without the cost of a call


def _split(data: Any, offsets: list[int]) -> Iterator[bytes]:
    """Yield a dataset's bytes between each offset and the next. Each read by h5py serves many."""
    buffer, buffer_start = b"", 0
    for start, end in pairwise(offsets):
        if not buffer_start <= start <= end <= buffer_start + len(buffer):
            buffer, buffer_start = data[start : max(end, start + _READ_BYTES)].tobytes(), start
        yield buffer[start - buffer_start : max(start, end) - buffer_start]


def _class_ids_name(fields: Sequence[str]) -> str:
    """Return the dataset that holds the class ids. No field may be called `cls`."""
    return "cls" if "labels" in fields else "labels"


def _spool_samples(samples: Iterable[Sample], spools: Sequence[IO[bytes]]) -> _Hdf5Columns:
    """Write each field's files to its spool, and return the rest of the samples."""
    keys, class_ids, extensions = [], [], []
    sizes: list[int] = []
    fields = len(spools)
    pending: list[bytes] = []  # the files of some samples, which are quicker to write together
    pending_bytes = 0

    def write_pending() -> None:
        sizes.extend(map(len, pending))
        for field, spool in enumerate(spools):
            spool.write(b"".join(pending[field::fields]))
        pending.clear()

    for key, class_id, files in samples:
        keys.append(key)
        if class_id is not None:
            class_ids.append(class_id)
        for file in files:
            extension, data = file or ("", b"")
            extensions.append(extension)
            pending.append(data)
            pending_bytes += len(data)
        if pending_bytes > _WRITE_BYTES:
            write_pending()
            pending_bytes = 0
    write_pending()
    last_part = {name: name.rpartition(".")[2].encode() for name in set(extensions)}
    stored_extensions = np.array(list(map(last_part.get, extensions)), "S").reshape(-1, fields)
    offsets = np.zeros((len(keys) + 1, fields), "<i8")
    offsets[1:] = np.reshape(sizes, (-1, fields)).cumsum(axis=0)
    return _Hdf5Columns(keys, class_ids, offsets, stored_extensions)


def _write_field(group: Any, offsets: np.ndarray, extensions: np.ndarray, spool: IO[bytes]) -> int:
    """Fill one field's group, and return where its data starts in the shard."""
    group.create_dataset("offsets", data=offsets, track_times=False)
    group.create_dataset("extensions", data=extensions, track_times=False)
    data = group.create_dataset("data", (offsets[-1],), "u1", track_times=False)
    spool.seek(0)
    for start in range(0, len(data), _BUFFER_BYTES):
        data[start : start + _BUFFER_BYTES] = np.frombuffer(spool.read(_BUFFER_BYTES), np.uint8)
    return data.id.get_offset() or 0  # an empty array has no place
