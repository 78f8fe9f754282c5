"""Run a torchvision pipeline on encoded images, a batch at a time."""

from readers.fuse.pipeline import Fused, fuse

__all__ = ["Fused", "fuse"]
