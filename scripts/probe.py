"""Embed a folder of photos, train a linear probe, change the folder, and do both again.

It works on a copy, so the folder stays as it is.
"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

import timm
import torch
from PIL import Image, ImageOps

import packer
import readers

MODEL = "resnet18.a1_in1k"
EPOCHS = 30
# ImageNet numbers its classes so that these lie together. Each ends before the index beside it.
BROAD_CLASSES = [("animal", 151), ("dog", 269), ("animal", 398), ("thing", 1000)]


def copy_photos(folder: Path, copy: Path, imagenet: bool) -> list[Path]:
    """Copy the class folders, and return the copies in a random order."""
    synsets = timm.data.ImageNetInfo().label_names()
    copies = []
    for photo in sorted(folder.glob("*/*.*")):
        label = photo.parent.name
        if imagenet:
            label = next(name for name, end in BROAD_CLASSES if synsets.index(label) < end)
        (copy / label).mkdir(parents=True, exist_ok=True)
        copies.append(Path(shutil.copyfile(photo, copy / label / photo.name)))
    random.Random(0).shuffle(copies)
    return copies


def change(photos: list[Path]) -> None:
    """Add, edit, delete and rename one photo in a hundred each."""
    for number, photo in enumerate(photos[: 4 * max(1, len(photos) // 100)]):
        match number % 4:
            case 0:
                ImageOps.mirror(Image.open(photo)).save(photo.with_stem(f"{photo.stem}-mirrored"))
            case 1:
                ImageOps.grayscale(Image.open(photo)).save(photo)
            case 2:
                photo.unlink()
            case 3:
                photo.rename(photo.with_stem(f"{photo.stem}-renamed"))


def load_embedder():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(MODEL, pretrained=True, num_classes=0).eval().to(device)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    @torch.inference_mode()
    def embed(images):
        return model(torch.stack([prepare(image) for image in images]).to(device))

    return embed


def train_probe(pack: Path) -> tuple[int, int]:
    """Train on the embeddings alone. Return how many held-out photos it gets right, of how many."""
    train = readers.open_dataset(pack, split="train", fields=["latent"], shuffle=True)
    loader = readers.Loader(train, 64)
    torch.manual_seed(0)
    probe = torch.nn.Linear(512, len(train.classes))
    optimizer = torch.optim.AdamW(probe.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for latents, labels in loader:
            loss = torch.nn.functional.cross_entropy(probe(latents), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    held_out = readers.open_dataset(pack, split="val", fields=["latent"])
    batches = readers.Loader(held_out, 256)
    right = sum(int((probe(latents).argmax(1) == labels).sum()) for latents, labels in batches)
    return right, len(held_out)


def night(source: Path, pack: Path, embed) -> None:
    built = packer.build(source, out=pack, split="train=0.8,val=0.2")
    print(
        f"Built {built.samples} photos in {len(built.classes)} classes: {built.added} added, "
        f"{built.edited} edited, {built.deleted} deleted, {built.moved} moved"
    )
    derived = packer.derive(pack, "latent", embed, version=MODEL, batch_size=32)
    print(f"Embedded {derived.computed} of them")
    right, total = train_probe(pack)
    print(f"The probe gets {right} of {total} held-out photos right ({right / total:.0%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder of photos for each class")
    parser.add_argument(
        "--imagenet", action="store_true", help="sort its folders, such as n01440764, into three"
    )
    arguments = parser.parse_args()
    if not any(arguments.folder.glob("*/*.*")):
        parser.error(f"{arguments.folder} has no class folder with photos")
    embed = load_embedder()
    with tempfile.TemporaryDirectory() as scratch:
        source, pack = Path(scratch, "photos"), Path(scratch, "pack")
        photos = copy_photos(arguments.folder, source, arguments.imagenet)
        night(source, pack, embed)
        change(photos)
        night(source, pack, embed)


if __name__ == "__main__":
    main()
