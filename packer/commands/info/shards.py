"""`packer shards`: the paths of a snapshot's shards, for stock readers."""

from __future__ import annotations

from typing import Any

from packer.base.errors import PackerError
from packer.base.text import count
from packer.commands.info.table import derived_column
from packer.pack import links
from packer.pack.history import History
from packer.pack.snapshot import Content, Shard
from packer.storage import Store


def shards(
    store: Store, snapshot: int | str | None, split: str | None, field: str | None = None
) -> list[dict[str, Any]]:
    """Describe the shards of one split, or of all. Unlike its link, a shard's path is permanent.

    With `field`, describe in their place the shards that hold that derived field for them.
    """
    resolved = History(store).resolve(snapshot)
    content = resolved.content
    if content.needs_compact:
        raise PackerError(
            f"Snapshot {resolved.number} of {store.name} has deferred rewrites, so stock readers "
            "would find old labels or deleted samples in its shards. Run `packer compact "
            f"{store.name}`, and list the snapshot that it makes."
        )
    split_of_shard = [each.name for each in content.splits for _ in each.shards]
    if split is not None and split not in split_of_shard:
        known = ", ".join(each.name for each in content.splits) or "no splits"
        raise PackerError(f"{store.name} has no split {split!r}. It has {known}.")
    stored = content.shards if field is None else _shards_of_field(store, content, field)
    return [
        {
            "path": store.path(shard.names[0]),
            "link": link,
            "split": split_name or None,
            "samples": shard.samples,
            "size": shard.size,
        }
        for split_name, link, shard in zip(split_of_shard, links.wanted(content), stored)
        if split in (None, split_name)
    ]


def _shards_of_field(store: Store, content: Content, name: str) -> list[Shard]:
    """Return a derived field's shard for each of the pack's, unless some values are missing."""
    derived_column(store, content, name)
    if missing := content.missing(name):
        raise PackerError(
            f"That snapshot of {store.name} lacks {count(missing, 'value')} of {name}. Run "
            "packer.derive, or give --snapshot one in which `packer log` calls the field complete."
        )
    return content.shards_of_column(name)
