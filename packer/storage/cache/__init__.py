"""A bounded cache of byte ranges on the local disk, shared by all processes of a machine.

`reader.RangeCache` is the way in. These words are used throughout the folder:

- A *file* is a shard or an index in a store. The cache knows it by the digest of its content.
- A *segment* is one file in the cache's folder. It holds some downloaded ranges end to end, which
  may come from several files. It is written once, and evicted as a whole.
- An *extent* is one range of one file, together with its place in a segment.
- The *catalog* is the SQLite database of all segments and extents, which the processes share.
- An *address* is one number for a byte of any of a reader's files: the file's position in the
  reader's list in the high bits, and the offset in the low bits. So one array of addresses can be
  sorted and searched across all files.
- A *request* is one range that is asked of the store. It covers one or more ranges that a caller
  needs, and perhaps the gaps between them.

Nothing in the cache is synced or trusted: callers check every byte, and call `reread` if need be.
"""
