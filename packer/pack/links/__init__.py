"""The links through which stock tools see a pack's latest snapshot.

Shards are stored under `.packer`, named by their content. A *link* is a numbered name at the top
of the pack, such as `train-000003.tar`, that shows one of them. It is a symbolic link where that
is possible, and otherwise a hard link or a copy. `dataset_card` describes them to Hugging Face.

A snapshot with deferred rewrites has no links at all. Its files hold deleted samples and old labels
that only the indexes correct, and some of its shards alone would pass for the whole dataset.
"""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache

from packer.base.system.shortages import shortages_explained
from packer.pack import formats
from packer.pack.history import History
from packer.pack.ledger import Ledger
from packer.pack.links import dataset_card
from packer.pack.snapshot import Content, Shard, digest_in_name
from packer.storage import Store

# What `Store.links` returns: each name at the top of the pack, and the file that it points at.
TopEntries = dict[str, str | None]


def wanted(content: Content) -> dict[str, Shard]:
    """Return each shard under the name of its link. A tar outside the pack has its own name."""
    suffix = formats.suffix(content.format)
    links = {}
    for split in content.splits:
        for number, shard in enumerate(split.shards):
            if shard.outside:
                links[shard.adopted] = shard
            else:
                links[f"{split.name or 'shard'}-{number:06d}{suffix}"] = shard
    return links


def update(store: Store) -> None:
    """Point the links at the latest snapshot, and again if another command commits meanwhile."""
    history = History(store)
    while not (content := history.head.content).outside:
        entries = store.links()
        if not _has_links(store, entries):
            return
        if content.needs_compact:
            remove(store, content)
        else:
            _show(store, wanted(content), entries)
        dataset_card.update(store, content, entries)
        latest = History(store)
        if latest.next == history.next:
            return
        history = latest


def remove(store: Store, content: Content) -> None:
    """Remove all links of a pack whose latest snapshot has this content."""
    if content.outside:
        return
    entries = store.links()
    names = _all_links(store, content, entries)
    if names and not store.has_cheap_links:
        Ledger(store).note_removed_links()
    store.each(store.unlink, names)


def _show(store: Store, links: dict[str, Shard], entries: TopEntries) -> None:
    # Surplus links go first: a shard that takes a lower number must never show twice.
    for name in _surplus(store, links, entries):
        store.unlink(name)
    for name, shard in links.items():
        if entries.get(name) != shard.names[0]:
            store.link(name, shard.names[0])
    if not store.has_cheap_links:
        Ledger(store).forget_removed_links()


def _all_links(store: Store, content: Content, entries: TopEntries) -> list[str]:
    links = wanted(content)
    return [name for name in links if name in entries] + _surplus(store, links, entries)


def stale(store: Store, content: Content) -> list[str]:
    """Return the names of the links that are missing, wrong or left over."""
    if content.outside:
        return []
    links = wanted(content)
    entries = store.links()
    if not _has_links(store, entries):
        return []
    if content.needs_compact:
        return sorted(_all_links(store, content, entries))
    wrong = [
        name
        for name, shard in links.items()
        if entries.get(name) != shard.names[0] and _digest(store, name) != shard.digest
    ]
    return sorted(wrong + _surplus(store, links, entries))


def _has_links(store: Store, entries: TopEntries) -> bool:
    """Return whether this pack keeps links at all.

    On an object store a link is a second copy, so a pack there has links only if the user has
    uploaded a local pack with them. While deferred rewrites keep those away, the ledger remembers.
    """
    if store.has_cheap_links or any(map(_link_pattern().fullmatch, entries)):
        return True
    return store.lists and Ledger(store).has_removed_links()


def _surplus(store: Store, links: dict[str, Shard], entries: TopEntries) -> list[str]:
    """Return the links that are there but are not among `links`.

    A plain file counts only if it is a copy of a stored shard, and so not the user's own.
    """
    unwanted = [name for name in entries if name not in links and _link_pattern().fullmatch(name)]
    if not unwanted:
        return []
    stored_digests = set(map(digest_in_name, store.names("shards")))
    return [name for name in unwanted if entries[name] or _digest(store, name) in stored_digests]


@cache
def _link_pattern() -> re.Pattern[str]:
    """Return the pattern of a link's name, in any format."""
    suffixes = "|".join(re.escape(formats.suffix(name)) for name in formats.names())
    return re.compile(rf".+-[0-9]{{6,}}({suffixes})", re.DOTALL)


def _digest(store: Store, link: str) -> str | None:
    """Return the digest of what a link shows, or None if that is empty or cannot be read."""
    with suppress(OSError), shortages_explained():
        if store.size(f"../{link}"):  # reading a pipe would block
            return store.digest(f"../{link}")
    return None
