"""Run a test's steps with a small disk of their own, which can really fill up."""

import contextlib
import itertools
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.helpers import ROOT

_MOUNT_THEN_RUN = 'mount -t tmpfs -o size="$0" none disk && exec "$@"'


def on_small_disk(folder, size, steps, *arguments):
    """Call `steps` in a new process in `folder`, where only that process sees `disk` mounted."""
    (folder / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT_THEN_RUN, size]
    if not shutil.which("unshare") or subprocess.call([*private, "true"], cwd=folder):
        pytest.skip("needs a mount namespace")
    call = f"from {steps.__module__} import {steps.__name__} as steps; steps(*{arguments!r})"
    result = subprocess.run(
        [*private, sys.executable, "-c", call],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def fill_disk():
    with open("disk/filler", "ab", buffering=0) as file, contextlib.suppress(OSError):
        for block in itertools.repeat(bytes(4096)):
            file.write(block)
