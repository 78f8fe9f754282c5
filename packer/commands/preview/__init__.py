"""One self-contained HTML page about a pack. Its size does not grow with the pack's."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packer.base import limits
from packer.base.errors import UsageError
from packer.base.text import printable
from packer.commands import data_warnings as findings
from packer.commands import info
from packer.commands.preview import page, sizes
from packer.commands.preview.gallery import Gallery
from packer.commands.statistics import Statistics
from packer.media.image import decode
from packer.pack.history import History
from packer.storage import Store, explained, replace_file

_DUPLICATE_GROUPS, _DUPLICATES_SHOWN = 24, 4


def preview(
    store: Store, snapshot: int | str | None, out: str | None, per_class: int, only: Sequence[str]
) -> dict[str, Any]:
    """Write the page, and return what `packer info` does with the page's own facts added."""
    history = History(store)
    found = history.resolve(snapshot)
    target = _target(store, out)
    decode.allow(found.options.get("max_pixels", 0))
    census = Statistics(store, found.content)
    result = info.summary(history, found, census)
    gallery = Gallery(census, found.options.get("max_file_size", limits.MAX_FILE_SIZE))
    groups, left_out = gallery.groups(per_class, only)
    twins = census.duplicates
    duplicates = [
        {
            "copies": len(twins.group(group)),
            "leak": twins.leaks[group],
            "conflict": twins.conflicts[group],
            "cards": gallery.cards(findings.one_per_split(census, group, _DUPLICATES_SHOWN)),
        }
        for group in twins.worst(min(_DUPLICATE_GROUPS, gallery.room // _DUPLICATES_SHOWN))
    ]
    fields, targets = sizes.fields(census, gallery), sizes.targets(census)
    result["warnings"] = [*gallery.damage[:3], *result["warnings"]]
    data = page.render(
        result,
        groups=groups,
        left_out=left_out,
        duplicates=duplicates,
        fields=fields,
        targets=targets,
        knows_skipped=result["skipped_known"],
    )
    with explained(f"write {printable(target)}"):
        replace_file(target, data)
    return result | {
        "file": str(target),
        "file_size": len(data),
        "shown": sum(len(group["cards"]) for group in groups),
        "image_sizes": {field["name"]: field["images"] for field in fields if field["images"]},
        "damaged": bool(gallery.damage),
    }


def _target(store: Store, out: str | None) -> Path:
    name = store.given.rstrip("/").rpartition("/")[2].strip(".") or "pack"
    target = Path(out or f"{name}-preview.html")
    if os.path.isdir(target):
        raise UsageError(f"{printable(target)} is a folder. Give -o a file, such as preview.html.")
    if os.path.lexists(target) and target.suffix.lower() not in (".html", ".htm"):
        raise UsageError(
            f"{printable(target)} exists and is not a page, so it was left as it is. "
            "Give -o a name that ends in .html."
        )
    return target
