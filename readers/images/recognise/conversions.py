"""Recognises the transforms that change only the type, the dtype or the range of an image."""

from __future__ import annotations

from typing import Any

import torch

from readers.images.convert import Conversion
from readers.images.pixel_batch import SampleType
from readers.images.recognise.arguments import float_array, is_v1, timm_name, torchvision_name

# timm's differ from torchvision's only in that they let a tensor through.
_TIMM_EQUALS = {"MaybeToTensor": "ToTensor", "MaybePILToTensor": "PILToTensor"}


def as_conversion(transform: Any) -> Conversion | None:
    """Describe a transform that changes only the type, the dtype or the range of an image."""
    name = torchvision_name(transform) or _TIMM_EQUALS.get(timm_name(transform) or "")
    if name == "ToTensor":
        dtype = torch.get_default_dtype()
        return Conversion(transform, (SampleType.PIL,), SampleType.TENSOR, dtype, scales=True)
    if name == "PILToTensor":
        return Conversion(transform, (SampleType.PIL,), SampleType.TENSOR)
    if name == "ToImage":
        return Conversion(transform, tuple(SampleType), SampleType.TV_IMAGE)
    if name == "ToPureTensor":
        return Conversion(transform, output_type=SampleType.TENSOR)

    output_type = SampleType.TENSOR if is_v1(transform) else None  # v2 keeps a tv_tensors.Image
    if name in ("ToDtype", "ConvertImageDtype") and isinstance(transform.dtype, torch.dtype):
        scales = getattr(transform, "scale", True)
        return Conversion(transform, output_type=output_type, dtype=transform.dtype, scales=scales)
    if name == "Normalize":
        mean, std = float_array(transform.mean), float_array(transform.std)
        if mean.ndim == 1 and std.ndim == 1 and std.all():
            return Conversion(transform, output_type=output_type, mean_std=(mean, std))
    return None


def dtype_after(transform: Any, dtype: torch.dtype | None) -> torch.dtype | None:
    """Return the dtype that a transform is expected to give. An unknown one may give another."""
    if torchvision_name(transform) == "ToPILImage":
        return None
    conversion = as_conversion(transform)
    if conversion is None:
        return dtype
    if conversion.mean_std is not None:
        return dtype if dtype is not None and dtype.is_floating_point else torch.float32
    if dtype is None and SampleType.PIL not in conversion.input_types:
        return None  # v2 lets a Pillow image through
    return conversion.dtype or dtype or torch.uint8
