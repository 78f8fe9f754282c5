"""Fixtures for packs behind URLs: servers on loopback, an empty cache, and packs to publish."""

import uuid

import pytest

from packer.base.pool import Pool
from packer.commands.copy import copy
from packer.storage import open_store
from tests.support import servers
from tests.support.helpers import pack_of
from tests.support.padded_packs import padded


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PACKER_CACHE_DIR", str(folder))
    monkeypatch.setenv("PACKER_RETRIES", "3")
    monkeypatch.setenv("no_proxy", servers.HOST)
    return folder


@pytest.fixture(scope="session")
def s3_port(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def s3(s3_port, monkeypatch):
    """A proxy to the S3 server. Its `url` is an empty place there."""
    with servers.Proxy(s3_port) as proxy:
        for name, value in servers.aws_environment(proxy.port).items():
            monkeypatch.setenv(name, value)
        proxy.url = f"s3://packs/{uuid.uuid4().hex}"
        proxy.options = {
            "endpoint_url": f"http://{servers.HOST}:{proxy.port}",
            "key": servers.KEY,
            "secret": servers.SECRET,
        }

        def publish(pack):
            copy(open_store(pack), open_store(proxy.url), None, False, Pool(1))
            proxy.requests.clear()
            return proxy.url

        proxy.publish = publish
        yield proxy


@pytest.fixture
def web(tmp_path_factory):
    """A proxy to a web server that shows all temporary folders. `publish` gives one's URL."""
    root = tmp_path_factory.getbasetemp()
    with servers.web_server(root) as port, servers.Proxy(port) as proxy:
        proxy.publish = lambda pack: f"http://{servers.HOST}:{proxy.port}/{pack.relative_to(root)}"
        yield proxy


@pytest.fixture(params=[pytest.param("s3", marks=pytest.mark.slow), "web"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def large(tmp_path_factory, fmt):
    """Enough samples for blocks and several windows."""
    return pack_of(tmp_path_factory.mktemp("large"), padded(9000), fmt, shard_size="4MB")


@pytest.fixture(scope="session")
def heavy(tmp_path_factory, fmt):
    """Few samples, of the size of small photos."""
    files = {path: data.ljust(20 * len(data)) for path, data in padded(320).items()}
    return pack_of(tmp_path_factory.mktemp("heavy"), files, fmt, shard_size="2MB")


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return pack_of(tmp_path_factory.mktemp("small"), padded(200), shard_size="200kB")
