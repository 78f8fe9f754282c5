"""How fast the usual training pipelines deliver augmented batches."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torchvision import transforms as v1
from torchvision.transforms import v2

from benchmarks import (
    albumentations_peer,
    ffcv_peer,
    native_peers,
    ours,
    peers,
    recipes,
    released,
    sources,
    stores,
)
from benchmarks.race import METHOD, Contender, Work, medians, race, race_by_run
from benchmarks.read import streaming_peers
from benchmarks.report import Section, Table, Targets, ratio
from benchmarks.settings import CORES, WORKERS, Settings
from benchmarks.sources import Source

ORIGINAL = "packer, original bytes"
TILED = "packer, `--tiled --quality 90`"
DECODED = "packer, `--decoded`"
FFCV = "FFCV, quality 90"
DALI = "DALI on the CPU"
TURBO = "TurboLoader"
LOOP = "torchvision's per-sample loop"
TENSOR = "one tensor, `images[rows]`"
TUNED_TENSOR = "one tensor, `index_select` and in-place arithmetic"

TILING = ("--tiled", "--quality", "90")
PAIRING = ("--field", "image=images", "--field", "mask=masks")
RECIPE_BATCH = 32
SIMCLR_PHOTOS = 256  # since torchvision's blur makes an epoch take long

Load = Callable[[Path, int, int], Iterable]


class Recipe(NamedTuple):
    """One training recipe: how each contender runs it, and our goal against `ImageFolder`."""

    work: Work
    goal: float
    current: Load
    release: Load
    folder: Load
    albumentations: Load
    build_options: tuple[str, ...] = ()


def packer(name: str, load: Callable, *options: str) -> Contender:
    return Contender(name, lambda source: stores.pack(source, "wds", *options), load)


def ffcv(settings: Settings, name: str, mode: str, load: Callable) -> Contender:
    store = partial(stores.ffcv, settings, mode)
    return Contender(name, store, load, WORKERS[1:], settings.ffcv_python)


def image_folder(transform: Callable) -> Contender:
    return Contender("ImageFolder", stores.loose, partial(peers.image_folder, transform=transform))


def native(settings: Settings, name: str, at_quality_90: bool = False) -> Contender:
    """Return DALI or TurboLoader, on the original files or on copies like FFCV's."""
    module, loader, store, sample = {
        DALI: ("nvidia.dali", native_peers.Dali, stores.loose, None),
        TURBO: ("turboloader", native_peers.Turbo, stores.plain_tar, "float32 3x224x224"),
    }[name]

    def checked_store(source: Source) -> Path:
        stores.require_in(settings.peers_python, module)
        return store(stores.at_quality_90(source) if at_quality_90 else source)

    name += ", quality 90" if at_quality_90 else ""
    load = partial(loader, side=224)
    return Contender(name, checked_store, load, (CORES,), settings.peers_python, sample=sample)


def worst_lead(runs: Mapping[str, list[float]], name: str, rivals: list[str]) -> float | None:
    """Return a contender's lowest speed in any run, against the fastest rival in that run."""
    if not {name, *rivals} <= runs.keys():
        return None
    fastest = map(max, zip(*(runs[rival] for rival in rivals)))
    return min(rate / best for rate, best in zip(runs[name], fastest))


def photos(settings: Settings, targets: Targets) -> Table:
    geometry = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    transform = v2.Compose([*geometry, v2.PILToTensor()])
    fused = partial(ours.fused, transform=transform)
    release = partial(released.contender, settings, workers=(CORES,))
    rivals = [
        replace(ffcv(settings, FFCV, "jpg", partial(ffcv_peer.photos, side=224)), workers=(CORES,)),
        native(settings, DALI),
        native(settings, TURBO),
        image_folder(transform),
        *streaming_peers(v2.Compose(geometry)),
    ]
    on_copies = [native(settings, name, at_quality_90=True) for name in (DALI, TURBO)]
    contenders = [
        packer(ORIGINAL, fused),
        packer(TILED, fused, *TILING),
        release(f"{released.NAME}, original bytes", fused),
        release(f"{released.NAME}, `--tiled --quality 90`", fused, *TILING),
        *rivals,
        *on_copies,
    ]
    title = "Photos, random-resized-crop 224 and flip"
    work = Work(title, sources.photos(settings), 64, "uint8 3x224x224")
    table, runs = race_by_run(settings, work, contenders)

    rates, names = medians(runs), [rival.name for rival in rivals]
    fastest = max(rates[name] for name in names) if set(names) <= rates.keys() else None
    for against, rate, goal in [
        ("the fastest peer", fastest, 1.8),
        ("ImageFolder", rates.get("ImageFolder"), 2),
    ]:
        speed = ratio(rates.get(ORIGINAL), rate)
        targets.at_least(f"photos, original bytes, against {against}", speed, goal, "x")
    tiled = "photos, `--tiled --quality 90`, in the worst run, against the fastest peer"
    targets.at_least(tiled, worst_lead(runs, TILED, names), 2, "x")
    names += [rival.name for rival in on_copies]
    also = "the same, if DALI and TurboLoader get copies at quality 90 too"
    targets.at_least(also, worst_lead(runs, TILED, names), 2, "x")
    return table


def one_image_recipe(
    title: str, source: Source, transform: Callable, albumentations: Load
) -> Recipe:
    fused = partial(ours.fused, transform=transform)
    folder = partial(peers.image_folder, transform=transform)
    work = Work(title, source, RECIPE_BATCH, "float32 3x224x224")
    return Recipe(work, 3, fused, fused, folder, albumentations)


def v2_recipe(settings: Settings) -> Recipe:
    title = "Recipe: colour jitter, RandAugment and erasing"
    source = sources.few_photos(settings)
    return one_image_recipe(title, source, recipes.v2_recipe(), albumentations_peer.v2_recipe)


def timm_recipe(settings: Settings) -> Recipe:
    title = "Recipe: timm's RandAugment and erasing"
    source = sources.few_photos(settings)
    return one_image_recipe(title, source, recipes.timm_recipe(), albumentations_peer.timm_recipe)


def simclr(settings: Settings) -> Recipe:
    source = sources.few_photos(settings, SIMCLR_PHOTOS)
    views = [recipes.simclr_view()] * 2
    sample = ", ".join(["float32 3x224x224"] * 2)
    return Recipe(
        Work("Recipe: two SimCLR views", source, RECIPE_BATCH, sample),
        goal=5,
        current=partial(ours.views, transforms=views),
        release=partial(ours.loader, transform=recipes.EachView(*views)),
        folder=partial(peers.image_folder, transform=recipes.EachView(*views)),
        albumentations=albumentations_peer.simclr,
    )


def segmentation(settings: Settings) -> Recipe:
    joint = recipes.segmentation()
    sample = "float32 3x224x224, int64 224x224"
    return Recipe(
        Work("Recipe: image and mask", sources.masked_photos(settings), RECIPE_BATCH, sample),
        goal=2,
        current=partial(ours.fused_joint, joint=joint),
        release=partial(ours.loader, map=joint),
        folder=partial(peers.masked_folder, joint=joint),
        albumentations=albumentations_peer.segmentation,
        build_options=PAIRING,
    )


def race_recipe(
    describe: Callable[[Settings], Recipe], settings: Settings, targets: Targets
) -> Table:
    recipe = describe(settings)
    contenders = [
        packer(ORIGINAL, recipe.current, *recipe.build_options),
        released.contender(settings, released.NAME, recipe.release, *recipe.build_options),
        Contender("ImageFolder", stores.loose, recipe.folder),
        Contender(
            "albumentations", partial(stores.loose_for, "albumentations"), recipe.albumentations
        ),
    ]
    on_all_cores = [replace(contender, workers=(CORES,)) for contender in contenders]
    table, rates = race(settings, recipe.work, on_all_cores)
    speed = ratio(rates.get(ORIGINAL), rates.get("ImageFolder"))
    name = recipe.work.title.removeprefix("Recipe: ")
    targets.at_least(f"{name}, against ImageFolder", speed, recipe.goal, "x")
    return table


def fashion(settings: Settings, targets: Targets) -> Table:
    source = sources.fashion(settings)
    stats = {"mean": 0.286, "std": 0.353}
    transform = v1.Compose([v1.ToTensor(), v1.Normalize([stats["mean"]], [stats["std"]])])

    def in_memory(name: str, load: Callable, workers: tuple[int, ...], **options: Any) -> Contender:
        load = partial(load, count=source.count, **options)
        return Contender(name, lambda _: sources.fashion_idx(settings), load, workers)

    fused = partial(ours.fused, transform=transform, mode="L")
    contenders = [
        packer(DECODED, fused, "--decoded"),
        released.contender(settings, f"{released.NAME}, `--decoded`", fused, "--decoded"),
        ffcv(settings, "FFCV", "grey", partial(ffcv_peer.fashion, **stats)),
        in_memory(LOOP, peers.fashion_mnist, WORKERS, transform=transform),
        in_memory(TENSOR, peers.OneTensor, (0,), **stats),
        in_memory(TUNED_TENSOR, peers.TunedTensor, (0,), **stats),
    ]
    work = Work("Fashion-MNIST, ToTensor and Normalize", source, 256, "float32 1x28x28")
    table, rates = race(settings, work, contenders)
    for peer, goal in [(LOOP, 50), ("FFCV", 2), (TENSOR, 1), (TUNED_TENSOR, 0.5)]:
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
    whole_recipes = [
        partial(race_recipe, r) for r in (v2_recipe, timm_recipe, simclr, segmentation)
    ]
    tables = [measure(settings, targets) for measure in [photos, *whole_recipes, fashion, cifar]]
    method = (
        f"The page cache is warm. {METHOD}\n\n"
        "packer reads a wds pack through `readers.Loader` and `readers.fuse`, and "
        f"{released.NAME} reads a pack that it built itself. The photos are 500 from ImageNet, "
        f"copied to make {sources.photos(settings).count:,}, and arrive as `uint8` in batches of "
        "64; TurboLoader gives only `float32`. FFCV's writer cannot keep a JPEG's bytes, so it "
        "stores the photos at quality 90, and the small images as pixels. The workers of FFCV, "
        "DALI and TurboLoader are threads. albumentations resizes without "
        "antialiasing.\n\n"
        f"The recipes are in `scripts/benchmarks/recipes.py`. They run on each photo once, in "
        f"`float32` batches of {RECIPE_BATCH}, with a worker for each core. SimCLR uses "
        f"{SIMCLR_PHOTOS} of the photos, and its sample is both views. The masks are palette PNGs "
        "of smooth regions, made from the photos.\n\n"
        "The small images arrive as `float32` in batches of 256. webdataset and LitData are not "
        "in those tables, where they would run the same per-sample transforms as torchvision's "
        "datasets."
    )
    libraries = ["torch", "torchvision", "timm", "albumentations", "webdataset", "litdata"]
    return Section(method, [*tables, targets], libraries)
