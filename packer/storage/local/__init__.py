"""Files on this machine: a pack in a folder, its lock, memory maps and temporary folders.

`ranges` reads a pack's own files, through a `mapping`. `maps` serves the cache, whose files grow.
"""
