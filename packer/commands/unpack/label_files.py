"""Writes an unpacked snapshot's labels, splits and metadata, so that they can be packed again."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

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
    content, files = snapshot.content, _NewFiles(target)
    command = ["packer", "build", target, "--format", content.format]
    for name in ("field", "kind"):
        for value in snapshot.options.get(name, ()):
            command += [flag(name), value]
    if labels.label_type_of(content) == "boxes":
        command += _write_boxes(store, snapshot, files)
    elif not _paths_tell_all(store, content):
        command += _write_table(store, content, files)
        if has_cls_files:
            command += ["--exclude", "*.cls"]
    return files.names, shlex.join(command)


class _NewFiles:
    """Writes files into a folder, under names that no unpacked file has. Each returns its path."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.names: list[str] = []

    def write_json(self, stem: str, value: Any, indent: int | None = None) -> str:
        with self._create(stem, ".json") as file:
            json.dump(value, file, indent=indent)
            return file.name

    def write_table(self, stem: str, rows: Iterable[dict[str, Any]]) -> str:
        with self._create(stem, ".jsonl") as file:
            write_json_lines(rows, file)
            return file.name

    def _create(self, stem: str, extension: str) -> TextIO:
        name, number = stem + extension, 0
        while os.path.lexists(os.path.join(self._folder, name)):
            number += 1
            name = f"{stem}-{number}{extension}"
        self.names.append(name)
        return open(os.path.join(self._folder, name), "x", encoding="utf-8")


def _write_table(store: Store, content: Content, files: _NewFiles) -> list[str]:
    """Write a label table and any class list. Return the flags with which a build reads them."""
    has_splits, label_type = bool(content.splits[0].name), labels.label_type_of(content)
    table = files.write_table("labels", _rows(store, content))
    flags = ["--labels", table, "--file-column", "path"]
    flags += ["--split-column", _split_column(content) if has_splits else "none"]
    if label_type is None:
        return [*flags, "--no-labels"]
    flags += ["--label-column", "label", "--label-type", label_type]
    if content.classes:
        flags += ["--classes", files.write_json("classes", content.classes, indent=0)]
    return flags


def _write_boxes(store: Store, snapshot: Snapshot, files: _NewFiles) -> list[str]:
    """Like `_write_table`, with a COCO file for each split, and a table only for metadata."""
    content, flags = snapshot.content, []
    for split in content.splits:
        path = files.write_json(f"boxes-{split.name}".rstrip("-"), as_coco(store, content, split))
        flags += ["--boxes", f"{split.name}={path}" if split.name else path]
    if not content.splits[0].name:
        flags += ["--split-column", "none"]
    if frame := snapshot.options.get("boxes_on"):
        flags += ["--boxes-on", str(frame)]
    flags += ["--classes", files.write_json("classes", content.classes, indent=0)]
    if content.metadata:
        columns = ("path", *content.metadata)
        rows = ({name: row.get(name) for name in columns} for row in _rows(store, content))
        flags += ["--labels", files.write_table("metadata", rows), "--file-column", "path"]
        flags += ["--label-column", "none"]
    return flags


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
    """Return the name of the table's split column: `key`, a reserved name, if `split` is taken."""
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
