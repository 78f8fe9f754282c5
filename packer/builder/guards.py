"""The reasons to refuse a build."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from packer.base.errors import PackerError
from packer.base.problems import Problem
from packer.base.text import count, printable
from packer.base.units import show_size
from packer.layout import Layout
from packer.options import Options
from packer.pack.history import History
from packer.pack.snapshot import Content, Field, Snapshot
from packer.sources import is_litter
from packer.storage import LocalStore, Store, same_place


def output_is_free(store: Store, how: str = "with --out") -> None:
    # An unfinished `packer index` leaves no snapshot, and links would replace the user's tars.
    top = store.links() if store.exists() and not store.names("snapshots") else {}
    if tars := [name for name, target in top.items() if name.endswith(".tar") and not target]:
        raise PackerError(
            f"{store.name} already holds tars, such as {printable(min(tars))}. Choose a new or "
            f"empty folder {how}."
        )
    if store.exists() or not store.occupied():
        return
    if isinstance(store, LocalStore) and not store.root.is_dir():
        raise PackerError(f"{store.name} is a file. Choose another folder {how}.")
    if others := sorted(n for n in store.links() if not is_litter(os.fsencode(n))):
        raise PackerError(
            f"{store.name} is not a pack and already holds other files, such as "
            f"{printable(others[0])}. Choose a new or empty folder {how}."
        )


def not_adopted(head: Snapshot, store: Store) -> None:
    if head.content.shards[0].adopted:
        raise PackerError(
            f"{store.name} holds tars that `packer index` adopted, which a build cannot change. "
            "Choose another folder with --out, or run `packer index` again to pick up new tars."
        )


def not_rolled_back(history: History) -> None:
    if history.held:
        name = history.store.name
        raise PackerError(
            f"{name} was rolled back in snapshot {history.head.number}, and a build would undo "
            f"that. When the source is right again, run `packer rollback {name} --release`."
        )


def same_source(head: Snapshot, identity: str) -> bool:
    return same_place(head.source, identity)


def option_differences(head: Snapshot, options: Options, identity: str) -> list[str]:
    found = options.differences(head.options)
    if not same_source(head, identity):
        was, now = printable(head.source), printable(identity)
        found.append(f"source: the pack has {was}, this build {now}")
    return found


def layout_differences(content: Content, layout: Layout) -> list[str]:
    """Changes that would hand a training loop samples of another shape."""
    found = []
    if content.fields != layout.fields:
        was, now = (", ".join(map(_show_field, side.fields)) for side in (content, layout))
        found.append(f"fields: the pack has {was}, the source {now}")
    if content.label_type != layout.label_type:
        found.append(
            f"label type: the pack has {content.label_type}, the source {layout.label_type}"
        )
    else:
        for i, (was, now) in enumerate(zip(content.classes, layout.classes)):
            if was != now:
                found.append(
                    f"class {i}: the pack has {printable(was)}, this build {printable(now)}"
                )
                break
    before = {split.name: split.labelled for split in content.splits}
    if ("" in before) != ("" in layout.splits):
        found.append(f"splits: only the {'source' if '' in before else 'pack'} has them")
    for name, labelled in layout.splits.items():
        if before.get(name, labelled) != labelled:
            where = f" in {printable(name)}" if name else ""
            found.append(f"labels{where}: only the {'source' if labelled else 'pack'} has them")
    return found


def _show_field(field: Field) -> str:
    return field.name if field.name == field.kind else f"{field.name} ({field.kind})"


def no_differences(store: Store, differences: Sequence[str]) -> None:
    if differences:
        raise PackerError(
            f"This build differs from the one that made {store.name}:\n  "
            + "\n  ".join(differences)
            + "\nRepeat the earlier command, or add --reconfigure to change the pack."
        )


def not_shrunk(head: Snapshot, samples: dict[str, int], by_split: bool) -> None:
    """`samples` are by split. One that vanishes counts too, unless its samples went elsewhere."""
    total, before = sum(samples.values()), head.content.samples
    gone = [s for s in head.content.splits if s.name and not samples.get(s.name)]
    if 2 * total < before:
        loss = f"gives {count(total, 'sample')}, but the pack has {before:,}"
    elif by_split and gone and total < before:
        loss = f"has no sample in {printable(gone[0].name)}, but the pack has {gone[0].samples:,}"
    else:
        return
    raise PackerError(
        f"{printable(head.source)} {loss}. Is a disk not mounted? If the loss is intended, add "
        "--allow-shrink."
    )


def all_readable(unreadable: Sequence[Problem]) -> None:
    """For a build that cannot copy from the old shards."""
    if unreadable:
        raise PackerError(
            "These options need every file from the source again, and would lose the samples "
            f"in:{listed(unreadable, 10)}\nMake them readable, or remove them from the source."
        )


def room_for(store: Store, size: int) -> None:
    """Pixels can take a hundred times the space of their files, so say how much first."""
    free = store.free_space()
    if free is None:
        return print(f"--decoded will write about {show_size(size)}.", file=sys.stderr)
    if size > free:
        raise PackerError(
            f"--decoded would write about {show_size(size)}, but the disk of {store.name} has "
            f"{show_size(free)} free. Add --max-side, choose another disk with --out, or "
            "leave the images encoded."
        )
    print(
        f"--decoded will write about {show_size(size)}; {show_size(free)} is free.", file=sys.stderr
    )


def nothing_bad(bad: Sequence[Problem]) -> None:
    if bad:
        raise PackerError(
            f"--strict stopped the build for {count(len(bad), 'bad file')}:{listed(bad, 20)}\n"
            "Mend or remove them, or build without --strict to skip them."
        )


def no_samples(source: str, skipped: Sequence[Problem]) -> PackerError:
    why = f"Every file was skipped:{listed(skipped, 5)}" if skipped else "Is it the right folder?"
    return PackerError(f"The source {printable(source)} has no files to pack. {why}")


def listed(files: Sequence[Problem], most: int) -> str:
    lines = [f"\n  {printable(f.path)}: {printable(f.reason)}" for f in sorted(files)[:most]]
    return "".join(lines) + (f"\n  and {len(files) - most:,} more" if len(files) > most else "")
