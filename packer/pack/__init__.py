"""The stored format of a pack, which docs/format.md specifies."""
