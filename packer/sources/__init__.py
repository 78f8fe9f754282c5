"""The sources of a build: where the files of a pack come from.

    opening   picks the source for what the user gave
    folder    a local folder
    remote    the objects under a URL, as in object storage
    archive/  one zip or tar archive of ordinary files
    tars/     WebDataset tars
    pack      another pack
    objects/  a Python dataset, whose values become files
    scratch   temporary files, for sources that cannot find a file by its path alone

To add a source, write a class with the members of `Source`, and give it a case in
`opening.open_source`. `remote.RemoteFolder` is a short example. If its reads wait for a network,
give it the method of `Prefetching` too. The rest of a build needs no change.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Protocol, cast

from packer.base.pool import Pool
from packer.layout.listing import FileReader, Listing

# Files and folders that operating systems and tools leave among the user's, in lower case.
_SYSTEM_NAMES = {
    b"$recycle.bin",
    b"@eadir",
    b"__macosx",
    b"__pycache__",
    b"desktop.ini",
    b"ehthumbs.db",
    b"icon\r",
    b"lost+found",
    b"system volume information",
    b"thumbs.db",
}


class Source(FileReader, Protocol):
    """Lists a build's files, and reads them; `FileReader` has `read`, `identity` and `name`.

    `scan` runs in the main process, and `read` mostly in workers. A source is pickled for every
    task, so it should hold little: what it must know about each file belongs in a `Scratch`.
    """

    def scan(self, pool: Pool) -> Listing:
        """List the files, without reading them if that is possible."""


class Prefetching(Protocol):
    """The optional part of a `Source`, for one that can fetch many files at once."""

    def prefetch(self, paths: Iterable[bytes]) -> None:
        """Start to fetch these files, for which this process is about to call `read`."""


def prefetch(source: Source, paths: Iterable[bytes]) -> None:
    """Tell a source which files are read next, if it has a use for that."""
    if hasattr(source, "prefetch"):  # `isinstance` takes long for a protocol
        cast(Prefetching, source).prefetch(paths)


def is_hidden_or_system(name: bytes) -> bool:
    """Return whether builds ignore a file or folder of this name, such as `.git` or `Thumbs.db`."""
    return name[:1] == b"." or name.lower() in _SYSTEM_NAMES


def ignored_part(parts: list[bytes], packs: Collection[bytes] = ()) -> bytes | None:
    """Return the hidden or system file that a path is, or the first such folder that it lies in.

    `parts` is the path split at `/`. The folders in `packs` are ignored too.
    """
    for depth, name in enumerate(parts, 1):
        if is_hidden_or_system(name) or (packs and b"/".join(parts[:depth]) in packs):
            path = b"/".join(parts[:depth])
            is_folder = depth < len(parts)
            return path + b"/" if is_folder else path
    return None
