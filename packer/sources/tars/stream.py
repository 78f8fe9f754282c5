"""Read a tar from its start with the webdataset library, but never end quietly at damage."""

from __future__ import annotations

import io
import lzma
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import IO, Any

from packer.base.errors import DamagedPack, PackerError
from packer.base.text import encode_path, printable
from packer.sources.archive import decompressed
from packer.sources.tars import samples, walk
from packer.sources.tars.locate import Tar
from packer.storage import explained, is_url
from packer.storage.remote.download import Download

Members = dict[bytes, tuple[bytes, bytes]]  # by extension, each one's path and bytes
Sample = tuple[bytes, Members]  # with its key

_DAMAGE = (walk.BadTar, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)


def read(tar: Tar, storage_options: Mapping[str, Any] | None) -> Iterator[Sample]:
    """Nothing is decoded, and the library never sees a name that it might run."""
    from webdataset.tariterators import group_by_keys, tar_file_iterator

    prefix, earlier = encode_path(tar.name) + b"/", dict[bytes, frozenset[bytes]]()
    shapes: dict[frozenset[bytes], frozenset[bytes]] = {}
    with ExitStack() as stack:
        checked = _Checked(tar, _open(tar, storage_options, stack))
        names = (
            (samples.normal(encode_path(m["fname"])), m["data"]) for m in tar_file_iterator(checked)
        )
        members = (
            {"fname": name, "data": (prefix + name, data), "__url__": None}
            for name, data in names
            if not samples.is_ignored(name)
        )
        try:
            for sample in group_by_keys(members, keys=_divide):
                key = sample.pop("__key__")
                del sample["__url__"]
                shape = shapes.setdefault(frozenset(sample), frozenset(sample))
                if key in earlier and earlier[key].isdisjoint(shape):
                    raise PackerError(
                        f"In {tar.shown}, the files of {printable(key)} lie apart, so a stream "
                        "cannot pair them. `packer index` and `packer build` regroup them."
                    )
                earlier[key] = shape
                yield key, sample
        except (PackerError, *_DAMAGE, ValueError) as error:
            if checked.error or isinstance(error, PackerError):
                # The library rewrites the message of whatever passes through it.
                raise checked.error or error from None
            cause = printable(str(error.args[0]).partition(" dict_keys")[0])
            raise DamagedPack(f"webdataset cannot read {tar.shown} ({cause}).") from None


def _divide(name: bytes) -> tuple[bytes | None, bytes | None]:
    key, extension = samples.divide(name)
    return (None, None) if extension is None else (key, extension)


def _open(tar: Tar, options: Mapping[str, Any] | None, stack: ExitStack) -> IO[bytes]:
    with explained(f"read {tar.shown}"):
        source = Download(tar.path, options) if is_url(tar.path) else io.FileIO(tar.path)
        file = stack.enter_context(io.BufferedReader(source, 1 << 20))
        return decompressed(file, file.peek(512)[:512]) or file


class _Checked:
    """Hands bytes on only once `walk` has accepted them."""

    def __init__(self, tar: Tar, file: IO[bytes]) -> None:
        self._tar, self._file, self._ready = tar, file, bytearray()
        self._members = walk.walk(self._fetch, 0)
        self.error: PackerError | None = None

    def read(self, size: int) -> bytes:
        try:
            while len(self._ready) < size and (member := next(self._members, None)):
                name = samples.normal(member[0])
                if member[1] == walk.LINK and _divide(name)[0] and not samples.is_ignored(name):
                    raise PackerError(
                        f"{self._tar.shown} stores {printable(name)} as a link, which a stream "
                        "cannot follow. `packer index` and `packer build` can."
                    )
        except (PackerError, OSError, *_DAMAGE) as error:
            self.error = self._explain(error)
            raise PackerError from None
        data = bytes(self._ready[:size])
        del self._ready[:size]
        return data

    def _fetch(self, size: int) -> bytes:
        data = self._file.read(size)
        self._ready += data
        return data

    def _explain(self, error: Exception) -> PackerError:
        if isinstance(error, PackerError):
            return error
        if isinstance(error, _DAMAGE) or (isinstance(error, OSError) and not error.errno):
            problem = error if isinstance(error, walk.BadTar) else f"is damaged ({error})"
            return DamagedPack(f"{self._tar.shown} {problem}. Get it again, or leave it out.")
        return PackerError(f"Cannot read {self._tar.shown}: {error}. Check the disk.")
