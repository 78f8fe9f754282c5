"""Reach a Ray cluster, or start one that stays within this machine."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import node, ray_constants, services, worker

from packer.base.errors import PackerError
from packer.base.pool import cores
from packer.base.text import printable

_QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
_PATIENCE = 5
_HTTP2_HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


@contextmanager
def connected(workers: int | None) -> Iterator[None]:
    with ExitStack() as stack:
        # Ray's notices, such as that a worker died, go to stdout whatever `log_to_driver` says.
        stack.enter_context(patch.object(worker, "print_to_stdstream", _nothing, create=True))
        logger, on_term = logging.getLogger("ray"), signal.getsignal(signal.SIGTERM)
        stack.callback(logger.setLevel, logger.level)
        if on_term is not None and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, on_term)
        address = os.environ.get("RAY_ADDRESS") or "local"
        if address == "local":
            stack.enter_context(confined())
        stack.callback(ray.shutdown)
        if address == "local":
            start(num_cpus=cores() if workers is None else max(1, workers))
        else:
            _connect(address)
        yield


@contextmanager
def confined() -> Iterator[None]:
    """A Ray started in this block listens on loopback and contacts no other address."""
    # Without the second, Ray finds its address by aiming a socket at a public name server.
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, settings),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read from it on import
        # Even with the dashboard and usage stats off, this process starts and asks the metadata
        # services of three clouds where it is. No setting prevents that.
        patch.object(node.Node, "start_api_server", _nothing),
    ):
        yield


def start(**options: Any) -> None:
    try:
        # A TPU that Ray detected would be looked up in Google's metadata service.
        ray.init(
            "local", num_gpus=0, resources={"TPU": 0}, include_dashboard=False, **_QUIET, **options
        )
    except Exception as error:
        raise PackerError(
            f"Cannot start Ray: {gist(error)}. Mend that, or leave out --engine to use this "
            "machine's cores without Ray."
        ) from None


def gist(error: BaseException) -> str:
    return printable(str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__)


def _connect(address: str) -> None:
    shown = f"RAY_ADDRESS={printable(address)}"
    try:
        _knock(services.canonicalize_bootstrap_address(address) if address == "auto" else address)
    except (OSError, ValueError) as error:
        raise PackerError(
            f"No Ray cluster answers at {shown}: {getattr(error, 'strerror', '') or gist(error)}. "
            "Give the head's HOST:PORT that `ray start` printed, or unset RAY_ADDRESS to start "
            "Ray on this machine."
        ) from None
    try:
        ray.init(address, **_QUIET)
    except Exception as error:
        raise PackerError(
            f"Cannot join the cluster at {shown}: {gist(error)}. Run packer on one of its nodes, "
            "with the same versions of Python and Ray."
        ) from None


def _knock(address: str | None) -> None:
    """Ray itself keeps trying a wrong address for minutes."""
    url = urlsplit(address if address and "://" in address else f"//{address}")
    port = url.port or (10001 if url.scheme == "ray" else None)
    if url.scheme not in ("", "ray") or not url.hostname or not port:
        raise ValueError("it is neither HOST:PORT nor ray://HOST:PORT")
    with socket.create_connection((url.hostname, port), _PATIENCE) as connection:
        if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
            connection.sendall(_HTTP2_HELLO)
            if connection.recv(4, socket.MSG_WAITALL)[3:] != b"\4":  # gRPC's first frame
                raise ValueError("something else listens there, perhaps the dashboard")


def _nothing(*_: object, **__: object) -> None:
    pass
