"""The options, environment and fixtures that all tests share."""

import gc
import multiprocessing
import os
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support import choosing
from tests.support.helpers import FORMATS

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    GLOO_SOCKET_IFNAME="lo",
    NO_ALBUMENTATIONS_UPDATE="1",
)

# Tests run side by side, and torch's threads spin while they wait for one that has no core.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

# Python 3.14's default needs transforms that pickle. Tests name other methods where they matter.
multiprocessing.set_start_method("fork", force=True)


pytest_plugins = ["tests.support.remote"]


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="run every case on every format")
    parser.addoption("--quick", action="store_true", help="run what fits in about two minutes")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick") and config.getoption("--every-case"):
        raise pytest.UsageError("Give either --quick or --every-case.")
    if config.getoption("--every-case"):
        return
    choose = choosing.quick_run if config.getoption("--quick") else choosing.usual_run
    chosen = choose(items)
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = [item for item in items if item in chosen]


@pytest.fixture(scope="module", autouse=True)
def settled_heap():
    """Sweeping all that torch has imported is slow, and slower still in a forked worker."""
    gc.freeze()


@pytest.fixture(params=FORMATS, scope="session")
def fmt(request):
    return request.param


def shared_file(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the real data in ../shared/data/{name}")
    return SHARED / name


def unpacked(factory, name):
    target = factory.mktemp("data")
    # On CIFAR's 60,000 files, the tarfile module takes several times as long.
    subprocess.run(["tar", "--no-same-owner", "-xf", shared_file(name), "-C", target], check=True)
    (folder,) = target.iterdir()
    return folder


@pytest.fixture(scope="session")
def cifar(tmp_path_factory):
    return unpacked(tmp_path_factory, "cifar.tar.gz")


@pytest.fixture(scope="session")
def imagenet(tmp_path_factory):
    return unpacked(tmp_path_factory, "imagenet.tar")


@pytest.fixture(scope="session")
def exif_photos(tmp_path_factory):
    return unpacked(tmp_path_factory, "exif.tar")


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    return unpacked(tmp_path_factory, "digits.tar.gz")
