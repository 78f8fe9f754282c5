"""How large files, images, sounds and targets are, from an even sample of the pack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from packer import media
from packer.base.errors import BadSample
from packer.base.units import show_size
from packer.commands.preview.gallery import READ_BUDGET, Gallery
from packer.commands.statistics import Statistics
from packer.pack import index
from packer.pack.index import Rows

_ROWS, _IMAGES, _TARGETS, _BINS = 20_000, 1000, 4, 24


def fields(census: Statistics, gallery: Gallery) -> list[dict[str, Any]]:
    rows, found = census.shards.locate(_sample(len(census.shards), _ROWS)), []
    for place, field in enumerate(census.content.fields):
        its = rows[rows.table[:, index.column(place, index.ORIGIN)] != 0]
        sizes, extents = (
            its.table[:, index.column(place, p)] for p in (index.LENGTH, index.EXTENT)
        )
        rates, lengths = np.divmod(extents.astype(np.int64), 1 << index.LENGTH_BITS)
        charts, images = [_histogram("File size", sizes, show_size)], None
        if field.kind == "audio":
            seconds = lengths[rates > 0] / rates[rates > 0]
            charts.append(_histogram("Duration", seconds, "{:,.2f} s".format))
        elif field.kind == "array":
            charts.append(_histogram("First axis", lengths[lengths > 0], "{:,.0f}".format))
        elif field.kind in ("image", "mask") and len(its):
            affordable = max(12, int(READ_BUDGET // max(1, sizes.mean())))
            headers = _headers(gallery, its[_sample(len(its), min(_IMAGES, affordable))], place)
            if headers:
                widths, heights, kinds = zip(*headers)
                for title, sides in (("Width", widths), ("Height", heights)):
                    charts.append(_histogram(title, np.array(sides), "{:,.0f} px".format))
                shapes = Counter(f"{w} x {h}" for w, h in zip(widths, heights))
                images = {
                    "measured": len(headers),
                    "width": _range(np.array(widths)),
                    "height": _range(np.array(heights)),
                    "commonest": dict(shapes.most_common(5)),
                    "formats": dict(Counter(kinds).most_common(8)),
                }
        found.append(
            {
                "name": field.name,
                "kind": field.kind,
                "files": int(census.present[place]),
                "size": show_size(int(census.bytes[place])),
                "charts": list(filter(None, charts)),
                "images": images,
            }
        )
    return found


def targets(census: Statistics) -> list[dict[str, Any]]:
    """A histogram of numeric labels for each split and column."""
    charts = []
    for split, start in zip(census.content.splits, census.starts):
        if split.name in census.targets:
            samples = census.describe(start + _sample(split.samples, _ROWS))
            columns = np.array([s["label"] for s in samples]).reshape(len(samples), -1).T
            for number, column in enumerate(columns[:_TARGETS], 1):
                title = f"{split.name} target {number if len(columns) > 1 else ''}".strip()
                charts.append(_histogram(title, column, "{:.4g}".format))
    return list(filter(None, charts))


def _sample(total: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(total, min(total, most), replace=False))


def _headers(gallery: Gallery, rows: Rows, field: int) -> list[Any]:
    found = []
    gallery.expect(rows, [field])
    for at in range(len(rows)):
        with suppress(BadSample):
            found.append(media.IMAGE.header(gallery.read(rows[at : at + 1], field)))
    return found


def _range(values: np.ndarray) -> dict[str, float]:
    return {"min": values.min().item(), "median": np.median(values), "max": values.max().item()}


def _histogram(title: str, found: np.ndarray, show: Callable[[float], str]) -> dict[str, Any]:
    """Bins grow by a factor where a few large values would squeeze the rest into one."""
    values = found[np.isfinite(found)].astype(np.float64)
    if not len(values):
        return {}
    low, middle, high = _range(values).values()
    logarithmic = low > 0 and high > 8 * middle
    edges = (np.geomspace if logarithmic else np.linspace)(low, high, _BINS + 1)
    counts = np.bincount(edges[1:-1].searchsorted(values, side="right"), minlength=_BINS)
    bars = [
        {"height": 100 * n / counts.max(), "count": n, "range": f"{show(a)} to {show(b)}"}
        for n, a, b in zip(counts.tolist(), edges, edges[1:])
    ]
    return {
        "title": title,
        "measured": len(values),
        "logarithmic": logarithmic,
        "low": show(low),
        "median": show(middle),
        "high": show(high),
        "bars": bars if high > low else [],
    }
