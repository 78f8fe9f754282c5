"""The objects under a URL, such as `s3://bucket/images`, as a source."""

from __future__ import annotations

import os
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from xxhash import xxh3_64_intdigest

from packer.base.errors import PackerError, Unreadable
from packer.base.pool import Pool
from packer.base.problems import Outcome
from packer.base.text import decode_path, encode_path, printable
from packer.layout.listing import Listing, ListingBuilder
from packer.sources import ignored_part
from packer.storage import HIDDEN, threads
from packer.storage.remote.clients import Client

_INSIDE_PACK = f"/{HIDDEN}/".encode()
_IMPOSSIBLE_FOLDERS = {b"", b".", b".."}


class RemoteFolder:
    """The `Source` for the objects under a URL. It is also `Prefetching`.

    A failing server fails the build, since skipping files would look like deleting them.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self.identity = client.url
        self.name = client.url.rpartition("/")[2]
        self._downloads: dict[bytes, Future[bytes]] = {}  # started by `prefetch`
        if client.family == "http":
            raise PackerError(
                f"{printable(client.url)} is not a pack, and a web server cannot list files. "
                "Check the URL, or download the files and pack their folder."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_downloads": {}}

    def scan(self, pool: Pool) -> Listing:
        objects = {
            encode_path(name): (size or 0, _stamp(version))
            for name, size, version in self._client.list_files()
        }
        if objects.keys() == {b""}:
            raise PackerError(
                f"The source {printable(self.identity)} is one file. Give a prefix with many, "
                "or download an archive and pack that."
            )
        return _as_listing(objects)

    def prefetch(self, paths: Iterable[bytes]) -> None:
        for path in set(paths) - self._downloads.keys():
            self._downloads[path] = threads.requests.submit(self._download, path)

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        """Return an object's bytes, and the stamp that it was listed with.

        If it was replaced since then, the next scan finds another stamp, and it is read again.
        """
        download = self._downloads.pop(path, None)
        try:
            data = download.result() if download else self._download(path)
        except FileNotFoundError:
            raise Unreadable("unreadable: it is gone") from None
        if len(data) != size:
            raise Unreadable("changed while it was being read; the next build takes it")
        return data, stamp

    def _download(self, path: bytes) -> bytes:
        return self._client.read(decode_path(path))


def _stamp(version: str | None) -> int:
    """Return an object's stamp. Without a version it is new each time, so the object is read."""
    seed = version.encode() if version else os.urandom(16)
    return xxh3_64_intdigest(seed) >> 1 | 1  # it fits an int64, and is not 0


def _as_listing(objects: dict[bytes, tuple[int, int]]) -> Listing:
    """List objects as if the slashes in their names were folders."""
    listing = ListingBuilder()
    top_folders: set[bytes] = set()
    ignored: set[bytes] = set()
    packs = {path.partition(_INSIDE_PACK)[0] for path in objects if _INSIDE_PACK in path}
    for path, (size, stamp) in objects.items():
        parts = path.split(b"/")
        if _IMPOSSIBLE_FOLDERS.intersection(parts[:-1]) or b"\0" in path:
            listing.leave_out(path, Outcome.BAD, "its name cannot be a path")
        elif ignored_path := ignored_part(parts, packs):
            ignored.add(ignored_path)
        elif path:
            top_folders.update(b"/".join(parts[:depth]) for depth in (1, 2) if depth < len(parts))
            if parts[-1]:  # a name that ends in a slash stands for an empty folder
                listing.add(path, size, stamp)
    listing.folders = sorted(top_folders)
    listing.ignore(sorted(ignored))
    return listing.finish()
