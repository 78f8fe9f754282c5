"""Makes samples and batches, by the same path for every dataset.

    index rows, or a tar --read--> RawBatch --decode--> samples, or columns --collate--> batch

- `read` gets the stored bytes of a pack or of an unindexed tar, as a `RawBatch`.
- `samples` decodes a `RawBatch` and applies the user's functions. It has one of the `decoders` for
  each field, and joins the results with `collate`.
- `maker` runs those stages for the packs of a `Selection`, and names or skips bad samples.
  `mixing` adds what only a mix needs.
- `cursor` says which rows each step of a pass reads, and seeds its augmentations with
  `seeding` and `own_generators`.
"""
