"""The commands that read one snapshot of a pack, and do not change it."""
