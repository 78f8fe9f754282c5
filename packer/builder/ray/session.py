"""Connects the driver to a Ray cluster, or starts one that stays within this machine."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray

from packer.base.errors import PackerError
from packer.base.system.cores import cores
from packer.base.text import printable
from packer.builder.ray import private_api

_QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this does for Ray's other processes what `private_api.on_loopback` does here.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}

_ANSWER_SECONDS = 5
_RAY_CLIENT_PORT = 10001
# Ray speaks gRPC, which is HTTP/2. Each side starts with a frame of the type SETTINGS.
_HTTP2_SETTINGS = b"\4"
_HTTP2_HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0" + _HTTP2_SETTINGS + b"\0\0\0\0\0"


@contextmanager
def connected(workers: int | None) -> Iterator[None]:
    """Connect to the cluster at `RAY_ADDRESS` during the block, or else run a local Ray."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        cluster = local_cluster(num_cpus=cores() if workers is None else max(1, workers))
    else:
        cluster = _existing_cluster(address)
    with private_api.without_notices(), _restoring_process_state(), cluster:
        yield


@contextmanager
def local_cluster(**options: Any) -> Iterator[None]:
    """Run a Ray during the block that listens on loopback and contacts no other address.

    This is the only place that starts Ray. `options` go to `ray.init`.
    """
    with ExitStack() as stack:
        stack.enter_context(_environment(_LOCAL_ENVIRONMENT))
        stack.enter_context(private_api.on_loopback())
        stack.enter_context(private_api.without_api_server())
        stack.callback(ray.shutdown)
        try:
            ray.init(
                "local",
                num_gpus=0,
                resources={"TPU": 0},  # a detected one would be looked up in Google's metadata
                include_dashboard=False,
                **_QUIET,
                **options,
            )
        except Exception as error:
            raise PackerError(
                f"Cannot start Ray: {first_line(error)}. Fix that, or leave out --engine to use "
                "this machine's cores without Ray."
            ) from None
        yield


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, to quote within a sentence."""
    line = str(error).strip().partition("\n")[0].rstrip(".")
    return printable(line or type(error).__name__)


@contextmanager
def _existing_cluster(address: str) -> Iterator[None]:
    setting = f"RAY_ADDRESS={printable(address)}"
    try:
        _require_answer(private_api.resolve_auto_address() if address == "auto" else address)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "") or first_line(error)
        raise PackerError(
            f"No Ray cluster answers at {setting}: {cause}. Give the head's HOST:PORT that "
            "`ray start` printed, or unset RAY_ADDRESS to start Ray on this machine."
        ) from None
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            ray.init(address, **_QUIET)
        except Exception as error:
            raise PackerError(
                f"Cannot join the cluster at {setting}: {first_line(error)}. Run packer on one of "
                "its nodes, with the same versions of Python and Ray."
            ) from None
        yield


def _require_answer(address: str | None) -> None:
    """Raise `OSError` or `ValueError` unless a gRPC server listens at an address.

    Ray itself would keep trying a wrong address for minutes.
    """
    url = urlsplit(address if address and "://" in address else f"//{address}")
    port = url.port or (_RAY_CLIENT_PORT if url.scheme == "ray" else None)
    if url.scheme not in ("", "ray") or not url.hostname or not port:
        raise ValueError("it is neither HOST:PORT nor ray://HOST:PORT")
    uses_tls = os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true")
    with socket.create_connection((url.hostname, port), _ANSWER_SECONDS) as connection:
        if not uses_tls:
            connection.sendall(_HTTP2_HELLO)
            frame_type = connection.recv(4, socket.MSG_WAITALL)[3:]  # after three bytes of length
            if frame_type != _HTTP2_SETTINGS:
                raise ValueError("something else listens there, perhaps the dashboard")


@contextmanager
def _restoring_process_state() -> Iterator[None]:
    """Afterwards, restore the log level and the SIGTERM handler, which `ray.init` changes."""
    with ExitStack() as stack:
        logger = logging.getLogger("ray")
        stack.callback(logger.setLevel, logger.level)
        handler = signal.getsignal(signal.SIGTERM)
        if handler is not None and threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, handler)
        yield


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the block. Afterwards, undo those that Ray has set too."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
