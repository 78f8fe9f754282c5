"""Makes and parses descriptions.

A sample's *description* is its source path of each field, followed by its metadata as JSON. Zero
bytes separate those. Its row has a hash of it, which checks it and shows whether it has changed.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from packer.base.text.texts import Texts
from packer.pack.index.keys import hash_pairs

to_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode  # as metadata is stored


def describe(paths: Sequence[bytes], metadata: bytes = b"") -> bytes:
    """Make a sample's description from its paths, empty for an absent file, and its JSON."""
    return b"\0".join([*paths, metadata] if metadata else paths)


def describe_all(paths: Sequence[Texts], metadata: Texts | None) -> Texts:
    """Like `describe`, for many samples. `paths` has one entry for each field."""
    if len(paths) == 1 and not metadata:
        return paths[0]
    return Texts.of(map(describe, zip(*paths), metadata or repeat(b"")))


def parse_description(description: bytes, fields: int) -> tuple[list[bytes], bytes]:
    """The inverse of `describe`."""
    parts = description.split(b"\0", fields)
    return parts[:fields], b"".join(parts[fields:])


def description_parts(
    text: bytes, bounds: np.ndarray, fields: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Like `parse_description`, for all that lie end to end in `text`, between these bounds.

    It returns the starts and the ends of the paths of each field, and then those of the metadata.
    """
    starts, ends = bounds[:-1], bounds[1:]
    separators = np.append(np.flatnonzero(np.frombuffer(text, np.uint8) == 0), len(text))
    first = separators.searchsorted(starts)
    parts = []
    for field in range(fields):
        path_ends = np.minimum(separators.take(first + field, mode="clip"), ends)
        parts.append((starts, path_ends))
        starts = np.minimum(path_ends + 1, ends)
    return [*parts, (starts, ends)]


def parse_metadata(stored: Iterable[bytes]) -> list[dict[str, Any]]:
    """Return the metadata of several samples, given as their descriptions hold it."""
    entries: list[dict[str, Any]] = json.loads(b"[%s]" % b",".join([s or b"{}" for s in stored]))
    return entries


def hash_descriptions(descriptions: Sequence[bytes]) -> np.ndarray:
    """Return the values that `Rows.description_hashes` has for these descriptions."""
    return hash_pairs(descriptions)[:, 1]


def hash_of_lone_path(keys: np.ndarray) -> np.ndarray:
    """A short cut for `hash_descriptions`, if each description is only the path of its key."""
    return keys[:, 1]
