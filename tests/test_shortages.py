"""Every command and the Loader, with a little more of one resource each time, until it works."""

import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

import packer
from packer.cli import main
from tests.support import limits
from tests.support.helpers import cli, images, labelled, links, stored, tree, write
from tests.support.small_disk import on_small_disk

pytestmark = pytest.mark.slow

# What a failure must say. A thread's stack is memory too, and the disk may lie in /dev/shm.
MESSAGES = {
    limits.descriptors: ["ut of file descriptors"],
    limits.threads: ["ut of threads"],
    limits.memory: ["ut of memory", "ut of threads"],
    limits.disk: ["ut of disk space", "ut of shared memory"],
}
COMMANDS = [
    "build source --format {fmt} --out disk/new --labels labels.csv",
    "build source --format {fmt} --out disk/pack",
    "update disk/pack",
    "index disk/tars",
    "info disk/pack",
    "preview disk/pack --out disk/preview.html",
    "table disk/pack --out disk/table.csv",
    "verify disk/pack",
    "shards disk/pack",
    "unpack disk/pack disk/unpacked",
    "copy disk/pack disk/copy",
    "log disk/pack",
    "diff disk/pack 1 2 --html disk/diff.html",
    "tag disk/pack good",
    "rollback disk/pack 1",
    "compact disk/deferred",
    "gc disk/pack --keep 0s",
    "run disk/jobs.toml",
]
BENCH = "bench disk/pack --seconds 0.01 --batch-size 2 --workers 1"
FIRST, SECOND, THIRD = images(4), images(5), images(6)  # two snapshots, then the source


def test_no_command_is_left_out():
    assert {line.split()[0] for line in [*COMMANDS, BENCH]} == set(main.commands)


def test_every_command(tmp_path, fmt):
    on_small_disk(tmp_path, "2m", every_command, fmt)


@pytest.mark.exhaustive
def test_the_loader(tmp_path, fmt):
    on_small_disk(tmp_path, "2m", every_loader, fmt)


def every_command(fmt):
    prepare(fmt)
    for line in COMMANDS:
        arguments = line.format(fmt=fmt).split()
        restore_disk()
        cli(*arguments)  # so that no child has to import its modules
        for limit in MESSAGES:
            sweep(fmt, limit, partial(main, arguments))


def every_loader(fmt):
    import readers

    def epoch(workers):
        try:
            dataset = readers.open_dataset("disk/pack", shuffle=True, decode="bytes")
            batches = readers.Loader(dataset, 2, num_workers=workers)
            seen = [bytes(data) for fields, _ in batches for data in fields]
        except packer.PackerError as error:
            print(error)
            sys.exit(1)
        assert sorted(seen) == sorted(SECOND.values())

    prepare(fmt)
    restore_disk()
    cli(*BENCH.split())  # so that no child has to import its modules
    for limit in MESSAGES:
        for workers in [0, 2]:
            sweep(fmt, limit, partial(epoch, workers))
    for limit in [limits.descriptors, limits.threads]:
        sweep(fmt, limit, partial(main, BENCH.split()))


def sweep(fmt, limit, action):
    for spare in range(100):
        restore_disk()
        code, output = limits.run_short_of(limit, spare, action)
        Path("disk/filler").unlink(missing_ok=True)
        about = f"{action} with {limit.__name__}({spare}) gave {code}:\n{output}"
        assert code in (0, 1), about
        assert not any(word in output for word in ["Traceback", "Warning", "damaged"]), about
        assert code == 0 or any(message in output for message in MESSAGES[limit]), about
        assert_unharmed(fmt)
        if code == 0:
            return
    raise AssertionError(f"More never helped. {about}")


def assert_unharmed(fmt):
    """The pack is whole, and nothing in it calls a file bad or a shard damaged."""
    if tree("disk/pack") == tree("saved/pack"):
        return
    assert stored("disk/pack") in map(labelled, [FIRST, SECOND, THIRD])
    cli("rollback", "disk/pack", "--release", code=None)
    report = packer.build("source", fmt, "disk/pack", workers=1)
    assert (report.samples, report.skipped, report.shards_repaired) == (len(THIRD), [], 0)


def prepare(fmt):
    for files in [FIRST, SECOND]:
        packer.build(write(Path("source"), files), fmt, "saved/pack", workers=1)
    for old, new in [("cat/0.jpg", "dog/0.jpg"), ("dog/0.jpg", "cat/0.jpg")]:
        Path("source", old).rename(Path("source", new))
        packer.build("source", fmt, "saved/deferred", workers=1, defer_rewrites=True)
    write(Path("source"), THIRD)
    Path("labels.csv").write_text("path,label\n" + "".join(f"{p},{p[:3]}\n" for p in THIRD))
    packer.build("source", "wds", "wds", workers=1)
    write(Path("saved/tars"), {link.name: link.read_bytes() for link in links("wds")})
    Path("saved/jobs.toml").write_text(
        f'[jobs.a]\nsource = "../source"\nout = "pack"\nformat = "{fmt}"\n'
    )


def restore_disk():
    for entry in Path("disk").iterdir():
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    shutil.copytree("saved", "disk", symlinks=True, dirs_exist_ok=True)
