"""After the steps of docs/reference/operating/erasing.md, no file holds anything of the sample."""

import os
import shutil
from functools import partial

import pytest

import packer
import readers
from packer.pack import index
from packer.pack.history import History
from packer.storage import open_store
from tests.support import servers
from tests.support.deferring import move, stock_view, true_view
from tests.support.faults import Killed
from tests.support.helpers import cli, cli_json, images, labelled, picture, stored, tree, write
from tests.support.pages import run_page

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cache")]

PATHS = ["cat/alice-private.jpg", "dog/alice-private.jpg"]  # it moves from one to the other
PHOTO = picture(1000, (96, 64))
KEYS = index.hash_pairs([path.encode() for path in PATHS])
TRACES = {
    "bytes": PHOTO[-200:],
    "path": b"alice-private",
    "derived value": b"96 wide",
    "name in a shard": index.key_names(KEYS)[0].encode(),
    "key in an index": KEYS[1].astype("<u8").tobytes(),
}


def describe(pictures):
    return [f"{each.width} wide" for each in pictures]


def traces_in(files):
    found = {
        what: [name for name, data in files.items() if trace in data or trace in name.encode()]
        for what, trace in TRACES.items()
    }
    return {what: names for what, names in found.items() if names}


def spread_the_sample(build, monkeypatch):
    """Put the sample in snapshots, a tag, derived fields, unfinished work and a held-back build."""
    write("images", images(40) | {PATHS[0]: PHOTO, "dog/alice-private-2.jpg": b"a bad file"})
    build()
    packer.derive("images-wds", "caption", describe)
    cli("tag", "images-wds", "good")
    move("images", *PATHS)
    build()

    def fail_after_the_sample(pictures):
        if seen:
            raise Killed
        seen.extend(each for each in pictures if each.width == 96)
        return describe(pictures)

    for name, version in [("caption", "2"), ("abandoned", "1")]:
        seen = []
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(History, "commit", Killed.throw)
            packer.derive("images-wds", name, fail_after_the_sample, version=version, batch_size=4)

    write("images", {"cat/alice-private-3.jpg": PHOTO + b"\0", "cat/0.jpg": picture(500)})
    with pytest.raises(packer.PackerError, match="held back"):
        build(max_change={"edited": 0})
    write("images", {"cat/alice-private-4.jpg": PHOTO + b"\0\0", "cat/new.jpg": picture(501)})
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(History, "commit", Killed.throw)
        build(max_change={"edited": 5})


def delete_its_files():
    for path in tree("images"):
        if "alice" in path:
            os.remove(f"images/{path}")


@pytest.mark.parametrize("defer", [False, True])
def test_nothing_is_left(tmp_path, fmt, defer, web, cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"defer_rewrites": defer, "shard_size": "60kB", "workers": 1}
    spread_the_sample(partial(packer.build, "images", fmt, "images-wds", **options), monkeypatch)
    shutil.copytree("images-wds", "backup")  # with everything, and its links as files
    url = web.publish(tmp_path / "images-wds")
    assert len(list(readers.open_dataset(url, fields=["image", "caption"], as_dict=True))) == 41
    assert traces_in(tree("images-wds")).keys() == TRACES.keys() and traces_in(tree(cache))

    def command(*arguments):
        said = cli(*arguments, code=4 if arguments[0] == "update" else 0).stdout
        if arguments[0] == "update":  # the held-back build's limit is still in force
            cli(*arguments, "--accept")
        assert arguments[0] != "gc" or said.endswith("Keeping 1 snapshot.\n")

    delete_its_files()
    run_page("reference/operating/erasing.md", names={"describe": describe}, command=command)
    shutil.rmtree(cache)
    assert len(list(readers.open_dataset(url, fields=["image", "caption"], as_dict=True))) == 41
    assert traces_in(tree(tmp_path)) == traces_in(tree(cache)) == {}
    for pack in ("images-wds", "backup"):
        assert stored(pack) == labelled(tree("images")) and stock_view(pack) == true_view(pack)
        assert cli_json("verify", pack, "--workers", 1)["ok"]


def test_nothing_is_left_in_a_bucket(tmp_path, fmt, s3, monkeypatch):
    def objects():
        client, prefix = servers.s3_client(s3.port), s3.url.removeprefix("s3://packs/")
        listed = client.list_objects_v2(Bucket="packs", Prefix=prefix)["Contents"]
        keys = [each["Key"] for each in listed]
        return {key: client.get_object(Bucket="packs", Key=key)["Body"].read() for key in keys}

    monkeypatch.chdir(tmp_path)
    options = {"defer_rewrites": True, "shard_size": "60kB", "workers": 1}
    packer.build(write("images", images(40) | {PATHS[0]: PHOTO}), fmt, "pack", **options)
    packer.derive("pack", "caption", describe)
    remote = open_store(s3.url)
    remote.each(lambda item: remote.write(f"../{item[0]}", item[1]), tree("pack").items())
    assert len(traces_in(objects())) == 4

    delete_its_files()
    cli("update", "pack", "--workers", 1)
    cli("compact", "pack", "--workers", 1)
    cli("gc", "pack", "--keep", 0)
    cli("copy", "pack", s3.url, "--workers", 1)
    cli("gc", s3.url, "--keep", 0)
    assert traces_in(objects()) == {} and stored(s3.url) == labelled(images(40))
