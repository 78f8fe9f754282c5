"""Builds on one real Ray. They run in a child process, since a Ray driver should not fork."""

import json
import os
import shutil
import signal
import time
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil
import pytest
import ray

import packer
from packer.builder import write as builder
from packer.builder.encode import FieldEncoder
from packer.builder.ray import node, session
from packer.builder.write import write_shard
from packer.media import Measurement
from packer.pack.history import History
from packer.sources.folder import Folder
from packer.sources.remote import RemoteFolder
from packer.storage import open_store
from tests.support import servers
from tests.support.helpers import (
    FORMATS,
    images,
    labelled,
    numbers,
    picture,
    python,
    stored,
    tree,
    write,
)
from tests.support.pages import run_page

# Each process finds its own current folder here, as each node finds its own disk at one path.
OWN = Path("/proc/self/cwd")


def main(folder):
    folder = Path(folder)
    (folder / "node").mkdir(exist_ok=True)
    with (
        chdir(folder / "node"),  # where Ray's processes stay
        session.local_cluster(num_cpus=2, _temp_dir=os.environ["RAY_TMPDIR"]),
    ):
        for check in CHECKS:
            (folder / check.__name__).mkdir()
            with chdir(folder / check.__name__):
                check()
            assert ray.is_initialized()
            print(check.__name__)


def build(source="source", fmt="wds", out="pack", **options):
    with patch.object(Folder, "read", side_effect=AssertionError("the driver read a sample")):
        return packer.build(source, fmt, out, engine="ray", **options)


def shards(pack):
    return {part: tree(f"{pack}/.packer/{part}") for part in ("shards", "indexes")}


def photos_get_the_entry_points_of_a_local_build():
    write("source", {f"cat/{i}.jpg": picture(i, (160, 128)) for i in range(6)})
    build(shard_size="40kB")
    packer.build("source", "wds", "local", shard_size="40kB", workers=1)
    build(out="upgraded", shard_size="40kB", format_version=1)
    build(out="upgraded", shard_size="40kB", format_version=2)
    assert History(open_store("pack")).head.content.missing("_entry_points") == 0
    assert shards("pack") == shards("local") == shards("upgraded")


def committed(pack="pack"):
    return History(open_store(pack)).numbers


def listens_only_on_loopback():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in processes for socket in process.net_connections()]
    addresses = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not [p for p in processes if any(a.endswith("dashboard.py") for a in p.cmdline())]


def builds_and_rebuilds_equal_local_ones():
    def compare(fmt, name, **options):
        on_ray = vars(build("source", fmt, f"ray-{name}", **options))
        local = vars(packer.build("source", fmt, f"local-{name}", workers=1, **options))
        assert shards(f"ray-{name}") == shards(f"local-{name}") != {"shards": {}, "indexes": {}}
        assert on_ray | {"pack": "", "seconds": 0} == local | {"pack": "", "seconds": 0}
        return on_ray

    write("source", images(40) | {"cat/bad.jpg": b"no image"})
    Path("source/cat/empty").mkdir()
    Path("source/cat/loop").symlink_to("..")
    Path("source/dog/gone.jpg").symlink_to("nothing")
    for fmt in FORMATS:
        assert len(compare(fmt, fmt)["skipped"]) == 3
    compare("wds", "small", max_side=8, shard_size="1MB")  # a lone task, and trial files
    write("source", images(9, start=40) | {"cat/0.jpg": picture(99), "dog/1.jpg": picture(1)})
    os.remove("source/cat/2.jpg")
    for fmt in FORMATS:
        report = compare(fmt, fmt)
        assert (report["added"], report["edited"], report["deleted"]) == (9, 1, 1)
    assert not packer.build("source", "wds", "ray-wds", workers=1).committed
    for number in (4, 6, 8):
        os.rename(f"source/cat/{number}.jpg", f"source/dog/{number}.jpg")
    report = compare("lmdb", "lmdb", defer_rewrites=True)
    assert (report["moved"], report["shards_written"], report["needs_compact"]) == (3, 0, True)


def a_bucket_is_source_and_pack():
    client = servers.s3_client(urlsplit(os.environ["AWS_ENDPOINT_URL"]).port)
    for path, data in images(16).items():
        client.put_object(Bucket="packs", Key=f"source/{path}", Body=data)
    with patch.object(RemoteFolder, "read", side_effect=AssertionError("the driver read a sample")):
        build("s3://packs/source", out="s3://packs/pack")
    packer.build(write("source", images(16)), out="local", workers=1)
    store = open_store("s3://packs/pack")
    assert {name: store.read(f"shards/{name}") for name in store.names("shards")} == (
        shards("local")["shards"]
    )
    assert committed("s3://packs/pack") == [1] and not store.names("tmp")


def every_other_feature_works_on_ray():
    from tests.crossing import story  # here, so that Ray's workers do not load torch with this file

    with patch.dict(os.environ, PACKER_CACHE_DIR=os.path.abspath("cache")):
        story.play_on_ray(0, Path.cwd(), "s3://packs/crossing")


def dying(lives, task):
    """Die in the middle of a shard, once for each file in `lives`."""

    def accept(self, data):
        for life in Path(lives).iterdir():
            life.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return data, Measurement()

    with patch.object(FieldEncoder, "encode", accept):
        return write_shard(task)


def a_killed_task_is_retried():
    write("source", numbers(40))
    lives = write(Path("lives").absolute(), {"one": b""})
    with patch.object(builder, "write_shard", partial(dying, lives)):
        build(workers=1)
        assert not tree(lives) and not tree("pack/.packer/tmp")
        packer.build("source", "wds", "local", workers=1)
        assert shards("pack") == shards("local")

        write(lives, {"one": b""})
        with (
            patch("packer.builder.ray.pool._RETRIES", 0),
            pytest.raises(packer.PackerError, match="Ray gave up on a task"),
        ):
            build(out="other", workers=1)


def hanging(notes, driver, task):
    Path(notes, str(os.getpid())).touch()
    os.kill(driver, signal.SIGINT)
    time.sleep(600)


def an_interrupt_cancels_tasks():
    write("source", numbers(40))
    os.mkdir(notes := os.path.abspath("notes"))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        patch.object(builder, "write_shard", partial(hanging, notes, os.getpid())),
        pytest.raises(KeyboardInterrupt),
    ):
        build(workers=1)
    (pid,) = map(int, os.listdir(notes))
    while psutil.pid_exists(pid):
        time.sleep(0.05)
    assert not os.path.exists("pack/shard-000000.tar")


def a_node_must_see_the_source():
    write("source", numbers(30))
    with pytest.raises(packer.PackerError, match=r"does not see .*source .*cannot be opened"):
        build(OWN / "source")
    shutil.copytree("source", "../node/source")
    with pytest.raises(packer.PackerError, match=r"does not see .*source .*copies"):
        build(OWN / "source")
    assert not os.path.exists("pack")


def a_node_must_see_every_part_of_the_source():
    write("source", numbers(30))
    write("mount", numbers(3, start=30))
    Path("source/c9").symlink_to(OWN / "mount/c0")
    Path("source/c0/9").symlink_to(OWN / "mount")
    with pytest.raises(packer.PackerError, match=r"does not see .*9.* it is gone"):
        build()
    os.makedirs("../node/mount/c0")
    with pytest.raises(packer.PackerError, match="finds the folder empty"):
        build()

    # The driver lists the top folder itself, so here a node is the first to miss the file.
    write("flat", {f"{i}.bin": b"%d" % i for i in range(20)})
    Path("flat/30.bin").symlink_to(OWN / "mount/c0/30.bin")
    with pytest.raises(packer.PackerError, match=r"does not see .*30.bin .* it is gone"):
        build("flat")
    write("../node/mount/c0", {"30.bin": b"xx"})
    with pytest.raises(packer.PackerError, match=r"does not see .*30.bin"):
        build("flat")
    assert not committed()


def a_node_must_see_the_pack():
    write("source", numbers(30))
    os.makedirs("../node/pack/.packer")
    with pytest.raises(packer.PackerError, match="does not see the pack"):
        build(out=OWN / "pack")
    assert not os.path.exists("pack") and not tree("../node/pack")


def a_node_must_have_the_same_packer():
    write("source", numbers(30))
    with (
        patch.object(node, "versions", lambda real=node.versions: real() | {"packer": "9.9"}),
        pytest.raises(packer.PackerError, match=r"has packer .*, but this machine has 9\.9"),
    ):
        build()


def the_command_joins_at_the_address():
    files = images(20)
    write("source", files)
    address = {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    result = python("-m", "packer", "build", "source", "--engine", "ray", "--json", env=address)
    assert json.loads(result.stdout)["samples"] == 20 and not result.stderr
    assert stored("source-wds") == labelled(files)


def the_documented_command_works():
    write("images", files := images(2))
    run_page("guide/ray-cluster.md")
    assert stored("images-wds") == labelled(files)


CHECKS = [
    photos_get_the_entry_points_of_a_local_build,
    the_documented_command_works,
    listens_only_on_loopback,
    builds_and_rebuilds_equal_local_ones,
    a_bucket_is_source_and_pack,
    every_other_feature_works_on_ray,
    a_node_must_see_the_source,
    a_node_must_see_every_part_of_the_source,
    a_node_must_see_the_pack,
    a_node_must_have_the_same_packer,
    the_command_joins_at_the_address,
    a_killed_task_is_retried,
    an_interrupt_cancels_tasks,
]
