"""Writes the folder `v2`, and refuses if it exists. A later format version can start from this."""

import io
import json
import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from PIL import Image

import packer
from tests.frozen import set_source, version2
from tests.frozen.version2 import GREY_STEP, LOADERS, ON_RANKS, V2
from tests.support.helpers import FORMATS, cli, picture, tree, write, zipped
from tests.support.tars import write_tar

ONE_SHARD = {"shard_size": "1MB", "workers": 1}
SIZES = [(4, 4), (6, 3), (3, 7), (5, 4), (9, 4)]


def jpeg(seed, size, mode="RGB", orientation=None, **options):
    image, out = Image.open(io.BytesIO(picture(seed, size, "PNG"))).convert(mode), io.BytesIO()
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(out, "JPEG", **options)
    return out.getvalue()


def latents(images):
    return [np.full((image.height // 3, image.width // 3), image.width) for image in images]


def write_captions(source, fmt, pack):
    """Images with texts and a table: derived fields, deferred shards, and each type of record."""
    rows = {}

    def add(name, seed, split="train"):
        text = "é".encode() * (1 + seed * 7 % 10)
        write(source, {f"{name}.png": picture(seed, SIZES[seed % 5], "PNG"), f"{name}.txt": text})
        rows[name] = [("cat", "dog", "cat", "emu")[seed % 4], split, f"s{seed % 3}"]

    def build(**options):
        lines = [f"{name}.png,{','.join(row)}" for name, row in rows.items()]
        write(source, {"labels.csv": "\n".join(["file,label,split,speaker", *lines]).encode()})
        write(source, {"fixes.csv": b"file,label\n9.png,emu\n"})
        given = {"labels": "labels.csv", "corrections": "fixes.csv", "encoding": "utf-8"}
        limits = {"max_pixels": 200_000_000, "max_change": {"deleted": "25%", "leaks": 0}}
        given |= {"defer_rewrites": True, "shard_size": "80kB", "workers": 1}
        return packer.build(source, fmt, pack, **given | limits | options)

    for number in range(24):
        add(number, number, "val" if number < 3 else "train")
    build()
    cli("tag", pack, "first")
    packer.derive(pack, "latent", latents, version="a")
    packer.derive(pack, "note", lambda texts: [text.upper() for text in texts], source="text")
    packer.derive(pack, "score", lambda images: [{"width": each.width} for each in images])
    cli("tag", pack, "derived")

    rows[4][0] = "dog"  # relabelled
    rows[5][1] = "val"  # so shards of two splits share a file
    rows["moved"] = rows.pop(6)
    del rows[7]
    for extension in ("png", "txt"):
        (source / f"6.{extension}").rename(source / f"moved.{extension}")
        (source / f"7.{extension}").unlink()
    add(8, 48)  # edited
    add(24, 24)
    deferred = build()
    cli("rollback", pack, deferred.snapshot - 1)
    cli("rollback", pack, deferred.snapshot)
    packer.derive(pack, "latent", latents, version="a")  # the other two keep their gaps
    cli("rollback", pack, "--release")
    if fmt == FORMATS[0]:
        zipped(V2 / "captions-source.zip", dict(sorted(tree(source).items())))

    rows[10][0] = "dog"
    with suppress(packer.PackerError):  # it is held back, so the record of gc spares it
        build(max_change={"relabelled": 0})
    cli("gc", pack, "--keep", 0)


def write_photos(source, fmt, pack):
    """Two fields with entry points, in JPEGs of several sorts, and one file that gets none."""
    files = {
        "left/0.jpg": jpeg(0, (112, 96), quality=92, subsampling="4:2:0"),
        "right/0.jpg": jpeg(1, (80, 72), quality=92, subsampling="4:4:4", optimize=True),
        "left/1.jpg": jpeg(2, (101, 115), "L", quality=92),
        "right/1.jpg": jpeg(3, (99, 83), quality=92, subsampling="4:2:2", restart_marker_blocks=5),
        "left/2.jpg": jpeg(4, (40, 32), orientation=6, quality=10),
        "right/2.jpg": jpeg(5, (32, 32), progressive=True, quality=10),
    }
    fields = {"left": "left", "right": "right"}
    packer.build(write(source, files), fmt, pack, field=fields, **ONE_SHARD)


def write_coco(source, fmt, pack):
    """Every entry of a label, on images that are shrunk, turned or without objects."""
    files = {
        "images/a.jpg": jpeg(0, (32, 24)),
        "images/b.jpg": jpeg(1, (32, 24), orientation=6),
        "images/c.png": picture(2, (12, 8), "PNG"),
    }
    images = [
        {"id": 10 + n, "file_name": Path(path).name, "width": width, "height": height}
        for n, (path, (width, height)) in enumerate(zip(files, [(32, 24), (32, 24), (12, 8)]))
    ]
    objects = [
        {"id": n, "image_id": 10 + n // 2, "category_id": (3, 17)[n % 2], "iscrowd": n % 2}
        | {"bbox": [2 + n, 4, 10, 8], "area": 60 + n, "keypoints": [4 + n, 6, 2, 0, 0, 0]}
        | {"segmentation": [[2, 4, 12, 4, 12, 12]]}
        for n in range(3)
    ]
    categories = [{"id": 3, "name": "cat"}, {"id": 17, "name": "dog"}]
    coco = {"images": images, "annotations": objects, "categories": categories}
    write(source, files | {"train.json": json.dumps(coco).encode()})
    packer.build(source, fmt, pack, boxes="train.json", boxes_on="stored", max_side=16, **ONE_SHARD)


def write_yolo(source, fmt, pack):
    """Relative coordinates and one size. Then a column with a gap, and the record of `compact`."""
    files = {"data.yaml": b"train: images/train\nnames: [cat, dog]\n"}
    for n in range(2):
        files[f"images/train/{n}.png"] = picture(n, (8, 4), "PNG")
        files[f"labels/train/{n}.txt"] = b"%d 0.5 0.25 0.75 0.5\n" % n
    packer.build(write(source, files), fmt, pack, boxes="data.yaml", **ONE_SHARD)
    packer.derive(pack, "latent", latents)
    cli("tag", pack, "derived")

    write(source, {"images/train/0.png": picture(9, (8, 4), "PNG")})
    cli("update", pack, "--workers", 1)
    write(source, {"labels/train/1.txt": b"0 0.25 0.5 0.25 0.5\n"})
    packer.build(source, fmt, pack, boxes="data.yaml", defer_rewrites=True, **ONE_SHARD)
    cli("compact", pack, "--workers", 1)
    cli("gc", pack, "--keep", 0)


def video(frames, rate, width):
    with av.open(out := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate, width=width, height=16, pix_fmt="yuv420p")
        for number in range(frames):
            pixels = np.full((16, width, 3), GREY_STEP * number, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return out.getvalue()


def write_videos(source, fmt, pack):
    files = {f"{'ab'[n % 2]}/{n}.mp4": video(12 - n, 25 + n, 32 + 16 * n) for n in range(3)}
    packer.build(write(source, files), fmt, pack, kind="mp4=video", **ONE_SHARD)


def write_tars(source, fmt, pack):
    """A derived field beside a tar that `packer index` adopted."""
    members = {}
    for n in range(3):
        members |= {f"s{n}.png": picture(n, SIZES[n], "PNG"), f"s{n}.cls": b"%d" % n}
    pack.mkdir()
    write_tar(pack / "data.tar", members)
    cli("index", pack)
    packer.derive(pack, "latent", latents)


def tidy(pack):
    """Remove the work in progress, the writer's own paths, and folders that git cannot hold."""
    for own in ("ledger", "tmp"):
        shutil.rmtree(pack / ".packer" / own, ignore_errors=True)
    (pack / ".packer/lock").unlink()
    set_source(pack, "/source")
    for folder in (pack / ".packer").iterdir():
        if not any(folder.iterdir()):
            folder.rmdir()


def record_loader(name, fmt):
    """A state from the middle of epoch 1, what followed it, and the epoch after."""
    running = LOADERS[name](fmt)
    running.set_epoch(1)
    steps = iter(running)
    next(steps)
    found = {"state": running.state_dict(), "rest": list(steps), "next": list(running)}
    if name in ON_RANKS:
        found["on two ranks"] = version2.on_two_ranks(name, fmt, found["state"])
        back = LOADERS[name](fmt)
        back.load_state_dict(found["on two ranks"]["state"])
        found["back on one"] = list(back)
    return found


def save(name, records):
    lines = (f"{json.dumps(key)}: {json.dumps(record)}" for key, record in records.items())
    (V2 / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


WRITERS = {
    "captions": write_captions,
    "photos": write_photos,
    "coco": write_coco,
    "yolo": write_yolo,
    "videos": write_videos,
    "tars": write_tars,
}

warnings.filterwarnings("ignore", "Reading snapshot")
V2.mkdir()
packs = {}
for name, writer in WRITERS.items():
    for fmt in ["wds"] if name == "tars" else FORMATS:
        pack = V2 / f"{name}-{fmt}"
        with tempfile.TemporaryDirectory() as temporary:
            writer(Path(temporary, "source"), fmt, pack)
            tidy(pack)
            # A reader of adopted tars leaves notes in the pack.
            copy = shutil.copytree(pack, Path(temporary, pack.name), symlinks=True)
            packs[pack.name] = version2.describe(copy)
save("packs", packs)
save("loaders", {f"{fmt}/{name}": record_loader(name, fmt) for name in LOADERS for fmt in FORMATS})
