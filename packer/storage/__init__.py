"""The only way to a pack's files, in a folder or behind a URL.

`open_store` returns a `Store`. Its implementations are in `local` and `remote`, and `cache` keeps
byte ranges of a slow store on the local disk. Nothing here knows what the files mean.
"""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from typing import Any

from packer.base.text import encode_path
from packer.storage.local.files import digest_file, explained, map_file, replace_file
from packer.storage.local.store import LocalStore
from packer.storage.store import HIDDEN, UNKNOWN_SIZE, CacheSettings, Store
from packer.storage.urls import is_url, local_path

__all__ = [
    "HIDDEN",
    "UNKNOWN_SIZE",
    "CacheSettings",
    "LocalStore",
    "Store",
    "digest_file",
    "explained",
    "is_url",
    "lies_inside",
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
    """Return the store at a path or URL, whether or not a pack is there.

    `options` go to fsspec. A URL always has a cache, and a folder only if one is given.
    """
    if not is_url(pack):
        return LocalStore(local_path(pack), cache)
    from packer.storage.remote.store import RemoteStore
    from packer.storage.remote.web import WebStore

    url = str(pack)
    store_class = WebStore if url.lower().startswith(("http:", "https:")) else RemoteStore
    return store_class(url, options, cache or CacheSettings())


def same_place(a: str, b: str) -> bool:
    """Return whether two identities, of stores or of sources, name the same folder or URL."""
    return _resolved(a) == _resolved(b)


def lies_inside(inner: str, outer: str) -> bool:
    """Return whether one identity names a folder or a URL below another."""
    return _resolved(inner).startswith(_resolved(outer) + b"/")


def _resolved(identity: str) -> bytes:
    if is_url(identity):
        return posixpath.normpath(encode_path(identity))
    return os.path.realpath(encode_path(identity))
