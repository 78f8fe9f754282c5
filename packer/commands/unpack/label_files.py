"""Writes an unpacked snapshot's labels, splits and metadata, so that they can be packed again."""

from __future__ import annotations

import itertools
import json
import os
import shlex
from collections.abc import Iterator
from typing import Any

from packer.base.text import decode_path
from packer.commands.info.table import write_json_lines
from packer.commands.unpack.coco import as_coco
from packer.layout.splits import is_split
from packer.options import flag
from packer.pack import labels
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content, Snapshot
from packer.storage import Store


def write_labels(
    store: Store, snapshot: Snapshot, target: str, has_cls_files: bool
) -> tuple[list[str], str]:
    """Write a table and a class list into `target`, unless the files' paths tell all.

    Return the names of those files, and the command that packs `target` again.
    """
    content = snapshot.content
    command = ["packer", "build", target, "--format", content.format]
    for name in ("field", "kind"):
        command += [
            word for value in snapshot.options.get(name, ()) for word in (flag(name), value)
        ]
    if labels.label_type_of(content) == "boxes":
        return _write_boxes(store, snapshot, target, command)
    if _paths_tell_all(store, content):
        return [], shlex.join(command)

    written = [_free_name(target, "labels", ".jsonl")]
    with open(os.path.join(target, written[0]), "x", encoding="utf-8") as file:
        write_json_lines(_rows(store, content), file)
    has_splits = bool(content.splits[0].name)
    command += ["--labels", os.path.join(target, written[0]), "--file-column", "path"]
    command += ["--split-column", _split_column(content) if has_splits else "none"]
    if label_type := labels.label_type_of(content):
        command += ["--label-column", "label", "--label-type", label_type]
    else:
        command.append("--no-labels")
    if label_type and content.classes:
        written.append(_free_name(target, "classes", ".json"))
        with open(os.path.join(target, written[1]), "x", encoding="utf-8") as file:
            json.dump(content.classes, file, indent=0)
        command += ["--classes", os.path.join(target, written[1])]
    if has_cls_files:
        command += ["--exclude", "*.cls"]
    return written, shlex.join(command)


def _write_boxes(
    store: Store, snapshot: Snapshot, target: str, command: list[str]
) -> tuple[list[str], str]:
    """Write a COCO file for each split, and a table for any metadata."""
    content, written = snapshot.content, []
    for split in content.splits:
        written.append(_free_name(target, f"boxes-{split.name}".rstrip("-"), ".json"))
        path = os.path.join(target, written[-1])
        with open(path, "x", encoding="utf-8") as file:
            json.dump(as_coco(store, content, split), file)
        command += ["--boxes", f"{split.name}={path}" if split.name else path]
    if not content.splits[0].name:
        command += ["--split-column", "none"]
    if frame := snapshot.options.get("boxes_on"):
        command += ["--boxes-on", str(frame)]
    written.append(_free_name(target, "classes", ".json"))
    with open(os.path.join(target, written[-1]), "x", encoding="utf-8") as file:
        json.dump(content.classes, file, indent=0)
    command += ["--classes", os.path.join(target, written[-1])]
    if content.metadata:
        written.append(_free_name(target, "metadata", ".jsonl"))
        columns = ("path", *content.metadata)
        with open(os.path.join(target, written[-1]), "x", encoding="utf-8") as file:
            write_json_lines(
                ({c: row.get(c) for c in columns} for row in _rows(store, content)), file
            )
        command += ["--labels", os.path.join(target, written[-1]), "--file-column", "path"]
        command += ["--label-column", "none"]
    return written, shlex.join(command)


def _rows(store: Store, content: Content) -> Iterator[dict[str, Any]]:
    for split in content.splits:
        reader = ShardReader(store, split.shards, len(content.fields))
        for rows in reader.scan():
            if content.label_type == "index":
                values = labels.read_labels(reader, rows, content.label_type)
            else:
                values = labels.read_named_labels(reader, rows, content)
            for path, label, metadata in zip(reader.paths(rows), values, reader.metadata(rows)):
                row = {**metadata, "path": decode_path(path), "label": label}
                if label is None:
                    del row["label"]
                yield row | {_split_column(content): split.name} if split.name else row


def _split_column(content: Content) -> str:
    """No metadata can be named `key`, so that name is free if `split` is not."""
    return "key" if "split" in content.metadata else "split"


def _paths_tell_all(store: Store, content: Content) -> bool:
    """Return whether the samples' folders would give them their splits and classes."""
    label_type = labels.label_type_of(content)
    have_usual_names = all(not split.name or is_split(split.name) for split in content.splits)
    if content.metadata or label_type not in (None, "class") or not have_usual_names:
        return False
    classes = set[str]()
    for row in _rows(store, content):
        expected = [row[name] for name in ("split", "label") if name in row]
        folders = row["path"].split("/")[:-1]
        if (folders[: len(expected)] if "label" in row else folders) != expected:
            return False
        if "label" in row:
            classes.add(row["label"])
    return sorted(classes) == list(content.classes)


def _free_name(folder: str, stem: str, extension: str) -> str:
    """Return a name that no unpacked file has."""
    names = (f"{stem}{f'-{n}' if n else ''}{extension}" for n in itertools.count())
    return next(name for name in names if not os.path.lexists(os.path.join(folder, name)))
