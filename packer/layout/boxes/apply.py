"""The stage of `arrange` that gives samples the boxes, classes and splits of their annotations."""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from packer import media
from packer.base.errors import PackerError, UsageError
from packer.base.guesses import Answer, Guesses, Question
from packer.base.problems import Outcome, Problem, problems_for
from packer.base.text import count, decode_path, first_few, printable
from packer.base.text.texts import Texts
from packer.layout.boxes.annotations import AnnotatedImage, AnnotatedObject, AnnotationFault, Faults
from packer.layout.boxes.files import is_image, stem
from packer.layout.boxes.matching import (
    SampleFinder,
    agrees_with_folders,
    split_of_folders,
)
from packer.layout.boxes.opening import AllAnnotations
from packer.layout.folders.placing import SPLIT_FOLDERS
from packer.layout.samples import NO_SPLIT, SampleLayout
from packer.layout.splits import ordered
from packer.options import Options
from packer.pack import boxes, labels
from packer.pack.snapshot import Field

SPLITS = Question("splits", "splits of boxes", "--boxes SPLIT=PATH or --split-column none")

# How far a box may reach over the edge unremarked, as rounding makes it: in pixels, or fractions.
_SLACK, _RELATIVE_SLACK = 1.0, 0.002

Matches = dict[int, AnnotatedImage]  # by sample


def image_samples(paths: Texts, usable: np.ndarray) -> SampleLayout:
    """Return a sample for each image among the files at the positions `usable`."""
    are_images = np.array([is_image(decode_path(path)) for path in paths.take(usable)], bool)
    files = usable[are_images]
    layout = SampleLayout(
        fields=(Field(media.IMAGE.name, media.IMAGE.name),),
        classes=(),
        splits={"": False},
        files=files[:, None],
        split=np.zeros(len(files), np.int32),
        class_ids=np.full(len(files), labels.NO_LABEL, np.uint64),
    )
    reason = "neither an image nor a file of --boxes"
    others = paths.take(usable[~are_images])
    return layout.with_problems(problems_for(others, Outcome.NOT_A_SAMPLE, reason))


def apply_boxes(
    layout: SampleLayout,
    paths: Texts,
    annotations: AllAnnotations,
    reserved: Sequence[str],
    options: Options,
    guesses: Guesses,
) -> SampleLayout:
    """Return only the annotated samples, with the pack's class ids. `reserved` keep theirs."""
    if media.kind_named(kind := layout.fields[0].kind) is not media.IMAGE:
        raise UsageError(
            f"--boxes needs images, but the samples are {kind} files. With --field, name the "
            "images first, as in --field image=images --field mask=masks."
        )
    sample_paths = list(map(decode_path, layout.first_paths(paths)))
    matches = _match(annotations, sample_paths, layout.problems.paths(Outcome.EXCLUDED))
    layout = _set_splits(layout, sample_paths, matches, annotations, options, guesses)
    if any(part.absent_means_empty for part in annotations.parts):
        layout = _add_images_without_label_file(layout, sample_paths, matches)

    classes, layout = _classes(annotations, reserved, layout)
    allowed = annotations.given_names or classes[1:]
    class_ids = {name: i for i, name in enumerate(classes) if i}
    class_ids = {name: class_ids[name] for name in allowed}
    targets: list[boxes.Label | None] = [None] * len(layout)
    unwanted = np.ones(len(layout), bool)
    for sample, image in matches.items():
        unwanted[sample] = False
        if image.objects is not None and not image.error:
            targets[sample] = _label(image, class_ids, options.boxes_on, annotations.faults)
    _give_empty_labels_all_entries([label for label in targets if label])

    layout = layout.with_labels("boxes", classes, targets, "boxes")
    layout = layout.with_labelled_splits(layout.has_label())
    layout = layout.with_problems(annotations.faults.problems())
    layout = layout.with_warnings(*annotations.faults.warnings())
    return _leave_out(layout, paths, unwanted, matches)


def _match(annotations: AllAnnotations, paths: Sequence[str], excluded: Sequence[str]) -> Matches:
    """Find each sample's annotation, and note those without a sample as faults.

    An annotation of one of the `excluded` files is dropped without a fault.
    """
    finder, faults = SampleFinder(paths), annotations.faults
    excluded_stems = set(map(stem, excluded))
    claims: dict[int, list[tuple[Any, AnnotatedImage]]] = defaultdict(list)
    for part in annotations.parts:
        unmatched = []
        for image, match in zip(part.images, finder.find_all(part.images)):
            if match is not None:
                in_other_folder = not agrees_with_folders(image.split, paths[match.sample])
                claims[match.sample].append(((match.distance, in_other_folder), image))
            elif stem(image.names[0]) not in excluded_stems:
                unmatched.append(image)
        if len(unmatched) == len(part.images):
            wanted = first_few([image.names[0].rstrip(".") for image in unmatched]) or "none"
            raise PackerError(
                f"{printable(part.name)} is about no image of the source. It names {wanted}, and "
                f"the source has {first_few(paths)}. Build from the folder that holds its images."
            )
        for image in unmatched:
            what = f"{image.names[0].rstrip('.')} ({count(len(image.objects or ()), 'object')})"
            faults.add(AnnotationFault.NO_IMAGE, image.file, what)

    matches = {}
    for sample, rivals in claims.items():
        kept, *others = (image for _, image in sorted(rivals, key=itemgetter(0)))
        matches[sample], where = kept, f" in {kept.split}" if kept.split else ""
        for image in others:
            what = f"{paths[sample]} follows {kept.file}{where}"
            faults.add(AnnotationFault.REPEATED, image.file, what)
    return matches


def _set_splits(
    layout: SampleLayout,
    paths: Sequence[str],
    matches: Matches,
    annotations: AllAnnotations,
    options: Options,
    guesses: Guesses,
) -> SampleLayout:
    """Take the splits from a table, else from the annotations, else from the images' folders."""
    names = [""] * len(layout)
    if options.split_column == "none":
        pass
    elif options.labels and any(layout.splits):
        return layout
    elif any(image.split for image in matches.values()):
        guesses.withdraw(SPLIT_FOLDERS)
        for sample, image in matches.items():
            names[sample] = image.split
        for part in annotations.parts:
            if part.split_evidence:
                splits = first_few(ordered({image.split for image in part.images} - {""}))
                answer = Answer(splits, f"its images are for {splits}", part.split_evidence)
                guesses.note(SPLITS, part.name, answer)
    elif any(layout.splits):
        return layout
    elif all(split_of_folders(paths[sample]) for sample in matches):
        names = list(map(split_of_folders, paths))
        splits = first_few(ordered({names[sample] for sample in matches}))
        answer = Answer(splits, f"the splits are {splits}", "the images' folders are named so")
        guesses.note(SPLITS, "", answer)
    # Beside named splits, a sample without one is outside them all.
    ids = {name: i for i, name in enumerate(ordered(set(names) - {""}) or [""])}
    split = np.array([ids.get(name, NO_SPLIT) for name in names], np.int32)
    return replace(layout, splits=dict.fromkeys(ids, False), split=split)


def _add_images_without_label_file(
    layout: SampleLayout, paths: Sequence[str], matches: Matches
) -> SampleLayout:
    """Add to `matches` the images that lie among YOLO's but have no label file, as YOLO does.

    A split without any label file stays without labels.
    """
    split, absent = layout.split.copy(), []
    labelled = [
        s for s, image in matches.items() if image.is_relative and image.objects is not None
    ]
    labelled_splits = set(split[labelled].tolist())
    neighbours = {posixpath.dirname(paths[s]): s for s in labelled if not matches[s].is_exact}
    for sample, path in enumerate(paths):
        if sample not in matches and (folder := posixpath.dirname(path)) in neighbours:
            split[sample] = split[neighbours[folder]]
            matches[sample] = AnnotatedImage.without_file(path)
        image = matches.get(sample)
        is_absent = image and image.is_relative and image.objects is None
        if image and is_absent and split[sample] in labelled_splits:
            image.objects = []
            absent.append(path)
    layout = replace(layout, split=split)
    if not absent:
        return layout
    return layout.with_warnings(
        f"{count(len(absent), 'image')} without a YOLO label file will have no objects, such as "
        f"{first_few(sorted(absent))}. If they are only not labelled yet, leave them out with "
        "--exclude. An empty label file ends this warning."
    )


def _classes(
    annotations: AllAnnotations, reserved: Sequence[str], layout: SampleLayout
) -> tuple[tuple[str, ...], SampleLayout]:
    """Return the pack's classes, and the layout with the id that was published for each."""
    published: dict[str, int | None] = {}
    for part in annotations.parts:
        differing = []
        for name, category_id in part.categories.items():
            if published.get(name) is None:
                published[name] = category_id
            elif category_id not in (None, published[name]):
                differing.append(name)
        if differing:
            layout = layout.with_warnings(
                f"{printable(part.name)} has other category ids than an earlier file for "
                f"{first_few(differing)}. Classes are matched by name. Each object keeps its own "
                "category_id, and dataset.category_ids has the earlier file's."
            )
    if annotations.given_names:
        if repeated := [name for name, n in Counter(annotations.given_names).items() if n > 1]:
            raise PackerError(f"--classes lists {first_few(repeated)} twice. Keep one of each.")
        classes = boxes.with_background(annotations.given_names)
    else:
        classes = labels.append_classes(reserved, boxes.with_background(published))
    return classes, replace(layout, category_ids=published)


def _label(
    image: AnnotatedImage, class_ids: Mapping[str, int], frame: str | None, faults: Faults
) -> boxes.Label:
    """Return an image's label as the pack stores it, without the objects that no model can use."""
    kept = list(_usable_objects(image, class_ids, faults))
    label: boxes.Label = {
        "image_id": image.image_id,
        "boxes": [each.box for each in kept],
        "labels": [class_ids[str(each.name)] for each in kept],
    }
    for name in boxes.PER_OBJECT:
        if name not in label:
            values = [getattr(each, name) for each in kept]
            if values.count(None) < len(values):
                label[name] = values
    optional = {"size": image.size, "relative": image.is_relative, "frame": frame}
    return label | {name: value for name, value in optional.items() if value}


def _give_empty_labels_all_entries(all_labels: Sequence[boxes.Label]) -> None:
    """Give images without objects empty keypoints and polygons, if other images have some."""
    for name in ("keypoints", "segmentation"):
        if any(name in label for label in all_labels):
            for label in all_labels:
                if not label["boxes"]:
                    label[name] = []


def _usable_objects(
    image: AnnotatedImage, class_ids: Mapping[str, int], faults: Faults
) -> Iterator[AnnotatedObject]:
    height, width = (1, 1) if image.is_relative else image.size or (np.inf, np.inf)
    slack = _RELATIVE_SLACK if image.is_relative else _SLACK
    for each in image.objects or ():
        left, top, right, bottom = each.box
        if each.name not in class_ids:
            fault = AnnotationFault.UNKNOWN_CLASS
        elif right <= left or bottom <= top:
            fault = AnnotationFault.NO_AREA
        elif right <= 0 or bottom <= 0 or left >= width or top >= height:
            fault = AnnotationFault.OUTSIDE
        elif max(-left, -top, right - width, bottom - height) > slack:
            fault = AnnotationFault.PARTLY_OUTSIDE
        else:
            yield each
            continue
        name = each.name or ("no name" if each.category_id is None else f"class {each.category_id}")
        corners = ", ".join(f"{side:g}" for side in each.box)
        on_image = posixpath.basename(image.names[0].rstrip("."))
        faults.add(fault, image.file, f"{each.place} ({name} at {corners} in {on_image})")
        if fault is AnnotationFault.PARTLY_OUTSIDE:
            yield each


def _leave_out(
    layout: SampleLayout, paths: Texts, unannotated: np.ndarray, matches: Matches
) -> SampleLayout:
    """Drop the images whose annotations are absent or cannot be parsed, or that have no split."""
    broken, problems = np.zeros(len(layout), bool), []
    for sample, image in matches.items():
        if image.error:
            broken[sample] = True
            problems.append(Problem(image.file, Outcome.BAD, image.error))
    its_files = (paths[i] for i in layout.files_of(broken))
    problems += problems_for(its_files, Outcome.BAD, "its annotations cannot be parsed")
    layout = layout.select(~broken).with_problems(problems)
    layout = layout.without(unannotated[~broken], paths, "the annotations do not mention it")
    layout = layout.without(layout.split == NO_SPLIT, paths, "the annotations give it no split")
    return layout.without(layout.lacks_needed_label(), paths, "it has no annotation file")
