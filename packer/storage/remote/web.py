"""The `Store` of a pack on a plain web server."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from packer.base.errors import UsageError
from packer.storage.remote.failures import AccessDenied
from packer.storage.remote.store import RemoteStore

_FIRST_SNAPSHOT = "snapshots/000001.json"  # every pack has it, since a number is never freed


class WebStore(RemoteStore):
    """A pack behind an HTTP URL, which can neither be listed nor written to."""

    lists = False
    _serves_ranges: bool | None = None  # until the server has been asked

    def exists(self) -> bool:
        return self.size(_FIRST_SNAPSHOT) is not None

    def occupied(self) -> bool:
        return self.exists()

    def _list(self, folder: str) -> dict[str, int | None]:
        return {}

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        return self.each(self.size, names)

    def size(self, name: str, retry: bool = True) -> int | None:
        with self._missing_if_denied(name):
            return super().size(name, retry)
        return None

    def read(self, name: str) -> bytes | None:
        with self._missing_if_denied(name):
            return super().read(name)
        return None

    @contextmanager
    def _missing_if_denied(self, name: str) -> Iterator[None]:
        """Suppress `AccessDenied`, as long as the first snapshot can be read.

        A bucket that may not be listed answers 403 for a missing file.
        """
        try:
            yield
        except AccessDenied:
            if name == _FIRST_SNAPSHOT or not self.exists():
                raise

    def serves_ranges(self) -> bool:
        def read_one_byte(filesystem: Any, path: str) -> Any:
            return filesystem.cat_file(path, start=1, end=2)

        if self._serves_ranges is None:
            self._serves_ranges = len(self._call("read", _FIRST_SNAPSHOT, read_one_byte)) == 1
        return self._serves_ranges

    def _write(self, name: str, request: Callable[[Any, str], object]) -> None:
        raise self._read_only()

    def delete(self, name: str) -> None:
        raise self._read_only()

    def _read_only(self) -> OSError:
        return OSError(errno.EROFS, "Read-only file system", self.given)

    def locked(self, command: str) -> nullcontext[None]:
        raise UsageError(
            f"{self.name} can only be read. Run `packer {command}` on the folder or the s3:// URL "
            "that the web server shows."
        )
