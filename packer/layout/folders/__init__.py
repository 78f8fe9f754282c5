"""Finds the samples of a folder or an archive, from the paths of its files alone.

First the files are paired into samples: by `sidecars`, or with `--field` by `parallel`. Both use
`pairing` and the `roles` of files. Then `placing` takes splits and classes from the names of the
folders, and `doubts` looks for signs that this went wrong.
"""

from __future__ import annotations

import numpy as np

from packer.base.text import decode_path
from packer.layout.folders.pairing import FileTable
from packer.layout.folders.parallel import pair_parallel_folders
from packer.layout.folders.placing import place_in_folders
from packer.layout.folders.sidecars import pair_sidecars
from packer.layout.listing import has_tar_suffix
from packer.layout.samples import SampleLayout
from packer.options import Options


def find_samples(paths: list[bytes], usable: np.ndarray, options: Options) -> SampleLayout:
    """Return the samples that the files at the positions `usable` in `paths` make."""
    if options.field:
        paired = pair_parallel_folders(FileTable.of(paths), usable, options.field)
    else:
        paired = pair_sidecars(FileTable.of(paths), usable)
    layout = place_in_folders(paired)
    if len(layout) and has_tar_suffix(decode_path(paths[layout.files[0, 0]])):
        return layout.with_warnings(
            "Each tar was packed as one sample. For the samples inside WebDataset tars, give "
            "a pattern such as 'FOLDER/*.tar*', or use `packer index`."
        )
    return layout
