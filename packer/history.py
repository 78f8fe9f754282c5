"""The numbered sequence of a pack's records, and the tags that point into it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TypeVar

from packer import snapshot
from packer.errors import DamagedPack, PackBusy, PackerError
from packer.snapshot import Collection, Record, Snapshot
from packer.store import Store, explained

TAG = re.compile(r"(?![0-9]+\Z)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")

T = TypeVar("T")


class Overtaken(Exception):
    """A rival committed first, so whatever was planned must be planned again."""


def retrying(store: Store, attempt: Callable[[], T]) -> T:
    for _ in range(5):
        with suppress(Overtaken):
            return attempt()
    raise PackBusy(f"Other commands keep changing {store.name}. Try again when they have finished.")


def record_name(number: int) -> str:
    return f"snapshots/{number:06d}.json"


class History:
    """The sequence as it was when this object was made."""

    def __init__(self, store: Store) -> None:
        self.store = store
        with explained(f"read {store.name}"):
            names = store.names("snapshots")
        self.numbers = sorted(int(n[:-5]) for n in names if re.fullmatch(r"[0-9]{6,}\.json", n))
        self.next = self.numbers[-1] + 1 if self.numbers else 1

    @classmethod
    @contextmanager
    def writing(cls, store: Store, command: str) -> Iterator[None]:
        """Lock a pack that must already exist."""
        cls(store).resolve(None)
        with explained(f"change {store.name}"), store.locked(command):
            yield

    def record(self, number: int) -> Record:
        where = f"{self.store.name}/.packer/{record_name(number)}"
        with explained(f"read {where}"):
            data = self.store.read(record_name(number))
        record = None if data is None else snapshot.decode(data, where)
        if record is None or record.number != number:
            raise DamagedPack(f"{where} is missing or misnamed. Copy the pack again.")
        return record

    def newest_first(self) -> Iterator[Record]:
        return map(self.record, reversed(self.numbers))

    @cached_property
    def _last(self) -> Record:
        if self.numbers:
            return self.record(self.numbers[-1])
        if self.store.exists():
            cause = "has no snapshot yet. Run `packer build` to its end"
        elif self.store.occupied():
            cause = "is not a pack. Give the folder that `packer build` wrote"
        else:
            cause = "does not exist. Check the path, or make the pack with `packer build`"
        raise PackerError(f"{self.store.name} {cause}.")

    @cached_property
    def head(self) -> Snapshot:
        """The latest snapshot."""
        last = self._last
        head = self.record(last.head) if isinstance(last, Collection) else last
        if isinstance(head, Snapshot):
            return head
        newer = History(self.store)  # a build and a gc have both run since we listed the folder
        if newer.next == self.next:
            raise DamagedPack(f"{self.store.name} lacks its latest snapshot. Copy the pack again.")
        return newer.head

    @property
    def generation(self) -> int:
        """The number of the last `gc` announcement, or 0."""
        if not self.numbers:
            return 0
        return self._last.number if isinstance(self._last, Collection) else self.head.generation

    def resolve(self, wanted: int | str | None) -> Snapshot:
        """Find a snapshot by number or tag. None means the latest."""
        head = self.head
        if wanted is None:
            return head
        text = str(wanted)
        number = int(text) if text.isascii() and text.isdigit() else self.tags().get(text)
        if number not in self.numbers:
            problem = f"has no snapshot or tag {text!r}"
        elif isinstance(record := self.record(number), Snapshot):
            return record
        elif isinstance(record, Collection):
            return self.resolve(record.head)
        else:
            problem = f"no longer has snapshot {number}, because `packer gc` removed it"
        raise PackerError(f"{self.store.name} {problem}. `packer log` lists what it has.")

    def find(self, content_id: str) -> Snapshot | None:
        records = self.newest_first()
        return next((r for r in records if isinstance(r, Snapshot) and r.id == content_id), None)

    def commit(self, record: Record) -> None:
        if not self.store.create(record_name(record.number), snapshot.encode(record)):
            raise Overtaken

    def condemned(self) -> set[int]:
        """The snapshots whose removal was announced, whether or not it has been carried out."""
        return {n for r in self.newest_first() if isinstance(r, Collection) for n in r.removes}

    def tags(self) -> dict[str, int]:
        tags = {}
        for name in sorted(filter(TAG.fullmatch, self.store.names("tags"))):
            data = self.store.read(f"tags/{name}")
            if data is None:
                continue
            if not re.fullmatch(rb"[0-9]{1,18}\s*", data):
                raise DamagedPack(
                    f"The tag {name} of {self.store.name} is damaged. Set it again with "
                    "`packer tag --move`, or remove it with `packer tag --delete`."
                )
            tags[name] = int(data)
        return tags

    @property
    def held(self) -> bool:
        """Whether a rollback still keeps builds from undoing it."""
        released = self.store.size(f"released/{self.head.number}") is not None
        return self.head.action == "rollback" and not released
