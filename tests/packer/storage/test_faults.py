"""Bad networks, odd servers and missing credentials."""

import base64
import collections
import json
import logging
import re
import threading

import pytest

import packer
from packer.storage.cache.reader import RangeCache
from packer.storage.remote.clients import signed
from tests.support import servers
from tests.support.helpers import cli, cli_json, links, pack_of, python, tree
from tests.support.loops import batches, dataset, loader, seen
from tests.support.padded_packs import pack_size, padded

pytestmark = pytest.mark.usefixtures("cache")


def is_data(request):
    return request.method == "GET" and re.search("/(shards|indexes)/", request.path)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["reset", 503, "stall", "cut"])
@pytest.mark.thinned
def test_faults_are_retried_and_then_name_the_shard(small, server, monkeypatch, tmp_path, fault):
    monkeypatch.setenv("PACKER_TIMEOUT", "0.5" if fault == "stall" else "30")
    monkeypatch.setenv("PACKER_RETRIES", "6")  # a reset can also hit a connection that is reused
    url, tries = server.publish(small), collections.Counter()

    def twice(request):
        asked = request.path.partition("?")[0], *re.findall(rb"bytes=\S+", request.head)
        tries[asked] += 1
        return fault if tries[asked] <= 2 and (fault != "stall" or is_data(request)) else None

    server.rule = twice
    assert batches(loader(url, 100)) == batches(loader(small, 100))
    assert any(request.fault for request in server.sent())

    monkeypatch.setenv("PACKER_RETRIES", "1")
    broken = loader(url, 4, on_error="skip", cache_dir=tmp_path)
    server.rule = lambda request: fault if "/shards/" in request.path else None
    with pytest.raises(packer.PackerError, match=rf"{url}/.packer/shards/\w+\.tar.*2 tries"):
        seen(broken)


def test_signed_urls_save_work_but_are_not_needed(small, s3, tmp_path):
    url, expected = s3.publish(small), batches(loader(small, 50))
    assert batches(loader(url, 50)) == expected
    assert all("X-Amz-Signature" in request.path for request in s3.sent())
    s3.rule = lambda request: 403 if "X-Amz-Signature" in request.path else None
    assert batches(loader(url, 50, cache_dir=tmp_path)) == expected


@pytest.mark.parametrize("cache_size", ["1GB", 1])
def test_a_reply_that_broke_after_some_pieces_is_replaced_as_a_whole(
    small, s3, monkeypatch, cache_size
):
    monkeypatch.setattr(signed, "_PIECE_BYTES", 500)
    url, pass_on, has_broken = s3.publish(small), signed._pass_on, threading.local()

    def break_every_other(reply, length, write):
        has_broken.now = not getattr(has_broken, "now", False)
        if has_broken.now:
            write(0, b"?" * (length // 2))
            raise ConnectionResetError
        pass_on(reply, length, write)

    monkeypatch.setattr(signed, "_pass_on", break_every_other)
    monkeypatch.setattr(RangeCache, "reread", None)  # which would hide wrong bytes
    assert batches(loader(url, 200, cache_size=cache_size)) == batches(loader(small, 200))
    assert len(s3.sent()) >= 2


def test_a_short_reply_is_asked_for_again(small, web):
    shortened = set()

    def once(request):
        found = re.search(rb"bytes=(\d+)-(\d+)", request.head)
        if is_data(request) and found[0] not in shortened:
            shortened.add(found[0])
            shorter = b"bytes=%s-%d" % (found[1], int(found[2]) - 9)
            request.head = request.head.replace(found[0], shorter)

    web.rule = once
    assert batches(loader(web.publish(small), 100)) == batches(loader(small, 100))
    assert shortened


@pytest.mark.parametrize("cache_size", ["1GB", "6MB"])
def test_a_server_may_ignore_range(heavy, web, caplog, cache_size):
    web.rule = lambda r: setattr(r, "head", re.sub(rb"Range: .*\r\n", b"", r.head))
    remote = loader(web.publish(heavy), 20, cache_size=cache_size)
    assert batches(remote) == batches(loader(heavy, 20))
    assert caplog.text.count("ignores Range") == 1
    assert web.bytes() < (1.01 if cache_size == "1GB" else 10) * pack_size(heavy)


def test_a_failing_web_server_never_passes_for_an_older_pack(tmp_path, web):
    pack = pack_of(tmp_path, padded(5))
    cli("rollback", pack, 1)
    web.rule = lambda request: 503 if "000002" in request.path else None
    with pytest.raises(packer.PackerError, match="503"):
        dataset(web.publish(pack))


def test_a_bucket_website_may_deny_what_it_lacks(tmp_path, web):
    pack = pack_of(tmp_path, padded(5))
    web.rule = lambda r: 403 if "/snapshots/" in r.path and "000001" not in r.path else None
    assert len(seen(loader(web.publish(pack), 2))) == 5
    web.rule = lambda _: 403
    assert "access was denied" in cli("info", web.publish(pack), code=1).stderr


def test_a_shard_that_goes_during_an_epoch_is_named(tmp_path, web):
    pack = pack_of(tmp_path, padded(50))
    reading, shard = loader(web.publish(pack), 50), links(pack)[0].resolve()
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(packer.DamagedPack, match=f"{shard.name} is cut short"):
        seen(reading)
    shard.unlink()
    with pytest.raises(packer.DamagedPack, match=f"{shard.name} is missing"):
        seen(reading)


@pytest.mark.slow
def test_what_is_missing_is_named(small, s3, web, monkeypatch):
    url = s3.publish(small)
    assert "bucket absent does not exist" in cli("info", "s3://absent/pack", code=1).stderr
    assert "bucket absent" in cli("copy", small, "s3://absent/copy", code=1).stderr
    assert f"{url}x does not exist" in cli("info", url + "x", code=1).stderr
    assert "does not exist" in cli("info", web.publish(small / "absent"), code=1).stderr
    assert "can only be read" in cli("gc", web.publish(small), code=2).stderr

    for module, extra, place in (("s3fs", "s3", url), ("aiohttp", "http", web.publish(small))):
        code = f"import sys, packer.cli; sys.modules[{module!r}] = None; packer.cli.main()"
        assert f"packer[{extra}]" in python("-c", code, "info", place, code=1).stderr

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    said = python("-m", "packer", "info", url, code=1).stderr
    assert "no usable credentials" in said and "AWS_ACCESS_KEY_ID" in said
    assert "Traceback" not in said


@pytest.mark.slow
def test_secrets_stay_secret(small, s3, web, tmp_path, caplog, cache, monkeypatch):
    monkeypatch.setenv("PACKER_RETRIES", "0")
    caplog.set_level(logging.DEBUG)
    plain = web.publish(small)
    url = plain.replace("//", "//me:hunter22@") + "?token=open%2Fsesame"
    login = base64.b64encode(b"me:hunter22")
    web.rule = lambda r: (
        None if login in r.head and re.search("token=open.*sesame", r.path) else 401
    )

    reading = loader(url, 8)
    next(iter(reading))
    report = packer.build(url, "lmdb", tmp_path / "converted", workers=1)
    packer.build(small, out=s3.url, storage_options=s3.options, workers=1)
    shown = [repr(reading.dataset), reading.state_dict(), report, cli_json("info", s3.url)]
    shown += [cli(command, url).output for command in ("info", "verify", "shards", "log")]
    shown.append(cli("copy", url, tmp_path / "copy").output)
    for fault in (500, 403, "reset"):
        web.rule = lambda _, fault=fault: fault
        shown.append(cli("info", url, code=1).output)
    shown.append(cli("info", "s3://me:hunter22@packs/pack", code=2).output)
    stored = b"".join([*tree(tmp_path).values(), *tree(cache).values()]).decode("latin1")
    everything = json.dumps(shown, default=repr) + caplog.text + stored
    assert plain in everything
    assert not re.search(f"hunter22|sesame|{login.decode()}|{servers.SECRET}", everything)
