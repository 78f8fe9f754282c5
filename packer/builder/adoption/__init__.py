"""`packer index`, which *adopts* WebDataset tars: it makes them a pack's shards where they lie.

Only indexes and snapshots are written. `steps` reads from top to bottom like a build, and shares
the build's guards, index writer, publishing and report.
"""
