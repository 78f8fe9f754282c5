"""Runs the jobs of a jobs file, and leaves a report and metrics."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

from packer.base import guesses
from packer.base.errors import DamagedPack, HeldBack, PackerError
from packer.base.pool import Pool
from packer.base.system.shortages import with_room_made
from packer.base.text import count, first_few, printable
from packer.base.units import show_size
from packer.builder import build
from packer.builder.report import Report, describe_limit
from packer.commands.gc import collect
from packer.commands.jobs import derived, metrics
from packer.commands.jobs.jobs_file import JobsFile, PackJob, pack_path
from packer.commands.verify import verify
from packer.pack.history import History
from packer.pack.ledger import Ledger
from packer.storage import Store, explained, open_store, replace_file

Log = Callable[[str], None]


def run(jobs_file: JobsFile, log: Log) -> dict[str, Any]:
    """Run every job, write the report and the metrics, and return the report."""
    last_successes = _last_successes(jobs_file.report)
    with chdir(jobs_file.folder):
        results = [_run_job(job, last_successes.get(job.name, 0), log) for job in jobs_file.jobs]
    report = {"ok": all(result["ok"] for result in results), "jobs": results}
    try:
        _write(jobs_file.report, json.dumps(report, indent=2))
    finally:
        _write_metrics(jobs_file.metrics, metrics.render(results))
    return report


def _run_job(job: PackJob, last_success: float, log: Log) -> dict[str, Any]:
    """Return the job's entry in the report. A failure is recorded there, and not raised."""

    def log_for_job(message: str) -> None:
        for line in message.splitlines():
            log(f"{printable(job.name)}: {line}")

    started = time.monotonic()
    result: dict[str, Any] = {
        "name": job.name,
        "ok": False,
        "held_back": False,
        "error": None,
        "exit_code": 0,
    }
    try:
        _run_steps(job, result, log_for_job)
        result["ok"] = True
        last_success = time.time()
    except Exception as error:  # whatever it is, the other jobs still run
        result["error"] = str(error) if isinstance(error, PackerError) else repr(error)
        result["exit_code"] = getattr(error, "exit_code", 1)
        log_for_job(f"{'HELD' if isinstance(error, HeldBack) else 'FAILED'}: {result['error']}")
    return {**result, "seconds": time.monotonic() - started, "last_success": last_success}


def _run_steps(job: PackJob, result: dict[str, Any], log: Log) -> None:
    """Build, verify, derive and gc. Each step adds to `result` at once, since the next may fail."""
    try:
        built = with_room_made(lambda: _build(job, log), make_room=lambda: _gc_early(job, log))
    except HeldBack as error:
        result["build"], result["held_back"] = vars(error.report), True
        if error.report.snapshot:  # run gc anyway, or the held-back builds would fill the disk
            _gc(job, open_store(job.arguments.get("out") or error.report.pack), result, log)
        raise
    result["build"] = vars(built)

    store = open_store(job.arguments.get("out") or built.pack)
    verdict = result["verify"] = _verify_new_shards(store, built, job.arguments.get("workers"))
    if damaged := verdict["damaged"]:
        problems = "; ".join(f"{printable(d['shard'])} {d['problem']}" for d in damaged)
        raise DamagedPack(f"{problems}. The next run repairs it; check the disk.")
    log(f"verified {count(verdict['shards'], 'new shard')}")
    result["derived"] = derived.derive_fields(store, job.derive, log)

    _gc(job, store, result, log)
    derived.require_success(result["derived"])


def _gc(job: PackJob, store: Store, result: dict[str, Any], log: Log) -> None:
    result["gc"] = collect(store, job.keep, dry_run=False)
    log(f"freed {show_size(result['gc']['bytes_freed'])}")


def _gc_early(job: PackJob, log: Log) -> None:
    """Run gc for a build that found the disk full. Otherwise every run would fail before its gc."""
    store = open_store(job.arguments.get("out") or pack_path(job, Path.cwd()))
    if History(store).numbers:
        freed = collect(store, job.keep, dry_run=False)["bytes_freed"]
        log(f"the disk is full; freed {show_size(freed)}, and trying again")


def _build(job: PackJob, log: Log) -> Report:
    log(f"building from {printable(job.arguments['source'])}")
    built = build(**job.arguments)
    for line in guesses.describe(built.guesses):
        log(f"guessed: {line}")
    for check in built.limits:
        log(f"within its limit: {describe_limit(check)}")
    if built.new_classes:
        log(f"new classes: {first_few(built.new_classes, 10)}")
    if built.needs_compact:
        log("rewrites are deferred, so stock readers have no links until `packer compact`")
    for warning in built.warnings:
        log(f"warning: {warning}")
    log(
        f"snapshot {built.snapshot}, {count(built.samples, 'sample')}: {built.added:,} added, "
        f"{built.edited:,} edited, {built.deleted:,} deleted, {built.moved:,} moved, "
        f"{built.relabelled:,} relabelled, {built.split_changes:,} changed split, "
        f"{len(built.skipped):,} skipped"
    )
    return built


def _verify_new_shards(store: Store, built: Report, workers: int | None) -> dict[str, Any]:
    """Verify the shards that no run has verified yet, or all of them after a repair.

    Going by the ledger, and not by what this build wrote, also covers a run that was killed.
    """
    ledger = Ledger(store)
    shards = History(store).resolve(built.snapshot).content.stored_shards
    verified_files = set() if built.shards_repaired else ledger.verified()
    trusted = {shard for shard in shards if shard.file in verified_files}
    with Pool(workers, progress=True) as pool:
        verdict = verify(store, built.snapshot, pool, trusted)
    if verdict["ok"] and len(trusted) < len(shards):
        ledger.note_verified(shards)
    return verdict


def _last_successes(report: Path) -> dict[str, float]:
    """Return when each job last succeeded, if the last run's report can be read."""
    try:
        results = json.loads(report.read_bytes())["jobs"]
        return {result["name"]: float(result["last_success"]) for result in results}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _write(path: Path, text: str) -> None:
    with explained(f"write {printable(path)}, which the jobs file can name otherwise"):
        replace_file(path, (text + "\n").encode())


def _write_metrics(path: Path, text: str) -> None:
    """Write the metrics. On a full disk, delete the old file, which may claim a success."""
    with_room_made(lambda: _write(path, text), make_room=lambda: path.unlink(missing_ok=True))
