"""Parses a folder of Pascal VOC's XML files, and the lists of splits in `ImageSets/Main`."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from packer.base.text import first_few
from packer.layout.boxes.annotations import (
    AnnotatedImage,
    AnnotatedObject,
    AnnotationFault,
    Annotations,
    Faults,
    id_from_stem,
    parse_number,
)
from packer.layout.boxes.files import (
    AnnotationFiles,
    extension,
    stem,
    with_folder_renamed,
    without_extension,
)
from packer.layout.splits import is_split, ordered

_FLAGS = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}


class _TreeWithoutDoctype(ElementTree.TreeBuilder):
    """Refuses a DOCTYPE, which is the only way to declare entities or to name other files."""

    def doctype(self, name: str, public_id: str, system_id: str) -> None:
        raise ValueError("it has a DOCTYPE, which could expand without limit; remove that")


def read_voc(
    folder: str, paths: Sequence[str], files: AnnotationFiles, faults: Faults
) -> Annotations:
    """Parse the XML files `paths` below `folder`, and the lists of splits beside them."""
    images = [_read_image(path, data, files) for path, data in files.read_each(paths)]
    by_root: dict[str, list[AnnotatedImage]] = {}  # as in VOC2007 and VOC2012 side by side
    for image in images:
        before, found, _ = f"/{image.file}".rpartition("/Annotations/")
        by_root.setdefault(before[1:] if found else files.join(folder, ".."), []).append(image)
    lists = []
    for root, its_images in by_root.items():
        its_lists = _split_lists(root, files)
        images += _place_in_splits(root, its_images, its_lists, files, faults)
        lists += its_lists
    names = {str(each.name) for image in images for each in image.objects or () if each.name}
    return Annotations(
        folder,
        "it holds Pascal VOC files, each for the image of the same name",
        "they are XML",
        images,
        dict.fromkeys(sorted(names)),
        f"{first_few(lists)} list the images" if lists else "",
    )


def _read_image(path: str, data: bytes, files: AnnotationFiles) -> AnnotatedImage:
    name = without_extension(with_folder_renamed(path, "Annotations", "JPEGImages")) + "."
    image = AnnotatedImage(path, (name,), id_from_stem(stem(path)), [])
    try:
        parser = ElementTree.XMLParser(target=_TreeWithoutDoctype())
        root = ElementTree.fromstring(files.decode(data) if files.encoding else data, parser)
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag:.40}>, and not with <annotation>")
        if file_name := _text(root, "filename"):
            image.names += (file_name.replace("\\", "/"),)
        height, width = (parse_number(_text(root, f"size/{s}") or "0") for s in ("height", "width"))
        image.size = (round(height), round(width)) if min(height, width) >= 1 else None
        image.objects = [_object(each, n) for n, each in enumerate(root.findall("object"), 1)]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        image.error = f"not a Pascal VOC file ({error})"
    return image


def _object(element: Element, number: int) -> AnnotatedObject:
    place, difficult = f"object {number}", _text(element, "difficult").lower()
    try:
        sides = [_text(element, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
        if not all(sides):
            raise ValueError("it needs a bndbox with xmin, ymin, xmax and ymax")
        if difficult not in _FLAGS:
            raise ValueError(f"difficult must be 0 or 1, not {difficult!r:.40}")
        left, top, right, bottom = map(parse_number, sides)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    name = _text(element, "name") or None
    return AnnotatedObject(place, name, (left, top, right, bottom), difficult=_FLAGS[difficult])


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _split_lists(root: str, files: AnnotationFiles) -> list[str]:
    """Return the lists of splits. `trainval.txt` only repeats `train.txt` and `val.txt`."""
    folder = files.join(root, "ImageSets/Main")
    paths = [path for path in files.directly_in(folder) if extension(path) == "txt"]
    for path in paths:  # the others are for classification, one for each class
        files.mark_used(path)
    by_split = {stem(path): path for path in paths if is_split(stem(path))}
    if "train" in by_split and "val" in by_split:
        by_split.pop("trainval", None)
    # An image stays in the first split that lists it, so trainval goes last.
    splits = sorted(ordered(by_split), key=lambda split: split == "trainval")
    return [by_split[split] for split in splits]


def _place_in_splits(
    root: str,
    images: list[AnnotatedImage],
    lists: list[str],
    files: AnnotationFiles,
    faults: Faults,
) -> list[AnnotatedImage]:
    """Give each image the split of its list. Return the listed images that have no XML file."""
    by_stem = {stem(image.file): image for image in images}
    unannotated = []
    for path in lists:
        split = stem(path)
        for line in files.lines(path):
            name = posixpath.basename(line)
            image = by_stem.get(name) or by_stem.get(without_extension(name))
            if image is None:
                names = (posixpath.join(root, "JPEGImages", name + "."),)
                image = by_stem[name] = AnnotatedImage(path, names, id_from_stem(name), None)
                unannotated.append(image)
            if not image.split:
                image.split = split
            elif split not in (image.split, "trainval"):
                faults.add(AnnotationFault.REPEATED, path, f"{name}, which stays in {image.split}")
    return unannotated
