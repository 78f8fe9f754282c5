"""Applies options to a source that knows its samples itself: a pack, tars or Python objects."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from packer import media
from packer.base.text.texts import Texts
from packer.layout.samples import NO_FILE, SampleLayout
from packer.options import Options
from packer.pack.snapshot import Field


def adapt_own_layout(layout: SampleLayout, paths: Texts, options: Options) -> SampleLayout:
    """Return the layout as `--kind`, `--no-labels` and `--split-column none` change it."""
    if kinds := options.given_kinds():
        fields = [
            _with_given_kind(field, files, paths, kinds)
            for field, files in zip(layout.fields, layout.files.T)
        ]
        layout = replace(layout, fields=tuple(fields))
    if options.no_labels:
        layout = layout.with_labels("class", (), [None] * len(layout))
        layout = replace(layout, splits=dict.fromkeys(layout.splits, False))
    if options.split_column == "none":
        splits = {"": any(layout.splits.values())}
        layout = replace(layout, splits=splits, split=np.zeros(len(layout), np.int32))
    return layout


def _with_given_kind(field: Field, files: np.ndarray, paths: Texts, kinds: dict[str, str]) -> Field:
    """Return the field with the kind that `--kind` gives to its files, if it gives them one."""
    extensions = set(map(media.extension_of, paths.take(files[files != NO_FILE])))
    given = {kinds[extension] for extension in extensions if extension in kinds}
    if len(given) != 1 or field.kind in given:  # a new `Field` would lose what the source knows
        return field
    return Field(field.name, given.pop())
