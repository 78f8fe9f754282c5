"""Checks whether the samples that a build found are plausible, whatever layout gave them.

Each check yields warnings that name the flag which would settle the doubt. `classes` has those
about labels, and `splits` those about splits. A clean source gets none.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from packer.base.problems import Outcome
from packer.base.text import count, printable
from packer.layout.listing import Listing
from packer.layout.plausibility import classes, splits
from packer.layout.samples import NO_FILE, SampleLayout
from packer.options import Options
from packer.pack import labels
from packer.pack.snapshot import Snapshot

# As COCO, Roboflow and Ultralytics name them.
_ANNOTATION_FILE = re.compile(r"(^|/)(instances_[^/]*\.json|[^/]*coco\.json|data(set)?\.ya?ml)\Z")


def check_plausibility(
    layout: SampleLayout,
    by_folders: SampleLayout,
    listing: Listing,
    options: Options,
    head: Snapshot | None,
) -> SampleLayout:
    """Return the layout with a warning for each doubt. `by_folders` is how it was before tables."""
    layout = layout.with_warnings(
        *_most_files_skipped(layout),
        *_unused_annotations(layout),
        *classes.nearly_all_unique(layout, by_folders, options),
        *classes.boxes_of_resized_images(layout, listing.paths, options),
        *splits.unlabelled_beside_labelled(layout, head),
        *splits.unused_split_columns(layout, options),
    )
    # The rest may be as the user wants them, so a nightly rebuild does not repeat them.
    if head is None or head.options != options.recorded():
        layout = layout.with_warnings(
            *classes.overruled_folders(layout, by_folders, listing.paths, options),
            *splits.related_files(layout, listing.paths, options),
        )
    assigns_new_ids = not labels.reserved_classes(head, layout.label_type) and not options.classes
    if assigns_new_ids and layout.label_origin == "folders":
        if not options.labels and not options.field:
            layout = layout.with_warnings(*classes.shifted_ids(layout, listing))
        layout = layout.with_warnings(*layout.folder_doubts)
    return layout


def _unused_annotations(layout: SampleLayout) -> Iterator[str]:
    skipped = (each.path for each in layout.problems if each.outcome is Outcome.NOT_A_SAMPLE)
    found = sorted(filter(_ANNOTATION_FILE.search, skipped))
    if found and layout.label_type != "boxes":
        yield (
            f"{printable(found[0])} may hold boxes, and is skipped. To pack them, give it with "
            "--boxes. If they are not wanted, --exclude ends this warning."
        )


def _most_files_skipped(layout: SampleLayout) -> Iterator[str]:
    if len(layout.problems) < len(layout):
        return
    skipped = layout.problems.with_outcome(Outcome.NOT_A_SAMPLE)
    packed = int((layout.files != NO_FILE).sum())
    if len(skipped) >= max(packed, 5):  # a README and a few lists are no cause for doubt
        example = skipped[len(skipped) // 2]
        yield (
            f"{count(len(skipped), 'file')} of {len(skipped) + packed:,} will be skipped, such as "
            f"{printable(example.path)} ({example.reason}). If they belong to the samples, pick "
            "them with --field or --include. If not, --exclude ends this warning."
        )
