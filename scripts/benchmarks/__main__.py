"""Measure packer against its peers, and rewrite docs/internals/benchmarks.md and its plot."""

import argparse
import importlib
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import report
from benchmarks.settings import ROOT, Failed, Missing, Settings, log

# `read` empties the page cache, so it comes last.
SECTIONS = [
    "pack",
    "scale",
    "rebuild",
    "images",
    "photos",
    "tasks",
    "accuracy",
    "remote",
    "release",
    "read",
]
PLOTTED = {"pack", "images", "read"}  # their figures are also in the plot or the README


def parse() -> tuple[list[str], Settings]:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; default: all")
    add(
        "--data",
        type=Path,
        default=ROOT.parent / "shared" / "data",
        metavar="DIR",
        help="holds cifar.tar.gz, imagenet.tar and the tasks' data; default: ../shared/data",
    )
    add(
        "--scratch",
        type=Path,
        default=Path(tempfile.gettempdir()) / "packer-bench",
        metavar="DIR",
        help="keeps sources and peers' datasets between runs; default: %(default)s",
    )
    add(
        "--tiny",
        type=Path,
        metavar="DIR",
        help="keeps the million tiny files, such as a tmpfs with 8 GB; default: the scratch folder",
    )
    add("--ffcv-python", type=Path, metavar="PATH", help="a Python that can import ffcv")
    add(
        "--peers-python",
        type=Path,
        default=Path(sys.executable),
        metavar="PATH",
        help="a Python that can import DALI and TurboLoader; default: this one",
    )
    add("--repeats", type=int, default=3, metavar="N", help="runs per figure; default: 3")
    add("--quick", action="store_true", help="small sizes and one run; writes no docs")
    add(
        "--only",
        action="append",
        default=[],
        metavar="REGEX",
        help="measure only rows whose 'table: name' matches, such as 'packer' or "
        "'warm.*packer lmdb'; may be repeated; writes no docs",
    )
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    size = "quick" if args.quick else "full"
    return args.sections or SECTIONS, Settings(
        data=args.data.resolve(),
        scratch=args.scratch.resolve() / size,
        tiny=(args.tiny or args.scratch).resolve() / size,
        ffcv_python=args.ffcv_python,
        peers_python=args.peers_python,
        repeats=1 if args.quick else args.repeats,
        quick=args.quick,
        only=args.only,
    )


def main() -> int:
    sections, settings = parse()
    settings.scratch.mkdir(parents=True, exist_ok=True)
    settings.tiny.mkdir(parents=True, exist_ok=True)
    status = 0
    for name in sections:
        start = time.perf_counter()
        try:
            section = importlib.import_module(f"benchmarks.{name}").run(settings)
        except (Failed, Missing) as error:
            log(f"{name} stopped, and its docs are unchanged: {error}")
            status = 1
            continue
        text = report.render(section, settings)
        print(f"## {name}\n\n{text}\n", flush=True)
        log(f"{name} took {time.perf_counter() - start:.0f} s")
        if not settings.quick and not settings.only:
            report.replace_block(name, text)
            if name in PLOTTED:
                from benchmarks import plot

                plot.draw()
    return status


if __name__ == "__main__":
    sys.exit(main())
