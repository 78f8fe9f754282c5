"""The columns that hold the entry points of JPEGs; see `packer.media.image.entry_points`.

`choose` decides which fields get one. The task that writes a shard also writes its entry points,
in `spool`. `complete` then computes those that are still missing, from the stored files.
"""
