"""The checks that may refuse a build, each of which raises `PackerError` with the fix.

A build calls the `check_` functions between its steps. `packer index` and `packer copy` also use
the single `require_` checks. `gate` measures a build against the limits of `--max-change`, `held`
keeps a build that exceeds them, and `warnings` has the doubts that do not stop a build.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence

from packer import media
from packer.base.errors import PackerError
from packer.base.problems import Outcome, Problem, Problems, listed
from packer.base.text import count, printable
from packer.base.units import show_size
from packer.builder.compare.existing import about_packed_files, reusable_content
from packer.builder.context import BuildContext
from packer.layout.listing import Listing
from packer.layout.wanted import PackSchema, WantedSamples
from packer.pack.history import History
from packer.pack.snapshot import Content, Field, Snapshot
from packer.sources import is_hidden_or_system
from packer.storage import LocalStore, Store


def check_before_scan(context: BuildContext) -> None:
    """Refuse a pack that this build must not change, as one that has other options."""
    head, store = context.head, context.store
    if head is None:
        return
    if head.content.shards[0].adopted:
        raise PackerError(
            f"{store.name} holds tars that `packer index` adopted, which a build cannot change. "
            "Choose another folder with --out, or run `packer index` again to pick up new tars."
        )
    require_not_rolled_back(context.history)
    if context.switches.format_version == 1 and context.history.version > 1:
        raise PackerError(
            f"{store.name} has format version {context.history.version} already, and "
            "--format-version 1 cannot lower that. Build a new pack with another --out."
        )
    if not context.switches.reconfigure:
        differences = context.options.differences(head.options)
        if context.source_changed:
            was, now = printable(head.source), printable(context.source.identity)
            differences.append(f"source: the pack has {was}, this build {now}")
        _require_no_differences(store, differences)


def check_listing(source: str, listing: Listing) -> None:
    """Refuse a source in which the scan found no file."""
    if not listing.paths:
        raise no_samples_error(source, listing.problems.skipped())


def check_wanted_samples(context: BuildContext, wanted: WantedSamples) -> None:
    """Refuse samples whose fields or labels differ from the pack's, or that are far fewer."""
    _require_enough_samples(context, wanted.split_sizes(), wanted.problems)
    if wanted.schema.label_type == "boxes" and context.switches.format_version == 1:
        raise PackerError("Boxes need format version 2. Leave out --format-version 1.")
    has_videos = any(media.kind_named(field.kind).has_frames for field in wanted.schema.fields)
    if has_videos and context.switches.format_version == 1:
        raise PackerError("Videos need format version 2. Leave out --format-version 1, or --kind.")
    if context.head is None:
        return
    if not context.switches.reconfigure:
        require_same_schema(context.store, context.head.content, wanted.schema)
    outdated = wanted.problems.with_outcome(Outcome.OUTDATED)
    if outdated and reusable_content(context, wanted.schema) is None:
        raise _lost_samples_error(outdated)


def _lost_samples_error(unreadable: Sequence[Problem]) -> PackerError:
    return PackerError(
        "These options need every file from the source again, and would lose the samples "
        f"in:\n{listed(unreadable, 10)}\nMake them readable, or remove them from the source."
    )


def check_before_publish(
    context: BuildContext, schema: PackSchema, split_sizes: Mapping[str, int], problems: Problems
) -> None:
    """Refuse a build that has lost too many samples, or under `--strict` has any bad file.

    This runs after writing, when all bad files are known, so that one run names them all.
    """
    # The source may have gone since the scan, and then no packed copy can stand in for a file.
    unreadable = problems.with_outcome(Outcome.UNREADABLE)
    has_no_copies = reusable_content(context, schema) is None
    if has_no_copies and (lost := about_packed_files(context, unreadable)):
        raise _lost_samples_error(lost)
    _require_enough_samples(context, split_sizes, problems)
    if context.switches.strict:
        bad = problems.with_outcome(Outcome.BAD, Outcome.UNREADABLE, Outcome.OUTDATED)
        require_none_skipped(bad, "bad file")
        require_none_skipped(problems.with_outcome(Outcome.BAD_ANNOTATION), "bad annotation")


def require_empty_or_pack(store: Store, how: str = "with --out") -> None:
    """Refuse a destination that holds the user's own files. `how` says how to name another."""
    if store.exists():
        # An unfinished `packer index` leaves no snapshot, and links would replace the user's tars.
        entries = {} if store.names("snapshots") else store.links()
        if tars := [
            name for name, target in entries.items() if name.endswith(".tar") and not target
        ]:
            raise PackerError(
                f"{store.name} already holds tars, such as {printable(min(tars))}. Choose a new or "
                f"empty folder {how}."
            )
    elif store.occupied():
        if isinstance(store, LocalStore) and not store.root.is_dir():
            raise PackerError(f"{store.name} is a file. Choose another folder {how}.")
        if others := [name for name in store.links() if not is_hidden_or_system(os.fsencode(name))]:
            raise PackerError(
                f"{store.name} is not a pack and already holds other files, such as "
                f"{printable(min(others))}. Choose a new or empty folder {how}."
            )


def require_not_rolled_back(history: History) -> None:
    """Refuse to change a pack that was rolled back and is not yet released."""
    if history.blocks_builds:
        name = history.store.name
        raise PackerError(
            f"{name} was rolled back in snapshot {history.head.number}, and a build would undo "
            f"that. When the source is right again, run `packer rollback {name} --release`."
        )


def require_same_schema(store: Store, content: Content, schema: PackSchema) -> None:
    """Refuse a change of fields, labels or class ids, which could break a training loop."""
    differences = []
    if content.fields != schema.fields:
        was, now = _show_fields(content.fields), _show_fields(schema.fields)
        differences.append(f"fields: the pack has {was}, the source {now}")
    differences += _label_differences(content, schema)
    differences += _split_differences(content, schema)
    _require_no_differences(store, differences)


def _show_fields(fields: Sequence[Field]) -> str:
    return ", ".join(f.name if f.name == f.kind else f"{f.name} ({f.kind})" for f in fields)


def _label_differences(content: Content, schema: PackSchema) -> list[str]:
    if content.label_type != schema.label_type:
        return [f"label type: the pack has {content.label_type}, the source {schema.label_type}"]
    for i, (was, now) in enumerate(zip(content.classes, schema.classes)):
        if was != now:
            return [f"class {i}: the pack has {printable(was)}, this build {printable(now)}"]
    return []


def _split_differences(content: Content, schema: PackSchema) -> list[str]:
    differences = []
    was_labelled = {split.name: split.labelled for split in content.splits}
    had_splits, has_splits = "" not in was_labelled, "" not in schema.splits
    if had_splits != has_splits:
        differences.append(f"splits: only the {'source' if has_splits else 'pack'} has them")
    for name, labelled in schema.splits.items():
        if was_labelled.get(name, labelled) != labelled:
            where = f" in {printable(name)}" if name else ""
            side = "source" if labelled else "pack"
            differences.append(f"labels{where}: only the {side} has them")
    return differences


def _require_no_differences(store: Store, differences: Sequence[str]) -> None:
    if differences:
        raise PackerError(
            f"This build differs from the one that made {store.name}:\n  "
            + "\n  ".join(differences)
            + "\nRepeat the earlier command, or add --reconfigure to change the pack."
        )


def _require_enough_samples(
    context: BuildContext, split_sizes: Mapping[str, int], problems: Problems
) -> None:
    head, switches, total = context.head, context.switches, sum(split_sizes.values())
    if not total:
        raise no_samples_error(context.source.identity, problems.skipped())
    if head and not switches.allow_shrink:
        # If no fewer samples are left, those of a split that has gone may be in other splits now.
        may_drop_split = switches.reconfigure or total >= head.samples
        advice = "Is it complete?" if context.source_changed else "Is a disk not mounted?"
        require_not_shrunk(head, context.source.identity, split_sizes, may_drop_split, advice)


def require_not_shrunk(
    head: Snapshot, source: str, split_sizes: Mapping[str, int], may_drop_split: bool, advice: str
) -> None:
    """Refuse a build that loses over half of the pack's samples, or a whole split."""
    total = sum(split_sizes.values())
    dropped = [s for s in head.content.splits if s.name and not split_sizes.get(s.name)]
    if 2 * total < head.samples:
        loss = f"gives {count(total, 'sample')}, but the pack has {head.samples:,}"
    elif dropped and not may_drop_split:
        name, had = printable(dropped[0].name), dropped[0].samples
        loss = f"has no sample in {name}, but the pack's split {name} has {had:,}"
    else:
        return
    raise PackerError(
        f"{printable(source)} {loss}. {advice} If the loss is intended, add --allow-shrink."
    )


def require_none_skipped(problems: Sequence[Problem], noun: str) -> None:
    """Refuse any of these problems, for `--strict`. `noun` is what the message calls one."""
    if problems:
        raise PackerError(
            f"--strict stopped the build for {count(len(problems), noun)}:\n"
            f"{listed(problems, 20)}\nFix or remove them, or leave out --strict to skip them."
        )


def require_room_for_pixels(store: Store, size: int) -> None:
    """Refuse `--decoded` if the disk is too small. Pixels can dwarf files, so print their size."""
    free, needed = store.free_space(), show_size(size)
    if free is None:
        print(f"--decoded will write about {needed}.", file=sys.stderr)
    elif size <= free:
        print(f"--decoded will write about {needed}; {show_size(free)} is free.", file=sys.stderr)
    else:
        raise PackerError(
            f"--decoded would write about {needed}, but the disk of {store.name} has "
            f"{show_size(free)} free. Add --max-side, choose another disk with --out, or "
            "leave the images encoded."
        )


def no_samples_error(source: str, skipped: Sequence[Problem]) -> PackerError:
    """Return the error for a source that gives no sample."""
    why = f"Every file was skipped:\n{listed(skipped, 5)}" if skipped else "Is it the right folder?"
    return PackerError(f"The source {printable(source)} has no files to pack. {why}")
