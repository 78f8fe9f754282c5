"""Words the results of jobs as gauges in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

_HELP = {
    "success": "Whether the last run of the job succeeded.",
    "held_back": "Whether --max-change held the last build back.",
    "last_success_timestamp_seconds": "When the job last succeeded, or 0.",
    "duration_seconds": "How long the last run took.",
    "samples": "Samples in the pack.",
    "skipped_files": "Source files that the last build skipped.",
    "size_bytes": "Size of the latest snapshot's shards.",
    "written_bytes": "Size of the shards that the last build wrote.",
}
# For each derived field of a job: the entry in the report that each metric shows, and its help.
_DERIVED = {
    "derive_success": ("ok", "Whether the last run completed the derived field."),
    "derive_computed_samples": ("computed", "Samples that its function got in the last run."),
    "derive_missing_values": ("missing", "Values that it still lacks."),
}


def render(results: list[dict[str, Any]]) -> str:
    """Return the text of a metrics file.

    A job's name is the label `dataset`, because Prometheus sets the label `job` itself.
    """
    values_by_job = {_escape(result["name"]): _values(result) for result in results}
    lines = []
    for metric, help_text in _HELP.items():
        lines += [f"# HELP packer_{metric} {help_text}", f"# TYPE packer_{metric} gauge"]
        for name, values in values_by_job.items():
            if metric in values:
                lines.append(f'packer_{metric}{{dataset="{name}"}} {values[metric]}')
    return "\n".join([*lines, *_derived_lines(results)])


def _derived_lines(results: list[dict[str, Any]]) -> Iterator[str]:
    fields = {
        f'dataset="{_escape(result["name"])}",field="{entry["name"]}"': entry
        for result in results
        for entry in result.get("derived", ())
    }
    for metric, (key, help_text) in _DERIVED.items():
        values = {labels: entry[key] for labels, entry in fields.items() if key in entry}
        if values:
            yield from (f"# HELP packer_{metric} {help_text}", f"# TYPE packer_{metric} gauge")
            yield from (f"packer_{metric}{{{labels}}} {int(n)}" for labels, n in values.items())


def _values(result: dict[str, Any]) -> dict[str, float]:
    """Return one job's metrics. Those about the pack are absent unless its build was published."""
    values = {
        "success": int(result["ok"]),
        "held_back": int(result["held_back"]),
        "last_success_timestamp_seconds": result["last_success"],
        "duration_seconds": round(result["seconds"], 3),
    }
    build = result.get("build")
    if build and not result["held_back"]:
        values |= {
            "samples": build["samples"],
            "skipped_files": len(build["skipped"]),
            "size_bytes": build["size"],
            "written_bytes": build["bytes_written"],
        }
    return values


def _escape(label: str) -> str:
    return label.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
