"""The commands about a pack's snapshots: `log`, `tag`, `rollback`, `compact` and `gc`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from packer.base.text import count, printable
from packer.base.units import parse_duration, show_size
from packer.cli import flags, output


@flags.command("List the snapshots.")
@flags.pack_argument
@flags.json_option
def log(pack: str, as_json: bool) -> None:
    """List a pack's snapshots, newest first, with their changes and tags."""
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


@flags.command("Name a snapshot, so that gc keeps it.")
@flags.writable_pack_argument
@flags.argument("name", "The tag, such as paper-v1.")
@flags.argument(
    "snapshot",
    "The snapshot to name, by its number, tag or id.  [default: the latest]",
    required=False,
)
@click.option("--move", is_flag=True, help="Point an existing tag at another snapshot.")
@click.option("--delete", is_flag=True, help="Remove the tag.")
@flags.json_option
def tag(
    pack: str, name: str, snapshot: str | None, move: bool, delete: bool, as_json: bool
) -> None:
    """Give a snapshot a name, called a tag.

    A tag works wherever a snapshot's number does. `packer gc` never deletes a tagged snapshot.
    """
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


@flags.command("Go back to an earlier snapshot.")
@flags.writable_pack_argument
@flags.argument(
    "snapshot",
    "The snapshot to go back to, by its number, tag or id.",
    required=False,
)
@click.option(
    "--release",
    is_flag=True,
    help="End a rollback, so that builds may change the pack again. Give no SNAPSHOT with it.",
)
@flags.json_option
def rollback(pack: str, snapshot: str | None, release: bool, as_json: bool) -> None:
    """Go back to an earlier snapshot, by adding a new one that equals it.

    Builds are then refused until you give --release, so that a nightly job cannot undo the
    rollback.
    """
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


@flags.command("Do the rewrites that --defer-rewrites put off.")
@flags.writable_pack_argument
@flags.workers_option
@flags.json_option
def compact(pack: str, workers: int | None, as_json: bool) -> None:
    """Rewrite the shards that builds with --defer-rewrites have left as they were.

    Stock readers, such as webdataset, can then read the pack again. It needs no source. If it is
    interrupted, run it again. The old shards stay until `packer gc`.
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


@flags.command("Delete old snapshots and their shards.")
@flags.writable_pack_argument
@click.option(
    "--keep",
    default="7d",
    show_default=True,
    metavar="DURATION",
    help="How long a snapshot stays after a newer one has replaced it, such as 12h or 30d. Make "
    "it longer than your longest training run.",
)
@click.option("--dry-run", is_flag=True, help="Print what would be freed, and delete nothing.")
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
