"""The released code as one more contender in a race. It builds its own packs."""

import functools
import json
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks import commands, files
from benchmarks.race import Contender
from benchmarks.release import packer, prepare_release
from benchmarks.settings import WORKERS, Missing, Settings
from benchmarks.sources import Source
from tests.release import COMMIT, Version

NAME = f"commit {COMMIT}"


def contender(
    settings: Settings,
    name: str,
    load: Callable[[Path, int, int], Iterable],
    *options: str,
    fmt: str = "wds",
    workers: tuple[int, ...] = WORKERS,
) -> Contender:
    """Return a contender that runs `load` with the release, on a pack built with `options`."""
    version = Version(settings.scratch / "released-code")
    store = partial(_pack, version, fmt, options)
    load = partial(_checked_load, version, load)
    return Contender(name, store, load, workers, Path(sys.executable), version.environment())


@functools.cache
def _extract(version: Version) -> None:
    files.remove(version.folder)
    try:
        prepare_release(version.folder)
    except Missing as reason:
        raise Missing(f"the release is absent: {reason}") from None


def _pack(version: Version, fmt: str, options: tuple[str, ...], source: Source) -> Path:
    def fill(out: Path) -> None:
        arguments = [source.path, "--format", fmt, "--out", out, "--json", *options]
        samples = json.loads(packer(version, "build", *arguments).output)["samples"]
        commands.expect(f"samples in {out}", samples, source.count)

    _extract(version)
    words = [source.path.name, COMMIT, fmt, *(word.strip("-") for word in options)]
    return files.once(source.path.with_name("-".join(words)), fill)


def _checked_load(version: Version, load: Callable, *arguments: object) -> Iterable:
    loader = load(*arguments)
    version.check_imports()
    return loader
