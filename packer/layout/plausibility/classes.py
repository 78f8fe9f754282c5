"""Signs that the labels are not what the user meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from packer.base.problems import Outcome
from packer.base.text import count, decode_path, encode_path, first_few, printable
from packer.base.text.texts import Texts
from packer.layout.listing import Listing
from packer.layout.samples import NO_FILE, SampleLayout
from packer.options import Options
from packer.pack.labels import NO_LABEL, is_class_id

_FEW_CLASSES = 20
_USUAL_IDS = 1001  # a small part of ImageNet still has ids up to 1,000
_WORDNET_ID = re.compile(r"n[0-9]{8}")
_BOX_COLUMN = re.compile(r"\w*(?:bbox|box|keypoint|landmark|polygon)\w*|[xy]_?(?:min|max|[012])")
_ADVICE = {
    "folders": "give --no-labels, or take them from the names with --label-pattern",
    "tables": "choose others with --label-column or --label-pattern, or set --label-type",
    "paths": "fix --label-pattern, or set --label-type",
    "source": "give --no-labels, or dicts, in which only the key label is one",
}


def nearly_all_unique(
    layout: SampleLayout, by_folders: SampleLayout, options: Options
) -> Iterator[str]:
    """Doubt classes that hardly any two samples share, as with captions, ids or row numbers."""
    settled = options.classes or options.label_type or layout.keeps_unused_classes
    if settled or not is_class_id(layout.label_type) or len(layout.classes) <= _FEW_CLASSES:
        return
    class_ids = layout.class_ids[layout.class_ids != NO_LABEL].astype(np.int64)
    classes = len(np.unique(class_ids))
    if layout.label_type == "index" and len(layout.classes) > _USUAL_IDS:
        classes = len(layout.classes)  # each id below the largest is a class too
    own_names = by_folders.classes if len(by_folders.classes) == classes else layout.classes
    is_part_of_imagenet = all(map(_WORDNET_ID.fullmatch, own_names))
    if classes > max(_FEW_CLASSES, 0.9 * len(class_ids)) and not is_part_of_imagenet:
        yield (
            f"Nearly every sample has a class of its own ({classes:,} classes). "
            f"If these are not labels, {_ADVICE[layout.label_origin]}."
        )


def overruled_folders(
    layout: SampleLayout, by_folders: SampleLayout, paths: Texts, options: Options
) -> Iterator[str]:
    """Doubt a guessed label column that contradicts what look like class folders."""
    is_guess = layout.label_origin == "tables" and not options.label_column
    if not is_guess or by_folders.label_origin != "folders" or not is_class_id(layout.label_type):
        return
    if len({re.sub("[0-9]+", "", name) for name in by_folders.classes}) < 2:
        return  # folders such as `part1` and `part2` only divide the files

    class_of_file = np.full(len(paths), NO_LABEL, np.uint64)
    class_of_file[by_folders.files[:, 0]] = by_folders.class_ids
    folder_ids = class_of_file[layout.files[:, 0]]
    has_both = (folder_ids != NO_LABEL) & (layout.class_ids != NO_LABEL) & ~layout.is_corrected()
    samples = np.flatnonzero(has_both)
    folders = np.array(by_folders.classes, object)[folder_ids[samples]]
    labels = np.array(layout.classes, object)[layout.class_ids[samples]]
    advice = "If the table is right, name its column with --label-column. If not, give it as none."
    if not set(folders).isdisjoint(labels):
        if differing := sorted(layout.first_paths(paths, samples[folders != labels])):
            yield (
                f"The table overrules the class folder of {count(len(differing), 'file')}, such "
                f"as {first_few(differing)}. {advice}"
            )
    elif len(set(zip(folders, labels))) > len(set(folders)) > 1:
        yield (
            f"The table's labels overrule folders such as {printable(min(folders))}, and put the "
            f"files of one folder into several classes. {advice}"
        )


def shifted_ids(layout: SampleLayout, listing: Listing) -> Iterator[str]:
    """Warn of a folder that `ImageFolder` would count as a class before some of ours."""
    classes = set(layout.classes)
    last_class = max(layout.classes, default="")
    ignored = listing.problems.paths(Outcome.IGNORED)
    hidden_folders = [encode_path(path[:-1]) for path in ignored if path.endswith("/")]
    for path in sorted([*listing.folders, *hidden_folders]):
        split, _, name = decode_path(path).rpartition("/")
        if listing.wrapper and name == "__MACOSX":  # it lies outside the wrapping folder
            continue
        if layout.splits.get(split) and name not in classes and name < last_class:
            yield (
                f"{printable(path)} is hidden or has no samples, so it is not a class. "
                "ImageFolder would count it, and give later classes other ids."
            )
            return


def boxes_of_resized_images(layout: SampleLayout, paths: Texts, options: Options) -> Iterator[str]:
    """Warn that `--max-side` does not scale the positions that metadata or sidecars hold."""
    if options.max_side is None:
        return
    columns = list(filter(_BOX_COLUMN.fullmatch, layout.columns))
    sidecars = [paths[i] for i in layout.files[0, 1:].tolist() if i != NO_FILE]
    columns += [field.name for field in layout.fields if _BOX_COLUMN.fullmatch(field.name)]
    columns += [printable(path) for path in sidecars if path.endswith(b".xml")]  # as VOC has them
    if columns:
        yield (
            f"--max-side shrinks the images, but not the boxes or points in {first_few(columns)}. "
            "If those are in pixels, leave --max-side out, or scale them when you read them. "
            "COCO, YOLO and VOC files can be given with --boxes, which scales them."
        )
