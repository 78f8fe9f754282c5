"""The only way to a pack's files, in a folder or behind a URL."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from packer.base.text import encode_path
from packer.storage.local import LocalStore, map_file, replace_file
from packer.storage.store import HIDDEN, CacheSettings, Store, digest_file, explained
from packer.storage.urls import is_url, local_path

__all__ = [
    "HIDDEN",
    "CacheSettings",
    "LocalStore",
    "Store",
    "digest_file",
    "explained",
    "is_url",
    "map_file",
    "open_store",
    "replace_file",
    "same_place",
]


def open_store(
    pack: str | os.PathLike[str],
    options: Mapping[str, Any] | None = None,
    cache: CacheSettings | None = None,
) -> Store:
    """`options` go to fsspec. A URL always has a cache, and a folder only if one is given."""
    if not is_url(pack):
        return LocalStore(local_path(pack), cache)
    from packer.storage.remote.store import RemoteStore, WebStore

    kind = WebStore if str(pack).lower().startswith(("http:", "https:")) else RemoteStore
    return kind(str(pack), options, cache or CacheSettings())


def same_place(a: str, b: str) -> bool:
    """Return whether two identities, of stores or of sources, name the same folder or URL."""
    return os.path.realpath(encode_path(a)) == os.path.realpath(encode_path(b))
