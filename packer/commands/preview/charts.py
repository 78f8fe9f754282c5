"""The preview's histograms of files, images, lengths and targets, from a sample of the pack."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from packer import media
from packer.base.errors import BadSample
from packer.base.units import show_size
from packer.commands.info.statistics import Statistics
from packer.commands.preview.reading import READ_BUDGET, PreviewReader, some_positions
from packer.media.image import ImageHeader
from packer.pack.index import Rows
from packer.pack.labels import read_labels

_MOST_ROWS = 20_000  # that are taken from the indexes
_FEWEST_IMAGES, _MOST_IMAGES = 12, 1000  # whose headers are read
_MOST_TARGET_COLUMNS = 4
_BINS = 24


@dataclass(frozen=True)
class Histogram:
    """One chart, with its values worded for the page."""

    title: str
    measured: int  # the number of values
    logarithmic: bool
    low: str
    median: str
    high: str
    bars: list[dict[str, Any]]  # none if all values are equal


@dataclass(frozen=True)
class FieldCharts:
    """What the page says about the sizes of one field's files."""

    name: str
    files: int
    size: str
    charts: list[Histogram]
    images: dict[str, Any] | None  # the facts in their headers, if the files are images


def field_charts(statistics: Statistics, reader: PreviewReader) -> list[FieldCharts]:
    """Chart each field's file sizes, and whatever else its kind can measure."""
    sampled = statistics.reader.locate(some_positions(statistics.content.samples, _MOST_ROWS))
    result = []
    for position, field in enumerate(statistics.content.fields):
        kind = media.kind_named(field.kind)
        rows = sampled[sampled.present(position)]
        headers = _image_headers(kind, reader, rows, position)
        charts = [
            _histogram("File size", rows.sizes(position), show_size),
            _length_chart(kind, rows, position),
            _histogram("Width", np.array([header.width for header in headers]), _show_pixels),
            _histogram("Height", np.array([header.height for header in headers]), _show_pixels),
        ]
        result.append(
            FieldCharts(
                name=field.name,
                files=int(statistics.field_files[position]),
                size=show_size(int(statistics.field_bytes[position])),
                charts=[chart for chart in charts if chart],
                images=_image_facts(headers) if headers else None,
            )
        )
    return result


def target_charts(statistics: Statistics) -> list[Histogram]:
    """Chart the `float` labels of each split, column by column."""
    content, reader = statistics.content, statistics.reader
    charts = []
    for split, start in zip(content.splits, statistics.split_starts):
        if split.name not in statistics.target_ranges:
            continue
        rows = reader.locate(start + some_positions(split.samples, _MOST_ROWS))
        columns = np.array(read_labels(reader, rows, content.label_type)).reshape(len(rows), -1).T
        for number, column in enumerate(columns[:_MOST_TARGET_COLUMNS], 1):
            name = f"target {number}" if len(columns) > 1 else "target"
            if chart := _histogram(f"{split.name} {name}".strip(), column, "{:.4g}".format):
                charts.append(chart)
    return charts


def _length_chart(kind: media.Kind, rows: Rows, field: int) -> Histogram | None:
    """Chart the decoded lengths that the build measured; in seconds, if they have a rate."""
    if kind.length_title is None:
        return None
    lengths = rows.decoded_lengths(field)
    if not kind.has_sample_rate:
        return _histogram(kind.length_title, lengths[lengths > 0], "{:,.0f}".format)
    rates = rows.sample_rates(field)
    seconds = lengths[rates > 0] / rates[rates > 0]
    return _histogram(kind.length_title, seconds, "{:,.2f} s".format)


def _image_headers(
    kind: media.Kind, reader: PreviewReader, rows: Rows, field: int
) -> list[ImageHeader]:
    """Read the headers of as many of these files as the budget allows, if they are images."""
    if not isinstance(kind, media.ImageKind) or not len(rows):
        return []
    fit_in_budget = int(READ_BUDGET // max(1, rows.sizes(field).mean()))
    rows = rows[some_positions(len(rows), min(_MOST_IMAGES, max(_FEWEST_IMAGES, fit_in_budget)))]
    reader.read_ahead(rows, [field])
    headers = []
    for i in range(len(rows)):
        with suppress(BadSample):
            headers.append(kind.header(reader.read(rows[i : i + 1], field)))
    return headers


def _image_facts(headers: list[ImageHeader]) -> dict[str, Any]:
    shapes = Counter(f"{header.width} x {header.height}" for header in headers)
    encodings = Counter(header.encoding for header in headers)
    return {
        "measured": len(headers),
        "width": _spread(np.array([header.width for header in headers])),
        "height": _spread(np.array([header.height for header in headers])),
        "commonest": dict(shapes.most_common(5)),
        "formats": dict(encodings.most_common(8)),
    }


def _spread(values: np.ndarray) -> dict[str, float]:
    return {"min": values.min().item(), "median": np.median(values), "max": values.max().item()}


def _show_pixels(value: float) -> str:
    return f"{value:,.0f} px"


def _histogram(title: str, values: np.ndarray, show: Callable[[float], str]) -> Histogram | None:
    """Chart the finite values, if there are any.

    The bins grow by a factor where a few large values would squeeze the rest into one.
    """
    values = values[np.isfinite(values)].astype(np.float64)
    if not len(values):
        return None
    low, median, high = _spread(values).values()
    logarithmic = low > 0 and high > 8 * median
    spacing = np.geomspace if logarithmic else np.linspace
    edges = spacing(low, high, _BINS + 1)
    counts = np.bincount(edges[1:-1].searchsorted(values, side="right"), minlength=_BINS)
    bars = [
        {"height": 100 * n / counts.max(), "samples": n, "range": f"{show(start)} to {show(end)}"}
        for n, start, end in zip(counts.tolist(), edges, edges[1:])
    ]
    return Histogram(
        title=title,
        measured=len(values),
        logarithmic=logarithmic,
        low=show(low),
        median=show(median),
        high=show(high),
        bars=bars if high > low else [],
    )
