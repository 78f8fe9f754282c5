"""The commands about a pack's snapshots: `log`, `tag`, `rollback`, `compact` and `gc`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from packer.base.text import count, printable
from packer.base.units import parse_duration, show_size
from packer.cli import flags, output


@click.command(short_help="List the snapshots.", epilog=flags.URL_HELP)
@flags.pack_argument
@flags.json_option
def log(pack: str, as_json: bool) -> None:
    """List the snapshots, newest first."""
    from packer.commands.info.log import log
    from packer.storage import open_store

    entries = log(open_store(pack))
    output.show(entries, as_json, map(_log_line, entries))


def _log_line(entry: dict[str, Any]) -> str:
    line = (
        f"{entry['snapshot']:>4}  {entry['time']}  {entry['action']:<8}  "
        f"{count(entry['samples'], 'sample')}; changes: {output.changes(entry)}"
    )
    for name, field in entry["derived"].items():
        line += f"; {name}: {output.completeness(field)}"
    marks = [state for state in ("latest", "held", "removed") if entry[state]] + entry["tags"]
    return f"{line}  [{', '.join(marks)}]" if marks else line


@click.command(short_help="Name a snapshot, and keep it from gc.", epilog=flags.WRITABLE_URL_HELP)
@flags.pack_argument
@click.argument("name")
@click.argument("snapshot", metavar="[N]", required=False)
@click.option("--move", is_flag=True, help="Point an existing tag at another snapshot.")
@click.option("--delete", is_flag=True, help="Remove the tag.")
@flags.json_option
def tag(
    pack: str, name: str, snapshot: str | None, move: bool, delete: bool, as_json: bool
) -> None:
    """Name snapshot N, or the latest, and keep it from gc."""
    from packer.commands.tags import tag, untag
    from packer.storage import open_store

    if delete and (move or snapshot):
        raise click.UsageError("--delete takes only the tag's name.")
    if delete:
        result = untag(open_store(pack), name)
        line = f"Removed the tag {name}"
    else:
        result = tag(open_store(pack), name, snapshot, move)
        line = f"{name} names snapshot {result['snapshot']}"
    output.show(result, as_json, [line])


@click.command(short_help="Go back to an earlier snapshot.", epilog=flags.WRITABLE_URL_HELP)
@flags.pack_argument
@click.argument("snapshot", metavar="[N]", required=False)
@click.option("--release", is_flag=True, help="Let builds change the pack again.")
@flags.json_option
def rollback(pack: str, snapshot: str | None, release: bool, as_json: bool) -> None:
    """Make a new snapshot equal to snapshot N, and hold builds off."""
    from packer.commands import rollback
    from packer.storage import open_store

    names_a_snapshot = snapshot is not None
    if release == names_a_snapshot:  # both, or neither
        raise click.UsageError("Give either a snapshot's number or tag, or --release.")
    if snapshot is None:
        result = rollback.release(open_store(pack))
        line = "Builds may run again" if result["released"] else "No rollback was holding the pack"
    else:
        result = rollback.rollback(open_store(pack), snapshot)
        line = (
            f"Snapshot {result['snapshot']} now equals snapshot {result['equals']}. Builds are "
            f"refused until `packer rollback {printable(pack)} --release`."
        )
    output.show(result, as_json, [line])


@click.command(short_help="Do the deferred rewrites.", epilog=flags.WRITABLE_URL_HELP)
@flags.pack_argument
@flags.workers_option
@flags.json_option
def compact(pack: str, workers: int | None, as_json: bool) -> None:
    """Rewrite the shards that builds with --defer-rewrites have left as they were.

    Stock readers can then read the pack again. It needs no source. If it is interrupted, run it
    again. The old shards stay until `packer gc`.
    """
    from packer.base.pool import Pool
    from packer.commands.compact import compact
    from packer.storage import open_store

    with Pool(workers, progress=True) as pool:
        result = compact(open_store(pack), pool)
    output.show(result, as_json, _compact_summary(result))


def _compact_summary(result: dict[str, Any]) -> Iterator[str]:
    pack = printable(result["pack"])
    if not result["committed"]:
        yield f"{pack} has no deferred rewrites at snapshot {result['snapshot']}"
        return
    yield f"Compacted {pack} into snapshot {result['snapshot']}"
    yield output.row("samples", f"{result['samples']:,}")
    yield output.row("shards", f"{result['shards']:,} ({show_size(result['size'])})")
    written = count(result["shards_written"], "shard")
    yield output.row("wrote", f"{written}, {show_size(result['bytes_written'])}")


@click.command(short_help="Delete old snapshots and their shards.", epilog=flags.WRITABLE_URL_HELP)
@flags.pack_argument
@click.option(
    "--keep",
    default="7d",
    show_default=True,
    metavar="TIME",
    help="How long a superseded snapshot stays. Make it longer than your longest job.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and delete nothing.")
@flags.json_option
def gc(pack: str, keep: str, dry_run: bool, as_json: bool) -> None:
    """Delete old, untagged snapshots and the shards that only they use."""
    from packer.commands.gc import collect
    from packer.storage import open_store

    result = collect(open_store(pack), parse_duration(keep), dry_run)
    line = (
        f"{'Would free' if dry_run else 'Freed'} {show_size(result['bytes_freed'])}: "
        f"{count(len(result['snapshots_removed']), 'snapshot')} and "
        f"{count(result['files_removed'], 'file')}. "
        f"Keeping {count(len(result['snapshots_kept']), 'snapshot')}."
    )
    output.show(result, as_json, [line])
