"""Parses YOLO's labels: a text file for each image, found through a YAML file or in a folder."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import yaml

from packer.base.errors import PackerError
from packer.base.limits import MAX_INDEX
from packer.base.text import first_few, printable
from packer.layout.boxes.annotations import (
    AnnotatedImage,
    AnnotatedObject,
    AnnotationFault,
    Annotations,
    Faults,
    distinct_names,
    id_from_stem,
    parse_number,
)
from packer.layout.boxes.files import (
    AnnotationFiles,
    extension,
    is_image,
    stem,
    with_folder_renamed,
    without_extension,
)
from packer.layout.splits import is_split

MAX_YAML_CHARACTERS = 1_000_000
_MEANING = "boxes as centre, width and height in fractions of the image"
_NOT_LABELS = re.compile(r"(?i)(classes|_?darknet|labels|readme|licen[cs]e)\b.*")
_CLASS_ID = re.compile(r"-?[0-9]{1,9}(\.0*)?")
_ROUNDING = 9  # digits; more would only store the noise of binary fractions


class _Schema(NamedTuple):
    """What the numbers of a line mean."""

    names: dict[int, str] | None  # None if classes go by their numbers
    keypoints: tuple[int, int] | None = None  # how many there are, and the numbers of each


def read_yolo_yaml(path: str, files: AnnotationFiles, faults: Faults) -> Annotations:
    """Parse the label files of the images that a YAML file lists under its splits."""
    settings = _load_yaml(path, files)
    schema = _schema(settings, path)
    images, label_folders, splits = [], set(), [key for key in settings if is_split(key)]
    label_files: dict[str, list[AnnotatedImage]] = {}
    for split in splits:
        entries = settings[split] if isinstance(settings[split], list) else [settings[split]]
        for entry in dict.fromkeys(e for e in entries if isinstance(e, str)):
            for image_path in _listed_images(entry, settings, path, files):
                renamed = with_folder_renamed(files.in_full(image_path), "images", "labels")
                beside = [
                    files.join("", without_extension(p) + ".txt") for p in (renamed, image_path)
                ]
                file = next(filter(files.is_file, beside), None)
                image_id = id_from_stem(stem(image_path))
                image = AnnotatedImage(file or path, (image_path,), image_id, None, None, split)
                image.is_exact = image.is_relative = True
                images.append(image)
                if file:
                    label_files.setdefault(file, []).append(image)
                    label_folders.add(posixpath.dirname(file))
    if not label_files:
        raise PackerError(
            f"{printable(path)} leads to no YOLO label files. Under train or val it must name a "
            "folder of the source, such as images/train, whose labels are in labels/train."
        )
    for file, data in files.read_each(list(label_files)):
        for image in label_files[file]:
            _parse_into(image, data, schema, files)
    for file in (file for folder in sorted(label_folders) for file in files.directly_in(folder)):
        if is_label_file(file, files) and file not in label_files:
            files.mark_used(file)
            faults.add(AnnotationFault.NO_IMAGE, file, "no listed image has its name")
    return Annotations(
        path,
        f"it describes YOLO labels, with {_MEANING}",
        "it is YAML",
        images,
        _categories(schema, images),
        f"it lists {first_few(splits)}",
        absent_means_empty=True,
    )


def read_yolo_folder(
    folder: str, paths: Sequence[str], files: AnnotationFiles, given_names: Sequence[str]
) -> Annotations:
    """Parse the label files `paths` below `folder`. `given_names` are those of `--classes`."""
    schema, origin = _schema_near(folder, files)
    if schema.names is None and given_names:
        schema, origin = _Schema(dict(enumerate(given_names))), "--classes"
    images = []
    for path, data in files.read_each(paths):
        name = without_extension(with_folder_renamed(path, "labels", "images")) + "."
        images.append(AnnotatedImage(path, (name,), id_from_stem(stem(path)), [], is_relative=True))
        _parse_into(images[-1], data, schema, files)
    named_by = f"names from {origin}" if origin else "numbers for names (--classes gives others)"
    return Annotations(
        folder,
        f"it holds YOLO labels, with {_MEANING}, and {named_by}",
        "they are text files",
        images,
        _categories(schema, images),
        absent_means_empty=True,
    )


def is_label_file(path: str, files: AnnotationFiles) -> bool:
    """Return whether a file may hold labels, and not class names or a list of images."""
    if extension(path) != "txt":
        return False
    name = stem(path)
    return not (is_split(name) or _NOT_LABELS.fullmatch(name)) or name in files.image_stems


def yaml_files_in(folder: str, files: AnnotationFiles) -> list[str]:
    return [path for path in files.directly_in(folder) if extension(path) in ("yaml", "yml")]


def _load_yaml(path: str, files: AnnotationFiles) -> dict[str, Any]:
    """Parse YAML with every value as text. So no tag runs code, and a class `no` is not False."""
    text = files.text(path)
    try:
        if len(text) > MAX_YAML_CHARACTERS:
            raise ValueError(f"it is longer than the limit of {MAX_YAML_CHARACTERS:,} characters")
        settings = yaml.load(text, yaml.BaseLoader)
        if not isinstance(settings, dict) or not settings.keys() & {"names", "nc"}:
            raise ValueError("it has no names")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = printable(" ".join(str(error).split()))
        raise PackerError(
            f"{printable(path)} is not a YOLO dataset's YAML: {cause:.200}. Correct it, or give "
            "--boxes the folder of the labels."
        ) from None
    return settings


def _schema(settings: dict[str, Any], path: str) -> _Schema:
    try:
        listed = settings.get("names")
        if listed is None:
            listed = list(map(str, range(min(int(settings["nc"]), MAX_INDEX))))
        pairs = enumerate(listed) if isinstance(listed, list) else listed.items()
        names = {int(number): name for number, name in pairs}
        if not all(isinstance(name, str) for name in names.values()) or max(names) > MAX_INDEX:
            raise ValueError
        keypoints = None
        if "kpt_shape" in settings:
            count, numbers = map(int, settings["kpt_shape"])
            if numbers not in (2, 3):
                raise ValueError
            keypoints = count, numbers
    except (ValueError, TypeError, AttributeError):
        raise PackerError(
            f"{printable(path)} needs its names as a list or by number, such as `0: person`, and "
            "any kpt_shape as in [17, 3]. Correct it."
        ) from None
    return _Schema(distinct_names(names), keypoints)


def _schema_near(folder: str, files: AnnotationFiles) -> tuple[_Schema, str]:
    """Return the names in a class list or a YAML file in the folder or its parent, and its path."""
    for place in (folder, files.join(folder, "..")):
        for path in files.directly_in(place):
            if extension(path) == "names" or posixpath.basename(path).lower() == "classes.txt":
                lines = map(str.strip, files.text(path).strip().splitlines())
                names = {number: name for number, name in enumerate(lines) if name}
                return _Schema(distinct_names(names)), path
        for path in yaml_files_in(place, files):
            if re.search(r"(?m)^names\s*:", files.text(path)):
                return _schema(_load_yaml(path, files), path), path
    return _Schema(None), ""


def _listed_images(
    entry: str, settings: dict[str, Any], yaml_path: str, files: AnnotationFiles
) -> list[str]:
    """Return the images of one entry under `train` or `val`: a folder, or a list of paths."""
    if entry in ("", "null", "~"):
        return []
    home = posixpath.dirname(yaml_path)
    root = settings["path"] if isinstance(settings.get("path"), str) else ""
    place = _find(posixpath.join(root, entry), [home, ""], files)
    if place is None and entry != settings.get("test"):
        raise PackerError(
            f"{printable(yaml_path)} names {printable(entry):.200}, which is neither beside it nor "
            "in the source. Correct that path, or build from the folder that holds it."
        )
    if place is None:  # a test set is often named, but not published
        return []
    if files.is_folder(place):
        return list(filter(is_image, files.below(place)))
    homes = [posixpath.dirname(place), home, ""]
    return [_find(line, homes, files) or f"?/{line}" for line in files.lines(place)]


def _find(path: str, homes: Sequence[str], files: AnnotationFiles) -> str | None:
    """Return the file or folder that the longest ending of a path names below one of `homes`.

    Published paths start on their author's machine. They never lead above `homes`.
    """
    parts = [part for part in posixpath.normpath(path.replace("\\", "/")).split("/") if part]
    parts = [part for part in parts[-32:] if part != ".." and "\0" not in part]
    for start in range(len(parts)):
        for home in homes:
            place = files.join(home, "/".join(parts[start:]))
            if files.is_file(place) or files.is_folder(place):
                return place
    return None


def _parse_into(
    image: AnnotatedImage, data: bytes, schema: _Schema, files: AnnotationFiles
) -> None:
    image.objects, place = [], "its text"
    try:
        for number, line in enumerate(files.decode(data).rstrip("\0\x1a").splitlines(), 1):
            place = f"line {number}"
            if words := line.split():
                image.objects.append(_object(words, place, schema))
    except ValueError as error:
        image.error = f"not YOLO labels ({place}: {error})"


def _object(words: list[str], place: str, schema: _Schema) -> AnnotatedObject:
    """Parse a class and a box, a box and keypoints, or a polygon."""
    if not _CLASS_ID.fullmatch(words[0]):
        raise ValueError(f"it must start with a class's number, and not with {words[0]!r:.40}")
    class_id, numbers = int(float(words[0])), list(map(parse_number, words[1:]))
    if schema.names is not None:
        name = schema.names.get(class_id)
    else:
        name = str(class_id) if 0 <= class_id < MAX_INDEX else None

    count, each = schema.keypoints or (0, 0)
    if not schema.keypoints and len(numbers) >= 6 and len(numbers) % 2 == 0:
        xs, ys = numbers[::2], numbers[1::2]
        box = (min(xs), min(ys), max(xs), max(ys))
        return AnnotatedObject(place, name, box, class_id, segmentation=[numbers])
    if len(numbers) != 4 + count * each:
        raise ValueError(
            f"it has {len(numbers)} numbers after the class, and needs {4 + count * each}"
            + ("" if schema.keypoints else ", or a polygon; keypoints need a YAML with kpt_shape")
        )
    x, y, width, height, *points = numbers
    if min(x, y, width, height) > 1.5:
        raise ValueError("its numbers look like pixels, and must be fractions of the image's size")
    left, top, right, bottom = (
        round(side, _ROUNDING)
        for side in (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    )
    if each == 2:  # without flags, a point is labelled unless it lies at the origin
        points = [n for a, b in zip(points[::2], points[1::2]) for n in (a, b, 2 * bool(a or b))]
    return AnnotatedObject(
        place, name, (left, top, right, bottom), class_id, keypoints=points or None
    )


def _categories(schema: _Schema, images: list[AnnotatedImage]) -> dict[str, int | None]:
    if schema.names is not None:
        return {name: number for number, name in schema.names.items()}
    used = (int(each.name) for image in images for each in image.objects or () if each.name)
    return {str(number): number for number in range(max(used, default=-1) + 1)}
