"""Labels: how a pack stores them, how they are read back, and which id each class gets.

A pack has one of five label types:

| Type    | A sample's label             | Stored in               |
|---------|------------------------------|-------------------------|
| `class` | the id of a named class      | its index row           |
| `index` | an id that the source gave   | its index row           |
| `multi` | a list of class ids          | `label` in its metadata |
| `float` | a number, or a list of them  | `label` in its metadata |
| `boxes` | objects; see `boxes`         | `label` in its metadata |

A label that is stored in the metadata is called a *target*. A class id is a position in
`Content.classes`. Models are trained on those ids, so a rebuild never gives an id to another class.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from packer.pack.boxes import NamedObjects, describe_change
from packer.pack.index import Rows, to_json
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content, Snapshot

NO_LABEL = 2**64 - 1  # the class id in the row of a sample that has none

# Like `to_json`. A parser may leave a large part of a target as `msgspec.Raw` until it is stored.
_target_to_json = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), default=msgspec.json.Decoder(float_hook=float).decode
).encode


def is_class_id(label_type: str | None) -> bool:
    """Return whether labels of this type are single class ids, which `Rows.class_ids` holds."""
    return label_type in ("class", "index")


def first_class_id(label_type: str | None) -> int:
    """Return the lowest id that a label can have. With boxes, 0 is the background."""
    return 1 if label_type == "boxes" else 0


def label_type_of(content: Content) -> str | None:
    """Return the pack's label type, or None if no split has labels."""
    return content.label_type if any(split.labelled for split in content.splits) else None


def read_labels(reader: ShardReader, rows: Rows, label_type: str) -> list[Any]:
    """Return each sample's label as the table above has it, or None for a sample without one."""
    if is_class_id(label_type):
        return class_ids_or_none(rows.class_ids)
    return targets_in(reader.metadata(rows))


def targets_in(metadata: Iterable[dict[str, Any]]) -> list[Any]:
    """Return the target in each sample's parsed metadata, or None for a sample without one."""
    return [entry.get("label") for entry in metadata]


def class_ids_or_none(class_ids: np.ndarray) -> list[int | None]:
    """Return a column of class ids as a list, with None in place of `NO_LABEL`."""
    ids: list[Any] = class_ids.tolist()
    if NO_LABEL in ids:
        return [None if class_id == NO_LABEL else class_id for class_id in ids]
    return ids


def read_named_labels(reader: ShardReader, rows: Rows, content: Content) -> list[Any]:
    """Like `read_labels`, with each class id replaced by the name of its class."""
    labels = read_labels(reader, rows, content.label_type)
    return with_class_names(labels, content.label_type, content.classes)


def with_class_names(labels: list[Any], label_type: str, classes: Sequence[str]) -> list[Any]:
    """Return the labels with each class id replaced by the name of its class."""
    if label_type == "float":
        return labels
    if label_type == "multi":
        return [ids and [classes[i] for i in ids] for ids in labels]
    if label_type == "boxes":
        return [x and NamedObjects(x, labels=[classes[i] for i in x["labels"]]) for x in labels]
    return [classes[i] if i is not None and i < len(classes) else None for i in labels]


def has_several_classes(label_type: str | None) -> bool:
    """Return whether a label of this type has any number of classes, which `class_ids_in` gives."""
    return label_type in ("multi", "boxes")


def class_ids_in(label: Any) -> list[int]:
    """Return the class ids in a `multi` or a `boxes` label. Several objects may have the same."""
    return label["labels"] if isinstance(label, dict) else label or []


def comparable(target: Any, label_type: str) -> Any:
    """Return a target in a form that is equal for two copies of a file that are labelled alike."""
    if label_type == "multi":
        return sorted(target)
    if label_type == "boxes":  # each copy has its own image id and annotation ids
        return sorted(zip(target["labels"], target["boxes"]))
    return target


def show_change(was: Any, now: Any) -> tuple[Any, Any]:
    """Return two named labels as a message shows them. Of boxes, those are the ones that differ."""
    if isinstance(was, NamedObjects) and isinstance(now, NamedObjects):
        return describe_change(was, now)
    return was, now


def renumber(labels: Iterable[Any], label_type: str, new_ids: Sequence[int]) -> list[Any]:
    """Return the labels with each class id `i` replaced by `new_ids[i]`."""
    if label_type == "float":
        return list(labels)
    if label_type == "multi":
        return [ids and sorted(new_ids[i] for i in ids) for ids in labels]
    if label_type == "boxes":
        return [x and x | {"labels": [new_ids[i] for i in x["labels"]]} for x in labels]
    return [None if i is None else new_ids[i] for i in labels]


def renumber_class_ids(class_ids: np.ndarray, new_ids: Sequence[int]) -> np.ndarray:
    """Like `renumber`, for a column of class ids in which `NO_LABEL` stays as it is."""
    labelled = class_ids != NO_LABEL
    renumbered = class_ids.copy()
    renumbered[labelled] = np.array(new_ids, np.uint64)[class_ids[labelled]]
    return renumbered


def multi_hot(labels: Sequence[Sequence[int]], classes: int) -> np.ndarray:
    """Return `multi` labels as a float32 matrix of samples x classes, with 1 for each label."""
    matrix = np.zeros((len(labels), classes), np.float32)
    for row, ids in zip(matrix, labels):
        row[list(ids)] = 1
    return matrix


def class_id_file(class_id: int) -> bytes:
    """Return the content of the `.cls` file in which stock readers find a class id."""
    return b"%d" % class_id


def store_target(metadata: bytes, target: Any) -> bytes:
    """Return a sample's stored metadata, which may be empty, with its target added in front."""
    if target is None:
        return metadata
    rest = b"," + metadata[1:] if len(metadata) > len(b"{}") else b"}"
    return b'{"label":' + _target_to_json(target).encode() + rest


def extract_target(metadata: bytes) -> tuple[bytes, Any]:
    """The inverse of `store_target`: return the rest of the metadata, and the target or None."""
    entry = json.loads(metadata or b"{}")
    target = entry.pop("label", None)
    return to_json(entry).encode() if entry else b"", target


def reserved_classes(head: Snapshot | None, label_type: str) -> tuple[str, ...]:
    """Return the classes, by id, whose ids the next snapshot after `head` must keep."""
    if head is None or head.content.label_type != label_type:
        return ()
    return head.class_ids


def new_classes(head: Snapshot | None, content: Content) -> list[str]:
    """Return the classes that a rebuild adds. Their ids are taken for good, even by a typo."""
    known = set(head.class_ids if head else content.classes)
    return [name for name in content.classes if name not in known]


def append_classes(reserved: Sequence[str], names: Iterable[str]) -> tuple[str, ...]:
    """Return the reserved classes, followed by those of `names` that are new."""
    known = set(reserved)
    return (*reserved, *(name for name in names if name not in known))


def append_numbered_classes(reserved: Sequence[str], count: int) -> tuple[str, ...]:
    """Return the reserved classes, followed by classes named for their ids, up to `count`."""
    return (*reserved, *map(str, range(len(reserved), count)))


def numbered_classes(count: int) -> tuple[str, ...]:
    """Return `count` classes that are named for their ids."""
    return append_numbered_classes((), count)


def distinct_class_names(classes: Sequence[str]) -> list[str]:
    """Add the id to each name that several classes have, as two of ImageNet's are "crane"."""
    uses = Counter(classes)
    return [f"{name} ({i})" if uses[name] > 1 else name for i, name in enumerate(classes)]


def are_numbered(classes: Sequence[str]) -> bool:
    """Return whether every class is named for its id."""
    return all(name == str(class_id) for class_id, name in enumerate(classes))


def classes_for_fixed_ids(reserved: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Return the classes of a source that gives the ids itself, and has these names for them.

    If the source has only lost its last classes, those stay, so that the number of classes does.
    """
    only_shorter = tuple(reserved[: len(names)]) == tuple(names)
    return tuple(reserved if only_shorter else names)


def reserved_after_going_back(head: Snapshot | None, older: Snapshot) -> tuple[str, ...]:
    """Return the classes that stay reserved when `older` is published again on top of `head`.

    A model may have been trained on the newer classes, so going back frees none of their ids.
    If `older` belongs to another pack, or numbers its classes differently, its own ids count.
    """
    if head is None or head.pack != older.pack:
        return older.class_ids
    extends_older = head.class_ids[: len(older.class_ids)] == older.class_ids
    return head.class_ids if extends_older else older.class_ids
