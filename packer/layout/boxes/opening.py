"""Tells which format each value of `--boxes` has, and parses it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from packer.base.errors import PackerError, UsageError
from packer.base.guesses import Answer, Question
from packer.base.text import count, first_few, printable
from packer.layout.boxes import coco, voc, yolo
from packer.layout.boxes.annotations import Annotations, Faults
from packer.layout.boxes.files import AnnotationFiles, extension
from packer.layout.classes.lists import ClassList, parse_names
from packer.layout.listing import Listing
from packer.layout.tables.documents import DocumentReader
from packer.options import Options, parse_table
from packer.pack.boxes import BACKGROUND
from packer.storage import is_url

FORMAT = Question("layout", "format of boxes")


class AllAnnotations(NamedTuple):
    """All that `--boxes` names, parsed but not yet matched with samples."""

    parts: list[Annotations]
    faults: Faults
    positions: list[int]  # in the listing, of the files that lie in the source
    given_names: tuple[str, ...]  # from `--classes`, without the background


def read_annotations(
    listing: Listing, reader: DocumentReader, options: Options, class_list: ClassList | None
) -> AllAnnotations:
    """Parse all that `--boxes` names, and note the format of each as a guess."""
    files, faults, parts = AnnotationFiles(listing, reader), Faults(), []
    listed = () if class_list is None else parse_names(class_list, used=())
    given_names = tuple(name for name in listed if name != BACKGROUND)
    for spec in options.boxes:
        split, path = ("", spec) if files.is_file(spec) else parse_table(spec)
        for part in _read(files.given(path), files, faults, given_names):
            part.name = part.name or reader.source_name
            objects = sum(len(image.objects or ()) for image in part.images)
            found = f"{count(objects, 'object')} on {count(len(part.images), 'image')}"
            answer = Answer(part.meaning, f"{part.meaning} ({found})", part.evidence)
            reader.guesses.note(FORMAT, part.name, answer)
            if split:
                part.split_evidence = ""
                for image in part.images:
                    image.split = split
            parts.append(part)
    return AllAnnotations(parts, faults, sorted(files.used), given_names)


def _read(
    path: str, files: AnnotationFiles, faults: Faults, given_names: Sequence[str]
) -> list[Annotations]:
    if not is_url(path) and files.is_folder(path):
        return _read_folder(path, files, faults, given_names)
    if extension(path) in ("yaml", "yml"):
        return [yolo.read_yolo_yaml(path, files, faults)]
    if extension(path) in ("xml", "txt", "csv"):
        raise UsageError(
            f"--boxes takes COCO JSON, a YOLO YAML, or a folder of YOLO or VOC files, and not "
            f"{printable(path)}. For YOLO or VOC files, give their folder."
        )
    return [coco.read_coco(path, files, faults)]


def _read_folder(
    folder: str, files: AnnotationFiles, faults: Faults, given_names: Sequence[str]
) -> list[Annotations]:
    paths = files.below(folder)
    xml = [path for path in paths if extension(path) == "xml"]
    labels = [
        path for path in paths if yolo.is_label_file(path, files) and "ImageSets/" not in path
    ]
    yamls = yolo.yaml_files_in(folder, files)
    if xml and 2 * len(labels) > len(xml) > len(labels) / 2:
        raise UsageError(
            f"{printable(folder or '.')} has both VOC files, such as {printable(xml[0])}, and YOLO "
            f"files, such as {printable(labels[0])}. Give --boxes a folder with only one of them."
        )
    if len(xml) > len(labels):
        return [voc.read_voc(folder, xml, files, faults)]
    if labels and len(yamls) == 1:
        return [yolo.read_yolo_yaml(yamls[0], files, faults)]
    if labels:
        return [yolo.read_yolo_folder(folder, labels, files, given_names)]
    json_files = [path for path in paths if extension(path) == "json"]
    advice = f"Name each COCO file itself: {first_few(json_files)}" if json_files else "Check it"
    raise PackerError(f"{printable(folder or '.')} has no YOLO or VOC files. {advice}.")
