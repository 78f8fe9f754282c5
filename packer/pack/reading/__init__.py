"""Reads samples from a pack's shards, and checks every byte.

`shards.ShardReader` is the way in. It checks what a `files.ShardFiles` reads for it: `mapped` for
a pack in a folder, or `cached` for one that is read through the cache. `compiled` is
its fast path for many small samples.
"""
