"""How fast CIFAR's training images come back, shuffled: as bytes, from disk, and decoded."""

import inspect
from collections.abc import Callable
from functools import partial

from torchvision.transforms import PILToTensor

import readers
from benchmarks import files, ours, peers, released, sources, stores
from benchmarks.race import METHOD, Contender, Work, race
from benchmarks.report import Section, Targets, ratio
from benchmarks.settings import FORMATS, Settings

BATCH = 256
PLAIN = "packer wds, plain DataLoader"
MAPPED = "packer wds, `MapDataset`"
BALANCED = "packer wds, `balance=True`"

WEBDATASET = partial(stores.peer, "webdataset")
LITDATA = partial(stores.peer, "litdata")
BYTE_PEERS = [
    Contender("loose files", stores.loose, peers.loose_files),
    Contender("webdataset", WEBDATASET, peers.web_dataset),
    Contender("plain lmdb", partial(stores.peer, "lmdb"), peers.plain_lmdb),
    Contender("plain h5py", partial(stores.peer, "h5py"), peers.plain_h5py),
    Contender("LitData", LITDATA, peers.lit_data),
]


def packs(**options: object) -> list[Contender]:
    load = partial(ours.loader, **options)
    return [Contender(f"packer {fmt}", partial(stores.pack, fmt=fmt), load) for fmt in FORMATS]


def released_packs(settings: Settings) -> list[Contender]:
    load = partial(ours.loader, decode="bytes")
    return [released.contender(settings, f"{released.NAME} {f}", load, fmt=f) for f in FORMATS]


def other_interfaces() -> list[Contender]:
    """Return a row for each other way to read a pack that `readers` offers."""
    loads = {PLAIN: ours.plain_dataloader}
    if hasattr(readers, "MapDataset"):
        loads[MAPPED] = ours.map_dataset
    if "balance" in inspect.signature(readers.WdsDataset).parameters:
        loads[BALANCED] = partial(ours.loader, decode="bytes", balance=True)
    return [Contender(name, partial(stores.pack, fmt="wds"), load) for name, load in loads.items()]


def streaming_peers(transform: Callable) -> list[Contender]:
    """Return the peers that decode to a tensor and transform that."""
    process = partial(peers.decode, transform)
    return [
        Contender("webdataset", WEBDATASET, partial(peers.web_dataset, process=process)),
        Contender("LitData", LITDATA, partial(peers.lit_data, process=process)),
    ]


def decoding_peers() -> list[Contender]:
    folder = partial(peers.image_folder, transform=PILToTensor())
    return [Contender("ImageFolder", stores.loose, folder), *streaming_peers(lambda image: image)]


def run(settings: Settings) -> Section:
    source = sources.cifar(settings)
    undecoded = packs(decode="bytes")
    work = Work("Undecoded, warm cache", source, BATCH, "JPEG bytes")
    contenders = [*undecoded, *released_packs(settings), *other_interfaces(), *BYTE_PEERS]
    warm_table, warm = race(settings, work, contenders)
    work = Work("Decoded to uint8 batches", source, BATCH, "uint8 3x32x32")
    decoded_table, decoded = race(settings, work, [*packs(), *decoding_peers()])
    work = Work("Undecoded, cold cache", source, BATCH, "JPEG bytes", cold=True)
    cold_table, cold = race(settings, work, [*undecoded, *BYTE_PEERS])

    targets = Targets()
    fastest = max((peer.name for peer in BYTE_PEERS), key=lambda name: warm.get(name, 0))
    for label, rates, peer, goal in [
        ("undecoded, against the fastest peer,", warm, fastest, 2.5),
        ("cold, against", cold, "loose files", 10),
        ("decoded, against", decoded, "ImageFolder", 3),
    ]:
        for fmt in FORMATS:
            speed = ratio(rates.get(f"packer {fmt}"), rates.get(peer))
            targets.at_least(f"{fmt}, {label} {peer}", speed, goal, "x")
    for fmt in FORMATS:
        speed = ratio(warm.get(f"packer {fmt}"), warm.get(f"{released.NAME} {fmt}"))
        targets.at_least(f"{fmt}, undecoded, against {released.NAME}", speed, 1.5, "x")
    if MAPPED in warm:
        speed = ratio(warm[MAPPED], warm.get("loose files"))
        targets.at_least("`MapDataset` against loose files", speed, 3, "x")
    if BALANCED in warm:
        speed = ratio(warm[BALANCED], warm.get("packer wds"))
        targets.at_least("`balance=True` against plain streaming", speed, 0.8, "x")

    eviction = (
        "the whole page cache is dropped through `drop_caches`"
        if files.can_drop_caches()
        else "each file is evicted with `posix_fadvise`, which leaves folders and inodes cached"
    )
    method = (
        f"The source is {source.count:,} JPEGs, read in batches of {BATCH}. packer uses "
        f"`readers.Loader` unless the row says otherwise, with checksums on. {METHOD}\n\n"
        f"Before each cold run {eviction}. A cold run is one epoch in a new process, timed from "
        "opening the dataset. A virtual machine's host may still cache the disk."
    )
    libraries = ["torch", "torchvision", "webdataset", "lmdb", "h5py", "litdata"]
    return Section(method, [warm_table, cold_table, decoded_table, targets], libraries)
