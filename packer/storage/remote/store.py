"""A pack behind a URL. There are no locks: the conditional write of a commit settles every race."""

from __future__ import annotations

import errno
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from packer.base.errors import PackerError, UsageError
from packer.base.text import printable
from packer.storage import spare, threads
from packer.storage.remote.client import Client, Denied
from packer.storage.store import HIDDEN, CacheSettings, Store

A = TypeVar("A")
R = TypeVar("R")

_PART = 16 << 20  # of an upload; four at a time are in memory
_FIRST = "snapshots/000001.json"  # every pack has it, since a number is never freed


class RemoteStore(Store):
    has_cheap_links = False

    def __init__(self, url: str, options: Mapping[str, Any] | None, cache: CacheSettings) -> None:
        self._client, self.cache = Client(url, options), cache
        self.given = self.identity = self._client.url
        self.name = printable(self.given)

    def _call(
        self, verb: str, name: str, request: Callable[[Any, str], R], retry: bool = True
    ) -> R:
        return self._client.call(verb, posixpath.join(HIDDEN, name), request, retry)

    def path(self, name: str) -> str:
        return self._client.where(posixpath.join(HIDDEN, name))

    def exists(self) -> bool:
        return bool(self._list(""))

    def occupied(self) -> bool:
        return bool(self._list(".."))

    def names(self, folder: str) -> list[str]:
        return list(self._list(folder))

    def _list(self, folder: str) -> dict[str, int | None]:
        def request(filesystem: Any, path: str) -> dict[str, int | None]:
            entries = filesystem.ls(path, detail=True)
            named = {entry["name"].rstrip("/"): entry.get("size") for entry in entries}
            return {n.rpartition("/")[2]: size for n, size in named.items() if n != path}

        with suppress(FileNotFoundError):
            return self._call("list", folder, request)
        return {}

    def size(self, name: str, patient: bool = True) -> int | None:
        with suppress(FileNotFoundError):
            found = self._call("find", name, lambda fs, path: fs.info(path), retry=patient)
            return int(found["size"] or 0) if found["type"] == "file" else None
        return None

    def has(self, name: str) -> bool:
        with suppress(FileNotFoundError):  # asking for a missing file's size takes two requests
            return self._call("read", name, self._client.whole, retry=False) is not None
        return False

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        folders = sorted({posixpath.dirname(name) for name in names})
        listed = dict(zip(folders, self.each(self._list, folders)))
        return [listed[folder].get(file) for folder, file in map(posixpath.split, names)]

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self._call("read", name, self._client.whole)
        return None

    def read_range(self, name: str, start: int, end: int, size: int) -> bytes:
        def request(filesystem: Any, path: str) -> bytes:
            data: bytes = filesystem.cat_file(path, start=start, end=end)
            if len(data) == size:  # some servers ignore the range
                return data[start:end]
            if len(data) != end - start:
                raise ConnectionError(f"it sent {len(data):,} bytes instead of {end - start:,}")
            return data

        try:
            quick = self._client.shortcut(posixpath.join(HIDDEN, name), start, end)
            return quick or self._call("read", name, request)
        except PackerError:
            with suppress(PackerError):
                if self.size(name, patient=False) not in (None, size):
                    raise EOFError from None
            raise

    def download(self, name: str, target: str, size: int | None = None) -> None:
        def request(filesystem: Any, path: str) -> None:
            filesystem.get_file(path, target)
            found = os.path.getsize(target)
            if found != size and found != (filesystem.size(path) or found):
                raise ConnectionError(f"it sent only {found:,} bytes")

        self._call("read", name, request)

    def each(self, function: Callable[[A], R], items: Iterable[A]) -> list[R]:
        return threads.requests.map(function, items)

    def free_space(self) -> None:
        return None

    @contextmanager
    def temporary(self) -> Iterator[str]:
        with spare.workroom() as folder:
            yield f"{folder}/file"

    def put(self, temporary: str, name: str, durable: bool = True) -> None:
        parts = {"chunksize": _PART, "max_concurrency": 4} if self._client.kind == "s3" else {}
        self._write(name, lambda fs, path: fs.put_file(temporary, path, **parts))

    def write(self, name: str, data: bytes, durable: bool = True) -> None:
        self._write(name, lambda fs, path: fs.pipe_file(path, data))

    def create(self, name: str, data: bytes) -> bool:
        # A retry is refused if the first try got through and only its reply was lost.
        return self._create(name, data) or self.read(name) == data

    def _create(self, name: str, data: bytes) -> bool:
        with suppress(FileExistsError):
            self._write(name, lambda fs, path: fs.pipe_file(path, data, mode="create"))
            return True
        return False

    def _write(self, name: str, request: Callable[[Any, str], object]) -> None:
        def with_folder(filesystem: Any, path: str) -> None:
            if self._client.kind not in ("s3", "gs", "gcs", "az", "abfs"):  # these have no folders
                filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
            request(filesystem, path)

        self._call("write", name, with_folder)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call("delete", name, lambda fs, path: fs.rm_file(path))

    def created(self) -> nullcontext[None]:
        return nullcontext()

    def locked(self, command: str) -> nullcontext[None]:
        """A server that ignores the condition would let two commits win, so try it first."""
        if self._create("lock", b"") and self._create("lock", b""):
            self.delete("lock")
            raise PackerError(
                f"The server of {self.name} ignores conditional writes (If-None-Match), so two "
                "commands could overwrite each other's snapshots. Upgrade it, or work on a local "
                "pack and upload that with the server's own tool."
            )
        return nullcontext()

    def links(self) -> dict[str, str | None]:
        return dict.fromkeys(self._list(".."))

    def link(self, visible: str, name: str) -> None:
        def request(filesystem: Any, path: str) -> None:
            copy = f"{path.rpartition(f'/{HIDDEN}/')[0]}/{visible}"
            with suppress(FileNotFoundError):
                if filesystem.info(copy).get("ETag", 0) == filesystem.info(path).get("ETag"):
                    return
            filesystem.cp_file(path, copy)

        self._call("copy", name, request)

    def unlink(self, visible: str) -> None:
        self.delete(f"../{visible}")


class WebStore(RemoteStore):
    """A plain web server, which can neither list nor be written to."""

    lists = False
    _ranged: bool | None = None

    def exists(self) -> bool:
        return self.size(_FIRST) is not None

    occupied = exists

    def _list(self, folder: str) -> dict[str, int | None]:
        return {}

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        return self.each(self.size, names)

    def size(self, name: str, patient: bool = True) -> int | None:
        with self._absent_if_denied(name):
            return super().size(name, patient)
        return None

    def read(self, name: str) -> bytes | None:
        with self._absent_if_denied(name):
            return super().read(name)
        return None

    @contextmanager
    def _absent_if_denied(self, name: str) -> Iterator[None]:
        """A bucket that may not be listed answers 403 for a missing file."""
        try:
            yield
        except Denied:
            if name == _FIRST or not self.exists():
                raise

    def serves_ranges(self) -> bool:
        if self._ranged is None:
            reply = self._call("read", _FIRST, lambda fs, path: fs.cat_file(path, start=1, end=2))
            self._ranged = len(reply) == 1
        return self._ranged

    def _write(self, name: str, request: Callable[[Any, str], object]) -> None:
        raise OSError(errno.EROFS, "Read-only file system", self.given)

    def delete(self, name: str) -> None:
        self.write(name, b"")

    def locked(self, command: str) -> nullcontext[None]:
        raise UsageError(
            f"{self.name} can only be read. Run `packer {command}` on the folder or the s3:// URL "
            "that the web server shows."
        )
