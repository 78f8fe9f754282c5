"""Gives classes their ids: those of `--classes`, else those that the pack has, else new ones.

A layout arrives with the source's own numbering of its classes, and leaves with the pack's.
`packer.pack.labels` has the rules for which id a class keeps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from packer.base.errors import PackerError
from packer.base.text import count, first_few
from packer.layout.classes.lists import ClassList, list_name, parse_names
from packer.layout.listing import compose_accents
from packer.layout.samples import SampleLayout
from packer.layout.tables.documents import Document
from packer.options import Options
from packer.pack import labels
from packer.pack.boxes import with_background

_EXAMPLES = 5  # classes that a message lists


def assign_class_ids(
    layout: SampleLayout,
    reserved: tuple[str, ...],
    class_list: ClassList | None,
    options: Options,
) -> SampleLayout:
    """Return the layout with the classes and the class ids that the pack will have.

    `reserved` are the classes that the pack has already.
    """
    if layout.label_type == "float" and class_list is not None:
        raise PackerError("--classes needs classes, but the labels are numbers. Leave it out.")
    if layout.label_type == "float" or not any(layout.splits.values()):  # no sample has a class
        classes = reserved if class_list is None else parse_names(class_list, used=())
        return replace(layout, classes=classes)
    if class_list is not None:
        return _follow_list(layout, class_list, options)
    if _labels_are_numbers(layout):
        return replace(layout, classes=labels.classes_for_fixed_ids(reserved, layout.classes))
    return _append_to_reserved(layout, reserved)


def names_for_ids(class_list: ClassList, largest_id: int) -> tuple[str, ...]:
    """Return the names in a class list, for labels that are positions in it."""
    names = parse_names(class_list, used={str(largest_id)})
    _require_name_for(largest_id, names, class_list)
    return names


def _append_to_reserved(layout: SampleLayout, reserved: tuple[str, ...]) -> SampleLayout:
    """Keep the ids of the pack's classes, and give the next free ids to new classes."""
    used = [layout.classes[i] for i in _used_ids(layout)]
    if len(set(reserved)) > 1 and used and set(reserved).isdisjoint(used):
        layout = layout.with_warnings(
            f"No sample has any of the pack's classes ({first_few(reserved, _EXAMPLES)}) now, and "
            f"the new ones ({first_few(used, _EXAMPLES)}) get ids after those. If a table has a "
            "new column, pin the labels with --label-column. To number from 0 again, build a new "
            "pack."
        )
    keep_unused = layout.keeps_unused_classes or layout.label_origin == "source"
    classes = labels.append_classes(reserved, layout.classes if keep_unused else used)
    id_of_name = {name: i for i, name in enumerate(classes)}
    return _renumber(layout, classes, [id_of_name.get(name) for name in layout.classes])


def _follow_list(layout: SampleLayout, class_list: ClassList, options: Options) -> SampleLayout:
    """Take the ids from `--classes`: by looking each class up, or as positions in the list."""
    used_ids = _used_ids(layout)
    used = {compose_accents(layout.classes[i]) for i in used_ids}
    ids_start_at_one = _labels_are_numbers(layout) and 0 not in used_ids
    listed = parse_names(class_list, used, may_start_at_one=ids_start_at_one)
    if layout.label_type == "boxes":
        listed = with_background(listed)
    new_ids = _look_up(layout.classes, listed)
    missing = [layout.classes[i] for i in used_ids if new_ids[i] is None]

    if _labels_are_positions(layout, listed, missing, options):
        _require_name_for(max(used_ids, default=-1), listed, class_list)
        return replace(layout, classes=listed)
    if missing:
        raise _lacks_classes(layout, class_list, listed, missing)
    if isinstance(class_list, Document):  # where a title or a remark may have passed for a class
        layout = _warn_of_unused_names(layout, class_list, listed, {new_ids[i] for i in used_ids})
    return _renumber(layout, listed, new_ids)


def _labels_are_numbers(layout: SampleLayout) -> bool:
    """Return whether the source gave ids, and not names, as its labels."""
    if layout.label_type == "multi":
        return bool(layout.classes) and labels.are_numbered(layout.classes)
    return layout.label_type == "index"


def _labels_are_positions(
    layout: SampleLayout, listed: Sequence[str], missing: Sequence[str], options: Options
) -> bool:
    """Guess whether the labels are positions in the class list, and not names to look up in it."""
    if not _labels_are_numbers(layout):
        return False
    if options.label_type == "index":
        return True
    # With a list of numbers, one new label must not turn all the others from names into ids.
    lists_only_numbers = all(map(str.isdigit, listed))
    return bool(missing) and not lists_only_numbers


def _used_ids(layout: SampleLayout) -> list[int]:
    """Return, in ascending order, the ids of the classes that some sample has."""
    if layout.targets is not None:
        return sorted({i for target in layout.targets for i in labels.class_ids_in(target)})
    class_ids = layout.class_ids[layout.class_ids != labels.NO_LABEL]
    used: list[int] = np.flatnonzero(np.bincount(class_ids.astype(np.int64))).tolist()
    return used


def _look_up(names: Sequence[str], listed: Sequence[str]) -> list[int | None]:
    """Return each name's position in a list, or None. Accents may be encoded differently there."""
    positions = {compose_accents(name): i for i, name in enumerate(listed)}
    positions |= {name: i for i, name in enumerate(listed)}  # the exact spelling wins
    return [positions.get(name, positions.get(compose_accents(name))) for name in names]


def _renumber(
    layout: SampleLayout, classes: tuple[str, ...], new_ids: Sequence[int | None]
) -> SampleLayout:
    """Replace each class id `i` with `new_ids[i]`, which is None only if no sample has `i`."""
    ids = [labels.NO_LABEL if new_id is None else new_id for new_id in new_ids]
    if layout.targets is not None:
        targets = labels.renumber(layout.targets, layout.label_type, ids)
        return replace(layout, classes=classes, targets=targets)
    class_ids = labels.renumber_class_ids(layout.class_ids, ids)
    return replace(layout, classes=classes, class_ids=class_ids)


def _require_name_for(class_id: int, listed: Sequence[str], class_list: ClassList) -> None:
    if class_id >= len(listed):
        raise PackerError(
            f"{list_name(class_list)} names {count(len(listed), 'class')}, but the label "
            f"{class_id} occurs. Ids count from 0. Add the missing names."
        )


def _lacks_classes(
    layout: SampleLayout, class_list: ClassList, listed: Sequence[str], missing: Sequence[str]
) -> PackerError:
    message = (
        f"{list_name(class_list)} lacks {count(len(missing), 'class')} of the source: "
        f"{first_few(missing, _EXAMPLES)}. It has {first_few(listed, _EXAMPLES)}. Add to its end, "
        "or use --exclude."
    )
    if _labels_are_numbers(layout):
        message += " If the labels are places in that list, give --label-type index."
    elif any(name.split()[:1] == missing[0].split()[:1] for name in listed):
        message += r" To take each cell's first word, give --label-pattern '^(\S+)'."
    return PackerError(message)


def _warn_of_unused_names(
    layout: SampleLayout, document: Document, listed: Sequence[str], used_ids: set[int | None]
) -> SampleLayout:
    first = labels.first_class_id(layout.label_type)
    unused = [name for i, name in enumerate(listed) if i >= first and i not in used_ids]
    if not unused:
        return layout
    return layout.with_warnings(
        f"{document.name} gives ids to {count(len(unused), 'class')} with no samples: "
        f"{first_few(unused, _EXAMPLES)}."
    )
