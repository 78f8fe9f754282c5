"""Finds masks that lie beside their images, as `a_mask.png` does beside `a.png`."""

from __future__ import annotations

import re

import numpy as np

from packer import media
from packer.base.arrays import spot_check
from packer.base.guesses import Answer, Guesses, Question
from packer.base.text import printable
from packer.layout.folders import roles
from packer.layout.folders.file_table import FileTable

MASKS = Question(
    "pairing", "masks", "--field image='*.png' --field mask='*_mask.png', or --field image=."
)

_MASK_PATH = re.compile(
    rb"(?P<stem>.+?)[-_. ](?:mask|seg|segmentation|gt)s?(?P<number>[-_][0-9]+)?(?P<ending>\.\w+)",
    re.IGNORECASE | re.DOTALL,
)
_LOSSY = ("jpg", "webp")
_LEAST_SHARE = 0.1  # of the images; fewer may be photos of masks


def with_masks(table: FileTable, usable: np.ndarray, guesses: Guesses) -> FileTable:
    """Return the table with the role of a mask for each such image, and its image's stem."""
    images = table.with_role(usable, roles.role_of_kind(media.IMAGE))
    had_masks = guesses.earlier_value(MASKS)
    if not had_masks and not any(_MASK_PATH.fullmatch(table.paths[i]) for i in spot_check(images)):
        guesses.note(MASKS, "", _without_masks("none is named like one", obvious=True))
        return table

    matches, stems = {}, set()  # of the names that are like those of masks, and of the others
    for i, path in zip(images.tolist(), table.paths.take(images)):
        if match := _MASK_PATH.fullmatch(path):
            matches[i] = match
        else:
            stems.add(path.rpartition(b".")[0])
    paired = [i for i, match in matches.items() if match["stem"] in stems]
    example = printable(min((table.paths[i] for i in paired), default=b""))

    def guess() -> Answer:
        if not paired:
            return _without_masks("none is named after another image", obvious=True)
        if len(paired) < _LEAST_SHARE * len(images):
            return _without_masks("few are named like one")
        if any(table.extensions[table.extension[i]] in _LOSSY for i in paired):
            return _without_masks("their format is lossy")
        return Answer(True, "some images are masks of others", f"they have names like {example}")

    if not guesses.decide(MASKS, "", guess, still_fits=lambda earlier: bool(paired) or not earlier):
        if paired and had_masks is None:
            guesses.doubt(MASKS, "", f"{example} is named like a mask, but is packed as an image")
        return table
    # A sample has one mask. Further ones, such as `a_mask_2.png`, find no image and are named.
    new_paths = {i: m["stem"] + m["ending"] for i, m in matches.items() if not m["number"]}
    masks = np.array(list(matches), np.int64)
    return table.renamed(new_paths).with_new_role(masks, roles.role_of_kind(media.MASK))


def _without_masks(evidence: str, obvious: bool = False) -> Answer:
    return Answer(False, "no image is a mask", evidence, obvious)
