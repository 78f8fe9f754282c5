"""The `Client` for S3.

s3fs holds the connection, the credentials and the user's options. But its own listings and uploads
start over after one fault, so the pages and the parts are requested here.
"""

from __future__ import annotations

import io
import os
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from packer.base.errors import PackerError, Unreachable, UsageError
from packer.base.text import printable
from packer.storage import threads
from packer.storage.remote.clients.base import (
    Client,
    Entry,
    checked_range,
    load_library,
    new_filesystem,
)
from packer.storage.remote.clients.signed import SignedReads
from packer.storage.remote.clients.streams import Body, Stream
from packer.storage.remote.settings import timeout_seconds
from packer.storage.remote.watchdog import ANY_SIZE, ONE_REQUEST, SENDING, Watchdog
from packer.storage.store import WriteAt

R = TypeVar("R")

_PART_BYTES, _COPIED_PART_BYTES = 16 << 20, 128 << 20  # a file of less than two goes in one piece
_MOST_PARTS = 10_000  # S3's limit
# The options that allow `SignedReads`. Others might say how to connect, which only s3fs heeds.
_SIGNABLE_OPTIONS = {"anon", "endpoint_url", "key", "profile", "secret", "token"}

_part_threads = threads.IoThreads(4)  # that many parts are in memory
_signed_reads: dict[int, SignedReads] = {}  # by the id of the file system that signs


class S3Client(Client):
    """Makes one S3 request in each `call`."""

    parallel_downloads = 4

    def info(self, name: str, retry: bool = True) -> Entry:
        reply = self._request("find", name, "head_object", retry=retry)
        return Entry(name, reply["ContentLength"], reply.get("ETag"))

    def read(self, name: str, retry: bool = True) -> bytes:
        return self.call("read", name, _get_object, retry)

    def read_range(self, name: str, start: int, end: int, size: int, write: WriteAt) -> None:
        can_sign = self._endpoint.options.keys() <= _SIGNABLE_OPTIONS

        def request(filesystem: Any, path: str) -> None:
            if can_sign and _signed_reads_of(filesystem).read(path, start, end, write):
                return
            data = _get_object(filesystem, path, Range=f"bytes={start}-{end - 1}")
            write(0, checked_range(data, start, end, size))

        self.call("read", name, request)

    def open_stream(self, filesystem: Any, path: str, start: int, version: str | None) -> Stream:
        arguments = {"Range": f"bytes={start}-"} if start and version else {}
        return _run(filesystem, partial(_open_object, filesystem, path, **arguments))

    def list_folder(self, name: str) -> Iterator[Entry]:
        return (entry for entry in self._list(name, Delimiter="/") if entry.name)

    def list_files(self) -> Iterator[Entry]:
        is_empty = True
        for entry in self._list(""):
            is_empty = False
            if entry.name:  # an object named like the prefix stands for the folder
                yield entry
        if is_empty and "/" in self.url.partition("://")[2]:
            with suppress(FileNotFoundError):
                yield self.info("")

    def write(self, name: str, data: bytes, exclusive: bool = False) -> None:
        condition = {"IfNoneMatch": "*"} if exclusive else {}
        self._send_body(name, "put_object", data, **condition)

    def upload(self, local_path: str, name: str) -> None:
        def local_bytes(start: int, end: int) -> bytes:
            with open(local_path, "rb") as file:
                file.seek(start)
                return file.read(end - start)

        def send_part(start: int, end: int, **part: Any) -> str:
            return str(
                self._send_body(name, "upload_part", local_bytes(start, end), **part)["ETag"]
            )

        size = os.path.getsize(local_path)
        if size < 2 * _PART_BYTES:
            self.write(name, local_bytes(0, size))
        else:
            self._write_in_parts(name, part_bounds(size, _PART_BYTES), send_part)

    def copy(self, name: str, target: str) -> None:
        original = self.info(name)
        with suppress(FileNotFoundError):
            if original.version and original.version == self.info(target).version:
                return
        source = self.call("copy", name, _location)
        copy = partial(self._request, "write", target, timeouts=ANY_SIZE, CopySource=source)

        def copy_part(start: int, end: int, **part: Any) -> str:
            part["CopySourceRange"] = f"bytes={start}-{end - 1}"
            reply = copy("upload_part_copy", CopySourceIfMatch=original.version, **part)
            return str(reply["CopyPartResult"]["ETag"])

        if original.size is None or original.size < 2 * _COPIED_PART_BYTES:
            copy("copy_object")
        else:
            self._write_in_parts(target, part_bounds(original.size, _COPIED_PART_BYTES), copy_part)

    def delete(self, name: str) -> None:
        self._request("delete", name, "delete_object")

    def _open_filesystem(self) -> tuple[Any, str]:
        endpoint = self._endpoint
        if self.url != endpoint.secret_url.rstrip("/"):
            raise UsageError(
                f"The URL of {printable(self.url)} has a login or a query, which S3 does not take. "
                f"{endpoint.credential_advice}."
            )
        load_library(endpoint.protocol)
        config = {
            "connect_timeout": timeout_seconds(),
            "read_timeout": timeout_seconds(),
            "max_pool_connections": 4 * threads.CONNECTIONS,
            "signature_version": "s3v4",
            "retries": {"total_max_attempts": 1},
            **endpoint.options.get("config_kwargs", {}),
        }
        if region := os.environ.get("AWS_REGION"):  # botocore reads only AWS_DEFAULT_REGION
            config.setdefault("region_name", region)
        filesystem, root = new_filesystem(self.url, {**endpoint.options, "config_kwargs": config})
        filesystem.retries = 1  # Private API of s3fs: no argument turns off its own retries.
        return filesystem, root

    def _request(
        self,
        verb: str,
        name: str,
        method: str,
        timeouts: int = ONE_REQUEST,
        retry: bool = True,
        **arguments: Any,
    ) -> Any:
        """Call a method of botocore's client for one object, and return the reply."""

        def request(filesystem: Any, path: str) -> Any:
            location = _location(filesystem, path)
            send = partial(_call_s3, filesystem, method, **location, **arguments)
            return _run(filesystem, send, Watchdog(timeouts))

        return self.call(verb, name, request, retry)

    def _send_body(self, name: str, method: str, data: bytes, **arguments: Any) -> Any:
        """Like `_request`, with a body. It may take any time, as long as the body keeps moving."""

        def request(filesystem: Any, path: str) -> Any:
            _run(filesystem, filesystem.set_session)  # finding credentials may take longer
            watchdog = Watchdog(SENDING)
            body, location = _WatchedBody(data, watchdog), _location(filesystem, path)
            send = partial(_call_s3, filesystem, method, Body=body, **location, **arguments)
            return _run(filesystem, send, watchdog)

        return self.call("write", name, request)

    def _list(self, name: str, **arguments: str) -> Iterator[Entry]:
        """Yield what starts with a folder's name and a slash, and ask for each page when needed."""

        def request(filesystem: Any, path: str) -> tuple[str, Any]:
            bucket, key = _location(filesystem, path).values()
            prefix = f"{key}/" if key else ""
            send = partial(_call_s3, filesystem, "list_objects_v2", Bucket=bucket, Prefix=prefix)
            return prefix, _run(filesystem, partial(send, **arguments))

        while True:
            prefix, page = self.call("list", name, request)
            for folder in page.get("CommonPrefixes", ()):
                yield Entry(folder["Prefix"].removeprefix(prefix).rstrip("/"), 0)
            for found in page.get("Contents", ()):
                yield Entry.of(found["Key"].removeprefix(prefix), found | {"size": found["Size"]})
            if not page.get("IsTruncated"):
                return
            token = page.get("NextContinuationToken")
            if not token or token == arguments.get("ContinuationToken"):
                raise Unreachable(
                    f"Cannot list {printable(self.url_of(name))}: the server names no next page. "
                    "It must support ListObjectsV2."
                )
            arguments["ContinuationToken"] = token

    def _write_in_parts(
        self, name: str, bounds: list[tuple[int, int]], send_part: Callable[..., str]
    ) -> None:
        """Write an object by a multipart upload. `send_part` returns the part's ETag."""
        # An upload is unknown once it has expired, or if only the reply to its completion was lost.
        for _ in range(2):
            with suppress(FileNotFoundError):
                return self._upload_once(name, bounds, send_part)
        raise Unreachable(
            f"Cannot write {printable(self.url_of(name))}: the server lost the upload twice. Check "
            "that nothing aborts the S3 bucket's multipart uploads while they run."
        )

    def _upload_once(
        self, name: str, bounds: list[tuple[int, int]], send_part: Callable[..., str]
    ) -> None:
        upload = self._request("write", name, "create_multipart_upload")["UploadId"]
        request = partial(self._request, "write", name, UploadId=upload)

        def send(number: int) -> dict[str, Any]:
            etag = send_part(*bounds[number - 1], UploadId=upload, PartNumber=number)
            return {"PartNumber": number, "ETag": etag}

        try:
            parts = _part_threads.map(send, range(1, len(bounds) + 1))
            request("complete_multipart_upload", ANY_SIZE, MultipartUpload={"Parts": parts})
        except Exception:
            with suppress(PackerError, OSError):  # the first error is the one that matters
                request("abort_multipart_upload", retry=False)
            raise


def part_bounds(size: int, part_size: int) -> list[tuple[int, int]]:
    """Return each part's start and end. Parts grow where there would be more than S3 allows."""
    part_size = max(part_size, -(-size // _MOST_PARTS))
    return [(start, min(start + part_size, size)) for start in range(0, size, part_size)]


class _WatchedBody(io.BytesIO):
    """A request's body, which tells a watchdog each time that more of it is taken."""

    def __init__(self, data: bytes, watchdog: Watchdog) -> None:
        super().__init__(data)
        self._watchdog = watchdog

    def read(self, size: int | None = -1) -> bytes:
        self._watchdog.note_progress()
        return super().read(size)


def _location(filesystem: Any, path: str) -> dict[str, str]:
    bucket, key, _ = filesystem.split_path(path)
    return {"Bucket": bucket, "Key": key}


def _run(filesystem: Any, work: Callable[[], Awaitable[R]], watchdog: Watchdog | None = None) -> R:
    """Return the result of work on the file system's event loop."""

    async def run() -> R:
        return await work()

    return (watchdog or Watchdog()).on_loop(filesystem.loop, run())


async def _call_s3(filesystem: Any, method: str, **arguments: Any) -> Any:
    """Send one request, with what the user's options add to each, such as for encryption.

    Private API of s3fs: its public `call_s3` blocks, so it could not be cancelled.
    """
    return await filesystem._call_s3(method, **arguments)


async def _open_object(filesystem: Any, path: str, **arguments: str) -> Body:
    reply = await _call_s3(filesystem, "get_object", **_location(filesystem, path), **arguments)
    headers = (reply.get(name) for name in ("ContentRange", "ContentLength", "ETag"))
    return Body(reply["Body"].read, reply["Body"].close, *headers)


def _get_object(filesystem: Any, path: str, **arguments: str) -> bytes:
    watchdog = Watchdog()

    async def get() -> bytes:
        body = await _open_object(filesystem, path, **arguments)
        return await body.read_all(watchdog)

    return _run(filesystem, get, watchdog)


def _signed_reads_of(filesystem: Any) -> SignedReads:
    """Return the `SignedReads` of a connection, which last as long as it does."""
    key = id(filesystem)
    if key not in _signed_reads:  # of threads that race here, the first one's stays
        _signed_reads.setdefault(key, SignedReads(partial(_sign, weakref.proxy(filesystem))))
        weakref.finalize(filesystem, _signed_reads.pop, key, None)
    return _signed_reads[key]


def _sign(filesystem: Any, path: str, seconds: int) -> str:
    async def sign() -> str:
        client, location = await filesystem.set_session(), _location(filesystem, path)
        return str(await client.generate_presigned_url("get_object", location, seconds))

    return _run(filesystem, sign)
