"""Finds the sample that an annotation is about.

Annotations name an image by a path that may lack folders, or have those of another machine. The
sample whose path shares the longest ending with it is meant. A name that ends in a dot stands for
any extension.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packer.base.errors import PackerError
from packer.base.text import first_few, printable
from packer.layout.boxes.annotations import AnnotatedImage
from packer.layout.boxes.files import extension, without_extension
from packer.layout.listing import compose_accents
from packer.layout.splits import is_split, purpose_of_split, split_in_name


def split_of_folders(path: str) -> str:
    """Return the split that a folder of this path is named for, if any."""
    names = filter(is_split, path.split("/")[:-1])
    return next((split_in_name(name) or name for name in names), "")


def agrees_with_folders(split: str, path: str) -> bool:
    """Return whether an image lies in a folder that is named for this split."""
    purposes = {purpose_of_split(split_in_name(name) or "") for name in path.split("/")[:-1]}
    return bool(split) and purpose_of_split(split) in purposes


class ImageMatch(NamedTuple):
    """The sample that an annotation is about, and how closely the annotation names it."""

    name_number: int  # which of the annotation's names led to it
    folders_lost: int  # from the start of that name
    other_extension: bool
    sample: int
    depth: int  # of that name

    @property
    def distance(self) -> tuple[int, int, bool]:
        """Of two matches with one sample, the one with the smaller distance is the closer."""
        return self.name_number, self.folders_lost, self.other_extension


class SampleFinder:
    """Finds samples among `paths`, which are those of their images."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._by_path = {path: sample for sample, path in enumerate(paths)}
        self._by_ending: dict[str, list[int]] = defaultdict(list)
        for sample, path in enumerate(paths):
            for ending in _endings(path):
                self._by_ending[ending].append(sample)

    def find_all(self, images: Sequence[AnnotatedImage]) -> list[ImageMatch | None]:
        """Return the sample of each image, or None. Raise if several fit equally well.

        If `cam1/7.jpg` is missing, `cam2/7.jpg` must not stand in for it. So a path may lose no
        more of its first folders than the other paths of its depth have to.
        """
        found = list(map(self._find, images))
        fewest: dict[tuple[int, int], int] = {}
        for match in filter(None, found):
            key = match.name_number, match.depth
            fewest[key] = min(match.folders_lost, fewest.get(key, match.folders_lost))
        for i, each in enumerate(found):
            if each and each.folders_lost > fewest[each.name_number, each.depth]:
                found[i] = None
        return found

    def _find(self, image: AnnotatedImage) -> ImageMatch | None:
        for number, name in enumerate(image.names):
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(image.file), name))
            sample = self._by_path.get(name if image.is_exact else beside)
            if sample is not None:
                return ImageMatch(number, 0, False, sample, name.count("/"))
            for lost, ending in enumerate(() if image.is_exact else _endings(name)):
                if candidates := self._by_ending.get(ending):
                    sample = self._choose(candidates, name, image)
                    differs = extension(self.paths[sample]) != extension(name)
                    return ImageMatch(number, lost, differs, sample, name.count("/"))
        return None

    def _choose(self, candidates: list[int], name: str, image: AnnotatedImage) -> int:
        if len(candidates) == 1:
            return candidates[0]

        def fit(sample: int) -> tuple[bool, ...]:
            path = self.paths[sample]
            folders = path.lower().split("/")[:-1]
            return (
                extension(path) == extension(name),
                agrees_with_folders(image.split, path),
                path == name,
                "images" in folders or "jpegimages" in folders,
            )

        best = max(map(fit, candidates))
        chosen = [sample for sample in candidates if fit(sample) == best]
        if len(chosen) > 1:
            raise PackerError(
                f"{printable(image.file)} is about {printable(name.rstrip('.'))}, which could be "
                f"{first_few(sorted(self.paths[sample] for sample in chosen))}. Leave out the "
                "wrong ones with --exclude, or name its split, as in --boxes train=PATH."
            )
        return chosen[0]


def _endings(path: str) -> Iterator[str]:
    """Yield a path without its extension, and then without more and more of its first folders."""
    parts = compose_accents(without_extension(path)).split("/")[-32:]
    return ("/".join(parts[start:]) for start in range(len(parts)))
