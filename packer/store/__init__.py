"""The only way to a pack's files, in a folder or behind a URL."""

from __future__ import annotations

import os

from packer.store.base import HIDDEN, Store, explained
from packer.store.local import LocalStore, digest_file, map_file, replace_file

__all__ = [
    "HIDDEN",
    "LocalStore",
    "Store",
    "digest_file",
    "explained",
    "map_file",
    "open_store",
    "replace_file",
]


def open_store(pack: str | os.PathLike[str]) -> LocalStore:
    return LocalStore(pack)
