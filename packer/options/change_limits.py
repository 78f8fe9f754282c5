"""The values of `--max-change`: how much of a pack one build may change.

They are recorded as sorted texts, such as `deleted=2%` and `leaks=0`. A build adds the limits that
it is given to those of the pack, so that only `none` ever removes one.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from packer.base.errors import UsageError

WHATS = ("deleted", "edited", "relabelled", "skipped", "new-classes", "split-changes", "leaks")
NONE = "none"

_LIMIT = re.compile(rf"[0-9]{{1,18}}|([0-9]{{1,6}}|[0-9]{{0,6}}\.[0-9]{{1,9}})%|{NONE}")


def respell(specs: Iterable[str]) -> tuple[str, ...]:
    """Check limits as users write them, and return them sorted, in one spelling."""
    limits: dict[str, str] = {}
    removes_all = False
    for spec in specs:
        for part in spec.split(","):
            if part.strip().lower() == NONE:
                removes_all = True
                continue
            what, limit = _parse(part, spec)
            if limits.setdefault(what, limit) != limit:
                raise UsageError(f"--max-change gives {what} two limits. Keep one.")
    return (*[NONE] * removes_all, *_texts(limits))


def _parse(part: str, spec: str) -> tuple[str, str]:
    what, _, limit = (word.strip() for word in part.lower().partition("="))
    what = what.replace("_", "-").replace("relabeled", "relabelled")
    limit = re.sub(r"\s+%", "%", limit)
    if what not in WHATS or not _LIMIT.fullmatch(limit):
        raise UsageError(
            f"--max-change {spec!r:.80} must be WHAT=LIMIT with a whole number or a percentage, "
            f"such as deleted=1000 or deleted=0.5%. WHAT is one of {', '.join(WHATS)}."
        )
    return what, limit


def in_force(recorded: Iterable[str], given: tuple[str, ...]) -> tuple[str, ...]:
    """Return the limits of a build that is given some, on a pack that has recorded some."""
    specs = [*(() if NONE in given else recorded), *given]
    limits = by_what(spec for spec in specs if spec != NONE)
    return _texts({what: limit for what, limit in limits.items() if limit != NONE})


def by_what(specs: Iterable[str]) -> dict[str, str]:
    return dict(spec.split("=") for spec in specs)


def most_allowed(limit: str, total: int) -> int:
    """Return the largest count that is within a limit. A percentage is one of `total`."""
    if limit.endswith("%"):
        from fractions import Fraction  # which few builds need

        return int(Fraction(limit.removesuffix("%")) * total / 100)
    return int(limit)


def _texts(limits: dict[str, str]) -> tuple[str, ...]:
    return tuple(sorted(f"{what}={limit}" for what, limit in limits.items()))
