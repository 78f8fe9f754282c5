"""Pack a folder of images, or some drawn shapes, and train a small model from the pack."""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import nn
from torchvision.transforms import v2

import readers
from packer.commands.info import info
from packer.storage import open_store

SIDE, REPORT_EVERY, MOST_STEPS = 32, 25, 1500


def draw_shapes(folder: Path) -> None:
    rng = random.Random(0)
    for name, corners in {"triangle": 3, "square": 4, "circle": 32}.items():
        (folder / name).mkdir(parents=True)
        for number in range(1000):
            image = Image.new("RGB", (64, 64), tuple(rng.choices(range(90), k=3)))
            circle = rng.randint(26, 38), rng.randint(26, 38), rng.randint(16, 25)
            colour = tuple(rng.choices(range(140, 256), k=3))
            ImageDraw.Draw(image).regular_polygon(circle, corners, rng.randrange(360), colour)
            image.save(folder / name / f"{number}.jpg")


def train(pack: Path) -> None:
    facts = info(open_store(pack), None)
    if facts["fields"][0] != "image":
        sys.exit("The demo trains on images, and this folder holds other files.")
    steps = [v2.Resize(SIDE), v2.CenterCrop(SIDE), v2.ToImage(), v2.ToDtype(torch.float32, True)]
    dataset = readers.open_dataset(
        pack,
        split=next(iter(facts["splits"]), None),
        fields=["image"],
        shuffle=True,
        transform=readers.fuse(v2.Compose(steps)),
    )
    labelled = len(dataset.classes) > 1 and dataset.targets[0] is not None
    print(f"\nTraining to tell {'the classes' if labelled else 'upright from upside down'}.")

    torch.manual_seed(0)
    layers = [
        layer
        for before, after in itertools.pairwise((3, 16, 32, 64))
        for layer in (nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())
    ]
    outputs = len(dataset.classes) if labelled else 2
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, outputs))
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)

    loader, losses = readers.Loader(dataset, batch_size=64), []
    for images, *labels in itertools.chain.from_iterable(itertools.repeat(loader)):
        if not labelled:
            labels = [torch.arange(2).repeat_interleave(len(images))]
            images = torch.cat([images, images.flip(2)])
        loss = nn.functional.cross_entropy(model(images), labels[0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if len(losses) % REPORT_EVERY == 0:
            recent = sum(losses[-REPORT_EVERY:]) / REPORT_EVERY
            print(
                f"step {len(losses):4}  loss {recent:.3f}  {'#' * round(30 * recent / losses[0])}"
            )
            if len(losses) >= MOST_STEPS or (len(losses) >= 100 and recent < losses[0] / 2):
                break
    print(f"The loss went from {losses[0]:.2f} to {recent:.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/demo", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER")
    source = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as scratch:
        if source is None:
            draw_shapes(source := Path(scratch, "shapes"))
        pack = Path(scratch, "pack")
        print(f"$ packer build {source} --out {pack}", flush=True)
        command = [sys.executable, "-m", "packer", "build", "--out", pack, "--", source]
        if code := subprocess.run(command).returncode:
            sys.exit(code)
        train(pack)


if __name__ == "__main__":
    main()
