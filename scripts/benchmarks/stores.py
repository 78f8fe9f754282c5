"""A source in each contender's own format. Peers' are kept between runs; ours never are."""

import functools
import importlib.util
import subprocess
import sys
import tarfile
from pathlib import Path

from PIL import Image

from benchmarks import commands
from benchmarks.files import listing, once
from benchmarks.settings import CORES, Failed, Missing, Settings
from benchmarks.sources import Source


def write_peer(library: str, source: Source, out: Path, workers: int) -> float:
    """Fill an empty folder with a peer's writer, and return the seconds that it took."""
    _require(library)
    command = [sys.executable, "-m", "benchmarks.writers", library, source.path, out, workers]
    result = commands.run(command)
    commands.expect(f"samples written by {library}", int(result.output.split()[-1]), source.count)
    return result.seconds


def loose(source: Source) -> Path:
    return source.path


def loose_for(library: str, source: Source) -> Path:
    _require(library)
    return source.path


def peer(library: str, source: Source) -> Path:
    _require(library)
    return once(_beside(source, library), lambda out: write_peer(library, source, out, 1))


def ffcv(settings: Settings, mode: str, source: Source) -> Path:
    python = settings.ffcv_python
    if python is None:
        raise Missing("FFCV needs `--ffcv-python`")

    def fill(out: Path) -> None:
        commands.run([python, "-m", "benchmarks.ffcv_peer", mode, source.path, out, CORES])

    if not python.exists():
        raise Failed(f"--ffcv-python: {python} does not exist")
    return once(_beside(source, f"ffcv-{mode}"), fill)


def at_quality_90(source: Source) -> Source:
    """The same photos, encoded as `packer build --quality 90` and FFCV's writer encode them."""

    def fill(out: Path) -> None:
        for path, _ in listing(source.path):
            target = out / Path(path).relative_to(source.path)
            target.parent.mkdir(exist_ok=True)
            Image.open(path).convert("RGB").save(target, "JPEG", quality=90)

    return Source(once(_beside(source, "quality-90"), fill), source.count)


def plain_tar(source: Source) -> Path:
    """A folder whose `data.tar` holds the source's files and nothing else."""

    def fill(out: Path) -> None:
        with tarfile.open(out / "data.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number, (path, _) in enumerate(listing(source.path)):
                tar.add(path, f"{number:08}.jpg")

    return once(_beside(source, "tar"), fill)


@functools.cache
def require_in(python: Path, module: str) -> None:
    """Raise `Missing` unless the Python of `--peers-python` has this module."""
    if not python.exists():
        raise Failed(f"--peers-python: {python} does not exist")
    if subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode:
        raise Missing(f"`{module}` cannot be imported; see `--peers-python`")


@functools.cache
def pack(source: Source, fmt: str, *options: str) -> Path:
    out = _beside(source, "-".join(["packer", fmt, *(word.strip("-") for word in options)]))
    commands.fresh_build(source.path, source.count, out, "--format", fmt, *options)
    return out


def _beside(source: Source, suffix: str) -> Path:
    return source.path.with_name(f"{source.path.name}-{suffix}")


def _require(library: str) -> None:
    if importlib.util.find_spec(library) is None:
        raise Missing(f"`{library}` is not installed")
