"""How fast the usual training pipelines deliver augmented batches."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torchvision import transforms as v1
from torchvision.transforms import v2

from benchmarks import ffcv_peer, ours, peers, sources, stores
from benchmarks.race import METHOD, Contender, Work, race
from benchmarks.read import streaming_peers
from benchmarks.report import Section, Table, Targets, ratio
from benchmarks.settings import WORKERS, Settings

ORIGINAL = "packer, original bytes"
TILED = "packer, `--tiled --quality 90`"
DECODED = "packer, `--decoded`"
LOOP = "torchvision's per-sample loop"
TENSOR = "one tensor, `images[rows]`"
TUNED_TENSOR = "one tensor, `index_select` and in-place arithmetic"


def packer(name: str, load: Callable, *options: str) -> Contender:
    return Contender(name, lambda source: stores.pack(source, "wds", *options), load)


def ffcv(settings: Settings, name: str, mode: str, load: Callable) -> Contender:
    store = partial(stores.ffcv, settings, mode)
    return Contender(name, store, load, WORKERS[1:], settings.ffcv_python)


def image_folder(transform: Callable) -> Contender:
    return Contender("ImageFolder", stores.loose, partial(peers.image_folder, transform=transform))


def photos(settings: Settings, targets: Targets) -> Table:
    geometry = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    transform = v2.Compose([*geometry, v2.PILToTensor()])
    fused = partial(ours.fused, transform=transform)
    contenders = [
        packer(ORIGINAL, fused),
        packer(TILED, fused, "--tiled", "--quality", "90"),
        ffcv(settings, "FFCV, quality 90", "jpg", partial(ffcv_peer.photos, side=224)),
        image_folder(transform),
        *streaming_peers(v2.Compose(geometry)),
    ]
    title = "Photos, random-resized-crop 224 and flip"
    work = Work(title, sources.photos(settings), 64, "uint8 3x224x224")
    table, rates = race(settings, work, contenders)
    for name, peer, goal in [
        (ORIGINAL, "FFCV, quality 90", 1.2),
        (ORIGINAL, "ImageFolder", 2),
        (TILED, "FFCV, quality 90", 2),
    ]:
        speed = ratio(rates.get(name), rates.get(peer))
        targets.at_least(
            f"photos, {name.removeprefix('packer, ')}, against {peer}", speed, goal, "x"
        )
    return table


def fashion(settings: Settings, targets: Targets) -> Table:
    source = sources.fashion(settings)
    stats = {"mean": 0.286, "std": 0.353}
    transform = v1.Compose([v1.ToTensor(), v1.Normalize([stats["mean"]], [stats["std"]])])

    def in_memory(name: str, load: Callable, workers: tuple[int, ...], **options: Any) -> Contender:
        load = partial(load, count=source.count, **options)
        return Contender(name, lambda _: sources.fashion_idx(settings), load, workers)

    contenders = [
        packer(DECODED, partial(ours.fused, transform=transform, mode="L"), "--decoded"),
        ffcv(settings, "FFCV", "grey", partial(ffcv_peer.fashion, **stats)),
        in_memory(LOOP, peers.fashion_mnist, WORKERS, transform=transform),
        in_memory(TENSOR, peers.OneTensor, (0,), **stats),
        in_memory(TUNED_TENSOR, peers.TunedTensor, (0,), **stats),
    ]
    work = Work("Fashion-MNIST, ToTensor and Normalize", source, 256, "float32 1x28x28")
    table, rates = race(settings, work, contenders)
    for peer, goal in [(LOOP, 50), ("FFCV", 1), (TENSOR, 0.5), (TUNED_TENSOR, 0.5)]:
        speed = ratio(rates.get(DECODED), rates.get(peer))
        targets.at_least(f"Fashion-MNIST against {peer}", speed, goal, "x")
    return table


def cifar(settings: Settings, targets: Targets) -> Table:
    stats = {"mean": (0.491, 0.482, 0.447), "std": (0.247, 0.243, 0.262)}
    geometry = [v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip()]
    transform = v1.Compose([*geometry, v1.ToTensor(), v1.Normalize(**stats)])
    contenders = [
        packer(DECODED, partial(ours.fused, transform=transform), "--decoded"),
        ffcv(settings, "FFCV", "raw", partial(ffcv_peer.cifar, padding=4, **stats)),
        image_folder(transform),
    ]
    title = "CIFAR, padded crop, flip and normalise"
    work = Work(title, sources.cifar(settings), 256, "float32 3x32x32")
    table, rates = race(settings, work, contenders)
    speed = ratio(rates.get(DECODED), rates.get("ImageFolder"))
    targets.at_least("CIFAR against ImageFolder", speed, 20, "x")
    return table


def run(settings: Settings) -> Section:
    targets = Targets()
    tables = [measure(settings, targets) for measure in [photos, fashion, cifar]]
    method = (
        f"The page cache is warm. {METHOD}\n\n"
        "packer reads a wds pack through `readers.Loader` and `readers.fuse`. The photos are 500 "
        f"from ImageNet, copied to make {sources.photos(settings).count:,}, and arrive as `uint8` "
        "in batches of 64. The small images arrive as `float32` in batches of 256. FFCV's writer "
        "cannot keep a JPEG's bytes, so it stores the photos at quality 90, and the small images "
        "as pixels; its workers are threads. webdataset and LitData are not in the small-image "
        "tables, where they would run the same per-sample transforms as torchvision's datasets."
    )
    return Section(method, [*tables, targets], ["torch", "torchvision", "webdataset", "litdata"])
