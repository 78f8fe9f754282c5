"""Takes each sample's label from its path, as `--label-pattern` does where no table has labels."""

from __future__ import annotations

from packer.base.errors import PackerError, UsageError
from packer.base.guesses import Guesses
from packer.base.text import count, decode_path, first_few, printable
from packer.base.text.texts import Texts
from packer.layout.samples import SampleLayout, has_label_field
from packer.layout.tables.labels import parse_column
from packer.layout.tables.labels.patterns import capture_labels


def label_by_paths(
    layout: SampleLayout, paths: Texts, pattern: str, label_type: str | None, guesses: Guesses
) -> SampleLayout:
    """Return the layout with the labels that the pattern captures.

    A sample that it does not match is left out, unless it matches nothing in that sample's split.
    """
    if has_label_field(layout.fields):
        raise UsageError("A --field named label and --label-pattern clash. Rename the field.")
    sample_paths = layout.first_paths(paths)
    column = capture_labels(map(decode_path, sample_paths), pattern, label_type)
    if not any(column):
        raise PackerError(
            f"--label-pattern {pattern!r} finds no label in any path, such as "
            f"{printable(min(sample_paths))}. Fix the pattern."
        )
    parsed = parse_column(column, label_type, lambda i: printable(sample_paths[i]), guesses)
    layout = layout.with_labels(parsed.type, parsed.classes, parsed.values, origin="paths")
    layout = layout.with_labelled_splits(layout.has_label()).with_warnings(*parsed.warnings)

    unlabelled = layout.lacks_needed_label()
    if unlabelled.any():
        layout = layout.with_warnings(
            f"--label-pattern finds no label for {count(int(unlabelled.sum()), 'file')}, which "
            f"will be skipped: {first_few(sorted(layout.first_paths(paths, unlabelled)))}."
        )
    return layout.without(unlabelled, paths, "--label-pattern finds no label in its path")
