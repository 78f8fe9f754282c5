"""The `packer run` command."""

from __future__ import annotations

import time
from typing import Any

import click

from packer.base.errors import HeldBack, PackBusy
from packer.base.text import count, printable
from packer.cli import flags, output


@flags.command("Build, verify and clean up the packs of a jobs file.")
@flags.argument(
    "jobs",
    "The jobs file, which must be on this machine.",
    metavar="JOBS.toml",
    type=click.Path(),
    callback=flags.require_local,
)
@flags.json_option
def run(jobs: str, as_json: bool) -> None:
    """Build, verify and clean up several packs, and write a report and Prometheus metrics.

    The file has one job for each pack. A job's keys are the flags of `packer build`, `keep` for
    `packer gc`, and `derive` for derived fields:

    \b
      [jobs.images]
      source = "/data/images"
      out = "/packs/images"
      keep = "7d"

    `source` and `out` may be URLs such as s3://bucket/pack.
    """
    from packer.commands.jobs import jobs_file, runner

    report = runner.run(jobs_file.load(jobs), _log)
    failed = [job for job in report["jobs"] if not job["ok"]]
    output.show(report, as_json, [_headline(len(report["jobs"]), failed)])
    if failed:
        codes = {job["exit_code"] for job in failed}
        raise SystemExit(max(codes) if codes <= {PackBusy.exit_code, HeldBack.exit_code} else 1)


def _log(line: str) -> None:
    click.echo(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {line}", err=True)


def _headline(jobs: int, failed: list[dict[str, Any]]) -> str:
    line = f"{jobs - len(failed)} of {count(jobs, 'job')} succeeded"
    for outcome, is_held in (("held back", True), ("failed", False)):
        if names := [printable(job["name"]) for job in failed if job["held_back"] == is_held]:
            line += f"; {outcome}: {', '.join(names)}"
    return line
