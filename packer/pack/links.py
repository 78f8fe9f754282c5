"""The numbered links through which stock tools see the latest snapshot."""

from __future__ import annotations

import re
from contextlib import suppress

from packer.pack import formats
from packer.pack.history import History
from packer.pack.snapshot import Content, Shard
from packer.storage import Store

_SUFFIX = "|".join(map(re.escape, formats.SUFFIXES.values()))
_LINK = re.compile(rf".+-[0-9]{{6,}}({_SUFFIX})", re.DOTALL)


def wanted(content: Content) -> dict[str, Shard]:
    suffix = formats.suffix(content.format)
    return {
        shard.adopted if shard.outside else f"{split.name or 'shard'}-{number:06d}{suffix}": shard
        for split in content.splits
        for number, shard in enumerate(split.shards)
    }


def update(store: Store) -> None:
    """Point the links at the latest snapshot, again if a rival commits meanwhile."""
    done = None
    while (history := History(store)).next != done and not history.head.content.outside:
        links, found = wanted(history.head.content), store.links()
        if not _shown(store, found):
            return
        # Surplus links go first: a shard that takes a lower number must never show twice.
        for name in _surplus(store, links, found):
            store.unlink(name)
        for name, shard in links.items():
            if found.get(name) != shard.names[0]:
                store.link(name, shard.names[0])
        done = history.next


def stale(store: Store, content: Content) -> list[str]:
    """The links that are missing, wrong or left over."""
    if content.outside:
        return []
    links, found = wanted(content), store.links()
    if not _shown(store, found):
        return []
    wrong = [
        name
        for name, shard in links.items()
        if found.get(name) != shard.names[0] and _digest(store, name) != shard.digest
    ]
    return sorted(wrong + _surplus(store, links, found))


def _shown(store: Store, found: dict[str, str | None]) -> bool:
    """On an object store a link is a second copy, so it has links only if a sync put them there."""
    return store.shows_links or any(map(_LINK.fullmatch, found))


def _surplus(store: Store, links: dict[str, Shard], found: dict[str, str | None]) -> list[str]:
    """A plain file counts only if it is a copy of a stored shard, and so not the user's own."""
    extra = [name for name in found if name not in links and _LINK.fullmatch(name)]
    stored = {name[:32] for name in store.names("shards")} if extra else set()
    return [name for name in extra if found[name] or _digest(store, name) in stored]


def _digest(store: Store, visible: str) -> str | None:
    with suppress(OSError):
        if store.size(f"../{visible}"):  # reading a pipe would block
            return store.digest(f"../{visible}")
    return None
