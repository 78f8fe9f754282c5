"""Chooses the samples that a dataset reads, from the indexes alone.

- A `SelectionPart` is some or all of the samples in one split of one snapshot of one pack.
- A `Selection` is the parts that a dataset reads, and the order of its epochs. A plain pack gives
  one part, and a mix gives one for each of its datasets.
- A `SelectionSpec` holds the arguments that chose the samples, and no snapshot. It makes the
  `Selection` of any snapshot, so `refresh` and loader states work with subsets, weights and mixes.
"""
