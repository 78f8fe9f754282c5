"""`fuse`, which runs a torchvision pipeline on encoded images, a batch at a time.

- `pipeline` has `fuse` itself, and decides where each transform runs.
- `recognise` tells which transforms of torchvision and timm have a faster equal here.
- `geometry` has those equals for crops, resizes, padding and flips.
- `crop` folds such steps into a description of the pixels to decode, and `resample` resizes them.
- `render` decodes those pixels for a batch of images.
- `augment` has the compiled equals of `ColorJitter`, `RandAugment` and the like.
- `convert` has the equals of `ToTensor`, `Normalize` and the like, which work on a `pixel_batch`.
- `recycling` spares large batches the cost of new memory.

In shapes, N counts images, C channels, H rows and W columns.
"""

from readers.images.pipeline import Fused, fuse

__all__ = ["Fused", "fuse"]
