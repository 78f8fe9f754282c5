import collections
import gc
import multiprocessing
import os
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support.helpers import FORMATS

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true", GLOO_SOCKET_IFNAME="lo"
)

# Tests run side by side, and torch's threads spin while they wait for one that has no core.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

# Python 3.14's default needs transforms that pickle. Tests name other methods where they matter.
multiprocessing.set_start_method("fork", force=True)


pytest_plugins = ["tests.support.remote"]


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="run every case on every format")


def pytest_collection_modifyitems(config, items):
    """To save time, deal a test's cases out to the formats. Three cases still reach all three.

    A test marked `every_format` guards a promise, so with fewer cases it runs each on all formats.
    """
    if config.getoption("--every-case"):
        return
    tests, spared = collections.defaultdict(dict), set()
    for item in items:
        if "fmt" in getattr(getattr(item, "callspec", None), "params", {}):
            case = item.callspec.id.replace(item.callspec.params["fmt"], "", 1)
            tests[item.path.stem, item.originalname].setdefault(case, []).append(item)
    for start, (_, cases) in enumerate(sorted(tests.items())):
        test = next(iter(cases.values()))[0]
        promise = test.get_closest_marker("every_format") and not test.get_closest_marker("long")
        if len(cases) >= len(FORMATS) or not promise:
            for turn, (_, runs) in enumerate(sorted(cases.items()), start):
                chosen = FORMATS[turn % len(FORMATS)]
                others = [run for run in runs if run.callspec.params["fmt"] != chosen]
                spared.update(others if len(others) < len(runs) else ())
    config.hook.pytest_deselected(items=list(spared))
    items[:] = [item for item in items if item not in spared]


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
