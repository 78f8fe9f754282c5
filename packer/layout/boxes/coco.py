"""Parses a COCO JSON file."""

from __future__ import annotations

import posixpath
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from packer.base.errors import PackerError
from packer.base.text import printable
from packer.layout.boxes.annotations import (
    LARGEST_NUMBER,
    AnnotatedImage,
    AnnotatedObject,
    AnnotationFault,
    Annotations,
    Faults,
    distinct_names,
)
from packer.layout.boxes.files import AnnotationFiles
from packer.layout.splits import is_split, split_in_name

_Number = Annotated[float, Meta(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
_CategoryId = Annotated[int, Meta(ge=-(2**62), le=2**62)]


class _Image(Struct, gc=False):
    id: int | str
    file_name: str = ""
    coco_url: str | None = None  # LVIS has only this
    width: _Number | None = None
    height: _Number | None = None


class _Annotation(Struct, gc=False):
    image_id: int | str
    category_id: _CategoryId
    bbox: Annotated[list[_Number], Meta(max_length=4)]
    id: int | str | None = None
    area: Annotated[float, Meta(ge=-1e18, le=1e18)] | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    segmentation: Raw = Raw()  # most of a file, so it is parsed only as each label is stored
    keypoints: list[_Number] | None = None

    def __post_init__(self) -> None:
        if len(self.bbox) not in (0, 4) or len(self.keypoints or ()) % 3:
            raise ValueError("a bbox needs four numbers, and each keypoint three")


class _Category(Struct):
    id: _CategoryId
    name: str | int


class _File(Struct):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    categories: list[_Category] = []


def read_coco(path: str, files: AnnotationFiles, faults: Faults) -> Annotations:
    """Parse one COCO file. An annotation of an image that it does not list goes into `faults`."""
    content = _parse(path, files)
    names = distinct_names({category.id: str(category.name) for category in content.categories})
    if len(names) < len(content.categories):
        raise PackerError(f"{printable(path)} has two categories with one id. Give each its own.")
    split, split_evidence = _split_of(path)

    images: dict[str, AnnotatedImage] = {}  # by id, which tools write as a number or as text
    for image in content.images:
        if str(image.id) in images:
            raise PackerError(
                f"{printable(path)} has two images with the id {image.id!r:.40}, so their "
                "annotations cannot be told apart. Give each image an id of its own."
            )
        name = (image.file_name or image.coco_url or "").replace("\\", "/")
        size = (round(image.height or 0), round(image.width or 0))
        objects: list[AnnotatedObject] | None = None if content.annotations is None else []
        images[str(image.id)] = AnnotatedImage(
            path, (name,), image.id, objects, size if min(size) > 0 else None, split
        )

    for number, annotation in enumerate(content.annotations or (), 1):
        has_id = annotation.id is not None
        place = f"annotation {annotation.id}" if has_id else f"annotation number {number}"
        annotated = images.get(str(annotation.image_id))
        if annotated is None or annotated.objects is None:
            faults.add(
                AnnotationFault.NO_IMAGE, path, f"{place}, for the image id {annotation.image_id}"
            )
        else:
            annotated.objects.append(_object(annotation, place, names))
    return Annotations(
        path,
        "it is COCO JSON, with boxes as left, top, width and height",
        "it lists images",
        list(images.values()),
        {name: category_id for category_id, name in names.items()},
        split_evidence,
    )


def _parse(path: str, files: AnnotationFiles) -> _File:
    try:
        return msgspec.json.decode(files.text(path), type=_File, strict=False)
    except (ValueError, RecursionError) as error:
        raise PackerError(
            f"{printable(path)} is not COCO JSON with boxes: {printable(str(error)):.200}. It "
            "needs the lists images, annotations and categories, as COCO's own files have."
        ) from None


def _object(annotation: _Annotation, place: str, names: dict[int, str]) -> AnnotatedObject:
    left, top, width, height = annotation.bbox or (0.0, 0.0, 0.0, 0.0)
    return AnnotatedObject(
        place,
        names.get(annotation.category_id),
        (left, top, round(left + width, 9), round(top + height, 9)),
        annotation.category_id,
        annotation.id,
        annotation.area,
        None if annotation.iscrowd is None else int(bool(annotation.iscrowd)),
        None if annotation.difficult is None else int(bool(annotation.difficult)),
        annotation.segmentation or None,
        annotation.keypoints,
    )


def _split_of(path: str) -> tuple[str, str]:
    """Return the split that the file or its folder is named for, and the evidence."""
    folder, name = posixpath.split(path)
    if split := split_in_name(name):
        return split, "its name says so"
    if is_split(folder_name := posixpath.basename(folder)):
        return split_in_name(folder_name) or folder_name, "its folder is named so"
    return "", ""
