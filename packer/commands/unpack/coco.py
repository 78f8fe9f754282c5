"""Gives the boxes of one split as the content of a COCO file, whatever format they came from."""

from __future__ import annotations

from typing import Any

import numpy as np

from packer.base.text import decode_path
from packer.pack import labels
from packer.pack.boxes import BoxFrame, BoxPlacement, Label
from packer.pack.reading.shards import ShardReader
from packer.pack.snapshot import Content, Split
from packer.storage import Store


def as_coco(store: Store, content: Content, split: Split) -> dict[str, Any]:
    """Return a split's images, categories and annotations, as `json.dump` takes them."""
    category_ids = _category_ids(content)
    images: dict[str, dict[str, Any]] = {}  # by id
    annotations: list[dict[str, Any]] = []
    reader = ShardReader(store, split.shards, len(content.fields))
    for rows in reader.scan():
        stored = labels.read_labels(reader, rows, content.label_type)
        for i, (path, label) in enumerate(zip(map(decode_path, reader.paths(rows)), stored)):
            is_free = label and str(label["image_id"]) not in images
            image = {"id": label["image_id"] if is_free else path, "file_name": path}
            images[str(image["id"])] = image
            if not label:
                continue
            if "size" in label:
                frame = BoxFrame(label["size"], True)
            else:
                data = bytes(reader.read(rows[i : i + 1], 0)[0] or b"")
                frame = BoxPlacement.on_image(label, data, exif=True).frame
            image["height"], image["width"] = frame.size
            for annotation in _annotations(label, frame, category_ids):
                annotations.append(
                    {"id": len(annotations) + 1, "image_id": image["id"], **annotation}
                )
    categories = [{"id": i, "name": name} for i, name in zip(category_ids, content.classes)][1:]
    coco = {"images": list(images.values()), "categories": categories}
    return coco | {"annotations": annotations} if split.labelled else coco


def _category_ids(content: Content) -> list[int | None]:
    """Return the published ids if every class has one of its own, and otherwise the pack's."""
    published = set(content.category_ids[1:]) - {None}
    if len(published) == len(content.classes) - 1:
        return list(content.category_ids)
    return list(range(len(content.classes)))


def _annotations(
    label: Label, frame: BoxFrame, category_ids: list[int | None]
) -> list[dict[str, Any]]:
    height, width = frame.size if label.get("relative") else (1, 1)
    annotations = []
    for i, box in enumerate(label["boxes"]):
        left, top, right, bottom = np.multiply(box, (width, height, width, height)).tolist()
        size = [round(right - left, 9), round(bottom - top, 9)]
        annotation = {"bbox": [left, top, *size], "area": size[0] * size[1], "iscrowd": 0}
        annotation["category_id"] = category_ids[label["labels"][i]]
        for name in ("id", "area", "iscrowd", "difficult", "segmentation", "keypoints"):
            if name in label and label[name][i] is not None:
                annotation[name] = label[name][i]
        if label.get("relative") and "segmentation" in annotation:
            polygons = annotation["segmentation"]
            annotation["segmentation"] = [_scaled(each, (width, height)) for each in polygons]
        if label.get("relative") and "keypoints" in annotation:
            annotation["keypoints"] = _scaled(annotation["keypoints"], (width, height, 1))
        annotations.append(annotation)
    return annotations


def _scaled(numbers: list[float], factors: tuple[int, ...]) -> list[float]:
    return [number * factors[i % len(factors)] for i, number in enumerate(numbers)]
