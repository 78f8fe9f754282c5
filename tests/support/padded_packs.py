"""Packs whose samples are numbers of a realistic size."""

from pathlib import Path

from tests.support.helpers import numbers


def padded(count, start=0):
    files = numbers(count, start=start)
    return {path: data.ljust(1200 + int(data) % 700) for path, data in files.items()}


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def pack_size(pack):
    return size(pack / ".packer/shards") + size(pack / ".packer/indexes")
