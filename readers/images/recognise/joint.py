"""Splits the transforms of a joint pipeline into what they do to an image and to its masks.

A *joint* pipeline gets a whole sample, and v2's transforms treat each part by its type. A transform
counts as known only if it is listed here, since an unknown one might move the image's pixels.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.images.geometry.choice import any_of
from readers.images.geometry.moves import CropMove, Move, WarpMove
from readers.images.geometry.resizes import Resize
from readers.images.geometry.step import GeometryStep
from readers.images.pixel_batch import SampleType
from readers.images.recognise.arguments import is_v1, timm_name, torchvision_name
from readers.images.recognise.augmentations import as_augmentation
from readers.images.recognise.conversions import as_conversion, dtype_after
from readers.images.recognise.geometry import as_geometry, can_follow_geometry

# v2's transforms by name: those that leave masks alone, that warp them, and that refuse them.
_LEAVE_MASKS = {
    *("ColorJitter", "RandomPhotometricDistort", "RandomChannelPermutation", "RandomErasing"),
    *("Grayscale", "RandomGrayscale", "RGB", "GaussianBlur", "GaussianNoise", "JPEG"),
    *("RandomInvert", "RandomPosterize", "RandomSolarize", "RandomAutocontrast"),
    *("RandomEqualize", "RandomAdjustSharpness", "Identity"),
}
_WARPS = {"RandomRotation", "RandomAffine", "RandomHorizontalFlip", "RandomVerticalFlip"}
_REFUSE_MASKS = {"RandAugment", "TrivialAugmentWide", "AutoAugment", "AugMix"}
_CONTAINERS = {"Compose", "RandomApply", "RandomChoice", "RandomOrder"}

_PYTHON_TYPES = {
    SampleType.PIL: Image.Image,
    SampleType.TENSOR: torch.Tensor,
    SampleType.TV_IMAGE: tv_tensors.Image,
}


class ImageForm(NamedTuple):
    """What the image is at some point of a pipeline."""

    sample_type: SampleType
    dtype: torch.dtype | None  # None for a Pillow image

    @classmethod
    def decoded(cls, sample_type: SampleType) -> ImageForm:
        return cls(sample_type, None if sample_type is SampleType.PIL else torch.uint8)


class JointStep(NamedTuple):
    """One transform of a joint pipeline. It is *known* if it has `on_image` or a `move`.

    An unknown one must get the whole sample.
    """

    transform: Any
    form: ImageForm  # of the image that it receives, if unknown transforms leave that alone
    on_image: Any = None  # a transform of the image alone, unless there is a `move`
    move: Move | None = None
    while_decoding: bool = False  # for a `move`
    mask_dtype: torch.dtype | None = None  # to which it converts masks
    unwraps_masks: bool = False  # whether it makes plain tensors of them
    drops_boxes: bool = False

    @property
    def is_known(self) -> bool:
        return self.on_image is not None or self.move is not None

    @property
    def is_per_sample(self) -> bool:
        """Whether it stays slow: torchvision runs it on each sample, or on each image."""
        if self.on_image is None or type(self.on_image) is v2.Identity:
            return not self.is_known
        is_conversion = as_conversion(self.on_image) is not None
        return not is_conversion and as_augmentation(self.on_image, self.form.dtype) is None


def slow_with_masks(transforms: list[Any]) -> list[Any] | None:
    """Return the transforms that stay slow in a joint pipeline, or None if it cannot be one."""
    for transform in transforms:
        is_foreign = is_v1(transform) and (torchvision_name(transform) or timm_name(transform))
        if is_foreign or _REFUSE_MASKS & set(_leaf_names(transform)):
            return None
    steps = joint_steps(transforms, SampleType.TENSOR)
    return [step.transform for step in steps if step.is_per_sample]


def joint_steps(transforms: list[Any], sample_type: SampleType) -> list[JointStep]:
    """Describe each transform of a pipeline whose image arrives as this type."""
    form = ImageForm.decoded(sample_type)
    steps: list[JointStep] = []
    has_masks = True  # that later transforms would recognise
    for transform in transforms:
        step = _describe(transform, form) if has_masks else JointStep(transform, form)
        steps.append(step)
        has_masks = has_masks and not step.unwraps_masks
        form = _form_after(step.on_image or transform, form)
    for position, move in list(_leading_moves(steps)):
        steps[position] = steps[position]._replace(move=move, while_decoding=True)
    return steps


def _describe(transform: Any, form: ImageForm) -> JointStep:
    unknown = JointStep(transform, form)
    if hasattr(transform, "move_boxes"):  # our own replacement for `SanitizeBoundingBoxes`
        return unknown._replace(on_image=v2.Identity(), drops_boxes=True)
    names = set(_leaf_names(transform))
    if None in names:
        return unknown
    if names <= _LEAVE_MASKS:
        return unknown._replace(on_image=transform)
    if type(transform) is v2.ToDtype and isinstance(transform.dtype, dict):
        return _describe_dtypes(transform, form)
    if as_conversion(transform) is not None:
        return unknown._replace(on_image=transform, unwraps_masks=names == {"ToPureTensor"})

    if names <= _LEAVE_MASKS | _WARPS:
        image_step = as_augmentation(_with_fill_of(transform, form), form.dtype)
        mask_step = as_augmentation(_with_fill_of(transform, None), form.dtype)
        if image_step is not None and mask_step is not None:
            return unknown._replace(move=WarpMove(image_step, mask_step))
    elif form.dtype in (None, torch.uint8):
        return unknown._replace(move=_crop_move(transform, form))
    return unknown


def _describe_dtypes(transform: v2.ToDtype, form: ImageForm) -> JointStep:
    """Describe a `ToDtype` that has a dtype for each type. torchvision names a missing one."""
    types = [tv_tensors.Mask] if form.dtype is None else [tv_tensors.Mask, _python_type(form)]
    if "others" not in transform.dtype and not all(its in transform.dtype for its in types):
        return JointStep(transform, form)
    image_dtype = form.dtype and _by_type(transform.dtype, _python_type(form))
    on_image = v2.Identity() if image_dtype is None else v2.ToDtype(image_dtype, transform.scale)
    mask_dtype = _by_type(transform.dtype, tv_tensors.Mask)
    return JointStep(transform, form, on_image, mask_dtype=mask_dtype)


def _leading_moves(steps: list[JointStep]) -> Iterator[tuple[int, CropMove]]:
    """Yield the moves that can run while the image is decoded, each after its position."""
    for position, step in enumerate(steps):
        if step.on_image is None:
            move = None if is_v1(step.transform) else _crop_move(step.transform, step.form)
            if move is None:
                return
            yield position, move
        elif type(step.on_image) is not v2.Identity:
            conversion = None if step.unwraps_masks else as_conversion(step.on_image)
            if conversion is None or not can_follow_geometry(conversion, step.form.dtype):
                return


def _crop_move(transform: Any, form: ImageForm) -> CropMove | None:
    image_step = _as_crop_step(_with_fill_of(transform, form), form.dtype)
    mask_step = _as_crop_step(_with_fill_of(transform, None), None)
    return None if image_step is None or mask_step is None else CropMove(image_step, mask_step)


def _as_crop_step(transform: Any, dtype: torch.dtype | None) -> GeometryStep | None:
    """Like `as_geometry`, but also for `RandomResize`, which works only on one image at a time."""
    if type(transform) is not v2.RandomResize:
        return as_geometry(transform, dtype)
    filtering = {"interpolation": transform.interpolation, "antialias": transform.antialias}
    smallest = as_geometry(v2.Resize(transform.min_size, **filtering), dtype)
    sizes = range(transform.min_size, transform.max_size)
    if not (isinstance(smallest, Resize) and sizes):
        return None
    return any_of([Resize((size,), None, smallest.kernel) for size in sizes])


def _leaf_names(transform: Any) -> Iterator[str | None]:
    """Yield the names of the transforms inside any containers. One that is not v2's gives None."""
    name = None if is_v1(transform) else torchvision_name(transform)
    if name in _CONTAINERS:
        for inner in transform.transforms:
            yield from _leaf_names(inner)
    else:
        yield name


def _with_fill_of(transform: Any, form: ImageForm | None) -> Any:
    """Return a transform whose `fill` is the one for an image of this form, or else for a mask."""
    transform = copy.copy(transform)
    if torchvision_name(transform) in _CONTAINERS:
        inner = [_with_fill_of(its, form) for its in transform.transforms]
        vars(transform)["transforms"] = inner  # a `ModuleList` is shared with the original
    elif isinstance(getattr(transform, "fill", None), dict):
        python_type = tv_tensors.Mask if form is None else _python_type(form)
        transform.fill = _by_type(transform.fill, python_type)
    return transform


def _by_type(setting: dict[Any, Any], python_type: type) -> Any:
    """Look a type up in a dict of fills or dtypes, as v2 does."""
    return setting.get(python_type, setting.get("others"))


def _python_type(form: ImageForm) -> type:
    return _PYTHON_TYPES[form.sample_type]


def _form_after(transform: Any, form: ImageForm) -> ImageForm:
    """Return the form that a transform is expected to give. An unknown one may give another."""
    dtype = dtype_after(transform, form.dtype)
    if dtype is None:
        return ImageForm(SampleType.PIL, None)
    conversion = as_conversion(transform)
    if conversion is None or form.sample_type not in conversion.input_types:
        return form
    return ImageForm(conversion.output_type or form.sample_type, dtype)
