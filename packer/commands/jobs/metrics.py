"""Words the results of jobs as gauges in Prometheus's text format."""

from __future__ import annotations

from typing import Any

_HELP = {
    "success": "Whether the last run of the job succeeded.",
    "last_success_timestamp_seconds": "When the job last succeeded, or 0.",
    "duration_seconds": "How long the last run took.",
    "samples": "Samples in the pack.",
    "skipped_files": "Source files that the last build left out.",
    "size_bytes": "Size of the latest snapshot's shards.",
    "written_bytes": "Size of the shards that the last build wrote.",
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
    return "\n".join(lines)


def _values(result: dict[str, Any]) -> dict[str, float]:
    """Return one job's metrics. If its build failed, those about the pack are absent."""
    values = {
        "success": int(result["ok"]),
        "last_success_timestamp_seconds": result["last_success"],
        "duration_seconds": round(result["seconds"], 3),
    }
    if build := result.get("build"):
        values |= {
            "samples": build["samples"],
            "skipped_files": len(build["skipped"]),
            "size_bytes": build["size"],
            "written_bytes": build["bytes_written"],
        }
    return values


def _escape(label: str) -> str:
    return label.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
