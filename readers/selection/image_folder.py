"""The order in which torchvision's `ImageFolder` would list the samples of a pack."""

from __future__ import annotations

import numpy as np

from packer.base.text import decode_path
from packer.base.text.texts import Texts
from readers.selection.part import SelectionPart


def image_folder_order(part: SelectionPart) -> np.ndarray:
    """Return the ids sorted by class folder, then folder, then file name."""
    folders, names = _in_code_point_order(part.all_paths()).rpartition(b"/")
    ranks = folders.ranks(np.zeros(part.count, np.int64))
    if part.label_type == "class":
        ranks = _classes_first(part, folders, ranks)
    # Two samples tie only if both lack the first field. They stay in stored order.
    ranks = names.ranks(ranks)
    order = np.full(part.count, -1)
    order[ranks] = np.arange(part.count)
    if order.min() < 0:
        order = ranks.argsort(kind="stable")
    return order.astype(np.min_scalar_type(part.count))


def _in_code_point_order(paths: Texts) -> Texts:
    """Return paths whose bytes sort as their text does. Valid UTF-8 is like that already."""
    if paths.data.isascii() or _sortable(paths.data) == paths.data:
        return paths
    return Texts.of(map(_sortable, paths))


def _sortable(path: bytes) -> bytes:
    return decode_path(path).encode("utf-8", "surrogatepass")


def _classes_first(part: SelectionPart, folders: Texts, folder_ranks: np.ndarray) -> np.ndarray:
    """Return ranks by class name and then folder, if each sample lies in a folder of its class.

    Otherwise the labels came from elsewhere, and the folders' ranks stand.
    """
    class_names = [name.encode("utf-8", "surrogatepass") for name in part.classes]
    name_ranks = np.argsort(sorted(range(len(class_names)), key=class_names.__getitem__))
    class_ids = part.class_ids()
    pairs = name_ranks[class_ids] * part.count + folder_ranks
    distinct = np.unique(pairs)
    ranks: np.ndarray = distinct.searchsorted(pairs)
    examples = np.empty(len(distinct), np.int64)  # one sample of each class in each folder
    examples[ranks] = np.arange(part.count)
    for class_id, folder in zip(class_ids[examples].tolist(), folders.take(examples).tolist()):
        if b"/%s/" % class_names[class_id] not in b"/%s/" % folder:
            return folder_ranks
    return ranks
