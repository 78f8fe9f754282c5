"""Detection with a joint crop and flip, against torchvision's `CocoDetection`."""

import json
import tarfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision.transforms import v2

from benchmarks import ours, stores
from benchmarks.files import once
from benchmarks.race import Contender, Work, race
from benchmarks.report import Table, Targets, ratio
from benchmarks.settings import CORES, Missing, Settings
from benchmarks.sources import Source

LIBRARIES = ["pycocotools"]
SIDE, BATCH = 320, 16
ANNOTATIONS = "instances.json"
OURS, THEIRS = "packer, fused", "`CocoDetection`"


def joint() -> v2.Compose:
    geometry = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()]
    return v2.Compose([*geometry, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def coco(settings: Settings) -> Source:
    """The 16 COCO photos with all their annotations, each under several names."""
    copies, archive = 8 if settings.quick else 64, settings.data / "boxes.tar.gz"
    if not archive.exists():
        raise Missing(f"{archive} does not exist; name its folder with --data")

    def fill(folder: Path) -> None:
        with tarfile.open(archive) as tar:
            members = (member for member in tar if member.isfile() and "/coco/" in member.name)
            files = {Path(member.name).name: tar.extractfile(member).read() for member in members}
        original = json.loads(files["instances_train2017_small.json"])
        images, annotations = [], []
        for copy in range(copies):
            for image in original["images"]:
                name = f"{copy}-{image['file_name']}"
                (folder / name).write_bytes(files[image["file_name"]])
                images.append(image | {"id": image["id"] * copies + copy, "file_name": name})
            for each in original["annotations"]:
                ids = {"id": len(annotations) + 1, "image_id": each["image_id"] * copies + copy}
                annotations.append(each | ids)
        copied = original | {"images": images, "annotations": annotations}
        (folder / ANNOTATIONS).write_text(json.dumps(copied))

    return Source(once(settings.scratch / "coco", fill), 16 * copies)


def as_lists(samples: list[Any]) -> list[list[Any]]:
    return list(map(list, zip(*samples)))


def coco_detection(path: Path, batch: int, workers: int) -> Iterable:
    """Read the photos as torchvision's tutorial on v2 transforms does."""
    dataset = datasets.CocoDetection(path, path / ANNOTATIONS, transforms=joint())
    wrapped = datasets.wrap_dataset_for_transforms_v2(dataset)
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": as_lists}
    return DataLoader(wrapped, batch, shuffle=True, **options)


def run(settings: Settings, targets: Targets) -> tuple[str, list[Table]]:
    source = coco(settings)
    contenders = [
        Contender(
            OURS,
            lambda source: stores.pack(source, "wds", "--boxes", ANNOTATIONS),
            partial(ours.fused_joint, joint=joint()),
            (CORES,),
        ),
        Contender(THEIRS, partial(stores.loose_for, "pycocotools"), coco_detection, (CORES,)),
    ]
    work = Work("Detection, joint crop and flip", source, BATCH, f"float32 3x{SIDE}x{SIDE}")
    table, rates = race(settings, work, contenders)
    targets.at_least(
        "Detection against CocoDetection", ratio(rates.get(OURS), rates.get(THEIRS)), 2, "x"
    )
    method = (
        f"Detection uses 16 COCO photos with their 197 objects, copied to make {source.count:,}. "
        f"Both contenders run `RandomResizedCrop({SIDE})`, a flip and `SanitizeBoundingBoxes` on "
        f"image and boxes in a worker for each core, to give lists of {BATCH} images."
    )
    return method, [table]
