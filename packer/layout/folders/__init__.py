"""Finds the samples of a folder or an archive, from the paths of its files alone.

| Module       | Job                                                                   |
|--------------|-----------------------------------------------------------------------|
| `file_table` | each file's folder, extension and role                                |
| `roles`      | what a file is for; `file_types` and `masks` change some files' roles |
| `pairing`    | finds the files that belong to one sample                             |
| `sidecars`   | pairs the files of one folder by their stems                          |
| `fields`     | pairs them as `--field` says, by folders or by `patterns`             |
| `placing`    | takes splits and classes from the names of the folders                |
| `doubts`     | warns if those folders may not be classes                             |
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from packer.base.guesses import Guesses
from packer.base.text import decode_path
from packer.base.text.texts import Texts
from packer.layout.folders.fields import pair_fields
from packer.layout.folders.file_table import FileTable
from packer.layout.folders.file_types import note_undecoded_fields, with_joining_types
from packer.layout.folders.masks import with_masks
from packer.layout.folders.placing import place_in_folders
from packer.layout.folders.sidecars import pair_sidecars
from packer.layout.listing import has_tar_suffix
from packer.layout.samples import SampleLayout
from packer.options import Options


def find_samples(
    paths: Texts,
    usable: np.ndarray,
    split_folders: Mapping[bytes, str],
    options: Options,
    guesses: Guesses,
) -> SampleLayout:
    """Return the samples that the files at the positions `usable` in `paths` make.

    `split_folders` has the split of each folder that `--labels SPLIT=FOLDER` names.
    """
    table = FileTable.of(paths, options.given_kinds())
    if options.field:
        paired = pair_fields(table, usable, options.field, guesses)
    else:
        table = with_masks(with_joining_types(table, usable, guesses), usable, guesses)
        paired = pair_sidecars(table, usable, guesses)
    note_undecoded_fields(table, paired, guesses)
    layout = place_in_folders(paired, split_folders, options, guesses)
    if len(layout) and has_tar_suffix(decode_path(paths[layout.files[0, 0]])):
        return layout.with_warnings(
            "Each tar was packed as one sample. For the samples inside WebDataset tars, give "
            "a pattern such as 'FOLDER/*.tar*', or use `packer index`. If each tar holds a class, "
            "add --label-pattern '([^/]+)[.]tar'."
        )
    return layout
