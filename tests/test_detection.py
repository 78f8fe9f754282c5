"""Boxes from the annotation files to the training loop, and through every command."""

import json
import shlex
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import tv_tensors
from torchvision.datasets import VOCDetection
from torchvision.transforms import v2

import packer
import readers
from packer.base.errors import PackerError, UsageError
from tests.conftest import unpacked
from tests.support import detection
from tests.support.detection import annotated, assert_on_objects, images_of, scene, scenes
from tests.support.helpers import FORMATS, cli, cli_json, links, write, zipped

STYLES = ("coco", "yolo", "voc")


def build(folder, files, boxes, fmt="wds", **options):
    write(folder / "source", files)
    return packer.build(folder / "source", fmt, folder / "pack", boxes=boxes, workers=1, **options)


def build_scenes(folder, style="coco", fmt="wds", found=None, **options):
    found = found or scenes(6)
    files, boxes = annotated(style, found)
    return build(folder, images_of(found) | files, boxes, fmt, **options)


def targets(pack, **options):
    """Return each sample's class names and boxes, by path."""
    ds = readers.open_dataset(pack, as_dict=True, decode="bytes", **options)
    return {
        sample["path"]: [
            (ds.classes[label], tuple(round(side, 2) for side in box))
            for label, box in zip(sample["label"]["labels"], sample["label"]["boxes"].tolist())
        ]
        for sample in ds
    }


def expected(found):
    return {f"images/{stem}.jpg": objects for stem, (_, objects) in found.items()}


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return unpacked(tmp_path_factory, "boxes.tar.gz")


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    build_scenes(folder)
    return folder / "pack"


@pytest.mark.slow
@pytest.mark.every_format
@pytest.mark.exhaustive
def test_real_coco_equals_pycocotools(real, fmt, tmp_path):
    from pycocotools.coco import COCO

    (file,) = (real / "coco").glob("*.json")
    cli("build", real / "coco", "--boxes", file, "--format", fmt, "-o", tmp_path, "--workers", 1)
    truth, ds = COCO(file), readers.open_dataset(tmp_path, decode="bytes")
    assert sorted(target["image_id"] for _, target in ds) == sorted(truth.imgs)
    for _, target in ds:
        objects, image = truth.imgToAnns[target["image_id"]], truth.imgs[target["image_id"]]
        boxes = np.array([each["bbox"] for each in objects])
        boxes[:, 2:] += boxes[:, :2]
        assert np.allclose(target["boxes"], boxes, atol=1e-4)
        for name in ("category_id", "iscrowd", "area"):
            assert np.allclose(target[name], [each[name] for each in objects])
        assert target["segmentation"] == [each["segmentation"] for each in objects]
        assert target["orig_size"].tolist() == [image["height"], image["width"]]
        for label, each in zip(target["labels"], objects):
            assert ds.classes[label] == truth.cats[each["category_id"]]["name"]
            assert ds.category_ids[label] == each["category_id"]


@pytest.mark.slow
@pytest.mark.every_format
def test_real_voc_equals_torchvision_but_for_two_boxes(real, fmt, tmp_path):
    voc, out = real / "voc", tmp_path / "pack"
    report = cli_json("build", voc, "--boxes", voc, "--format", fmt, "-o", out, "--workers", 1)
    assert report["splits"] == {"train": 205, "val": 87, "test": 72} and not report["skipped"]
    assert [fault["path"][-9:] for fault in report["bad_annotations"]] == ["00338.xml", "00343.xml"]
    (tmp_path / "VOCdevkit").mkdir()
    (tmp_path / "VOCdevkit/VOC2007").symlink_to(voc)
    lacking = 0
    for split in report["splits"]:
        ours = targets(out, split=split)
        for file in VOCDetection(tmp_path, "2007", split).annotations:  # to decode no image
            parsed = VOCDetection.parse_voc_xml(ElementTree.parse(file).getroot())
            objects = parsed["annotation"]["object"]
            theirs = [(o["name"], tuple(map(int, o["bndbox"].values()))) for o in objects]
            with_area = [(name, b) for name, b in theirs if b[2] > b[0] and b[3] > b[1]]
            assert ours.pop(f"JPEGImages/{parsed['annotation']['filename']}") == with_area
            lacking += len(theirs) - len(with_area)
        assert not ours
    assert lacking == 2


@pytest.mark.slow
@pytest.mark.every_format
def test_real_yolo_equals_its_label_files(real, fmt, tmp_path):
    yolo = real / "yolo"
    report = packer.build(yolo, fmt, tmp_path, boxes=yolo / "config.yaml", workers=1)
    assert report.splits == {"train": 20, "val": 20} and not report.bad_annotations
    for split in report.splits:
        for sample in readers.open_dataset(tmp_path, split=split, as_dict=True, decode="bytes"):
            text = (yolo / sample["path"].replace("images", "labels")).with_suffix(".txt")
            rows = np.array(text.read_text().split(), float).reshape(-1, 5)
            middle, half = rows[:, 1:3], rows[:, 3:] / 2
            with Image.open(yolo / sample["path"]) as image:
                boxes = np.hstack([middle - half, middle + half]) * (image.size * 2)
            assert np.allclose(sample["label"]["boxes"], boxes, atol=0.01)
            assert sample["label"]["labels"].tolist() == (rows[:, 0] + 1).tolist()


@pytest.mark.parametrize(("style", "fmt"), list(zip(STYLES, FORMATS)))
def test_batches_are_lists_and_an_empty_image_is_a_sample(tmp_path, style, fmt):
    report = build_scenes(tmp_path, style, fmt)
    assert (report.skipped, report.warnings, report.classes[0]) == ([], [], "__background__")
    assert targets(tmp_path / "pack") == expected(scenes(6))
    ds = readers.open_dataset(tmp_path / "pack")
    ((images, its_targets),) = readers.Loader(ds, 6, num_workers=1, device="cpu")
    assert type(images) is type(its_targets) is list
    assert sorted(len(target["labels"]) for target in its_targets) == [0, 1, 1, 2, 2, 2]
    for image, target in zip(images, its_targets):
        assert type(target["boxes"]) is tv_tensors.BoundingBoxes and target["boxes"].shape[1] == 4
        assert target["labels"].dtype == torch.int64 and target["labels"].all()
        assert_on_objects(image, target, ds.classes)
    _, (target, *_) = next(iter(readers.Loader(ds, 2, device="meta")))
    assert target["boxes"].is_meta and target["boxes"].canvas_size == images[0].shape[1:]


@pytest.mark.parametrize(
    ("style", "frame", "extension", "options"),
    [
        ("coco", "upright", "jpg", {}),
        ("coco", "stored", "jpg", {"max_side": 60}),
        ("voc", "stored", "jpg", {}),
        ("voc", "upright", "png", {"max_side": 60}),
        ("yolo", "upright", "jpg", {"max_side": 60, "decoded": True}),
        ("yolo", "stored", "jpg", {"quality": 95}),
        ("yolo", "stored", "tif", {}),
    ],
)
def test_boxes_follow_every_exif_orientation(tmp_path, style, frame, extension, options):
    files, found = {}, {}
    for orientation in range(1, 9):
        exif, stored = Image.Exif(), ((96, 64), [("green", (10, 6, 42, 26))])
        exif[0x0112] = orientation
        kind = Image.registered_extensions()[f".{extension}"]
        files[f"images/o{orientation}.{extension}"] = scene(*stored, kind, exif=exif)
        plain = Image.new("L", stored[0])
        plain.paste(255, stored[1][0][1])
        plain.getexif()[0x0112] = orientation
        upright = ImageOps.exif_transpose(plain)
        as_seen = upright.size, [("green", upright.getbbox())]
        found[f"o{orientation}"] = stored if frame == "stored" else as_seen
    annotations, boxes = annotated(style, found)
    report = build(tmp_path, files | annotations, boxes, boxes_on=frame, **options)
    assert report.samples == 8 and not report.warnings
    converted = packer.build(tmp_path / "pack", "lmdb", tmp_path / "small", max_side=48, workers=1)
    joint = readers.fuse(v2.Compose([v2.RandomHorizontalFlip(), v2.Resize((40, 50))]))
    for pack in (report.pack, converted.pack):
        for exif, map in [(True, None), (False, None), (True, joint), (False, joint)]:
            ds = readers.open_dataset(pack, exif=exif, map=map)
            for image, target in ds:
                assert_on_objects(image, target, ds.classes)
            sizes = sorted(tuple(target["orig_size"].tolist()[::-1]) for _, target in ds)
            assert sizes == sorted(size for size, _ in found.values())


def test_the_size_tells_the_frame_and_a_doubt_is_named(tmp_path):
    stored, files = ((96, 64), [("red", (10, 6, 42, 26))]), {}
    for stem, orientation in {"as_stored": 6, "upright": 6, "doubtful": 3, "resized": 1}.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        files[f"images/{stem}.jpg"] = scene(*stored, exif=exif)
    found = {
        "as_stored": stored,
        "upright": ((64, 96), [("red", (38, 10, 58, 42))]),
        "doubtful": ((96, 64), [("red", (54, 38, 86, 58))]),
        "resized": ((192, 128), [("red", (20, 12, 84, 52))]),
    }
    (warning,) = build(tmp_path, files | annotated("coco", found)[0], "boxes.json").warnings
    assert "2 suspect files" in warning and "doubtful.jpg" in warning and "--boxes-on" in warning
    assert "resized.jpg: it is 96 x 64, but its annotations say 192 x 128" in warning
    ds = readers.open_dataset(tmp_path / "pack")
    for image, target in ds:
        assert_on_objects(image, target, ds.classes)


TO_FLOAT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomResizedCrop(64, (0.2, 1)), v2.RandomHorizontalFlip(), *TO_FLOAT],
        [v2.RandomCrop(48, padding=12), v2.SanitizeBoundingBoxes(), v2.Pad(3), *TO_FLOAT],
        [v2.Resize(70), v2.ColorJitter(0.1), v2.RandomVerticalFlip(), v2.CenterCrop((40, 120))],
        [v2.RandomAffine(0, (0.2, 0.2), (0.8, 1.2)), v2.RandomResize(50, 90)],
        [v2.RandomZoomOut(side_range=(1, 2)), v2.RandomCrop(50), v2.SanitizeBoundingBoxes()],
    ],
)
def test_boxes_stay_on_their_objects_under_a_fused_transform(pack, steps):
    ds = readers.open_dataset(pack, map=readers.fuse(v2.Compose(steps)))
    loader, seen = readers.Loader(ds, 3, shuffle=True), set()
    for _ in range(5):
        for images, its_targets in loader:
            assert type(images) is list
            for image, target in zip(images, its_targets, strict=True):
                assert_on_objects(image, target, ds.classes, tolerance=2)
                published = [ds.category_ids[label] for label in target["labels"]]
                assert target["category_id"].tolist() == published
                seen.add(str(target["boxes"].tolist()))
    assert len(seen) > 7


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomAffine((25, 25), shear=(10, 10)),
        v2.RandomRotation((-40, -40)),
        v2.CenterCrop((50, 30)),
        v2.Resize(33),
    ],
)
def test_fused_boxes_equal_torchvisions(pack, step):
    steps = v2.Compose([v2.RandomHorizontalFlip(1), step])
    ours, theirs = (readers.open_dataset(pack, map=m) for m in (readers.fuse(steps), steps))
    for (_, target), (_, original) in zip(ours, theirs, strict=True):
        assert torch.allclose(target["boxes"], original["boxes"], atol=1e-3)
        assert tuple(target["boxes"].canvas_size) == tuple(original["boxes"].canvas_size)


def test_boxes_follow_their_images_into_aspect_buckets(pack):
    ds = readers.open_dataset(pack, map=readers.fuse(v2.Compose([v2.RandomHorizontalFlip()])))
    buckets = readers.aspect_buckets(shapes=[(96, 64)], crop="random")
    ((images, its_targets),) = readers.Loader(ds, 6, bucket_by=buckets)
    assert sum(len(target["labels"]) for target in its_targets) >= 5
    for image, target in zip(images, its_targets, strict=True):
        assert image.shape == (3, 96, 64)
        assert_on_objects(image, target, ds.classes, tolerance=2)


@pytest.mark.parametrize("way", ["buckets", "target_transform"])
def test_a_fused_map_drops_whole_objects_where_it_does_not_decode(pack, way):
    steps = readers.fuse(v2.Compose([v2.SanitizeBoundingBoxes(min_size=999)]))
    ds = readers.open_dataset(pack, map=steps, target_transform=None if way == "buckets" else dict)
    buckets = readers.aspect_buckets(shapes=[(96, 64)]) if way == "buckets" else None
    ((_, its_targets),) = readers.Loader(ds, 6, bucket_by=buckets)
    assert {len(target[name]) for target in its_targets for name in ("boxes", "area")} == {0}


def test_a_transform_of_the_image_alone_may_not_move_it(pack):
    flip = v2.RandomHorizontalFlip()
    wrapped = [readers.fuse(flip), readers.views(flip), torch.nn.Sequential(flip)]
    for transform in *wrapped, v2.functional.horizontal_flip, v2.AugMix():
        with pytest.raises(UsageError, match="would move the objects"):
            readers.open_dataset(pack, transform=transform)
    with pytest.raises(UsageError, match=r"RandomHorizontalFlip.*map=readers.fuse"):
        readers.open_dataset(pack, transform=readers.fuse(v2.Compose([v2.RandomHorizontalFlip()])))
    with pytest.raises(UsageError, match="changes the image's size"):
        list(readers.open_dataset(pack, transform=lambda image: image.resize((9, 9))))
    ds = readers.open_dataset(pack, transform=readers.fuse(v2.Compose(TO_FLOAT)))
    assert all(image.dtype == torch.float32 for image in next(iter(readers.Loader(ds, 6)))[0])


def test_flags_polygons_and_keypoints_are_kept(tmp_path):
    found = {"s1": scenes(2)["s1"]}
    content = detection.coco(found)
    first, second = content["annotations"]
    first |= {"keypoints": [12, 8, 2, 0, 0, 0], "segmentation": [[9, 6, 41, 6, 41, 30]]}
    second |= {"iscrowd": 1, "difficult": 1, "segmentation": {"counts": [1, 2], "size": [65, 84]}}
    files = images_of(found) | {"b.json": json.dumps(content).encode()}
    build(tmp_path, files, "b.json", max_side=42)
    steps = v2.Compose([v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes(min_size=11.5)])
    ((_, target),) = readers.open_dataset(tmp_path / "pack")
    assert target["iscrowd"].tolist() == target["difficult"].tolist() == [0, 1]
    assert target["segmentation"] == [first["segmentation"], second["segmentation"]]
    assert target["keypoint_visibility"].tolist() == [[2, 0], [0, 0]]
    assert np.allclose(target["keypoints"][0, 0], [6, 4], atol=0.1)
    ((_, moved),) = readers.open_dataset(tmp_path / "pack", map=readers.fuse(steps))
    assert np.allclose(moved["keypoints"][:, 0], [[36, 4]], atol=1.1)
    assert moved["area"].tolist() == [106] and moved["segmentation"] == [first["segmentation"]]


def test_an_image_without_objects_has_the_entries_of_the_others(tmp_path):
    found = scenes(2)
    content = detection.coco(found)
    content["annotations"] = [content["annotations"][-1] | {"keypoints": [12, 8, 2]}]
    build(tmp_path, images_of(found) | {"b.json": json.dumps(content).encode()}, "b.json")
    steps = [
        v2.RandomHorizontalFlip(1),
        v2.Resize((32, 32)),
        v2.RandomRotation(5),
        v2.CenterCrop(30),
    ]
    ds = readers.open_dataset(tmp_path / "pack", map=readers.fuse(v2.Compose(steps)))
    for bucket_by in None, readers.aspect_buckets(shapes=[(32, 32)]):
        ((_, its_targets),) = readers.Loader(ds, 2, bucket_by=bucket_by)
        assert its_targets[0].keys() == its_targets[1].keys() >= {"keypoints"}


def test_faults_are_counted_and_named(tmp_path):
    found = scenes(3)
    content = detection.coco(found | {"gone": found["s1"]})
    for number, change in enumerate(
        [
            {"bbox": [5, 5, 0, 9]},
            {"bbox": [500, 5, 9, 9]},
            {"bbox": [70, 5, 50, 9]},
            {"category_id": 4},
            {"image_id": 1},
        ]
    ):
        content["annotations"].append(content["annotations"][0] | {"id": number} | change)
    files = images_of(found | {"extra": found["s1"]}) | {"b.json": json.dumps(content).encode()}
    report = build(tmp_path, files, "b.json")
    assert [warning.split(":")[0] for warning in report.warnings] == [
        "1 box with no area, left out",
        "1 box wholly outside the image, left out",
        "1 box partly outside the image, delivered cut to it",
        "1 box of an unknown class, left out",
        "2 annotations without an image, left out",
    ]
    assert "b.json: annotation 3 (class 4 at 9, 6, 41, 30 in s1.jpg)" in report.warnings[3]
    assert len(report.bad_annotations) == 6
    assert [file["path"] for file in report.skipped] == ["images/extra.jpg"]
    assert targets(report.pack)["images/s1.jpg"] == [*found["s1"][1], ("red", (70, 5, 84, 14))]
    with pytest.raises(PackerError, match="6 bad annotations"):
        build(tmp_path, {}, "b.json", strict=True)


@pytest.mark.parametrize(
    ("style", "text", "reason"),
    [
        ("voc", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "DOCTYPE"),
        ("voc", "<annotation><object>", "no element found"),
        ("voc", "<annotation><object><name>red</name></object></annotation>", "object 1"),
        ("yolo", "0 0.5 0.5 0.2 nan", "line 1: 'nan'"),
        ("yolo", "\n0 0,5 0,5 0,2 0,2", "line 2: '0,5' is not a number"),
        ("yolo", "0 0.5 0.5 0.2 0.2 0.9", "5 numbers"),
        ("yolo", "0 20 20 10 10", "look like pixels"),
    ],
)
def test_an_image_is_skipped_if_its_file_cannot_be_parsed(tmp_path, style, text, reason):
    files, boxes = annotated(style, scenes(3))
    path = next(path for path in files if "s1" in path)
    report = build(tmp_path, images_of(scenes(3)) | files | {path: text.encode()}, boxes)
    reasons = {file["path"]: file["reason"] for file in report.skipped}
    assert report.samples == 2 and reasons.keys() == {path, "images/s1.jpg"}
    assert reason in reasons[path]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b.json", '{"images": [{"id": 1}, {"id": "1"}]}', "two images with the id"),
        ("b.json", '{"images": [], "annotations": [{"image_id": 1}]}', "category_id"),
        ("b.json", '{"x": ' + "[" * 100_000, "is not COCO JSON"),
        ("b.json", '{"images": [{"id": 1, "file_name": "no.jpg"}]}', "about no image"),
        ("b.json", '{"images": [{"id": 1, "file_name": "s1.jpg"}]}', "could be a/s1.jpg, b/s1"),
        ("b.yaml", "names: !!python/object/apply:os.getcwd []", "needs its names"),
        ("b.yaml", "names:\n" + "- " * 2000, "is not a YOLO dataset"),
        ("b.yaml", "names: [a]\n" + "#" * 1_000_000, "longer than the limit"),
        ("b.yaml", "names: [a]\ntrain: ../outside.txt", "neither beside it nor in the source"),
    ],
    ids=lambda value: value[:30],
)
def test_unusable_files_are_refused_by_name(tmp_path, name, text, message):
    (tmp_path / "outside.txt").write_text("a/s1.jpg")
    files = images_of(scenes(2), "a") | images_of(scenes(2), "b") | {name: text.encode()}
    with pytest.raises(PackerError, match=f"{name}.*{message}"):
        build(tmp_path, files, name)


def test_an_image_of_the_same_name_never_stands_in_for_a_missing_one(tmp_path):
    found = scenes(4)
    content = detection.coco(found)
    for image, folder in zip(content["images"], "bbab"):
        image["file_name"] = f"/home/me/{folder}/{image['file_name']}"
    files = images_of(found, "b") | {"c.json": json.dumps(content).encode()}
    report = build(tmp_path, files, "c.json", exclude="s3.jpg")
    assert sorted(targets(report.pack)) == ["b/s0.jpg", "b/s1.jpg"]
    assert [fault["reason"][:17] for fault in report.bad_annotations] == ["/home/me/a/s2.jpg"]


def test_a_build_without_the_flag_names_it(tmp_path):
    (warning,) = build(
        tmp_path, images_of(scenes(3), ".") | {"instances_a.json": b"{}"}, ()
    ).warnings
    assert warning.startswith("instances_a.json may hold boxes") and "--boxes" in warning


def test_a_yaml_finds_the_labels_beside_a_source_of_images(tmp_path):
    found = scenes(3)
    write(tmp_path, images_of(found) | annotated("yolo", found)[0])
    write(tmp_path, {"data.yaml": b"train: images\nnames: [red, green, blue]"})
    packer.build(
        tmp_path / "images", out=tmp_path / "pack", boxes=tmp_path / "data.yaml", workers=1
    )
    assert targets(tmp_path / "pack")["s1.jpg"] == found["s1"][1]


def test_label_files_may_be_named_like_splits(tmp_path):
    found = dict(zip(("train_0001", "test", "labels"), scenes(3).values()))
    assert targets(build_scenes(tmp_path, "yolo", found=found).pack) == expected(found)


def test_yolo_as_its_tools_export_it(tmp_path):
    found, files = scenes(3), {}
    for split in ("train", "valid", "test"):
        files |= images_of(found, f"set/{split}/images")
    files["set/train/labels/s1.txt"] = b"0 0.25 0.25 0.5 0.25 0.5 0.75\r\n"
    files["set/train/labels/gone.txt"] = files["set/valid/labels/s2.txt"] = b"1 .5 .5 .5 .5"
    files["set/val.txt"] = b"/home/me/set/valid/images/s2.jpg\n"
    files["set/data.yaml"] = b"train: ../train/images\nval: val.txt\ntest: test\nnames: [no, 1.10]"
    source = zipped(tmp_path / "set.zip", files) or tmp_path / "set.zip"
    report = packer.build(source, out=tmp_path / "pack", boxes="set/data.yaml", workers=1)
    assert report.classes == ["__background__", "no", "1.10"]
    assert report.splits == {"train": 3, "val": 1, "test": 3}
    assert "2 images without a YOLO label file" in report.warnings[0]
    assert [fault["path"] for fault in report.bad_annotations] == ["train/labels/gone.txt"]
    train = targets(report.pack, split="train")
    assert train["train/images/s1.jpg"] == [("no", (21, 16.25, 42, 48.75))]
    ((images,),) = readers.Loader(readers.open_dataset(report.pack, split="test"), 3)
    assert len({image.shape for image in images}) == 3


@pytest.mark.parametrize("style", STYLES)
def test_annotations_may_lie_outside_the_source_and_update_finds_them(tmp_path, style):
    found = scenes(4)
    files, boxes = annotated(style, found)
    write(tmp_path, images_of(found) | files)
    pack = tmp_path / "pack"
    packer.build(tmp_path / "images", out=pack, boxes={"val": tmp_path / boxes}, workers=1)
    found["s2"] = found["s2"][0], [("green", (1, 2, 30, 40))]
    write(tmp_path, annotated(style, found)[0])
    report = cli_json("update", pack, "--workers", 1)
    assert (report["relabelled"], report["files_read"], report["splits"]) == (1, 0, {"val": 4})
    assert targets(pack)["s2.jpg"] == found["s2"][1]


@pytest.mark.parametrize("defer", [False, True])
def test_an_edit_is_a_relabel_that_diff_and_the_gate_see(tmp_path, fmt, defer):
    found, pack = scenes(6), tmp_path / "pack"
    options = {"max_side": 60, "defer_rewrites": defer, "max_change": "relabelled=1"}
    assert build_scenes(tmp_path, "voc", fmt, **options).classes[1:] == ["blue", "red"]
    before = targets(pack)
    found["s2"] = found["s2"][0], [("green", (10, 6, 42, 30))]
    found["s4"] = found["s4"][0], [("red", (12, 6, 44, 31))]
    write(tmp_path / "source", annotated("voc", found)[0])
    held = cli("update", pack, "--workers", 1, code=4).output
    assert "red at [12.0, 6.0, 44.0, 30.0] -> red at [12.0, 6.0, 44.0, 31.0]" in held
    assert targets(pack) == before
    assert "-> green at" in cli("diff", pack, "--html", tmp_path / "diff.html").output + held
    assert 'class="object"' in (tmp_path / "diff.html").read_text()
    report = build(tmp_path, {}, "xml", fmt, accept=True, **options)
    assert (report.relabelled, report.files_read, report.needs_compact) == (2, 0, defer)
    assert report.classes[1:] == ["blue", "red", "green"]
    assert "red at [10.0, 6.0, 42.0, 30.0] -> green at" in cli("diff", pack).output
    after = targets(pack)
    assert after["images/s2.jpg"] == [("green", before["images/s2.jpg"][0][1])]
    cli("compact", pack)
    cli("verify", pack)
    assert targets(pack) == after and not build(tmp_path, {}, "xml", fmt, **options).committed


def test_mixes_subsets_and_map_datasets(pack, tmp_path):
    build_scenes(tmp_path, "voc", "hdf5")
    first, second = readers.open_dataset(pack), readers.open_dataset(tmp_path / "pack")
    mixed = readers.mix([second, first])
    assert mixed.classes[1:] == ["blue", "red", "green"] and mixed.category_ids == [None, 90, 3, 7]
    ((images, its_targets),) = readers.Loader(mixed, 12)
    for image, target in zip(images, its_targets):
        assert_on_objects(image, target, mixed.classes)
    table = mixed.table()
    assert [[mixed.classes[i] for i in ids] for ids in table["label_id"]] == table["label"]
    assert readers.mix([first], classes=["blue"]).classes[:2] == ["__background__", "blue"]
    assert len(first.subset(classes=["blue"])) == 3
    by_index = readers.MapDataset(
        pack, map=readers.fuse(v2.Compose([v2.Resize((50, 70)), v2.ToImage()]))
    )
    for i in range(len(by_index)):
        assert_on_objects(*by_index[i], by_index.classes)


def test_masks_and_metadata_go_with_boxes(tmp_path):
    found = scenes(4)
    files = images_of(found) | annotated("yolo", found)[0]
    files["t.csv"] = b"file,camera\n" + b"".join(b"s%d.jpg,%d\n" % (i, i) for i in range(4))
    files |= {f"masks/{stem}.png": scene(*its, "PNG") for stem, its in found.items()}
    fields = {"image": "images", "mask": "masks"}
    build(tmp_path, files, "labels", field=fields, labels="t.csv", label_column="none")
    steps = [v2.RandomResizedCrop(60), v2.SanitizeBoundingBoxes(), v2.RandomHorizontalFlip()]
    ds = readers.open_dataset(tmp_path / "pack", as_dict=True, map=readers.fuse(v2.Compose(steps)))
    (batch,) = readers.Loader(ds, 4)
    assert sorted(map(int, batch["camera"])) == [0, 1, 2, 3]
    for image, mask, target in zip(batch["image"], batch["mask"], batch["label"], strict=True):
        assert_on_objects(image, target, ds.classes, tolerance=2)
        assert_on_objects(mask, target, ds.classes, tolerance=2)


@pytest.mark.parametrize("style", STYLES)
def test_unpack_gives_a_command_that_packs_the_same_boxes(tmp_path, style):
    report = build_scenes(tmp_path, style, max_side=60, split="val=0.5")
    result = cli_json("unpack", report.pack, tmp_path / "again", "--workers", 1)
    command = shlex.split(result["build_command"])[1:]
    again = cli_json(*command, "-o", tmp_path / "second", "--workers", 1)
    assert (again["classes"], again["splits"]) == (report.classes, report.splits)
    assert not any("suspect" in warning for warning in again["warnings"])
    for split in report.splits:
        assert targets(again["pack"], split=split) == targets(report.pack, split=split)


def test_info_table_preview_and_stock_readers_show_the_objects(pack, tmp_path):
    import webdataset

    info = cli_json("info", pack)
    assert info["class_counts"] == {"": {"red": 5, "green": 0, "blue": 3}}
    assert (info["format_version"], info["category_ids"]) == (2, [None, 3, 7, 90])
    assert '"[""red"", ""blue""]"' in cli("table", pack).stdout
    cli("preview", pack, "-o", tmp_path / "page.html")
    assert 'title="red" style="inset:9.2% 51.2% 53.8% 10.7%' in (tmp_path / "page.html").read_text()
    shards = webdataset.WebDataset(list(map(str, links(pack))), shardshuffle=False).decode()
    labels = {s["meta.json"]["label"]["image_id"]: s["meta.json"]["label"] for s in shards}
    assert labels[102]["boxes"] == [[10, 6, 42, 30]] and labels[102]["category_id"] == [3]
    with pytest.raises(PackerError, match="format version 2"):
        packer.build(pack, out=tmp_path / "old", format_version=1, workers=1)


@pytest.mark.slow
def test_hugging_face_datasets_reads_labels_that_differ_in_form(tmp_path):
    import datasets

    content = detection.coco(scenes(3))
    content["annotations"][0]["segmentation"] = [[9, 6, 41, 6, 41, 30]]
    content["annotations"][2]["segmentation"] = {"counts": "abc", "size": [66, 88]}
    files = images_of(scenes(3)) | {"b.json": json.dumps(content).encode()}
    loaded = datasets.load_dataset(build(tmp_path, files, "b.json").pack, streaming=True)
    labels = {row["meta.json"]["label"]["image_id"]: row["meta.json"] for row in loaded["train"]}
    assert labels[102]["label"]["segmentation"] == [{"counts": "abc", "size": [66, 88]}]


@pytest.mark.slow
def test_annotations_in_a_bucket(tmp_path, s3):
    import fsspec

    found, files = scenes(3), {"data.yaml": b"train: images\nnames: [red, green, blue]"}
    for style in STYLES:
        files |= annotated(style, found)[0]
    bucket = fsspec.filesystem("s3", skip_instance_cache=True, **s3.options)
    bucket.pipe({f"{s3.url}/{path}": data for path, data in (files | images_of(found)).items()})
    for number, boxes in enumerate(["data.yaml", f"{s3.url}/boxes.json", f"{s3.url}/xml"]):
        options = {"boxes": boxes, "storage_options": s3.options, "workers": 1}
        report = packer.build(s3.url, out=tmp_path / str(number), **options)
        assert targets(report.pack) == expected(found)
