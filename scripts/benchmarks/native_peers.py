"""The loaders of DALI and TurboLoader, which crop and flip photos in threads of their own.

Both may live in another environment, so they are imported only where they are used. Both decode
only the part of a JPEG that lies under the crop, and resize it with antialiasing, as we do.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.files import listing

Batch = tuple[np.ndarray, np.ndarray]


class Dali:
    """DALI on the CPU. Its batches are views of its own channels-last memory, so none is copied."""

    def __init__(self, path: Path, batch: int, workers: int, side: int) -> None:
        from nvidia.dali import fn, pipeline_def, types

        paths, labels = zip(*listing(path))

        @pipeline_def(batch_size=batch, num_threads=workers, device_id=None)
        def photos() -> tuple:
            files, label = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
            crops = fn.decoders.image_random_crop(
                files,
                device="cpu",
                output_type=types.RGB,
                random_area=[0.08, 1.0],
                random_aspect_ratio=[3 / 4, 4 / 3],
                num_attempts=10,
            )
            # A negative width makes the resize flip too, which spares a pass over the pixels.
            width = fn.random.uniform(values=[-side, side])
            return fn.resize(crops, resize_x=width, resize_y=side, antialias=True), label

        self.pipeline, self.count = photos(), len(paths)
        self.pipeline.build()
        self.surplus: Batch | None = None

    def __iter__(self) -> Iterator[Batch]:
        """Yield one epoch. DALI's batches run on across epochs, so one may be split in two."""
        missing = self.count
        while missing:
            images, labels = self.surplus or self._next_batch()
            self.surplus = (images[missing:], labels[missing:]) if len(labels) > missing else None
            yield images[:missing], labels[:missing]
            missing -= min(missing, len(labels))

    def _next_batch(self) -> Batch:
        images, labels = (np.asarray(output.as_tensor()) for output in self.pipeline.run())
        return images.transpose(0, 3, 1, 2), labels


class Turbo:
    """TurboLoader on a plain tar. It gives only float32, and uses every core at any `workers`."""

    def __init__(self, path: Path, batch: int, workers: int, side: int) -> None:
        import turboloader

        self.epoch = 0
        self.loader = turboloader.DataLoader(
            str(path / "data.tar"),
            batch_size=batch,
            num_workers=workers,
            shuffle=True,
            image_size=side,
            output_format="pytorch",
            train_aug=True,
            antialias=True,
            pin_memory=True,  # without a GPU, this only makes it reuse its batches' memory
        )

    def __iter__(self) -> Iterator[Batch]:
        self.epoch += 1
        self.loader.set_epoch(self.epoch)
        for images, details in self.loader:
            yield images, details["indices"]  # it reads no labels
