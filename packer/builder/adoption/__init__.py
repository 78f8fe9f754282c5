"""`packer index`, which adopts WebDataset tars as a pack's shards without copying them."""
