"""`views`, which makes several differently transformed copies of each image from one decode."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from packer.base.errors import UsageError
from packer.media.image import decode
from readers.images.pipeline import Fused, Transform
from readers.images.render import render_together


def views(*transforms: Transform) -> Views:
    """Return a transform that makes several views of each image, as SimCLR and DINO need.

    The image is decoded once, and only as far as the views' crops reach. A sample holds a list of
    views, and a batch holds a list with one tensor for each view. See
    docs/reference/reading/views.md.

    Args:
        *transforms: One pipeline for each view. Each is fused, unless it is already, and draws its
            own random numbers.
    """
    if not transforms:
        raise UsageError("views needs a transform for each view. Write views(first, second).")
    for transform in transforms:
        if isinstance(transform, Views):
            raise UsageError("views cannot be nested. Give all transforms to one views(...).")
        if not callable(transform):
            raise UsageError(
                f"views takes transforms, not {type(transform).__name__}. "
                "Write views(first, second), or views(*transforms) for a list."
            )
    return Views(transforms)


class Views:
    """The result of `views`. Readers call `load` and then `finish`, as they do with a `Fused`."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = [each if isinstance(each, Fused) else Fused(each) for each in transforms]
        self.finish_draws = any(each.finish_draws for each in self.transforms)

    def __call__(self, image: Any) -> list[Any]:
        """Make the views of something that is already decoded, with the original pipelines."""
        return [transform(image) for transform in self.transforms]

    def load(
        self, images: list[bytes], mode: str = "RGB", exif: bool = True
    ) -> tuple[Tensor, ...] | list[list[Any]]:
        """Decode and transform images, up to the conversions that `finish` does.

        Return one tensor for each view. If a view cannot be batched, return each sample's finished
        views instead. Raise `BadSample` if an image cannot be decoded.
        """
        if not images:
            return []
        rendered = self._render(images, mode, exif)
        if rendered is None:
            return [self(decode.to_pil(image, mode, exif)) for image in images]
        loaded = [
            transform.transform_rendered(pixels)
            for transform, pixels in zip(self.transforms, rendered)
        ]
        batches = tuple(view for view in loaded if isinstance(view, Tensor))
        if len(batches) == len(loaded):
            return batches
        return list(map(list, zip(*self.finish(loaded))))

    def finish(self, batches: Sequence[Any], seed: int | None = None) -> list[Any]:
        """Run `Fused.finish` on each view's batch. Each view gets a seed of its own."""
        return [
            transform.finish(batch, None if seed is None else seed + number)
            for number, (transform, batch) in enumerate(zip(self.transforms, batches))
        ]

    def _render(self, images: list[bytes], mode: str, exif: bool) -> list[Any] | None:
        return render_together([each.renderer for each in self.transforms], images, mode, exif)

    def __repr__(self) -> str:
        listed = "\n".join(f"{transform!r}," for transform in self.transforms)
        return f"Views(\n{textwrap.indent(listed, '    ')}\n)"
