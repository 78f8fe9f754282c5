"""Programs that build packs.

Some watch which files are opened, through an audit hook. A hook cannot be removed, so run those
in an `Interpreter`, not in the tests' own process.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner

import packer
from packer.cli import main


@dataclass(frozen=True)
class Watched:
    """What a command printed, and the paths that it opened in the watched folder."""

    output: str
    opened: set[str]

    @property
    def report(self):
        return json.loads(self.output)


def package_folder():
    return Path(packer.__file__).parent


def build(source, format, out, **options):
    """Build a pack, and return the report without what differs from one run to the next."""
    report = packer.build(source, format, out, **options)
    return {key: value for key, value in vars(report).items() if key not in ("pack", "seconds")}


def attempt(*arguments):
    """Run a `packer` command that may fail, and return its exit code and its output."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.output


def watch(folder, *arguments):
    """Run a `packer` command without workers, and note the files that it opens in a folder."""
    opened = set()
    words = [*map(str, arguments), "--workers", "1"]
    with _on_open(folder, opened.add):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return Watched(result.stdout, {path for path in opened if Path(folder, path).is_file()})


def build_until_killed(source, format, out, fatal_path, **options):
    """Build in a process that is killed as it opens one source file. Return its exit code."""

    def die_if_fatal(path):
        if path == fatal_path:
            os.kill(os.getpid(), signal.SIGKILL)

    def doomed_build():
        with _on_open(source, die_if_fatal):
            packer.build(source, format, out, workers=1, **options)

    process = multiprocessing.get_context("fork").Process(target=doomed_build)
    process.start()
    process.join()
    return process.exitcode


@contextlib.contextmanager
def _on_open(folder, callback):
    """Within the block, call back with the relative path of whatever is opened in a folder."""
    prefix = os.path.join(folder, "")
    is_watching = True

    def hook(event, arguments):
        if is_watching and event == "open" and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            if path.startswith(prefix):
                callback(path.removeprefix(prefix))

    sys.addaudithook(hook)
    try:
        yield
    finally:
        is_watching = False
