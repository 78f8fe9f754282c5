"""Renders pages from their templates and `page.css`.

A page has no script, and Jinja escapes every value that goes into it.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from packer.base.errors import UsageError
from packer.base.text import count, printable
from packer.base.units import show_size
from packer.commands.preview.gallery import largest_and_smallest
from packer.pack.labels import first_class_id
from packer.storage import explained, replace_file

_MOST_CLASS_ROWS = 1000
_MOST_SPLIT_COLUMNS = 12
_MOST_SKIPPED_ROWS = 200
_MOST_REASONS = 8
# Controls, bytes that are not UTF-8, and the marks that reverse the text after them.
_UNSHOWABLE = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]"
)


def render(pack: dict[str, Any], **sections: Any) -> bytes:
    """Return the page. `pack` is what `packer info` reports; `sections` go to the template."""
    tables = {"balance": _class_table(pack), "skipped": _skipped_table(pack["skipped"])}
    return render_template("page.html", pack=pack, **tables, **sections)


def render_template(name: str, **values: Any) -> bytes:
    """Fill in the template with this file name, and return the page as UTF-8."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_resource),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(number="{:,}".format, counted=count, size=show_size, short=_short)
    page = environment.get_template(name).render(style=_resource("page.css"), **values)
    return _UNSHOWABLE.sub(_escape_sequence, page).encode()


def checked_path(path: str, flag: str) -> Path:
    """Return where a page goes. It may replace an older page, but no other file."""
    target = Path(path)
    if os.path.isdir(target):
        raise UsageError(f"{printable(target)} is a folder. Give {flag} a file, such as page.html.")
    if os.path.lexists(target) and target.suffix.lower() not in (".html", ".htm"):
        raise UsageError(
            f"{printable(target)} exists and is not a page, so it was left as it is. "
            f"Give {flag} a name that ends in .html."
        )
    return target


def write(target: Path, html: bytes) -> dict[str, Any]:
    """Write a page to its `checked_path`, and return what a command's result says about it."""
    with explained(f"write {printable(target)}"):
        replace_file(target, html)
    return {"file": str(target), "file_size": len(html)}


def _resource(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


def _escape_sequence(match: re.Match[str]) -> str:
    """Write a character that cannot be shown as Python would."""
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:  # how `decode_path` holds a byte that is not UTF-8
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}"


def _short(value: Any, limit: int = 200) -> str:
    """Cut the middle out of a long text, since paths differ at their start and their end."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"


def _class_table(pack: dict[str, Any]) -> dict[str, Any] | None:
    """Return the table of classes by split, or None for a pack without classes."""
    by_split = {split: counts for split, counts in pack["class_counts"].items() if counts}
    if not by_split:
        return None
    first_id = first_class_id(pack["label_type"])
    names = pack["classes"][first_id:]
    counts = np.array([list(by_class.values()) for by_class in by_split.values()])
    totals = counts.sum(axis=0)
    has_room_for_all = len(names) <= _MOST_CLASS_ROWS
    candidates = np.arange(len(names)) if has_room_for_all else np.flatnonzero(totals)
    shown = largest_and_smallest(candidates, totals[candidates], _MOST_CLASS_ROWS)
    rows = [
        {
            "id": first_id + class_id,
            "name": names[class_id],
            "counts": counts[:_MOST_SPLIT_COLUMNS, class_id].tolist(),
            "total": int(totals[class_id]),
            "width": 100 * totals[class_id] / max(1, totals.max()),
        }
        for class_id in shown.tolist()
    ]
    split_columns = list(by_split)[:_MOST_SPLIT_COLUMNS] if len(by_split) > 1 else []
    return {"splits": split_columns, "rows": rows}


def _skipped_table(files: list[dict[str, str]]) -> dict[str, Any]:
    """Return the commonest reasons for skipping, and the files to list.

    Those come from each reason in turn, so that a common one does not crowd out the others.
    """
    reasons: Counter[str] = Counter()
    turns = []
    for file in files:
        reason = file["reason"].partition(" (")[0]  # without its details
        reasons[reason] += 1
        turns.append(reasons[reason])
    shown = np.sort(np.argsort(turns, kind="stable")[:_MOST_SKIPPED_ROWS])
    return {"reasons": reasons.most_common(_MOST_REASONS), "files": [files[i] for i in shown]}
