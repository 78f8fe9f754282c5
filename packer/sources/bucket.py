"""The objects under a URL, such as `s3://bucket/images`, as a source."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from xxhash import xxh3_64_intdigest

from packer.base.errors import PackerError, Unreadable
from packer.base.pool import Pool
from packer.base.problems import Outcome
from packer.base.text import decode_path, encode_path, printable
from packer.layout.listing import Listing, ListingBuilder
from packer.sources import is_litter
from packer.storage import HIDDEN, threads
from packer.storage.remote.client import Client

# What stores call the things that change with an object's bytes.
_VERSIONS = "ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created"
_PACK = f"/{HIDDEN}/".encode()


class Bucket:
    """A failing server fails the build, since skipping files would look like deleting them."""

    def __init__(self, client: Client) -> None:
        self._client, self.identity = client, client.url
        self.name = client.url.rpartition("/")[2]
        self._coming: dict[bytes, Future[bytes]] = {}
        if client.kind == "http":
            raise PackerError(
                f"{printable(client.url)} is not a pack, and a web server cannot list files. "
                "Check the URL, or download the files and pack their folder."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_coming": {}}

    def scan(self, pool: Pool) -> Listing:
        try:
            objects = self._client.call("list", "", _objects)
        except FileNotFoundError:
            objects = {}
        if objects.keys() == {b""}:
            raise PackerError(
                f"The source {printable(self.identity)} is one file. Give a prefix with many, "
                "or download an archive and pack that."
            )
        listing, folders, ignored = ListingBuilder(), set[bytes](), set[bytes]()
        packs = {path.partition(_PACK)[0] for path in objects if _PACK in path}
        for path, (size, stamp) in objects.items():
            parts = path.split(b"/")
            if {b"", b".", b".."}.intersection(parts[:-1]) or b"\0" in path:
                listing.leave_out(path, Outcome.BAD, "its name cannot be a path")
            elif skipped := _ignored_part(parts, packs):
                ignored.add(skipped)
            elif path:
                folders.update(b"/".join(parts[:depth]) for depth in (1, 2) if depth < len(parts))
                if parts[-1]:  # otherwise it stands for an empty folder
                    listing.add(path, size, stamp)
        listing.folders = sorted(folders)
        listing.ignore(sorted(ignored))
        return listing.finish()

    def expect(self, paths: Iterable[bytes]) -> None:
        for path in set(paths) - self._coming.keys():
            self._coming[path] = threads.requests.submit(self._get, path)

    def read(self, path: bytes, size: int, stamp: int) -> tuple[bytes, int]:
        """An object that was replaced since the scan has another stamp in the next one."""
        coming = self._coming.pop(path, None)
        try:
            data = coming.result() if coming else self._get(path)
        except FileNotFoundError:
            raise Unreadable("unreadable: it is gone") from None
        if len(data) != size:
            raise Unreadable("changed while it was being read; the next build takes it")
        return data, stamp

    def _get(self, path: bytes) -> bytes:
        return self._client.call("read", decode_path(path), self._client.whole)


def _objects(filesystem: Any, root: str) -> dict[bytes, tuple[int, int]]:
    """Each one's size and stamp."""
    found = {}
    for name, entry in filesystem.find(root, detail=True).items():
        version = repr([entry["size"], *(str(entry[key]) for key in _VERSIONS if key in entry)])
        stamp = xxh3_64_intdigest(version.encode()) >> 1 | 1
        found[encode_path(name.removeprefix(root).removeprefix("/"))] = entry["size"], stamp
    return found


def _ignored_part(parts: list[bytes], packs: set[bytes]) -> bytes | None:
    """The hidden file or folder, or the pack, that a path lies in."""
    for depth, name in enumerate(parts, 1):
        if is_litter(name) or (packs and b"/".join(parts[:depth]) in packs):
            return b"/".join(parts[:depth]) + b"/" * (depth < len(parts))
    return None
