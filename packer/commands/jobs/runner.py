"""Build, verify and collect each job's pack, and leave a report and metrics."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import packer
from packer.base.errors import DamagedPack, PackerError
from packer.base.pool import Pool
from packer.base.text import count, printable
from packer.base.units import show_size
from packer.commands.gc import collect
from packer.commands.jobs.config import Config, Job
from packer.commands.verify import verify
from packer.pack.history import History
from packer.pack.ledger import Ledger
from packer.storage import explained, open_store, replace_file

Log = Callable[[str], None]

_METRICS = {
    "success": "Whether the last run of the job succeeded.",
    "last_success_timestamp_seconds": "When the job last succeeded, or 0.",
    "duration_seconds": "How long the last run took.",
    "samples": "Samples in the pack.",
    "skipped_files": "Source files that the last build left out.",
    "size_bytes": "Size of the latest snapshot's shards.",
    "written_bytes": "Size of the shards that the last build wrote.",
}


def run(config: Config, log: Log) -> dict[str, Any]:
    successes = _last_successes(config.report)
    with chdir(config.folder):
        jobs = [_run(job, successes.get(job.name, 0), log) for job in config.jobs]
    report = {"ok": all(job["ok"] for job in jobs), "jobs": jobs}
    for path, text in (
        (config.report, json.dumps(report, indent=2)),
        (config.metrics, _metrics(jobs)),
    ):
        with explained(f"write {printable(path)}, which the jobs file can name otherwise"):
            replace_file(path, (text + "\n").encode())
    return report


def _run(job: Job, last_success: float, log: Log) -> dict[str, Any]:
    def say(message: str) -> None:
        for line in message.splitlines():
            log(f"{printable(job.name)}: {line}")

    started = time.monotonic()
    result: dict[str, Any] = {"name": job.name, "ok": False, "error": None, "exit_code": 0}
    try:
        _steps(job, result, say)
        result["ok"], last_success = True, time.time()
    except Exception as error:  # whatever it is, the other jobs still run
        ours = isinstance(error, PackerError)
        result["error"] = str(error) if ours else repr(error)
        result["exit_code"] = getattr(error, "exit_code", 1)
        say(f"FAILED: {result['error']}")
    return {**result, "seconds": time.monotonic() - started, "last_success": last_success}


def _steps(job: Job, result: dict[str, Any], say: Log) -> None:
    say(f"building from {printable(job.arguments['source'])}")
    built = packer.build(**job.arguments)
    result["build"] = vars(built)
    for warning in built.warnings:
        say(f"warning: {warning}")
    say(
        f"snapshot {built.snapshot}, {count(built.samples, 'sample')}: {built.added:,} added, "
        f"{built.edited:,} edited, {built.deleted:,} deleted, {built.moved:,} moved, "
        f"{len(built.skipped):,} skipped"
    )

    # Going by what has been verified also covers shards from a run that was killed.
    store = open_store(job.arguments.get("out") or built.pack)
    ledger, shards = Ledger(store), History(store).resolve(built.snapshot).content.shards
    known = set() if built.shards_repaired else ledger.verified()
    with Pool(job.arguments.get("workers"), progress=True) as pool:
        checked = verify(store, built.snapshot, pool, {s for s in shards if s.file in known})
    result["verify"] = checked
    if damaged := checked["damaged"]:
        what = "; ".join(f"{printable(d['shard'])} {d['problem']}" for d in damaged)
        raise DamagedPack(f"{what}. The next run repairs it; check the disk.")
    if checked["shards"]:
        ledger.note_verified(shards)
    say(f"verified {count(checked['shards'], 'new shard')}")

    result["gc"] = collect(store, job.keep, dry_run=False)
    say(f"freed {show_size(result['gc']['bytes_freed'])}")


def _last_successes(report: Path) -> dict[str, float]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return {
            j["name"]: float(j["last_success"]) for j in json.loads(report.read_bytes())["jobs"]
        }
    return {}


def _metrics(jobs: list[dict[str, Any]]) -> str:
    """In Prometheus's text format. The label is not `job`, which Prometheus sets itself."""
    lines = {
        m: [f"# HELP packer_{m} {text}", f"# TYPE packer_{m} gauge"] for m, text in _METRICS.items()
    }
    for job in jobs:
        name = job["name"].replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        values = [int(job["ok"]), job["last_success"], round(job["seconds"], 3)]
        if built := job.get("build"):
            values += [
                built["samples"],
                len(built["skipped"]),
                built["size"],
                built["bytes_written"],
            ]
        for metric, value in zip(_METRICS, values):
            lines[metric].append(f'packer_{metric}{{dataset="{name}"}} {value}')
    return "\n".join(line for some in lines.values() for line in some)
