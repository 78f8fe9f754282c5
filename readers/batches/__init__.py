"""Makes samples and batches, by the same path for every dataset.

    index rows, or a tar --read--> RawBatch --decode--> samples, or columns --collate--> batch

- `options` holds the user's arguments that say what a sample looks like.
- `read` gets the stored bytes of a pack or of an unindexed tar, as a `RawBatch`.
- `samples` decodes a `RawBatch` and applies the user's functions. It has one of the `decoders` for
  each field, and joins the results with `collate`. `padding` is the user's `pad_collate`.
- `maker` runs those stages for the packs of a `Selection`, and names or skips bad samples.
  `mixing` adds what only a mix needs.
- `cursor` says which rows each step of a pass reads, and `seeding` seeds its augmentations.
- `shortages` explains a lack of memory in the user's code.
"""
