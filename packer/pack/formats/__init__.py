"""Shard formats. A format writes one shard and says where each field lies in it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from packer.base.errors import PackerError

if TYPE_CHECKING:
    import numpy as np

# A format is a module of this package that fits `Format`, and an entry here.
SUFFIXES = {"wds": ".tar", "lmdb": ".lmdb", "hdf5": ".h5"}
# A sample's metadata is written like one more field, after the others.
METADATA, METADATA_EXTENSION = "meta", "meta.json"
RESERVED_NAMES = ("path", "key", "keys", "meta", "cls")  # which no field may have


# The key, the label, and for each field its extension and its bytes if the sample has it.
Sample = tuple[str, int | None, Sequence[tuple[str, bytes] | None]]


class Format(Protocol):
    def weigh(self, sizes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        """Estimate the bytes that samples take in a shard, from their sizes by field."""

    def write(self, path: str, fields: Sequence[str], samples: Iterable[Sample]) -> Sequence[int]:
        """Write and close a shard of samples that come in key order.

        Return the offset of every member that is present, sample by sample.
        """

    def members(self, path: str, fields: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Read every member, labels as decimal text too, with the format's own library."""


def is_field_name(name: str) -> bool:
    """Return whether a field may have this name.

    The name is part of member names in tar and LMDB, a group in HDF5, and a key of dict samples.
    """
    return bool(re.fullmatch("[a-z][a-z0-9_]{0,39}", name)) and name not in RESERVED_NAMES


def require_known(name: str) -> None:
    if name not in SUFFIXES:
        raise PackerError(f"This packer does not know the format {name!r}. Upgrade packer.")


def suffix(name: str) -> str:
    require_known(name)
    return SUFFIXES[name]


def load(name: str) -> Format:
    require_known(name)
    return cast(Format, import_module(f"{__name__}.{name}"))
