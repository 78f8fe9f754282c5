"""Building to, copying to and managing packs on a real S3 server."""

import os
import re
import signal
import subprocess
import sys
import threading

import botocore.exceptions
import pytest

import packer
from packer.pack.history import History
from packer.storage import open_store
from tests.support import servers
from tests.support.helpers import (
    ROOT,
    cli,
    cli_json,
    images,
    labelled,
    pack_of,
    rebuild,
    stored,
    tree,
    write,
)
from tests.support.loops import batches, loader
from tests.support.padded_packs import padded
from tests.support.pages import run_page

pytestmark = [pytest.mark.every_format, pytest.mark.usefixtures("cache")]


def shards(pack):
    return [os.path.basename(shard["path"])[:32] for shard in cli_json("shards", pack)]


def start(*arguments):
    command = [sys.executable, "-m", "packer", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def test_the_server_honours_conditional_writes(s3, s3_port):
    client, key = servers.s3_client(s3_port), s3.url.rpartition("/")[2]
    client.put_object(Bucket="packs", Key=key, Body=b"first", IfNoneMatch="*")
    with pytest.raises(botocore.exceptions.ClientError, match="PreconditionFailed"):
        client.put_object(Bucket="packs", Key=key, Body=b"second", IfNoneMatch="*")
    store = open_store(s3.url + "-race")
    for name in "abc":
        wins = store.each(lambda i, name=name: store.create(name, b"%d" % i), range(8))
        assert wins.count(True) == 1 and store.read(name) == b"%d" % wins.index(True)


def test_a_server_that_ignores_them_is_refused(small, s3):
    s3.rule = lambda r: setattr(r, "head", re.sub(rb"If-None-Match: .*\r\n", b"", r.head))
    with pytest.raises(packer.PackerError, match="ignores conditional writes"):
        packer.build(small, out=s3.url.replace("packs", "open"), storage_options={"anon": True})
    assert not s3.sent("PUT")


def test_a_pack_lives_its_whole_life_on_s3(tmp_path, fmt, s3, s3_port):
    files, url = padded(60), s3.url
    local = pack_of(tmp_path, files, fmt, shard_size="40kB")
    build = "build", tmp_path / "source", "--format", fmt, "--shard-size", "40kB", "-o", url
    cli(*build, "--workers", 2)
    assert shards(url) == shards(local) and stored(url) == labelled(files)
    assert "/snapshots/" in [r.path for r in s3.requests if r.method == "PUT"][-1]

    s3.requests.clear()
    assert not cli_json(*build)["committed"] and not s3.sent("PUT") and not s3.sent("GET")
    edits = {"c0/0.bin": b"0 "}
    write(tmp_path / "source", edits)
    report = cli_json(*build, "--workers", 1)
    assert (report["edited"], report["files_read"], len(s3.sent("PUT"))) == (1, 1, 1)
    assert cli_json("info", url)["snapshot"] == 2
    assert [entry["path"] for entry in cli_json("diff", url, 1, 2)["edited"]] == ["c0/0.bin"]
    cli("unpack", url, tmp_path / "out", "--workers", 1)
    assert tree(tmp_path / "out") == files | edits

    cli("rollback", url, 1)
    assert stored(url) == labelled(files)
    assert "rolled back" in cli(*build, code=1).stderr
    cli("rollback", url, "--release")
    assert cli_json("gc", url, "--keep", 0)["files_removed"] == 2
    assert [entry["removed"] for entry in cli_json("log", url)] == [False, True, True]

    victim = cli_json("shards", url)[1]["path"].removeprefix("s3://packs/")
    client = servers.s3_client(s3_port)
    data = client.get_object(Bucket="packs", Key=victim)["Body"].read()
    client.put_object(Bucket="packs", Key=victim, Body=data.replace(b"    ", b"   x", 1))
    (damage,) = cli_json("verify", url, "--workers", 1, code=1)["damaged"]
    assert damage["file"].endswith(victim)
    assert cli_json(*build, "--workers", 1)["shards_repaired"] == 1
    assert cli_json("verify", url, "--workers", 1)["ok"]
    assert stored(url) == labelled(files | edits)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["build", "copy"])
def test_a_killed_upload_resumes(tmp_path, s3, command):
    files = padded(100)
    local, reached = pack_of(tmp_path, files, shard_size="40kB"), threading.Event()
    arguments = ["build", tmp_path / "source", "--shard-size", "40kB", "-o"]
    arguments = [*(arguments if command == "build" else ["copy", local]), s3.url, "--workers", 1]
    s3.rule = lambda _: (reached.set() or "stall") if len(s3.sent("PUT")) == 4 else None
    with start(*arguments) as process:
        assert reached.wait(60)
        process.send_signal(signal.SIGKILL)
    s3.rule = lambda _: None
    assert "no snapshot yet" in cli("info", s3.url, code=1).stderr
    s3.requests.clear()
    cli(*arguments)
    assert len(s3.sent("PUT")) == len(shards(local)) - 3
    assert stored(s3.url) == labelled(files)


@pytest.mark.parametrize("fault", ["reset", 503, "lost"])
def test_writes_survive_faults(tmp_path, s3, fault):
    files, tried = padded(20), set()
    s3.rule = lambda r: None if r.method != "PUT" or r.path in tried else tried.add(r.path) or fault
    report = packer.build(write(tmp_path, files), out=s3.url, workers=1, shard_size="1MB")
    assert (report.snapshot, report.committed) == (1, True)
    assert stored(s3.url) == labelled(files)


def test_two_racing_builders_cannot_both_win(tmp_path, s3):
    files, both = padded(30), threading.Barrier(2)
    source = write(tmp_path, files)

    def commit_together(request):
        if request.method == "PUT" and "/snapshots/" in request.path:
            both.wait(60)

    s3.rule = commit_together
    rivals = [start("build", source, "-o", s3.url, "--workers", 1) for _ in range(2)]
    said = sorted(rival.communicate()[0] for rival in rivals)
    assert said[0].startswith("Built snapshot 1") and "up to date at snapshot 1" in said[1]
    assert History(open_store(s3.url)).numbers == [1] and stored(s3.url) == labelled(files)


def test_copies_go_both_ways_and_send_only_what_is_missing(tmp_path, fmt, s3):
    files, back = padded(60), tmp_path / "back"
    local = pack_of(tmp_path, files, fmt, shard_size="40kB")
    for added in ({}, padded(5, start=60)):
        write(tmp_path / "source", added)
        written = rebuild(tmp_path, fmt, shard_size="40kB").shards_written or len(shards(local))
        s3.requests.clear()
        assert cli_json("copy", local, s3.url, "--workers", 1)["shards_sent"] == written
        assert cli_json("copy", s3.url, back, "--workers", 1)["shards_sent"] == written
        assert len(s3.sent("PUT")) == len(s3.sent("GET")) == written
        assert batches(loader(back, 7)) == batches(loader(local, 7))
    assert cli_json("verify", back) == cli_json("verify", local) | {"pack": str(back)}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_prefix_of_several_pages_is_a_source(tmp_path, s3):
    files = padded(1050) | {"c0/a b+é%41?.bin": b"odd", "c1/empty.bin": b""}
    litter = {".DS_Store": b"", "c0/.hidden/1.bin": b"1", "old/.packer/lock": b"", "old/a.tar": b""}
    remote = open_store(s3.url)
    remote.each(lambda item: remote.write(f"../{item[0]}", item[1]), (files | litter).items())
    pack = tmp_path / "from-s3"
    report = packer.build(s3.url + "/", out=pack, workers=1)
    assert any("continuation-token" in request.path for request in s3.requests)
    assert sorted(report.ignored) == [".DS_Store", "c0/.hidden/", "old/"]
    assert shards(pack) == shards(pack_of(tmp_path, files))

    remote.write("../c0/0.bin", b"7".ljust(1200))
    remote.delete("../c1/1.bin")
    report = packer.build(s3.url, out=pack, workers=1)
    assert (report.edited, report.deleted, report.files_read) == (1, 1, 1)

    remote.write("../c0/new.bin", b"1")
    s3.rule = lambda request: 503 if "new.bin" in request.path else None
    assert "c0/new.bin" in cli("build", s3.url, "-o", pack, code=1).stderr
    assert "is one file" in cli("build", f"{s3.url}/c0/0.bin", "-o", pack / "a", code=1).stderr
    assert "no files" in cli("build", f"{s3.url}/absent", "-o", pack / "b", code=1).stderr
    assert "already holds other files" in cli("copy", pack, f"{s3.url}/c0", code=1).stderr


def test_a_synced_pack_opens_and_keeps_its_links_right(tmp_path, fmt, s3):
    files, remote = padded(40), open_store(s3.url)
    local = pack_of(tmp_path, files, fmt, shard_size="40kB")
    remote.each(lambda item: remote.write(f"../{item[0]}", item[1]), tree(local).items())
    assert batches(loader(s3.url, 7)) == batches(loader(local, 7))
    assert cli_json("verify", s3.url, "--workers", 1)["stale_links"] == []

    link = cli_json("shards", local)[0]["link"]
    remote.write(f"../{link}", b"of last night")
    assert cli_json("verify", s3.url, "--workers", 1)["stale_links"] == [link]
    cli("gc", s3.url)
    assert remote.read(f"../{link}") == (local / link).read_bytes()

    lost = History(remote).head.content.shards[1]
    remote.delete(lost.names[0])
    with pytest.raises(packer.DamagedPack, match=f"incomplete.*{lost.file} is missing"):
        loader(s3.url, 7)
    assert cli_json("copy", local, s3.url, "--workers", 1)["shards_sent"] == 1
    assert stored(s3.url) == labelled(files)


def test_class_ids_and_jobs_take_urls(tmp_path, small, s3):
    url = s3.publish(small)
    write(tmp_path, {"source/c2/1.bin": b"1"})
    jobs = f'[jobs.a]\nsource = "source"\nout = "{url}-a"\nclasses = "{url}"\nworkers = 1\n'
    cli("run", write(tmp_path, {"jobs.toml": jobs.encode()}) / "jobs.toml")
    assert cli_json("info", f"{url}-a")["classes"] == ["c0", "c1", "c2"]


@pytest.mark.slow
def test_the_examples_in_the_docs(tmp_path, s3, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "images", images(70)).parent)
    changes = {"s3://packs/published": f"{s3.url}-published", "s3://packs/images": s3.url}
    found = run_page("guide/object-storage.md", changes)
    assert found["images"].shape == (6, 3, 16, 16)
    assert stored("images-copy") == stored(f"{s3.url}-published") == labelled(images(70))
