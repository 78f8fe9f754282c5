"""Random 16-frame clips from a pack, against PyAV and decord on loose files."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import readers
from benchmarks import ours, sources, stores
from benchmarks.files import once
from benchmarks.race import Contender, Work, race
from benchmarks.report import Table, Targets, ratio
from benchmarks.settings import Missing, Settings
from benchmarks.sources import Source

LIBRARIES = ["av", "decord"]
FRAMES, STRIDES, BATCH = 16, (1, 4), 4
AUGMENT = v2.Compose([v2.RandomCrop(224), v2.RandomHorizontalFlip()])
METHOD = (
    "The videos are slow zooms into the ImageNet photos, with grain: 150 frames of 340 x 256, in "
    "H.264 with B-frames and a keyframe every 60 frames. Each clip gets one random crop and flip. "
    "PyAV and decord seek to the keyframe before the clip, convert only its frames to RGB, and use "
    "one thread in a worker and all cores without workers. packer also skips the unwanted frames "
    "that no other refers to; the peers run without such code."
)


def run(settings: Settings, targets: Targets) -> tuple[str, list[Table]]:
    try:
        source = videos(settings)
    except Missing as reason:
        return f"Video was not measured: {reason}.", []
    tables = []
    for stride in STRIDES:
        title = f"Random clips of {FRAMES} frames, stride {stride}"
        work = Work(title, source, BATCH, f"uint8 {FRAMES}x3x224x224")
        table, rates = race(settings, work, contenders(stride))
        tables.append(table)
        best_peer = max(rates["PyAV"], rates["decord"]) if len(rates) == 3 else None
        gain = ratio(rates.get("packer"), best_peer)
        targets.at_least(f"{title}, against the faster of PyAV and decord", gain, 1, "x")
    return METHOD, tables


def contenders(stride: int) -> list[Contender]:
    def pack(source: Source) -> Path:
        stores.loose_for("av", source)
        return stores.pack(source, "wds", "--kind", "mp4=video")

    clips = readers.clips(FRAMES, stride=stride, start="random")
    return [
        Contender("packer", pack, partial(ours.fused, transform=AUGMENT, decode=clips)),
        Contender("PyAV", partial(stores.loose_for, "av"), partial(loose, pyav_clip, stride)),
        Contender(
            "decord", partial(stores.loose_for, "decord"), partial(loose, decord_clip, stride)
        ),
    ]


def videos(settings: Settings) -> Source:
    """A few videos, each under several names."""
    if not shutil.which("ffmpeg"):
        raise Missing("the `ffmpeg` program is not installed")
    distinct, copies = (2, 4) if settings.quick else (6, 8)
    zoom = "scale=1020:768,zoompan=z=1+on/150:x=on:y=on/2:d=150:s=340x256:fps=30,noise=c0s=6:c0f=t"

    def fill(folder: Path) -> None:
        for photo in sorted(sources.few_photos(settings, distinct).path.glob("*/*.jpg")):
            first = folder / photo.parent.name / "0.mp4"
            first.parent.mkdir()
            encoding = ["-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", "60"]
            command = ["ffmpeg", "-nostdin", "-v", "error", "-i", photo, "-vf", zoom, *encoding]
            subprocess.run([*command, first], check=True)
            for copy in range(1, copies):
                shutil.copy(first, first.with_stem(str(copy)))

    return Source(once(settings.scratch / "videos", fill), distinct * copies)


def loose(read_clip, stride: int, folder: Path, batch: int, workers: int) -> DataLoader:
    dataset = LooseVideos(folder, partial(read_clip, stride=stride, threads=1 if workers else 0))
    return DataLoader(dataset, batch, True, num_workers=workers, persistent_workers=workers > 0)


class LooseVideos(Dataset):
    def __init__(self, folder: Path, read_clip) -> None:
        self.paths, self.read_clip = sorted(map(str, folder.glob("*/*.mp4"))), read_clip

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        frames = torch.from_numpy(self.read_clip(self.paths[index]))
        return AUGMENT(frames.permute(0, 3, 1, 2)), 0


def random_frames(count: int, stride: int) -> range:
    start = int(torch.randint(count - (FRAMES - 1) * stride, ()))
    return range(start, start + FRAMES * stride, stride)


def pyav_clip(path: str, stride: int, threads: int) -> np.ndarray:
    import av

    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.thread_type, stream.thread_count = "AUTO", threads
        ticks = 1 / (stream.average_rate * stream.time_base)  # of one frame
        times = {round(number * ticks) for number in random_frames(stream.frames, stride)}
        container.seek(min(times), stream=stream)
        converter, frames = av.video.reformatter.VideoReformatter(), []
        for frame in container.decode(stream):
            if frame.pts in times:
                frames.append(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                if len(frames) == FRAMES:
                    break
        return np.stack(frames)


def decord_clip(path: str, stride: int, threads: int) -> np.ndarray:
    import decord

    video = decord.VideoReader(path, num_threads=threads)
    return video.get_batch(list(random_frames(len(video), stride))).asnumpy()
