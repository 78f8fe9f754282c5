"""The numbered sequence of a pack's records, and the tags that point into it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Literal, TypeVar

from packer.base.errors import DamagedPack, PackBusy, PackerError
from packer.pack import snapshot
from packer.pack.snapshot import Changes, Collection, Content, Record, Snapshot
from packer.storage import Store, explained

TAG = re.compile(r"(?![0-9]+\Z)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")

_MOST_RECORDS = 999_999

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


def _listed(store: Store) -> list[int]:
    names = store.names("snapshots")
    return sorted(int(n[:-5]) for n in names if re.fullmatch(r"[0-9]{6,}\.json", n))


def _probed(store: Store) -> list[int]:
    """Numbers have no gaps, so a few rounds of guesses find the last."""
    last, guesses = 0, [1, 2, 3, 4, 16, 256, 4096, _MOST_RECORDS]
    absent = _MOST_RECORDS
    while guesses:
        sizes = store.sizes([record_name(number) for number in guesses])
        absent = min([absent, *(n for n, size in zip(guesses, sizes) if size is None)])
        last = max([last, *(n for n in guesses if n < absent)])
        if last == _MOST_RECORDS - 1:  # the server answers whatever is asked
            return []
        guesses = list(range(last + 1, absent, (absent - last) // 16 + 1))
    return list(range(1, last + 1))


class History:
    """The sequence as it was when this object was made."""

    def __init__(self, store: Store) -> None:
        self.store = store
        with explained(f"read {store.name}"):
            self.numbers = _listed(store) if store.lists else _probed(store)
        self.next = self.numbers[-1] + 1 if self.numbers else 1

    @classmethod
    @contextmanager
    def writing(cls, store: Store, command: str) -> Iterator[None]:
        """Lock a pack that must already exist."""
        cls(store).resolve(None)
        with explained(f"change {store.name}"), store.locked(command):
            yield

    def record(self, number: int) -> Record:
        return self._decoded(number, self._read(number))

    def _read(self, number: int) -> bytes | None:
        with explained(f"read {self._where(number)}"):
            return self.store.read(record_name(number))

    def _where(self, number: int) -> str:
        return f"{self.store.name}/.packer/{record_name(number)}"

    def _decoded(self, number: int, data: bytes | None) -> Record:
        where = self._where(number)
        record = None if data is None else snapshot.decode(data, where)
        if record is None or record.number != number:
            raise DamagedPack(f"{where} is missing or misnamed. Copy the pack again.")
        return record

    def newest_first(self) -> Iterator[Record]:
        numbers, at = self.numbers[::-1], 0
        while some := numbers[at : at + min(at + 1, 32)]:  # most searches end soon
            yield from map(self._decoded, some, self.store.each(self._read, some))
            at += len(some)

    @cached_property
    def _last(self) -> Record:
        if self.numbers:
            return self.record(self.numbers[-1])
        if self.store.exists():
            cause = "has no snapshot yet. Run its `packer build` or `packer copy` to the end"
        elif self.store.occupied():
            cause = (
                "is not a pack. Give the folder that `packer build` wrote, with its hidden .packer "
                "folder, which `cp PACK/*` leaves behind and `packer copy` does not. Adopt other "
                "WebDataset tars with `packer index`"
            )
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
        number = int(text) if text.isascii() and text.isdigit() else self._tag(text)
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

    def commit_content(
        self,
        action: Literal["build", "index"],
        content: Content,
        changes: Changes,
        source: str,
        options: dict[str, Any],
    ) -> Snapshot:
        content_id = content.identify()
        made = Snapshot(
            number=self.next,
            time=time.time(),
            action=action,
            id=content_id,
            pack=self.head.pack if self.numbers else content_id,
            generation=self.generation,
            source=source,
            options=options,
            class_ids=content.classes,
            changes=changes,
            content=content,
        )
        self.commit(made)
        return made

    def condemned(self) -> set[int]:
        """The snapshots whose removal was announced, whether or not it has been carried out."""
        return {n for r in self.newest_first() if isinstance(r, Collection) for n in r.removes}

    def tags(self) -> dict[str, int]:
        with explained(f"read the tags of {self.store.name}"):
            names = sorted(self.store.names("tags"))
        numbers = self.store.each(self._tag, names)
        return {name: number for name, number in zip(names, numbers) if number is not None}

    def _tag(self, name: str) -> int | None:
        with explained(f"read the tags of {self.store.name}"):
            data = self.store.read(f"tags/{name}") if TAG.fullmatch(name) else None
        if data is not None and not re.fullmatch(rb"[0-9]{1,18}\s*", data):
            raise DamagedPack(
                f"The tag {name} of {self.store.name} is damaged. Set it again with "
                "`packer tag --move`, or remove it with `packer tag --delete`."
            )
        return None if data is None else int(data)

    @property
    def held(self) -> bool:
        """Whether a rollback still keeps builds from undoing it."""
        released = f"released/{self.head.number}"
        return self.head.action == "rollback" and self.store.size(released) is None
