"""The shard formats. A format writes one shard, and says where each file lies in it.

Each module here is one format, named as in `--format NAME`, and has what `Format` lists. To add a
format, add a module. Readers need nothing from it, since the index tells them the byte ranges.

A *member* is one file inside a shard: a sample's file of one field, its metadata or its class id.
"""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from packer.base.errors import PackerError

if TYPE_CHECKING:
    import numpy as np

# A sample's metadata is written like one more field, after the others.
METADATA, METADATA_EXTENSION = "meta", "meta.json"
RESERVED_NAMES = ("path", "key", "keys", "meta", "cls")  # which no field may have

_LISTED_FIRST = ("wds", "lmdb", "hdf5")

# The key, the class id or None, and for each field its extension and bytes if the sample has it.
Sample = tuple[str, int | None, Sequence[tuple[str, bytes] | None]]


class Format(Protocol):
    """What the module of a format defines."""

    SUFFIX: str  # of its shards' file names: a dot, then lower-case letters and digits

    def weigh(self, sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        """Estimate the bytes that each sample takes in a shard.

        `sizes` is samples x fields, and `labelled` tells which samples have a class id.
        """

    def write(self, path: str, fields: Sequence[str], samples: Iterable[Sample]) -> Sequence[int]:
        """Write and close a shard of samples that come in key order.

        Return the offset of every field's file that is present, sample by sample.
        """

    def members(self, path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each member's sample key and bytes, as the format's own library sees them.

        Class ids are members too, as decimal text.
        """


@cache
def names() -> tuple[str, ...]:
    """Return the names of all formats. It imports none, so that `packer --help` needs no NumPy."""
    modules = {module.name for module in pkgutil.iter_modules(__path__)}
    return (*_LISTED_FIRST, *sorted(modules.difference(_LISTED_FIRST)))


def require_known(name: str) -> None:
    """Refuse a pack whose format a later release added."""
    if name not in names():
        raise PackerError(f"This packer does not know the format {name!r}. Upgrade packer.")


def load(name: str) -> Format:
    """Import the module of a format."""
    require_known(name)
    return cast(Format, import_module(f"{__name__}.{name}"))


def suffix(name: str) -> str:
    """Return the suffix of a format's shards, such as `.tar`."""
    return load(name).SUFFIX


def is_field_name(name: str) -> bool:
    """Return whether a field may have this name.

    The name is part of member names in tar and LMDB, a group in HDF5, and a key of dict samples.
    """
    return bool(re.fullmatch("[a-z][a-z0-9_]{0,39}", name)) and name not in RESERVED_NAMES
