"""Streams the samples of an unindexed tar through the webdataset library.

That library would end quietly at damage, and pass over links. So `parse` reads along, and the
library gets only the bytes that `parse` has accepted.
"""

from __future__ import annotations

import io
import lzma
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import IO, Any

from packer.base.errors import DamagedPack, PackerError
from packer.base.system.shortages import as_shortage
from packer.base.text import encode_path, printable
from packer.sources.tars import parse, samples
from packer.sources.tars.compression import decompressed
from packer.sources.tars.locate import Tar
from packer.storage import explained, is_url
from packer.storage.remote.clients import open_url

Members = dict[bytes, tuple[bytes, bytes]]  # by extension, each member's path and bytes
Sample = tuple[bytes, Members]  # a key and its members

_DAMAGE_ERRORS = (parse.BadTar, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)
_BUFFER_SIZE = 1 << 20


def read(tar: Tar, storage_options: Mapping[str, Any] | None) -> Iterator[Sample]:
    """Yield a tar's samples in their stored order, undecoded."""
    extensions_by_key: dict[bytes, frozenset[bytes]] = {}
    distinct_sets: dict[frozenset[bytes], frozenset[bytes]] = {}  # keys share them, to save memory
    with ExitStack() as stack:
        file = _CheckedTarFile(tar, _open(tar, storage_options, stack))
        try:
            for members in _group_with_webdataset(tar, file):
                key = members.pop("__key__")
                del members["__url__"]
                extensions = frozenset(members)
                if key in extensions_by_key and extensions_by_key[key].isdisjoint(extensions):
                    raise PackerError(
                        f"In {tar.shown}, the files of {printable(key)} lie apart, so a stream "
                        "cannot pair them. `packer index` and `packer build` regroup them."
                    )
                extensions_by_key[key] = distinct_sets.setdefault(extensions, extensions)
                yield key, members
        except (PackerError, *_DAMAGE_ERRORS, ValueError) as error:
            if file.error or isinstance(error, PackerError):
                raise file.error or error from None
            cause = printable(str(error.args[0]).partition(" dict_keys")[0])
            raise DamagedPack(f"webdataset cannot read {tar.shown} ({cause}).") from None


def _group_with_webdataset(tar: Tar, file: _CheckedTarFile) -> Iterator[dict[Any, Any]]:
    """Return the library's samples: `Members`, with a `__key__` and a `__url__`.

    The library gets an open file, and never the tar's name, which it might run as a command.
    """
    from webdataset.tariterators import group_by_keys, tar_file_iterator

    def members() -> Iterator[dict[str, Any]]:
        prefix = encode_path(tar.name) + b"/"
        for member in tar_file_iterator(file):
            name = samples.safe_name(encode_path(member["fname"]))
            if not samples.is_ignored(name):
                yield {"fname": name, "data": (prefix + name, member["data"]), "__url__": None}

    grouped: Iterator[dict[Any, Any]] = group_by_keys(members(), keys=_key_and_extension)
    return grouped


def _key_and_extension(name: bytes) -> tuple[bytes | None, bytes | None]:
    """Split a name as `group_by_keys` wants it, which passes over a member whose key is None."""
    key, extension = samples.split_name(name)
    return (None, None) if extension is None else (key, extension)


def _open(tar: Tar, storage_options: Mapping[str, Any] | None, stack: ExitStack) -> IO[bytes]:
    """Open a local or remote tar as a stream of its decompressed bytes."""
    with explained(f"read {tar.shown}"):
        raw = open_url(tar.path, storage_options) if is_url(tar.path) else io.FileIO(tar.path)
        file = stack.enter_context(io.BufferedReader(raw, _BUFFER_SIZE))
        start = file.peek(parse.BLOCK_SIZE)[: parse.BLOCK_SIZE]
        return decompressed(file, start) or file


class _CheckedTarFile:
    """A file that hands on a tar's bytes only once `parse` has accepted them."""

    def __init__(self, tar: Tar, file: IO[bytes]) -> None:
        self._tar = tar
        self._file = file
        self._accepted = bytearray()  # parsed, but not yet handed on
        self._members = parse.read_members(self._read_and_keep, max_size=0)
        # The library rewrites the message of any error that passes through it, so ours waits here.
        self.error: PackerError | None = None

    def read(self, size: int) -> bytes:
        try:
            while len(self._accepted) < size and (member := next(self._members, None)):
                name, member_type, _, _, _ = member
                if member_type in parse.LINKS:
                    self._refuse_link_in_sample(samples.safe_name(name))
        except (PackerError, OSError, *_DAMAGE_ERRORS) as error:
            self.error = self._explain(error)
            raise PackerError from None
        data = bytes(self._accepted[:size])
        del self._accepted[:size]
        return data

    def _read_and_keep(self, size: int) -> bytes:
        data = self._file.read(size)
        self._accepted += data
        return data

    def _refuse_link_in_sample(self, name: bytes) -> None:
        key, _ = _key_and_extension(name)
        if key and not samples.is_ignored(name):
            raise PackerError(
                f"{self._tar.shown} stores {printable(name)} as a link, which a stream "
                "cannot follow. `packer index` and `packer build` can."
            )

    def _explain(self, error: Exception) -> PackerError:
        if isinstance(error, PackerError):
            return error
        if shortage := as_shortage(error, f"read {self._tar.shown}"):
            return shortage
        # gzip and bzip2 report damage as an `OSError` without an `errno`.
        if isinstance(error, _DAMAGE_ERRORS) or (isinstance(error, OSError) and not error.errno):
            problem = error if isinstance(error, parse.BadTar) else f"is damaged ({error})"
            return DamagedPack(f"{self._tar.shown} {problem}. Get it again, or leave it out.")
        return PackerError(f"Cannot read {self._tar.shown}: {error}. Check the disk.")
