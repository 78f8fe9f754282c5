"""Turns an archive's entries into a listing of the files that extracting it would give."""

from __future__ import annotations

from packer.base.problems import Outcome
from packer.base.text import common_prefix, count, decode_path, printable
from packer.base.text.texts import Texts
from packer.layout.listing import Listing, ListingBuilder
from packer.layout.splits import is_split
from packer.sources import ignored_part
from packer.sources.archive.entries import Entry, Link, Member
from packer.sources.scratch import Scratch
from packer.sources.tars.parse import MAX_LINK_HOPS

_ByPath = dict[bytes, Member | Link | str]


def list_files(entries: list[Entry], shown: str, scratch: Scratch) -> Listing:
    """Return the listing of the archive `shown`, and save its files' locations in `scratch`."""
    listing = ListingBuilder()
    by_path, ignored = _by_path(entries, shown, listing)
    wrapper = _wrapper(list(by_path))
    listing.ignore(path.removeprefix(wrapper) for path in ignored)
    locations = []
    for full_path, member in by_path.items():
        path = full_path[len(wrapper) :]
        if isinstance(member, Link):
            member = _follow(member, by_path)
        if isinstance(member, Member):
            listing.add(path, member.size, member.stamp or 1)
            locations.append((member.storage, member.offset, member.compressed_size, member.crc))
        else:
            listing.leave_out(path, Outcome.BAD, member)
    if locations:
        scratch.save_locations(Texts.built(listing.paths), *zip(*locations))
    return listing.finish(wrapper=wrapper)


def _by_path(
    entries: list[Entry], shown: str, listing: ListingBuilder
) -> tuple[_ByPath, set[bytes]]:
    """Return the entries by their tidied paths, and the hidden files and folders.

    `listing` is told of names that lead outside the archive, and of repeated ones.
    """
    by_path: _ByPath = {}
    ignored = set()
    repeated = []
    for name, member in entries:
        parts = [part for part in name.split(b"/") if part not in (b"", b".")]
        if name.startswith(b"/") or b".." in parts or b"\0" in name or not parts:
            listing.leave_out(name, Outcome.BAD, "its path leads outside the archive")
        elif hidden := ignored_part(parts):
            ignored.add(hidden)
        else:
            path = b"/".join(parts)
            earlier = by_path.get(path)
            if isinstance(member, Link) and member.is_hard:
                member = by_path.get(member.target, member)
            if earlier is not None and earlier is not member:
                repeated.append(path)
            by_path[path] = member
    if repeated:
        listing.warnings.append(
            f"{shown} repeats {count(len(repeated), 'path')}, such as "
            f"{printable(repeated[0])}. The last copy counts, as in extraction."
        )
    return by_path, ignored


def _follow(link: Link, by_path: _ByPath) -> Member | str:
    """Return the file that a link leads to, or the reason why there is none."""
    for _ in range(MAX_LINK_HOPS):
        target = by_path.get(link.target, "a link to no file of the archive")
        if not isinstance(target, Link):
            return target
        link = target
    return "a loop of links"


def _wrapper(paths: list[bytes]) -> bytes:
    """Return the folders that hold everything, down to but without one that names a split."""
    wrapper = b""
    for part in common_prefix(paths).split(b"/")[:-1]:
        if is_split(decode_path(part)):
            break
        wrapper += part + b"/"
    return wrapper
