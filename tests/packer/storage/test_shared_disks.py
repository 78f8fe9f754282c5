"""Packs on network file systems, where other machines read and write them too."""

import errno
import fcntl
import os
import subprocess
import sys
import time

import pytest

from packer.storage import open_store
from packer.storage.local import leftovers
from tests.support.helpers import cli, corrupt, numbers, pack_of, rebuild, write


@pytest.mark.every_format
def test_a_file_that_is_right_already_is_never_replaced(tmp_path, fmt):
    def inodes():
        return {path: path.stat().st_ino for path in pack.glob(".packer/[is][nh]*/*")}

    pack = pack_of(tmp_path, numbers(9) | {"c0/x.bin": b"a long enough text"}, fmt)
    before = inodes()
    for data in (b"edited", b"0"):
        write(tmp_path / "source", {"c0/0.bin": data})
        assert rebuild(tmp_path, fmt).shards_written == 1
    assert before.items() <= inodes().items()

    damaged = corrupt(pack, b"a long enough text").resolve()
    cli("verify", pack, code=1)
    rebuild(tmp_path, fmt)
    assert [path for path in before if before[path] != inodes()[path]] == [damaged]
    cli("verify", pack)


@pytest.mark.parametrize("code", [errno.EAGAIN, errno.EACCES])
def test_a_mandatory_lock_means_a_busy_pack(tmp_path, monkeypatch, code):
    def refusing(code):
        def refuse(*_):
            raise OSError(code, os.strerror(code))

        return refuse

    pack = pack_of(tmp_path, numbers(3))
    monkeypatch.setattr(fcntl, "flock", refusing(code))
    monkeypatch.setattr(os, "pread", refusing(errno.EACCES))
    assert "is held by another command" in cli("gc", pack, code=3).stderr


def test_a_lock_that_holds_on_one_machine_spares_the_files_of_rivals(tmp_path):
    pack = pack_of(tmp_path, numbers(3))
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        machine = leftovers.this_writer().partition("-")[0]
    writers = {
        "elsewhere": f"{'0' * 16}-{ended.pid}",
        "running": f"{machine}-{os.getppid()}",
        "killed": f"{machine}-{ended.pid}",
        "long ago": f"{'0' * 16}-{ended.pid}",
    }
    names = {who: leftovers.new_name(writer) for who, writer in writers.items()}
    folder = write(pack / ".packer/tmp", dict.fromkeys(names.values(), b"half a shard"))
    os.utime(folder / names["long ago"], (time.time() - 2 * 86400,) * 2)
    cli("gc", pack)
    assert set(open_store(pack).names("tmp")) == {names["elsewhere"], names["running"]}
