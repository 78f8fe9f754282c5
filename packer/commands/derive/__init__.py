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
    """Store a function's result for each sample of a pack, as a derived field.

    Only samples without a value are computed. So call it again after each rebuild, and after an
    interruption. A stale value is never served. Under `torchrun` the ranks share the work, and each
    returns once the field is complete. It upgrades the pack to format version 2.

    Read the result with `readers.open_dataset(pack, fields=[name])`. See
    docs/reference/operating/derived-fields.md.

    Args:
        pack: The pack's folder or URL.
        name: The derived field's name: lower-case letters, digits and underscores.
        function: It gets a list of values of the field `source`, with images as PIL. It returns one
            array, tensor, text or JSON value for each, in a list or as one stacked array or tensor.
            None removes the field.
        source: The name of the field that the function gets. The default is the first field.
        version: A text that names the function's version. Change it when the function changes,
            which computes all values again.
        batch_size: The most values that one call of the function gets.

    Returns:
        A report with these attributes: `pack` and `name`; the `snapshot` in which the field is
        complete, and its number of `samples`; whether this process `committed` that snapshot, and
        how many samples it `computed`; `warnings`; and `seconds`.
    """
    from packer.base.system import posix  # noqa: F401  it refuses Windows, where others fail
    from packer.commands.derive import steps
    from packer.storage import open_store

    request = DeriveRequest(name, source, version, batch_size)
    return steps.run(open_store(pack), request, function)
