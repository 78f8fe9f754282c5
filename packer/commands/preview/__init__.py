"""`packer preview`: one self-contained HTML page, whose size does not grow with the pack's.

`gallery` chooses the samples, `charts` makes the histograms, both read files through `reading`,
and `page` renders the result. What a file looks like is up to its `Kind`. `diff_page` makes
the page of `packer diff --html` from the same parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from packer.base.limits import Limits
from packer.commands.info.statistics import Statistics
from packer.commands.info.summary import summarise
from packer.commands.preview import charts, page
from packer.commands.preview.gallery import Gallery
from packer.commands.preview.reading import MOST_DAMAGE_WARNINGS, PreviewReader
from packer.media.image import decode
from packer.pack.history import History
from packer.storage import Store


def preview(
    store: Store,
    snapshot: int | str | None,
    out: str | None,
    per_class: int,
    only: Sequence[str],
    paths_file: str | None = None,
) -> dict[str, Any]:
    """Write the page, and return what `packer info` does with the page's own facts added.

    The page has up to `per_class` samples of each class, or of those that `only` names. With
    `paths_file`, it has the samples which that file lists instead.
    """
    history = History(store)
    resolved = history.resolve(snapshot)
    pack_name = store.given.rstrip("/").rpartition("/")[2].strip(".") or "pack"
    target = page.checked_path(out or f"{pack_name}-preview.html", "-o")
    limits = Limits.from_recorded(resolved.options)
    decode.allow(limits.max_pixels)
    statistics = Statistics(store, resolved.content)
    result = summarise(history, resolved, statistics)

    reader = PreviewReader(statistics.reader)
    gallery = Gallery(statistics, reader, limits)
    if paths_file is None:
        sample_groups, classes_left_out = gallery.sample_groups(per_class, only)
    else:
        group, warnings = gallery.listed_group(paths_file)
        sample_groups, classes_left_out = [group], 0
        result["warnings"] = [*warnings, *result["warnings"]]
    duplicate_groups = gallery.duplicate_groups()
    fields = charts.field_charts(statistics, reader)
    result["warnings"] = [*reader.damage[:MOST_DAMAGE_WARNINGS], *result["warnings"]]

    html = page.render(
        result,
        sample_groups=sample_groups,
        classes_left_out=classes_left_out,
        duplicate_groups=duplicate_groups,
        fields=fields,
        targets=charts.target_charts(statistics),
    )
    return result | {
        **page.write(target, html),
        "shown": len({card["path"] for group in sample_groups for card in group["cards"]}),
        "image_sizes": {field.name: field.images for field in fields if field.images},
        "damaged": bool(reader.damage),
    }
