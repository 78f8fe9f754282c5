"""Run a torchvision pipeline on encoded images, a batch at a time."""

from readers.images.pipeline import Fused, fuse

__all__ = ["Fused", "fuse"]
