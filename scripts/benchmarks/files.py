"""Scratch folders and the page cache."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks.settings import log

DROP_CACHES = Path("/proc/sys/vm/drop_caches")


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Return a folder, filling it first unless an earlier run finished doing so."""
    if not folder.exists():
        log(f"making {folder}")
        partial = folder.with_name(folder.name + "-partial")
        remove(partial)
        partial.mkdir()
        fill(partial)
        partial.rename(folder)
    return folder


def listing(source: Path) -> list[tuple[str, int]]:
    """Return the path and label of every file in class folders."""
    return [
        (f"{source}/{name}/{file}", label)
        for label, name in enumerate(sorted(os.listdir(source)))
        for file in sorted(os.listdir(source / name))
    ]


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def size(folder: Path) -> int:
    """Return the bytes in a folder's files. Links count for nothing."""
    return sum(p.stat().st_size for p in folder.rglob("*") if p.is_file() and not p.is_symlink())


def warm(folder: Path) -> None:
    """Bring every file into the page cache, and leave no write-back to disturb a timing."""
    command = 'find "$0" -type f -print0 | xargs -0 -P 8 cat'
    subprocess.run(["sh", "-c", command, folder], stdout=subprocess.DEVNULL, check=True)
    os.sync()


def can_drop_caches() -> bool:
    return os.access(DROP_CACHES, os.W_OK)


def evict(folder: Path) -> None:
    """Take a folder out of the page cache."""
    os.sync()
    if can_drop_caches():
        DROP_CACHES.write_text("3")
        return
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
