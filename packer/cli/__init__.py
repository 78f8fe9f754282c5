"""The `packer` command: its arguments, and the printing of its results.

The work is done in `packer.builder` and `packer.commands`. Each command imports its work only when
it runs, so that help is instant.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys
from typing import Any

import click

from packer.base.errors import PackerError
from packer.base.version import __version__
from packer.cli import bench, build, copy, history, index, run
from packer.cli.help import GroupWithHeadings
from packer.cli.read_only import diff, info, preview, shards, table, unpack, verify


class _CommandGroup(GroupWithHeadings):
    """Turns the errors of all commands into messages and exit codes."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            from packer.base.system import posix  # noqa: F401  it refuses Windows
            from packer.base.system.shortages import require_spare_memory, shortages_explained

            try:
                with shortages_explained():
                    return super().invoke(ctx)
            except (ImportError, LookupError, SystemError):
                # Python may raise these when it has no memory left to load a module or a codec.
                require_spare_memory()
                raise
        except PackerError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_code)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="packer")
def main() -> None:
    """Pack many small files into WebDataset, LMDB or HDF5 shards for PyTorch.

    A pack is a folder of shards, with an index for each. Every change to it makes a new, numbered
    snapshot. Start with `packer build FOLDER`. Each command has its own --help.

    Exit codes: 0 done, 1 failed or damage found, 2 wrong usage, 3 the pack is busy,
    4 the build was held back.
    """
    # numpy would start a thread for each core, and we never multiply matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A command makes many objects and few cycles. Searching for those as often as Python would,
    # and once more at exit, takes a tenth of a rebuild that finds no change.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # A name that the terminal's encoding lacks must not stop the output.
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")


main.add_commands("Make a pack", build.build, build.update, index.index, run.run)
main.add_commands(
    "Look at a pack", info.info, preview.preview, table.table, verify.verify, bench.bench
)
main.add_commands("Use it elsewhere", copy.copy, shards.shards, unpack.unpack)
main.add_commands(
    "Manage its snapshots",
    history.log,
    diff.diff,
    history.tag,
    history.rollback,
    history.compact,
    history.gc,
)
