import os

import pytest

from packer.base.system import cores as module
from tests.support.helpers import write

V1_TWO = {"cpu.cfs_quota_us": "200000\n", "cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "max 100000"}, 4),
        ("0::/job", {"other/cpu.max": "100000 100000"}, 64),
        ("3:cpu,cpuacct:/job\n0::/", {f"cpu/job/{k}": v for k, v in V1_TWO.items()}, 2),
        ("3:cpu:/docker/as-the-host-sees-it", {f"cpu/{k}": v for k, v in V1_TWO.items()}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("nonsense", {"cpu.max": ""}, 64),
    ],
)
def test_cores_follow_the_cpu_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        write(tmp_path, {name: text.encode()})
    monkeypatch.setattr(module, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(module, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert module.cores() == expected
