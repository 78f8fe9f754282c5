"""Reads what the options name beside the samples: tables, class list, corrections and boxes."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from packer.base.errors import UsageError
from packer.base.text import printable
from packer.layout.classes.lists import ClassList, open_class_list
from packer.layout.listing import Listing
from packer.layout.tables.documents import Document, DocumentReader
from packer.options import Options, parse_table

if TYPE_CHECKING:
    from packer.layout.boxes.opening import AllAnnotations


class Inputs(NamedTuple):
    """The documents of a build, not yet parsed."""

    tables: list[Document]
    split_folders: dict[bytes, str]  # the split of each folder that `--labels SPLIT=FOLDER` names
    class_list: ClassList | None
    corrections: Document | None
    annotations: AllAnnotations | None  # these are parsed, since they lead to further files

    def positions_in_listing(self) -> list[int]:
        """Return the positions of those that lie in the source."""
        documents = [*self.tables, self.class_list, self.corrections]
        positions = [d.position for d in documents if isinstance(d, Document)]
        annotation_files = self.annotations.positions if self.annotations else []
        return [position for position in positions if position is not None] + annotation_files


def read_inputs(listing: Listing, reader: DocumentReader, options: Options) -> Inputs:
    """Read the files that `--labels`, `--classes`, `--corrections` and `--boxes` name."""
    class_list = open_class_list(options.classes, reader) if options.classes else None
    tables, split_folders = [], {}
    for spec in options.labels:
        split, path = parse_table(spec)
        if split and listing.listed_path(spec) in listing.paths:  # a file's name may have a `=`
            split, path = "", spec
        if _is_folder(path, listing):
            if not split or listing.layout is not None:
                raise UsageError(
                    f"{printable(path)} is a folder. Give --labels a table, or make a folder of "
                    f"a plain source a split, as in --labels train={printable(path)}."
                )
            split_folders[listing.listed_path(path)] = split
        else:
            tables.append(replace(reader.read(path), given_split=split))
    corrections = reader.read(options.corrections) if options.corrections else None
    annotations = None
    if options.boxes:
        from packer.layout.boxes.opening import read_annotations

        annotations = read_annotations(listing, reader, options, class_list)
    return Inputs(tables, split_folders, class_list, corrections, annotations)


def _is_folder(path: str, listing: Listing) -> bool:
    start = listing.listed_path(path) + b"/"
    return not os.path.isabs(path) and any(listed.startswith(start) for listed in listing.paths)
