"""The options of one run, and the two ways in which a measurement can be absent."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FORMATS = ["wds", "lmdb", "hdf5"]
CORES = len(os.sched_getaffinity(0))
WORKERS = tuple(sorted({0, CORES, *(2**n for n in range(CORES.bit_length()))}))


class Missing(Exception):
    """A peer or a dataset is not installed. The table says so in place of a figure."""


class Failed(Exception):
    """A contender crashed or delivered the wrong samples. Its section is not published."""


@dataclass(frozen=True)
class Settings:
    data: Path
    scratch: Path
    tiny: Path
    ffcv_python: Path | None
    peers_python: Path  # for DALI and TurboLoader
    repeats: int
    quick: bool
    only: list[str]

    def wants(self, table: str, name: str) -> bool:
        row = f"{table}: {name}"
        return not self.only or any(re.search(p, row, re.IGNORECASE) for p in self.only)


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
