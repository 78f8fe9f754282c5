"""What one change to a dataset costs, measured in the same way for packer and for Lance."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image


@dataclass
class Cost:
    seconds: float = 0
    written: int = 0  # the bytes of every file that is new or was written again
    seen: int = 0  # the photos that the function of a derived field was given


@contextmanager
def measured(folder: Path) -> Iterator[Cost]:
    """Give a `Cost`, whose bytes are filled in from what the block writes into a folder."""

    def versions() -> set[tuple[Path, int, int]]:
        regular = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
        return {(path, path.stat().st_mtime_ns, path.stat().st_size) for path in regular}

    cost, before = Cost(), versions()
    yield cost
    cost.written = sum(size for _, _, size in versions() - before)


class CountingEmbedder:
    """A cheap stand-in for a model, whose embedding of a photo is a thumbnail."""

    SIZE = 8 * 8 * 3

    def __init__(self) -> None:
        self.seen = 0

    def __call__(self, images: Sequence[Image.Image]) -> list[np.ndarray]:
        self.seen += len(images)
        thumbnails = (image.resize((8, 8), Image.Resampling.NEAREST) for image in images)
        return [np.asarray(thumbnail, np.float32).ravel() for thumbnail in thumbnails]
