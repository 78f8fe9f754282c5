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

_LIBRARIES_THAT_SHAPE_SHARDS = ("h5py", "lmdb", "pillow", "simplejpeg")


class NodeRequirements(NamedTuple):
    """What every task must see on its node: the source and, while tasks write, the pack."""

    source: shared.SharedSource
    store: Store | None = None
    marker: str = ""  # a file that the driver has put into the store


class NodeReply(NamedTuple):
    """What a node sends back about one task: its result, or the error that ended it."""

    result: Any
    error: PackerError | None
    progress: int  # the steps for the driver's progress bar
    mismatches: list[shared.FileMismatch]


@cache
def versions() -> dict[str, str]:
    """Return the version of each package that decides a shard's bytes.

    Two checkouts of packer can share a version number, so its own includes a digest of its code.
    """
    digest = xxh3_64()
    for path in sorted(Path(packer.base.__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    libraries = {name: metadata.version(name) for name in _LIBRARIES_THAT_SHAPE_SHARDS}
    return {"packer": f"{__version__} (code {digest.hexdigest()[:8]})", **libraries}


def remote_function() -> Callable[[dict[str, str], bytes], tuple[str, str, bytes]]:
    """Return the function that Ray calls on a node, with the driver's `versions` and some work.

    That returns the node's name, then a complaint about its packages or an empty string, and then
    what `run_task` gave. It is nested because Ray sends such a function as code, so it runs even
    where packer cannot be imported. For the same reason, the work and the reply travel pickled.
    """

    def packer_task(required: dict[str, str], work: bytes) -> tuple[str, str, bytes]:
        name = socket.gethostname()
        try:
            from packer.builder.ray import node

            for package, version in required.items():
                installed = node.versions().get(package)
                if installed != version:
                    return name, f"has {package} {installed}, but this machine has {version}", b""
            return name, "", node.run_task(name, work)
        except ImportError as error:
            return name, f"cannot import packer ({error})", b""

    return packer_task


def run_task(node: str, work: bytes) -> bytes:
    """Run a pickled `(NodeRequirements, function, task)`, and return a pickled `NodeReply`."""
    progress: list[int] = []
    shared.mismatches.clear()
    try:
        with explained(f"pack on node {node}"), reporting(progress.append):
            requirements, function, task = pickle.loads(work)
            requirements.source.require_seen(node)
            _require_store(node, requirements)
            result = function(task)
            # Again, because if a mount went meanwhile, the shard is on this node's own disk.
            _require_store(node, requirements)
    except PackerError as error:
        return pickle.dumps(NodeReply(None, error, 0, []))
    return pickle.dumps(NodeReply(result, None, sum(progress), shared.mismatches))


def _require_store(node: str, requirements: NodeRequirements) -> None:
    store = requirements.store
    if store and store.read(requirements.marker) is None:
        raise PackerError(
            f"Node {node} does not see the pack {store.name} that this machine writes. "
            "Choose an --out in a bucket, or on a shared file system that every node has at "
            "the same path."
        )
