"""`packer tag`: names for snapshots, which also keep them from `gc`."""

from __future__ import annotations

from typing import Any

from packer.base.errors import PackerError, UsageError
from packer.base.text import printable
from packer.pack import links
from packer.pack.history import TAG, History
from packer.pack.snapshot import Snapshot
from packer.storage import Store


def tag(store: Store, name: str, wanted: int | str | None, move: bool) -> dict[str, Any]:
    """Name a snapshot. With `move`, the name may already belong to another."""
    _require_valid_name(name)
    with History.writing(store, "tag"):
        snapshot, file = History(store).resolve(wanted), f"tags/{name}"
        content, earlier_content = _tag_file(snapshot), store.read(file)
        if move:
            store.write(file, content)
        elif not store.create(file, content) and store.read(file) != content:
            raise PackerError(
                f"The tag {name} already names another snapshot of {store.name}. "
                "Choose another name, or add --move."
            )
        try:
            # gc reads the tags again after its announcement, so it sees this tag or we see it.
            require_kept(History(store), snapshot)
        except PackerError:
            if earlier_content:
                store.write(file, earlier_content)
            else:
                store.delete(file)
            raise
        links.update(store)
    return {"pack": store.given, "tag": name, "snapshot": snapshot.number}


def untag(store: Store, name: str) -> dict[str, Any]:
    """Remove a tag, so that `gc` may delete its snapshot."""
    _require_valid_name(name)
    with History.writing(store, "tag"):
        if store.size(f"tags/{name}") is None:
            raise PackerError(f"{store.name} has no tag {name}. `packer log` lists its tags.")
        store.delete(f"tags/{name}")
        links.update(store)
    return {"pack": store.given, "tag": name, "snapshot": None}


def copy_tags(source: History, target: History) -> list[str]:
    """Add the tags that a copy of a pack lacks, where it has their snapshots. Return those."""
    added, existing = {}, target.tags()
    for name, copy in _tagged_copies(source, target).items():
        if name not in existing and target.store.create(f"tags/{name}", _tag_file(copy)):
            added[name] = copy.number

    # As in `tag`, a gc may have made its announcement meanwhile.
    being_removed = History(target.store).announced_removals() if added else set()
    for name in [name for name, number in added.items() if number in being_removed]:
        target.store.delete(f"tags/{name}")
        del added[name]
    return list(added)


def differing_tags(source: History, target: History) -> list[str]:
    """Warn of the tags that name other data in a copy. They stay, since jobs may use them."""
    existing = target.tags()
    return [
        f"The tag {name} names other data in {target.store.name} than in {source.store.name}. To "
        f"follow it, run `packer tag {printable(target.store.given)} {name} {copy.number} --move`."
        for name, copy in _tagged_copies(source, target).items()
        if name in existing and target.resolve(name).id != copy.id
    ]


def _tagged_copies(source: History, target: History) -> dict[str, Snapshot]:
    """Return, for each tag of a pack, the snapshot of its copy that has the same data."""
    copies = {}
    for name, number in source.tags().items():
        original = source.record(number)
        copy = target.find(original.id) if isinstance(original, Snapshot) else None
        if copy is not None and copy.number not in target.announced_removals():
            copies[name] = copy
    return copies


def require_kept(history: History, snapshot: Snapshot) -> None:
    """Raise if `gc` has announced that it removes this snapshot."""
    if snapshot.number in history.announced_removals():
        raise PackerError(
            f"`packer gc` is removing snapshot {snapshot.number} of {history.store.name}. "
            "`packer log` lists the others."
        )


def _tag_file(snapshot: Snapshot) -> bytes:
    return b"%d\n" % snapshot.number


def _require_valid_name(name: str) -> None:
    if not TAG.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be a tag. Use up to 100 letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit, and not digits alone."
        )
