"""The `packer unpack` command."""

from __future__ import annotations

import click

from packer.base.text import count, printable
from packer.base.units import show_size
from packer.cli import flags, output


@flags.command("Write a pack's files into a new folder.")
@flags.pack_argument
@flags.argument(
    "target",
    "A new or empty folder on this machine.",
    metavar="DIR",
    type=click.Path(),
    callback=flags.require_local,
)
@flags.snapshot_option
@flags.workers_option
@flags.json_option
def unpack(
    pack: str, target: str, snapshot: str | None, workers: int | None, as_json: bool
) -> None:
    """Write a pack's files into a folder, under their source paths.

    Images that the build encoded again come out as stored, under their old names. Labels, splits
    and metadata that the paths do not tell go into labels.jsonl and classes.json. It then prints
    the command that packs the folder again.
    """
    from packer.base.pool import Pool
    from packer.commands.unpack import unpack
    from packer.storage import open_store

    with Pool(workers, progress=True) as pool:
        result = unpack(open_store(pack), target, snapshot, pool)
    files = f"{count(result['files'], 'file')} ({show_size(result['size'])})"
    lines = [f"Unpacked {files} into {printable(target)}"]
    if label_files := result["label_files"]:
        lines.append(f"The labels, splits and metadata are in {' and '.join(label_files)} there.")
        lines.append(f"Pack it again with: {printable(result['build_command'])}")
    if derived := result["derived_left_out"]:
        lines.append(
            f"Derived fields have no source files, and were left out: {', '.join(derived)}"
        )
    output.show(result, as_json, lines)
