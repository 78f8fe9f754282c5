"""The stored format of a pack, which docs/internals/format.md specifies."""
