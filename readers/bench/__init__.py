"""Finds what holds an input pipeline back. This is the work behind `packer bench`.

`stages` times reading, decoding, transforming and collating by themselves, and `rates` times whole
loaders. `measure` fits both into the time allowed, and `advice` turns the figures into words.
"""

from readers.bench.diagnosis import Function, diagnose

__all__ = ["Function", "diagnose"]
