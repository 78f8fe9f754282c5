"""Runs a build's tasks on a Ray cluster, for `--engine ray`.

The *driver* is the process that runs the build, and a *node* is a machine of the cluster.
`session` connects the driver, `pool` sends out the tasks, `node` runs them, and `shared` checks
that nodes see the source.
"""

from __future__ import annotations

from contextlib import ExitStack

from packer.base.errors import PackerError, UsageError
from packer.base.pool import Pool
from packer.base.text import printable
from packer.sources import Source
from packer.sources.scratch import Scratch


def join(source: Source, workers: int | None, stack: ExitStack) -> tuple[Source, Pool]:
    """Join a cluster until `stack` closes. Return the source for its nodes, and a pool of them."""
    if _is_read_through_the_driver(source):
        raise UsageError(
            f"--engine ray cannot pack {printable(source.name)}: other nodes cannot read an "
            "archive, a pack or a dataset through this process. Leave out --engine, or unpack "
            "it into a folder that every node sees."
        )
    try:
        import ray
    except ImportError:
        raise PackerError(
            "--engine ray needs Ray. Install packer with its extra, packer[ray], or leave out "
            "--engine."
        ) from None
    from packer.builder.ray.pool import RayPool
    from packer.builder.ray.session import connected
    from packer.builder.ray.shared import SharedSource

    borrowed = ray.is_initialized()
    if not borrowed:
        stack.enter_context(connected(workers))
    shared = SharedSource(source)
    return shared, stack.enter_context(RayPool(shared, workers, borrowed))


def _is_read_through_the_driver(source: Source) -> bool:
    """Return whether a source has a `Scratch`, whose open files only local workers inherit."""
    return any(isinstance(attribute, Scratch) for attribute in vars(source).values())
