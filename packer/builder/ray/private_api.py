"""Private API of Ray: every use that packer makes of it, each with its reason.

Check these first when a new release of Ray breaks something.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ray._private import node, ray_constants, services, worker


def without_api_server() -> AbstractContextManager[None]:
    """Keep a Ray that starts in the block from starting its API server.

    Private API of Ray: even with the dashboard and usage statistics off, that process starts, and
    asks the metadata services of three clouds where it is. No setting prevents that.
    """
    return _replaced(node.Node, "start_api_server", _do_nothing)


def on_loopback() -> AbstractContextManager[None]:
    """Have this process take the loopback address as its node's address during the block.

    Private API of Ray: otherwise it finds its address by aiming a socket at a public name server.
    The setting for this is an environment variable, which Ray has already read on import.
    """
    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)


def without_notices() -> AbstractContextManager[None]:
    """Keep Ray's notices, such as that a worker died, off the standard output during the block.

    Private API of Ray: it prints them whatever `log_to_driver` says, which would garble `--json`.
    """
    if not hasattr(worker, "print_to_stdstream"):  # unlike the guards above, it is not vital
        return nullcontext()
    return _replaced(worker, "print_to_stdstream", _do_nothing)


def resolve_auto_address() -> str | None:
    """Return the HOST:PORT that `RAY_ADDRESS=auto` stands for.

    Private API of Ray: the only public way to learn it is `ray.init`, which keeps trying for
    minutes if nothing answers there.
    """
    return services.canonicalize_bootstrap_address("auto")


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute for the time of the block.

    If Ray has no such attribute, this raises. So a release that renames one cannot start unguarded.
    """
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*_: object, **__: object) -> None:
    pass
