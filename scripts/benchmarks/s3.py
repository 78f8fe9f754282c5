"""An S3 server that is 30 ms away, and each contender's first epoch from it."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import s3fs  # noqa: F401  (imports are not timed, for any contender)

from benchmarks import ours, peers
from benchmarks.child import Child, first
from benchmarks.commands import expect
from benchmarks.settings import CORES, Missing, Settings
from tests.support import servers

DELAY, BATCH, THREADS = 0.03, 64, 16
DOWNLOAD = "plain parallel download"
METHOD = (
    f"SeaweedFS runs on the same machine, behind a proxy that adds {1000 * DELAY:.0f} ms to "
    "each request. Both share the cores with the contenders, so the processor limits, not a "
    f"network. Samples stay undecoded, in shuffled batches of {BATCH}. A first epoch runs in "
    "a new process with an empty cache, at the contender's best worker count, and is timed "
    "from opening the dataset. webdataset reads the tars over HTTP, unsigned. The plain "
    f"download writes the wds pack's files to disk with {THREADS} threads of botocore."
)

# It takes the URL, an empty cache folder and the worker count.
Load = Callable[[str, Path, int], Iterable]


class Epoch(NamedTuple):
    samples: int
    seconds: float
    waited: float  # seconds until the first batch


@contextmanager
def distant_server(settings: Settings) -> Iterator[tuple[int, Child]]:
    """Start an empty server, and have the AWS variables name a proxy that delays its requests.

    Yield the server's own port, and the proxy, whose `step` gives the bytes sent since the last.
    """
    if not shutil.which("weed"):
        raise Missing("SeaweedFS's `weed` is not on the PATH")
    with (
        tempfile.TemporaryDirectory(dir=settings.scratch) as folder,
        servers.s3_server(folder) as port,
        Child(partial(_proxy, port)) as proxy,
        mock.patch.dict(os.environ, servers.aws_environment(proxy.step())),
    ):
        yield port, proxy


def _proxy(port: int) -> Generator[int, None, None]:
    """Yield its port, and then at each step the bytes that it has passed on since the last."""
    with servers.Proxy(port, DELAY) as proxy:
        yield proxy.port
        while True:
            total, proxy.requests = proxy.bytes(), []
            yield total


def upload(port: int, folder: Path) -> str:
    """Copy a folder to the server, and return its URL. Unsigned requests spare hashing it."""

    def put(path: Path) -> None:
        target = f"/open/{folder.name}/{path.relative_to(folder)}"
        connection = HTTPConnection(servers.HOST, port, blocksize=1 << 20)
        with closing(connection), path.open("rb") as file:
            connection.request("PUT", target, file, {"Content-Length": path.stat().st_size})
            expect(f"the status of uploading {path}", connection.getresponse().status, 200)

    with ThreadPoolExecutor(CORES) as threads:
        list(threads.map(put, [p for p in folder.rglob("*") if p.is_file() and not p.is_symlink()]))
    return f"s3://open/{folder.name}"


def load_ours(url: str, cache: Path, workers: int, **options: object) -> Iterable:
    return ours.loader(url, BATCH, workers, decode="bytes", cache_dir=cache, **options)


def load_webdataset(folder: Path, url: str, cache: Path, workers: int) -> Iterable:
    base = url.replace("s3:/", os.environ["AWS_ENDPOINT_URL"])
    return peers.web_dataset(folder, BATCH, workers, base=base)


def load_litdata(url: str, cache: Path, workers: int) -> Iterable:
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    return peers.lit_data(url, BATCH, workers, cache_dir=str(cache))


def download(folder: Path, count: int, url: str, cache: Path, workers: int) -> Iterable:
    """Fetch the files that the pack in `folder` has, and return one batch of `count` samples."""
    client = servers.s3_client(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]))

    def fetch(path: Path) -> None:
        reply = client.get_object(Bucket="open", Key=f"{folder.name}/{path.relative_to(folder)}")
        with open(cache / path.name, "wb") as file:
            shutil.copyfileobj(reply["Body"], file, 1 << 20)

    paths = [*folder.glob(".packer/shards/*"), *folder.glob(".packer/indexes/*")]
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(fetch, paths))
    return [(None, range(count))]


def epoch(load: Load, url: str, cache: Path, workers: int) -> Generator[Epoch, None, None]:
    start, seen, waited = time.perf_counter(), 0, 0.0
    loader = load(url, cache, workers)
    for batch in loader:
        seen, waited = seen + len(batch[1]), waited or time.perf_counter() - start
    yield Epoch(seen, time.perf_counter() - start, waited)


def first_epoch(settings: Settings, load: Load, url: str, workers: int) -> Epoch:
    """Run one epoch in a new process, with an empty cache."""
    os.sync()  # so that no earlier write-back disturbs it
    with tempfile.TemporaryDirectory(dir=settings.scratch) as cache:
        return first(partial(epoch, load, url, Path(cache), workers))
