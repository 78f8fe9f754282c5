"""Describes a set of shards as the content of a snapshot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from packer.layout.wanted import PackSchema
from packer.pack.snapshot import Content, Shard, Split


def make_content(format: str, schema: PackSchema, shards: Mapping[str, Sequence[Shard]]) -> Content:
    """Return the content that has these shards, which are given by split and in link order.

    A split without any shard is left out.
    """
    splits = [_make_split(name, schema.splits[name], own) for name, own in shards.items() if own]
    return Content(
        format,
        schema.fields,
        schema.classes,
        tuple(splits),
        schema.label_type,
        schema.metadata,
        category_ids=schema.category_ids,
    )


def _make_split(name: str, labelled: bool, shards: Sequence[Shard]) -> Split:
    samples, size = sum(s.samples for s in shards), sum(s.live_size for s in shards)
    block, window = order_parameters(samples, size)
    return Split(name, labelled, block, window, tuple(shards))


def order_parameters(samples: int, size: int) -> tuple[int, int]:
    """Return the samples in a block and in a window of the shuffle; see `readers.order.shuffle`.

    A block is one read of up to a megabyte, and there are thousands even in a small pack.
    A window fits easily in the page cache.
    """
    sample_size = size / samples
    block = _power_of_two(min(64, 2**20 / sample_size, samples / 2048))
    window = _power_of_two(min(8192, max(1024, samples / 32), 2**29 / sample_size))
    return block, max(window, 16 * block)


def _power_of_two(at_most: float) -> int:
    return 1 << max(0, int(at_most).bit_length() - 1)
