"""Compiled equivalents of the augmentations of torchvision and timm.

An *operation* is a pure function of one image's pixels and some parameters. The pixels are a
contiguous uint8 C x H x W array, grey or RGB. An operation may overwrite them, and returns its
result. An `Augmentation` draws which operations to run, and with which parameters.

- `steps` has `Augmentation`, and the ways to combine several, such as `OneOf`.
- `colour`, `levels`, `filters`, `warp` and `erase` have the operations and their kernels.
- `affine` draws rotations and other affine maps.
- `policies` has the operations of `RandAugment` and its relatives, by their names.
- `stage` runs one transform of a pipeline, through its equivalent if the images allow it.

Pillow and torch round differently, so some operations take `like_pillow`: whether the original
transform would have received a Pillow image.
"""
