"""Small sources, and ways to see what a pack holds."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

import packer
from packer.base.text import decode_path
from packer.cli import main
from packer.pack.history import History
from packer.pack.labels import NO_LABEL
from packer.pack.reading.shards import ShardReader
from packer.storage import open_store

FORMATS = ["wds", "lmdb", "hdf5"]
ROOT = Path(__file__).resolve().parents[2]


def picture(seed, size=(16, 16), format="JPEG", **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, format, **options)
    return out.getvalue()


def write(root, files):
    for path, data in files.items():
        file = Path(root, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return Path(root)


def zipped(path, files):
    """Add files to a zip, as a source that is far quicker to make and delete than a folder."""
    with zipfile.ZipFile(path, "a") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def images(count, classes=("cat", "dog"), start=0):
    return {f"{classes[i % len(classes)]}/{i}.jpg": picture(i) for i in range(start, start + count)}


def numbers(count, classes=3, start=0):
    """Files that hold their own number, so that `int(sample[0])` names a sample."""
    return {f"c{i % classes}/{i}.bin": b"%d" % i for i in range(start, start + count)}


def pack_of(folder, files, fmt="wds", **options):
    """Write `folder/source` and pack it into `folder/pack`."""
    write(folder / "source", files)
    rebuild(folder, fmt, **options)
    return folder / "pack"


def rebuild(folder, fmt="wds", **options):
    return packer.build(folder / "source", fmt, folder / "pack", **{"workers": 1, **options})


def tree(root):
    top, found = os.path.join(root, ""), {}
    for folder, _, names in os.walk(top):
        for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
            with open(path, "rb", buffering=0) as file:
                found[path.removeprefix(top)] = file.read()
    return found


def pack_files(pack):
    """Like `tree`, without the lock, in which every writer notes the time."""
    return {path: data for path, data in tree(pack).items() if path != ".packer/lock"}


def stored(pack, snapshot=None):
    """Each sample's first field and class name by path. No path may come twice."""
    store = open_store(pack)
    content = History(store).resolve(snapshot).content
    shards, found = ShardReader(store, content.shards, len(content.fields)), {}
    for rows in shards.scan_for_reading():
        labels = rows.class_ids.tolist()
        for path, data, label in zip(shards.paths(rows), shards.read(rows, 0), labels):
            found[decode_path(path)] = data, None if label == NO_LABEL else content.classes[label]
    assert len(found) == content.samples
    return found


def labelled(files):
    """What `stored` should give for class folders."""
    return {path: (data, path.split("/")[-2]) for path, data in files.items()}


def links(pack):
    entries = (path for path in Path(pack).iterdir() if path.name != "README.md")
    return sorted(path for path in entries if not path.name.startswith("."))


def corrupt(pack, data):
    """Flip a bit of these bytes where they are stored, and return that shard's link."""
    (link,) = (link for link in links(pack) if data in link.read_bytes())
    flip(link, link.read_bytes().index(data) + len(data) // 2)
    return link


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def cli(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert code is None or result.exit_code == code, result.output
    return result


def cli_json(*arguments, code=0):
    return json.loads(cli(*arguments, "--json", code=code).stdout)


def python(*arguments, code=0, env=(), **options):
    """Run Python in a new process that can import the project."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": str(ROOT), **dict(env)},
        **options,
    )
    assert code is None or result.returncode == code, result.stdout + result.stderr
    return result
