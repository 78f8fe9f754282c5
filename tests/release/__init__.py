"""The released code, taken from git, and a way to run it beside the current code.

`building.py` and `reading.py` hold programs that a user could have written. They import only the
public names of `packer` and `readers`, so either version can run them. This file imports neither,
and the benchmark uses it too.
"""

import io
import os
import pickle
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

COMMIT = "7ba2ce6"
PACKAGES = ("packer", "readers")
ROOT = Path(__file__).resolve().parents[2]


class ReleaseUnavailable(Exception):
    """Git, or the release's commit, is not here."""


@dataclass(frozen=True)
class Version:
    """One version of the two packages, which lie in `folder`."""

    folder: Path

    def environment(self):
        """Return the variables under which a new Python imports this version."""
        path = [self.folder, ROOT, *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(str(entry) for entry in path if entry),
            "PYTHONSAFEPATH": "1",  # or the working directory would come first
        }

    def check_imports(self):
        """Raise if this process has imported any part of another version.

        Every module is checked, since an editable install supplies those that a package lacks.
        """
        for name, module in list(sys.modules.items()):
            is_ours = name.partition(".")[0] in PACKAGES
            if is_ours and not Path(module.__file__).is_relative_to(self.folder):
                raise ImportError(f"{name} came from {module.__file__}, not from {self.folder}")


CURRENT = Version(ROOT)


class Interpreter:
    """A Python process that imports one version, and runs the functions that it is sent."""

    def __init__(self, version):
        self.version = version
        self._process = None

    def call(self, function, *arguments, **options):
        """Call a module-level function there, and return its result."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, self.version.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self.version.environment(),
            )
        try:
            pickle.dump((function, arguments, options), self._process.stdin)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except BaseException:
            self.close()  # or, after a timeout, the next call would get this one's reply
            raise
        if error:
            raise RuntimeError(f"{function.__name__} failed with {self.version.folder}:\n{error}")
        return result

    def close(self):
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.communicate()


def extract(folder):
    """Write the release's two packages into a folder, and return that version."""
    command = ["git", "-C", ROOT, "archive", COMMIT, *PACKAGES]
    try:
        git = subprocess.run(command, capture_output=True)
    except FileNotFoundError:
        raise ReleaseUnavailable(f"needs git, to extract commit {COMMIT}") from None
    if git.returncode:
        reason = git.stderr.decode(errors="replace").strip()
        raise ReleaseUnavailable(
            f"needs commit {COMMIT}, which a shallow clone lacks (git says: {reason})"
        )
    with tarfile.open(fileobj=io.BytesIO(git.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return Version(Path(folder))
