"""`packer.derive`: stores a function's result for each sample, as a *derived field*.

`steps` has the loop. It asks `plan` which values are missing and `ranks` which of those are this
process's. `inputs` reads and decodes those samples, `results` turns what the function returns into
files, and `checkpoints` keeps these until `commit` stores them as a column of the next snapshot.

`import packer` loads this file, so it imports what needs NumPy only when it is called.
"""

from __future__ import annotations

import os

from packer.commands.derive.request import DeriveReport, DeriveRequest, Function


def derive(
    pack: str | os.PathLike[str],
    name: str,
    function: Function | None,
    *,
    source: str | None = None,
    version: str = "1",
    batch_size: int = 64,
) -> DeriveReport:
    """Store one result of `function` for each sample of `pack`, as the field `name`.

    `function` gets a list of up to `batch_size` values of the field `source`, by default the first
    field, with images as PIL. It returns one array, tensor, text or JSON value for each, in a list
    or as one stacked array or tensor. `function=None` removes the field.

    Only samples without a value are computed, so call this again after each rebuild, and after an
    interruption. Change `version` when the function changes: that computes all values again.
    Under `torchrun`, the ranks share the work, and each returns once the field is complete.

    Read the result with `readers.open_dataset(pack, fields=[name])`.
    """
    from packer.base.system import posix  # noqa: F401  it refuses Windows, where others fail
    from packer.commands.derive import steps
    from packer.storage import open_store

    request = DeriveRequest(name, source, version, batch_size)
    return steps.run(open_store(pack), request, function)
