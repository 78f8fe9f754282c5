"""`packer.derive` on several ranks."""

import json
import os

import numpy as np
import pytest
import torch.distributed as dist

import packer
from packer.commands.derive import ranks
from packer.commands.derive.ranks import JobRank
from tests.packer.commands.derive.support import SMALL_SHARDS, Doubler, assert_doubled, head
from tests.support.helpers import numbers, pack_of, python
from tests.support.ranks import run_ranks

JOB = """
import json, os, sys, numpy, packer

def double(files):
    seen.extend(map(int, files))
    return numpy.array([[2 * int(file)] for file in files])

seen = []
report = packer.derive(sys.argv[1], "double", double, batch_size=4)
json.dump([seen, report.snapshot], open(f"{sys.argv[0]}.{os.environ['RANK']}", "w"))
"""


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
@pytest.mark.parametrize("samples", [0, 1, 7, 64, 1001])
def test_shares_are_even_and_cover_everything_once(world_size, samples):
    shares = np.array([JobRank(rank, world_size).share(samples, 16) for rank in range(world_size)])
    assert shares.sum(axis=0).tolist() == [1] * samples
    assert np.ptp(shares.sum(axis=1)) <= 1


@pytest.mark.slow
def test_under_torchrun_without_a_process_group(tmp_path):
    script, pack = tmp_path / "job.py", pack_of(tmp_path, numbers(41), **SMALL_SHARDS)
    script.write_text(JOB)
    # With a file as the meeting point, torchrun listens on no port.
    meeting = [
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={tmp_path}/s",
    ]
    options = ["--nproc-per-node=3", "--local-addr=127.0.0.1", *meeting]
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    said = python("-m", "torch.distributed.run", *options, script, pack, env=env).stderr
    shares, snapshots = zip(*(json.loads(file.read_text()) for file in tmp_path.glob("job.py.*")))
    assert (sorted(map(len, shares)), snapshots) == ([13, 14, 14], (2, 2, 2))
    assert sorted(n for share in shares for n in share) == list(range(41))
    assert said.count("is complete") == said.count("format version 2") == 1
    assert_doubled(pack)


def two_versions_in_a_group(pack):
    dist.init_process_group()
    del os.environ["RANK"], os.environ["WORLD_SIZE"]  # as under `torch.multiprocessing.spawn`
    function = Doubler()
    for version in "12":
        packer.derive(pack, "double", function, version=version, batch_size=4)
        assert head(pack).content.column("double").version == version
    return function.seen


@pytest.mark.slow
@pytest.mark.exhaustive
def test_in_a_process_group(tmp_path):
    pack = pack_of(tmp_path, numbers(20))
    first, second = run_ranks(two_versions_in_a_group, pack)
    assert len(first) == len(second) and sorted(first + second) == sorted([*range(20)] * 2)
    assert_doubled(pack)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_rank_does_the_work_of_those_that_failed_or_never_came(
    tmp_path, monkeypatch, capsys, failing
):
    pack, first = pack_of(tmp_path, numbers(60)), Doubler({2: lambda: 1 / 0})
    monkeypatch.setattr(ranks, "TIMEOUT_SECONDS", 0.05)
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("RANK", str(failing))
    with pytest.raises(packer.PackerError, match="ZeroDivisionError"):
        packer.derive(pack, "double", first, batch_size=2)
    monkeypatch.setenv("RANK", str(1 - failing))
    assert packer.derive(pack, "double", second := Doubler(), batch_size=2).committed
    assert sorted(first.seen + second.seen) == list(range(60))
    assert capsys.readouterr().err.count("no other rank is working") == 1
    assert_doubled(pack)


def test_ranks_that_disagree_on_the_kind(tmp_path, monkeypatch):
    pack = pack_of(tmp_path, numbers(4))
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")

    def other_rank():
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setenv("RANK", "1")
            patch.setattr(ranks.Waiter, "wait", lambda *_: 1 / 0)
            packer.derive(pack, "double", lambda batch: ["text"] * len(batch))

    with pytest.raises(ValueError, match="both an array and text"):
        packer.derive(pack, "double", Doubler({0: other_rank}))
    assert head(pack).number == 1
