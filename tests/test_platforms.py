import pytest

from tests.support.helpers import images, python, write

WITHOUT_LINUX = """
import mmap, os, sys

import torch

for name in ("sched_getaffinity", "memfd_create", "RWF_NOWAIT", "posix_fadvise", "fdatasync",
             "posix_fallocate", "copy_file_range", "O_DIRECT", "O_NOATIME", "O_PATH"):
    vars(os).pop(name, None)
for name in ("MAP_POPULATE", "MADV_HUGEPAGE", "MADV_DONTFORK", "MADV_REMOVE"):
    vars(mmap).pop(name, None)

import packer, readers

for format in ("wds", "lmdb", "hdf5"):
    pack = packer.build("images", format).pack
    start = "spawn" if format == "wds" else "fork"
    dataset = readers.open_dataset(pack, shuffle=True)
    loader = readers.Loader(dataset, 8, num_workers=1, multiprocessing_context=start)
    print(sum(len(labels) for _, labels in loader))
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_main_job_needs_no_call_that_macos_lacks(tmp_path):
    write(tmp_path / "images", images(20))
    assert python("-c", WITHOUT_LINUX, cwd=tmp_path).stdout.split() == ["20"] * 3


@pytest.mark.parametrize(
    "use", ["import packer.cli; packer.cli.main(['info', 'a'])", "import readers", "build('a')"]
)
def test_windows_is_refused_plainly(use):
    pretend = "import click, shutil, sys; sys.platform = 'win32'; sys.modules['fcntl'] = None"
    message = python("-c", f"{pretend}; from packer import build; {use}", code=1).stderr
    assert "does not run on Windows" in message.splitlines()[-1]
    assert "cli" not in use or "Traceback" not in message
