"""`packer run`."""

from __future__ import annotations

import time

import click

from packer.base.errors import PackBusy
from packer.base.text import count, printable
from packer.cli import output


@click.command(short_help="Build, verify and gc the packs of a jobs file.")
@click.argument("jobs", metavar="JOBS.toml", type=click.Path(), callback=output.local)
@output.json_option
def run(jobs: str, as_json: bool) -> None:
    """Build, verify and gc several packs, and write a report and Prometheus metrics.

    The file has a table for each pack, with the options of `packer build`:

    \b
      [jobs.images]
      source = "/data/images"
      out = "/packs/images"
      keep = "7d"

    `source` and `out` may be URLs such as s3://bucket/pack.
    """
    from packer.commands.jobs import config, runner

    def log(line: str) -> None:
        click.echo(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {line}", err=True)

    report = runner.run(config.load(jobs), log)
    failed = [job for job in report["jobs"] if not job["ok"]]
    line = f"{len(report['jobs']) - len(failed)} of {count(len(report['jobs']), 'job')} succeeded"
    if failed:
        line += f"; failed: {', '.join(printable(job['name']) for job in failed)}"
    output.show(report, as_json, [line])
    if failed:
        busy = all(job["exit_code"] == PackBusy.exit_code for job in failed)
        raise SystemExit(PackBusy.exit_code if busy else 1)
