"""`--include` and `--exclude`, whose patterns work like those of `.gitignore`."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from packer.base.errors import UsageError
from packer.base.problems import SKIPPED, Problem, Problems
from packer.base.text import decode_path, printable
from packer.layout.listing import Listing
from packer.options import Options

_TOKEN = re.compile(r"\*\*/|\*\*|\[!?\]?[^\]]*\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def select(paths: Sequence[bytes], options: Options) -> tuple[np.ndarray, list[str]]:
    """Which paths stay, and a warning for each pattern that matches none."""
    wanted, warnings = np.full(len(paths), not options.include), []
    names = (
        list(map(_composed, map(decode_path, paths))) if options.include or options.exclude else []
    )
    for flag, patterns in (("include", options.include), ("exclude", options.exclude)):
        for pattern in patterns:
            hits = np.fromiter(map(bool, map(_compile(pattern).search, names)), bool, len(names))
            wanted[hits] = flag == "include"
            if not hits.any():
                warnings.append(f"--{flag} '{printable(pattern)}' matches no file.")
    return wanted, warnings


def without_excluded_problems(listing: Listing, options: Options) -> Listing:
    """Return the listing without its complaints about files that `--exclude` leaves out."""
    patterns = list(map(_compile, options.exclude))

    def is_excused(problem: Problem) -> bool:
        path = _composed(problem.path) + "/"
        return problem.outcome in SKIPPED and any(pattern.search(path) for pattern in patterns)

    return replace(listing, problems=Problems(p for p in listing.problems if not is_excused(p)))


def _composed(name: str) -> str:
    """Accents as a keyboard types them. Names from macOS have them decomposed."""
    return unicodedata.normalize("NFC", name)


def _compile(pattern: str) -> re.Pattern[str]:
    """A pattern with a `/` inside starts at the source's top. A folder stands for its files."""
    start = r"\A" if "/" in pattern.rstrip("/") else "(?:\\A|/)"
    body = re.sub(r"\*{3,}", "**", _composed(pattern).removeprefix("./").strip("/"))
    parts = []
    for token in _TOKEN.findall(body):
        if token.startswith("[") and len(token) > 2:
            inner = token[1:-1].replace("\\", "\\\\").replace("[", "\\[")
            parts.append(f"[^/{inner[1:]}]" if inner.startswith("!") else f"[{inner}]")
        else:
            parts.append(_WILDCARDS.get(token) or re.escape(token))
    end = "/" if pattern.endswith("/") else "(?:/|\\Z)"
    try:
        return re.compile(start + "".join(parts) + end, re.DOTALL)
    except re.error as error:
        raise UsageError(
            f"{pattern!r} is not a glob ({error.msg}). Write it like '*.jpg'."
        ) from None
