"""The retry policy: one request at a time, as the server asks, and never across two versions."""

import contextlib
import os
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import packer
from packer.base.errors import Unreachable
from packer.storage import urls
from packer.storage.remote import retry
from packer.storage.remote.clients import download, open_client, open_url
from packer.storage.remote.clients.s3 import part_bounds
from tests.support import servers
from tests.support.helpers import cli, numbers, pack_of, stored
from tests.support.loops import loader, seen

pytestmark = pytest.mark.usefixtures("cache")

OLD, NEW = os.urandom(300_000), os.urandom(300_000)


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the policy would have waited before each further try."""
    asked = []
    monkeypatch.setattr(retry.exiting, "wait", asked.append)
    return asked


@contextlib.contextmanager
def replying(*replies, hold=None):
    """Serve these replies in turn, each a status, headers and a body. Yield a URL and requests.

    Each connection stays open until the event `hold` is set.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = replies[min(len(requests), len(replies) - 1)]
            requests.append(self.headers)
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            if hold:
                hold.wait(30)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((servers.HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://{servers.HOST}:{server.server_port}/data.tar", requests
        server.shutdown()


def whole(data, etag=None, cut=None):
    return 200, {"Content-Length": len(data)} | ({"ETag": etag} if etag else {}), data[:cut]


def rest(data, etag, start):
    place = f"bytes {start}-{len(data) - 1}/{len(data)}"
    headers = {"Content-Length": len(data) - start, "Content-Range": place, "ETag": etag}
    return 206, headers, data[start:]


def read(url):
    with open_url(url, None) as file:
        return file.read()


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "30"},
        {"Retry-After": "Mon, 01 Jan 2001 00:00:30 GMT", "Date": "Mon, 01 Jan 2001 00:00:00 GMT"},
    ],
)
def test_retry_after_is_honoured(pauses, headers):
    with replying((429, headers, b""), whole(OLD)) as (url, _):
        assert read(url) == OLD
    assert pauses == [pytest.approx(30, abs=0.2)]


def test_a_wait_of_a_day_is_reported(pauses):
    busy = 503, {"Retry-After": "86400"}, b""
    with replying(busy) as (url, _), pytest.raises(Unreachable, match="asks to wait 86,400 s"):
        read(url)
    assert pauses == []


def read_across_a_break(etag, second):
    """Read 1000 bytes of `OLD`, lose the connection, and get `second` for the rest."""
    has_read = threading.Event()
    first = whole(OLD, etag, cut=1000)
    with replying(first, second, hold=has_read) as (url, requests), open_url(url, None) as file:
        start = file.read(1000)
        has_read.set()
        return start + file.read(), requests[1].get("Range")


@pytest.mark.usefixtures("pauses")
def test_a_broken_stream_goes_on_in_the_same_version():
    assert read_across_a_break('"1"', rest(OLD, '"1"', 1000)) == (OLD, "bytes=1000-")
    assert read_across_a_break('"1"', whole(OLD, '"1"')) == (OLD, "bytes=1000-")
    assert read_across_a_break(None, whole(OLD)) == (OLD, None)  # the start must be compared


@pytest.mark.usefixtures("pauses")
@pytest.mark.parametrize("second", [whole(NEW, '"2"'), whole(NEW), rest(NEW, '"2"', 1000)])
def test_a_stream_never_joins_two_versions(second):
    with pytest.raises(Unreachable, match=r"data\.tar was replaced"):
        read_across_a_break(second[1].get("ETag") and '"1"', second)


@pytest.mark.usefixtures("pauses")
def test_without_a_length_a_broken_connection_is_not_the_end():
    with replying((200, {}, OLD[:1000]), (200, {}, OLD)) as (url, _):
        assert read(url) == OLD


def test_a_pack_on_a_server_that_tells_no_sizes(tmp_path, web, monkeypatch):
    def without_length(handler, name, value):
        if name == "Content-Length":
            name, value = "Connection", "close"
        BaseHTTPRequestHandler.send_header(handler, name, value)

    monkeypatch.setattr(servers._Files, "send_header", without_length)
    url = web.publish(pack_of(tmp_path, numbers(40)))
    assert sorted(seen(loader(url, 8))) == list(range(40))
    cli("verify", url)


def every_other(is_meant):
    """Return a proxy's rule that fails the first, third, ... of the requests that are meant."""
    meant = []

    def rule(request):
        if is_meant(request):
            meant.append(request)
            return 503 if len(meant) % 2 else None

    return rule


@pytest.mark.slow
@pytest.mark.usefixtures("pauses")
def test_one_page_of_a_listing_is_asked_for_again(s3):
    client, names = open_client(s3.url, None), [f"{i:02}" for i in range(12)]
    for name in names:
        client.write(name, b"x")
    s3.rule = every_other(lambda request: "list-type" in request.path)
    assert [entry.name for entry in client._list("", MaxKeys=2)] == names
    assert len([r for r in s3.sent("GET", "list-type") if "continuation" not in r.path]) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("pauses")
def test_one_part_of_an_upload_is_sent_again(s3, tmp_path, monkeypatch):
    data, client = os.urandom(34 << 20), open_client(s3.url, None)
    (tmp_path / "shard").write_bytes(data)
    s3.rule = every_other(lambda request: "partNumber=2" in request.path)
    client.upload(str(tmp_path / "shard"), "shard")
    parts = [re.search(r"partNumber=(\d)", r.path)[1] for r in s3.sent("PUT", "partNumber")]
    assert sorted(parts) == ["1", "2", "2", "3"]

    monkeypatch.setattr(download, "_SMALLEST_PART", 5 << 20)
    s3.rule = every_other(lambda request: b"bytes=" not in request.head)
    download.download_file(client, "shard", str(tmp_path / "copy"), None)
    assert (tmp_path / "copy").read_bytes() == data

    s3.rule = lambda r: 403 if r.method == "DELETE" else 500 if "partNumber" in r.path else None
    with pytest.raises(Unreachable, match="answered 500"):  # and not that the abort was denied
        client.upload(str(tmp_path / "shard"), "other")


def test_parts_grow_to_stay_within_the_limit_of_s3():
    bounds = part_bounds(1 << 40, 16 << 20)
    assert len(bounds) == 10_000 and (bounds[0][0], bounds[-1][1]) == (0, 1 << 40)


@pytest.mark.slow
def test_a_silent_upload_ends(s3, monkeypatch):
    monkeypatch.setenv("PACKER_TIMEOUT", "0.5")
    monkeypatch.setenv("PACKER_RETRIES", "0")
    s3.rule = lambda _: "stall"
    with pytest.raises(Unreachable, match=r"(?i)silent|timeout on"):
        open_client(s3.url, None).write("shard", b"data")


@pytest.mark.slow
def test_urls_are_signed_for_the_region_that_is_given(small, s3, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    seen(loader(s3.publish(small), 50))
    assert "eu-west-1" in s3.sent()[0].path


def test_an_edit_of_the_same_size_behind_a_url_is_seen(tmp_path):
    for word in (b"old", b"new"):
        with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
            archive.writestr("data/a/1.txt", word)
        packer.build(f"zip://data::{tmp_path}/set.zip", out=tmp_path / "pack", workers=1)
        assert stored(tmp_path / "pack")["a/1.txt"][0] == word


def test_a_container_is_not_a_login():
    url = "abfss://container@account.example/pack"
    assert urls.public(url) == url
