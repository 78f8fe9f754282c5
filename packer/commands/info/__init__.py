"""Describes a pack from its snapshots and indexes, without reading a sample.

`summary` is `packer info`, which builds on `statistics`, `duplicates` and `data_warnings`.
`shards`, `log` and `diff` are the commands of those names.
"""

from packer.commands.info.summary import info

__all__ = ["info"]
