"""`--include` and `--exclude`, whose patterns work like those of `.gitignore`."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import compress

import numpy as np

from packer.base.errors import PackerError, UsageError
from packer.base.problems import SKIPPED, Problem, Problems
from packer.base.text import count, decode_path, printable
from packer.base.text.texts import Texts
from packer.layout.listing import Listing, compose_accents
from packer.options import Options

# A pattern consists of wildcards, sets of characters such as `[!a-z]`, and single characters.
_TOKEN = re.compile(r"\*\*/|\*\*|\[!?\]?[^\]]*\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def select(paths: Texts, options: Options) -> tuple[np.ndarray, list[str]]:
    """Return a mask of the paths that stay, and a warning for each pattern that matches none."""
    stays = np.full(len(paths), not options.include)
    if not options.include and not options.exclude:
        return stays, []
    given = [("include", pattern) for pattern in options.include]
    given += [("exclude", pattern) for pattern in options.exclude]
    searches = [_compile(pattern).search for _, pattern in given]
    has_match = np.zeros(len(given), bool)
    start = 0
    for batch in paths.batches():
        names = list(map(compose_accents, map(decode_path, batch.tolist())))
        for i, (flag, _) in enumerate(given):
            matches = np.fromiter(map(bool, map(searches[i], names)), bool, len(names))
            stays[start : start + len(batch)][matches] = flag == "include"
            has_match[i] |= matches.any()
        start += len(batch)
    warnings = [
        f"--{flag} '{printable(pattern)}' matches no file."
        for flag, pattern in compress(given, ~has_match)
    ]
    if not stays.any():
        raise PackerError(
            f"--include and --exclude leave none of the source's {count(len(paths), 'file')}, "
            f"such as {printable(min(paths))}. Check the patterns."
        )
    return stays, warnings


def without_excluded_problems(listing: Listing, options: Options) -> Listing:
    """Return the listing without its complaints about files that `--exclude` leaves out."""
    patterns = list(map(_compile, options.exclude))

    def is_excluded(problem: Problem) -> bool:
        path = compose_accents(problem.path) + "/"  # since it may be a folder
        return problem.outcome in SKIPPED and any(pattern.search(path) for pattern in patterns)

    return replace(listing, problems=Problems(p for p in listing.problems if not is_excluded(p)))


def _compile(pattern: str) -> re.Pattern[str]:
    """Return the regular expression that finds a pattern in a path.

    A pattern with a `/` inside starts at the source's top. A folder stands for all its files.
    """
    start = r"\A" if "/" in pattern.rstrip("/") else r"(?:\A|/)"
    end = "/" if pattern.endswith("/") else r"(?:/|\Z)"
    body = re.sub(r"\*{3,}", "**", compose_accents(pattern).removeprefix("./").strip("/"))
    try:
        return re.compile(start + "".join(map(_translate, _TOKEN.findall(body))) + end, re.DOTALL)
    except re.error as error:
        raise UsageError(
            f"{pattern!r} is not a glob ({error.msg}). Write it like '*.jpg'."
        ) from None


def _translate(token: str) -> str:
    """Return one token of a pattern as a regular expression."""
    if token.startswith("[") and len(token) > 2:
        characters = token[1:-1].replace("\\", "\\\\").replace("[", "\\[")
        return f"[^/{characters[1:]}]" if characters.startswith("!") else f"[{characters}]"
    return _WILDCARDS.get(token) or re.escape(token)
