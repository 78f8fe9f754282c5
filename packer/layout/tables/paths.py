"""Finds the samples of a pack that a list or a table names, as for `packer preview --paths`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from packer.base.text.texts import Texts
from packer.layout.tables.documents import DocumentReader
from packer.layout.tables.matching.steps import read_and_match
from packer.options import Options


def listed_samples(file: str, paths: Sequence[bytes]) -> tuple[list[int], list[str]]:
    """Return the positions in `paths` that the rows of a file name, in its order and each once.

    Also return the warnings about rows that name none. Cells match as those of `--labels` do.
    """
    reader = DocumentReader()
    document = reader.read(os.path.abspath(file))
    (table,) = read_and_match([document], reader, Texts.of(paths), Options())
    return list(dict.fromkeys(table.samples.tolist())), table.warnings()
