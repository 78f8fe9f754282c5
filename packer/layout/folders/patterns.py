"""The patterns of `--field`, such as `masks/*_mask.png`. Files pair by what `*` matches.

A pattern may start in any folder, and its file may lie in subfolders, as with a plain folder in
`--field`. A final `.*` stands for any extension, and takes no part in the pairing.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence


def is_pattern(place: bytes, folders: Sequence[bytes]) -> bool:
    """Return whether the value of a `--field` is a pattern. A folder's name may have a `*` too."""
    return b"*" in place and not any(b"/" + place + b"/" in b"/" + folder for folder in folders)


def match_patterns(
    paths: Sequence[bytes], patterns: Mapping[int, bytes]
) -> tuple[dict[int, int], dict[int, bytes]]:
    """Return, for each file that a pattern matches, that pattern's key and the path to pair by.

    The pattern with more fixed text wins, so `*.png` leaves the masks to `*_mask.png`.
    """
    keys, new_paths = dict[int, int](), dict[int, bytes]()
    for key, pattern in sorted(patterns.items(), key=lambda pair: -_fixed_length(pair[1])):
        compiled = _compile(pattern)
        stars_in_name = _without_any_extension(pattern).rpartition(b"/")[2].count(b"*")
        for i, path in enumerate(paths):
            if i not in keys and (match := compiled.fullmatch(path)):
                parts = match.groups()
                in_folders = len(parts) - stars_in_name
                folder = b"".join(part.rstrip(b"/") + b"/" for part in parts[:in_folders] if part)
                stem = b"*".join(parts[in_folders:]) or b"*"
                # The extension is a dummy, so that a dot in the stem is not taken for one.
                keys[i], new_paths[i] = key, folder + stem + b".*"
    return keys, new_paths


def _fixed_length(pattern: bytes) -> int:
    return len(pattern.replace(b"*", b""))


def _without_any_extension(pattern: bytes) -> bytes:
    return re.sub(rb"\*+", b"*", pattern.replace(b"**/", b"")).removesuffix(b".*")


def _compile(pattern: bytes) -> re.Pattern[bytes]:
    """Return an expression with a group for the folders above, each `*`, and the subfolders."""

    def translate(part: bytes) -> bytes:
        return b"([^/]*)".join(map(re.escape, part.split(b"*")))

    any_folders = rb"((?:[^/]+/)*?)"
    folder, slash, name = _without_any_extension(pattern).rpartition(b"/")
    above = any_folders + translate(folder) + slash if slash else b""
    extension = rb"\.[^./]+" if pattern.endswith(b".*") else b""
    return re.compile(above + any_folders + translate(name) + extension, re.DOTALL)
