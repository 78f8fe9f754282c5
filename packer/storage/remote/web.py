"""The `Store` of a pack on a plain web server."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from packer.base.errors import UsageError
from packer.storage.remote.clients.web import WebClient
from packer.storage.remote.failures import AccessDenied
from packer.storage.remote.store import RemoteStore, stored

_FIRST_SNAPSHOT = "snapshots/000001.json"  # every pack has it, since a number is never freed


class WebStore(RemoteStore):
    """A pack behind an HTTP URL, which can neither be listed nor written to."""

    lists = False
    _client: WebClient
    _serves_ranges: bool | None = None  # until the server has been asked

    def exists(self) -> bool:
        return self._reported_size(_FIRST_SNAPSHOT) is not None

    def occupied(self) -> bool:
        return self.exists()

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        return self.each(self._reported_size, names)

    def _reported_size(self, name: str, retry: bool = True) -> int | None:
        with self._missing_if_denied(name):
            return super()._reported_size(name, retry)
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
        if self._serves_ranges is None:
            self._serves_ranges = self._client.serves_ranges(stored(_FIRST_SNAPSHOT))
        return self._serves_ranges

    def locked(self, command: str) -> nullcontext[None]:
        raise UsageError(
            f"{self.name} can only be read. Run `packer {command}` on the folder or the s3:// URL "
            "that the web server shows."
        )
