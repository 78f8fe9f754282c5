"""What runs on a node: one task, and the checks that the node is fit for it."""

from __future__ import annotations

import pickle
import socket
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64

import packer.base
from packer.base.errors import PackerError
from packer.base.progress import reporting
from packer.base.version import __version__
from packer.builder.ray import shared
from packer.storage import Store, explained

_SHAPE_BYTES = ("h5py", "lmdb", "pillow", "simplejpeg")


class Setting(NamedTuple):
    """What every task must find on its node."""

    source: shared.SharedSource
    store: Store | None
    marker: str  # a file that the driver has put into the store


class Outcome(NamedTuple):
    result: Any
    error: PackerError | None
    progress: int
    doubts: list[shared.Doubt]


@cache
def versions() -> dict[str, str]:
    """Of the code that decides a shard's bytes. Two checkouts can share a version number."""
    digest = xxh3_64()
    for path in sorted(Path(packer.base.__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    code = f"{__version__} (code {digest.hexdigest()[:8]})"
    return {"packer": code} | {name: metadata.version(name) for name in _SHAPE_BYTES}


def entry() -> Callable[[dict[str, str], bytes], tuple[str, str, bytes]]:
    """Give the node's name, and what it lacks or the task's pickled `Outcome`.

    A nested function is sent as code, so it runs even where packer cannot be imported.
    """

    def packer_task(wanted: dict[str, str], work: bytes) -> tuple[str, str, bytes]:
        name = socket.gethostname()
        try:
            from packer.builder.ray import node

            found = node.versions()
            for package, version in wanted.items():
                if (its := found.get(package)) != version:
                    return name, f"has {package} {its}, but this machine has {version}", b""
            return name, "", node.perform(name, work)
        except ImportError as error:
            return name, f"cannot import packer ({error})", b""

    return packer_task


def perform(node: str, work: bytes) -> bytes:
    counts: list[int] = []
    shared.doubts.clear()
    try:
        with explained(f"pack on node {node}"), reporting(counts.append):
            setting, function, task = pickle.loads(work)
            setting.source.require_seen(node)
            _require_store(node, setting)
            result = function(task)
            _require_store(node, setting)  # a mount that went meanwhile left the shard here
    except PackerError as error:
        return pickle.dumps(Outcome(None, error, 0, []))
    return pickle.dumps(Outcome(result, None, sum(counts), shared.doubts))


def _require_store(node: str, setting: Setting) -> None:
    if setting.store and setting.store.read(setting.marker) is None:
        raise PackerError(
            f"Node {node} does not see the pack {setting.store.name} that this machine writes. "
            "Choose an --out in a bucket, or on a shared file system that every node has at "
            "the same path."
        )
