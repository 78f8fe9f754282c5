"""Small detection datasets whose objects can be found in the pixels: bright patches on black."""

import io
import json

import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision.models.detection import faster_rcnn, rpn

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
CATEGORY_IDS = {"red": 3, "green": 7, "blue": 90}


def scene(size, objects, format="JPEG", **options):
    """Return an image of this width and height. `objects` are names with XYXY boxes."""
    image = Image.new("RGB", size)
    for name, box in objects:
        image.paste(COLOURS[name], box)
    out = io.BytesIO()
    image.save(
        out, format, **({"quality": 95, "subsampling": 0} if format == "JPEG" else {}), **options
    )
    return out.getvalue()


def scenes(count):
    """Return the size and the objects of some images, by stem. The first has no objects."""
    found = {"s0": ((80, 60), [])}
    for i in range(1, count):
        objects = [("red", (8 + i, 6, 40 + i, 30)), ("blue", (50, 34, 72, 50 + i))]
        found[f"s{i}"] = (80 + 4 * i, 64 + i), objects[: 1 + i % 2]
    return found


def images_of(found, folder="images"):
    return {f"{folder}/{stem}.jpg": scene(*its) for stem, its in found.items()}


def coco(found):
    images, annotations = [], []
    for number, (stem, ((width, height), objects)) in enumerate(found.items(), 100):
        images.append({"id": number, "file_name": f"{stem}.jpg", "width": width, "height": height})
        for name, (left, top, right, bottom) in objects:
            annotation = {"id": 10 * number + left % 10, "image_id": number, "iscrowd": 0}
            annotation["category_id"], annotation["area"] = CATEGORY_IDS[name], 100 + top
            annotation["bbox"] = [left, top, right - left, bottom - top]
            annotations.append(annotation)
    categories = [{"id": number, "name": name} for name, number in CATEGORY_IDS.items()]
    return {"images": images, "annotations": annotations, "categories": categories}


def yolo_text(size, objects):
    lines = []
    for name, (left, top, right, bottom) in objects:
        numbers = np.array([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top])
        lines.append(" ".join(map(str, [list(COLOURS).index(name), *numbers / (size * 2)])))
    return "\n".join(lines).encode()


def voc_text(size, objects):
    parts = [f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"]
    for name, box in objects:
        sides = "".join(f"<{s}>{n}</{s}>" for s, n in zip(("xmin", "ymin", "xmax", "ymax"), box))
        parts.append(f"<object><name>{name}</name><bndbox>{sides}</bndbox></object>")
    return f"<annotation>{''.join(parts)}</annotation>".encode()


def annotated(style, found):
    """Return the annotation files of one style, and the value of `--boxes` for them."""
    if style == "coco":
        return {"boxes.json": json.dumps(coco(found)).encode()}, "boxes.json"
    if style == "yolo":
        files = {f"labels/{stem}.txt": yolo_text(*its) for stem, its in found.items()}
        return files | {"classes.txt": "\n".join(COLOURS).encode()}, "labels"
    return {f"xml/{stem}.xml": voc_text(*its) for stem, its in found.items()}, "xml"


def assert_on_objects(image, target, classes, tolerance=1.5):
    """Each box is that of the pixels which have its class's colour."""
    assert tuple(target["boxes"].canvas_size) == tuple(image.shape[1:])
    bright = image > (0.5 if image.is_floating_point() else 127)
    for box, label in zip(target["boxes"], target["labels"], strict=True):
        if (box[2:] - box[:2]).min() > 2 * tolerance:
            ys, xs = bright[list(COLOURS).index(classes[label])].nonzero().T
            seen = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
            assert (seen - box).abs().max() <= tolerance, (seen, box)


def tiny_detector(num_classes, **_):
    layers = [torch.nn.Conv2d(3, 16, 8, 8), torch.nn.ReLU(), torch.nn.Conv2d(16, 16, 3, padding=1)]
    backbone = torch.nn.Sequential(*layers)
    backbone.out_channels = 16
    return faster_rcnn.FasterRCNN(
        backbone,
        min_size=64,
        max_size=64,
        rpn_anchor_generator=rpn.AnchorGenerator(((20, 32),), ((0.7,),)),
        rpn_post_nms_top_n_train=12,
        rpn_post_nms_top_n_test=12,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 3, 1),
        box_head=faster_rcnn.TwoMLPHead(16 * 9, 32),
        box_predictor=faster_rcnn.FastRCNNPredictor(32, num_classes),
    )
