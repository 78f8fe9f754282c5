"""Run a build's tasks on Ray."""

from __future__ import annotations

from contextlib import ExitStack

from packer.base.errors import PackerError, UsageError
from packer.base.pool import Pool
from packer.base.text import printable
from packer.sources import Source
from packer.sources.scratch import Scratch


def join(source: Source, workers: int | None, stack: ExitStack) -> tuple[Source, Pool]:
    """The source as the nodes share it, and a pool of their CPUs. `stack` leaves the cluster."""
    if any(isinstance(part, Scratch) for part in vars(source).values()):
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

    if not (borrowed := ray.is_initialized()):
        stack.enter_context(connected(workers))
    shared = SharedSource(source)
    return shared, stack.enter_context(RayPool(shared, workers, borrowed))
