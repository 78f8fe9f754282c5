"""The `packer verify` command."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from packer.base.text import count, first_few_lines, printable
from packer.cli import flags, output

_PATHS_SHOWN = 5  # of each damaged shard


@flags.command("Check every byte, and name what is damaged.")
@flags.pack_argument
@flags.snapshot_option
@flags.workers_option
@flags.json_option
def verify(pack: str, snapshot: str | None, workers: int | None, as_json: bool) -> None:
    """Check every byte of a snapshot, and name each damaged or missing shard and its samples.

    It also reads each shard with its format's own library. The next build repairs the damage that
    it finds.
    """
    from packer.base.pool import Pool
    from packer.commands.verify import verify
    from packer.storage import open_store

    with Pool(workers, progress=True) as pool:
        result = verify(open_store(pack), snapshot, pool)
    if stale := result["stale_links"]:
        links = f"{count(len(stale), 'link')} out of date, such as {printable(stale[0])}"
        output.warn([f"Stock readers would find {links}. `packer build` or `gc` puts links right."])
    output.show(result, as_json, _summary(result))
    raise SystemExit(0 if result["ok"] else 1)


def _summary(result: dict[str, Any]) -> Iterator[str]:
    snapshot = f"Snapshot {result['snapshot']} of {printable(result['pack'])}"
    shards = count(result["shards"], "shard")
    if result["ok"]:
        yield f"{snapshot} is whole: {count(result['samples'], 'sample')} in {shards}"
        return
    yield f"{snapshot} has damage in {len(result['damaged']):,} of {shards}"
    for damage in result["damaged"]:
        yield f"  {printable(damage['shard'])} ({printable(damage['file'])}) {damage['problem']}"
        if damage["samples"]:
            yield first_few_lines(damage["samples"], _PATHS_SHOWN, indent="    ")
    rebuild = "Run the pack's `packer build` command again to repair it from the source."
    yield result["repair"] or rebuild
