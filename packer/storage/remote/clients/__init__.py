"""The clients, which make the requests for the files under one URL.

`base.Client` is their interface. `s3` and `web` send each request themselves, so that one page,
part or range can be retried. `generic` serves every other fsspec file system.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from packer.storage.remote.clients.base import Client
from packer.storage.remote.clients.download import Download
from packer.storage.remote.clients.generic import GenericClient
from packer.storage.remote.clients.s3 import S3Client
from packer.storage.remote.clients.web import WebClient
from packer.storage.remote.endpoint import Endpoint

__all__ = ["Client", "open_client", "open_url"]

_BY_FAMILY: dict[str, type[Client]] = {"s3": S3Client, "http": WebClient}


def open_client(url: str, options: Mapping[str, Any] | None) -> Client:
    """Return the client for a URL. It connects on first use. `options` go to fsspec."""
    endpoint = Endpoint(url, options)
    return _BY_FAMILY.get(endpoint.family, GenericClient)(endpoint)


def open_url(url: str, options: Mapping[str, Any] | None) -> Download:
    """Return the one file at a URL, for reading from start to end."""
    path, question_mark, query = url.partition("?")
    folder, _, name = path.rpartition("/")
    client = open_client(folder + question_mark + query, options)
    return Download(client, unquote(name) if client.family == "http" else name)
