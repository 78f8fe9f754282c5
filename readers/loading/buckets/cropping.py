"""Delivers a sample's images and masks in the shape of its aspect bucket, before any transform."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from packer import media
from packer.media.image import decode as image_decoding
from packer.pack.index import Rows
from readers.batches.collate import collate
from readers.batches.decoders.base import FieldDecoder
from readers.batches.maker import BatchMaker
from readers.batches.read import RawBatch
from readers.images import Fused
from readers.images.geometry.crops import FixedCrop
from readers.images.geometry.pad import Border
from readers.images.geometry.resizes import Resize
from readers.images.geometry.step import UniformDraws
from readers.images.pixel_batch import to_pil
from readers.images.render import Renderer
from readers.loading.buckets import keys
from readers.loading.buckets.aspect import AspectBuckets, Placement
from readers.selection.rows import SelectedRows
from readers.selection.selection import Selection


class _PlacedFile(NamedTuple):
    """What a `RawBatch` holds in place of the bytes of an image or a mask."""

    data: bytes
    placement: Placement


class CroppingBatchMaker(BatchMaker):
    """Makes the batches that `plain` would, with every image resized and cropped to its bucket."""

    def __init__(self, selection: Selection, plain: BatchMaker, buckets: AspectBuckets) -> None:
        super().__init__(selection, [decoder.options for decoder in plain.decoders])
        self._buckets = buckets
        self.runs_user_code |= buckets.crop == "random"  # so that each batch is seeded
        self._placed: list[list[int]] = []  # by part, as positions among the fields that are read
        for decoder in self.decoders:
            decoder.joint = None  # a fused `map` gets the cropped images, as any other does
            decoder.accepts_matrix = False
            fields = decoder.field_decoders
            placed = [i for i, own in enumerate(fields) if isinstance(own.kind, media.ImageKind)]
            for i in placed:
                if fields[i].kind is media.MASK:
                    fields[i] = _CroppedMasks(fields[i])
                else:
                    fields[i] = _CroppedImages(fields[i], buckets.interpolation)
            self._placed.append(placed)
            if decoder.has_boxes and any(decoder.fields[i] == 0 for i in placed):
                decoder.make_target = _cropped_target

    def load_kernels(self) -> None:
        if any(self._placed):
            Renderer((Resize((1, 1), None, self._buckets.interpolation),), True).load_kernels()
        super().load_kernels()

    def use_kernels_if_worthwhile(self, rows: SelectedRows, finishes: bool) -> None:
        """Use none, since the reading kernels would deliver the images without a crop."""

    def read(self, part: int, rows: Rows, by_column: bool) -> RawBatch:
        raw = super().read(part, rows, by_column)
        own, decoder, placed = self._selection.parts[part], self.decoders[part], self._placed[part]
        field = keys.bucketed_image(own, decoder)
        stored, original = keys.image_sizes(own, rows, field, decoder.options.exif)
        # If only derived fields are read, the offsets are those of `AspectBuckets.fit`: centred.
        is_random = self._buckets.crop == "random" and placed
        draws = UniformDraws().many(2 * len(rows)).reshape(-1, 2) if is_random else None
        placements = self._buckets.placements(stored, draws)
        for position in placed:
            pairs = zip(raw.files[position], placements)
            raw.files[position] = [None if f is None else _PlacedFile(f, at) for f, at in pairs]
        if decoder.options.as_dict:
            offsets = torch.tensor([placement.offset for placement in placements])
            for name, values in ("original_size", torch.tensor(original)), ("crop_offset", offsets):
                if name in raw.details:  # a column of the user's metadata
                    raw.details[f"meta_{name}"] = raw.details.pop(name)
                raw.details[name] = list(values)
        return raw


def _cropped_target(label: Any, image: _PlacedFile, exif: bool) -> Any:
    """Return a detection target without the objects that the image's crop leaves out."""
    from readers.compound import detection  # it imports torchvision

    target = detection.make_target(label, image.data, exif)
    return detection.resized_and_cropped(target, *image.placement)


class _CroppedImages(FieldDecoder):
    """Decodes only the pixels that a placement keeps, and gives them as `plain` gives an image."""

    def __init__(self, plain: FieldDecoder, interpolation: str) -> None:
        super().__init__(plain.kind, plain.options, plain.transform)
        self._interpolation = interpolation
        self._gives_tensors = plain.gives_tensors
        self._fused: Fused | None = None
        if isinstance(plain.transform, Fused) and not plain.gives_tensors:
            self._fused = plain.transform
            self.finish, self.finish_draws = plain.finish, plain.finish_draws

    def decode(self, file: Any) -> Any:
        pixels = self._render(file)
        if pixels is not None:
            return torch.from_numpy(pixels) if self._gives_tensors else to_pil(pixels)
        # Pillow has its own rules for palettes, alpha and depth.
        image = image_decoding.to_pil(file.data, self.options.mode, self.options.exif)
        image = file.placement.apply(image, self._interpolation)
        if not self._gives_tensors:
            return image
        return torch.from_numpy(np.atleast_3d(np.array(image)).transpose(2, 0, 1).copy())

    def decode_and_transform(self, file: Any) -> Any:
        if self._fused is None:
            return super().decode_and_transform(file)
        return self._fused.finish(self.decode_column([file]))[0]

    def decode_column(self, files: list[Any]) -> Any:
        if self._fused is None:
            return super().decode_column(files)
        rendered = [self._render(file, self._fused) for file in files]
        images = [pixels for pixels in rendered if pixels is not None]
        if len(images) < len(files):
            return [self._fused(self.decode(file)) for file in files]
        are_alike = len({pixels.shape for pixels in images}) == 1
        return self._fused.transform_rendered(np.stack(images) if are_alike else images)

    def collate(self, values: Any) -> Any:
        return values if isinstance(values, torch.Tensor) else collate(values)

    def _render(self, file: _PlacedFile, fused: Fused | None = None) -> np.ndarray | None:
        """Return C x H x W pixels, after the geometry with which `fused` starts, if it is given."""
        resized, offset, shape = file.placement
        steps = Resize(resized, None, self._interpolation), FixedCrop(offset, shape, Border())
        renderer = Renderer(steps, reduced_scale=True)
        if fused is not None:
            renderer = Renderer((*steps, *fused.renderer.steps), fused.renderer.reduced_scale)
        pixels = renderer([file.data], self.options.mode, self.options.exif)
        return None if pixels is None else pixels[0]


class _CroppedMasks(FieldDecoder):
    """Places a mask as its image is placed. It takes the nearest pixels, so ids stay exact."""

    def __init__(self, plain: FieldDecoder) -> None:
        super().__init__(plain.kind, plain.options, plain.transform)
        self._plain = plain

    def decode(self, file: Any) -> Any:
        mask = self._plain.decode(file.data)
        if not isinstance(mask, torch.Tensor):
            return file.placement.apply(mask, "nearest")
        # Sample at the pixels' centres, as Pillow does above. A fused `map` follows torch instead.
        ids = mask.as_subclass(torch.Tensor)
        for axis, (resized, offset, length) in zip((-2, -1), zip(*file.placement)):
            centres = torch.arange(offset, offset + length, dtype=torch.float64) + 0.5
            ids = ids.index_select(axis, (centres * ids.shape[axis] / resized).long())
        return ids.as_subclass(type(mask))

    def collate(self, values: Any) -> Any:
        return self._plain.collate(values)
