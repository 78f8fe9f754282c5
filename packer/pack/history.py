"""A pack's history: its numbered records, and the tags that name some of them.

A command commits by creating the record with the next number. If that file exists already, a
rival command has won, and the loser plans again. So a pack stays right without any lock.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import starmap
from typing import TypeVar

from packer.base.errors import DamagedPack, PackBusy, PackerError
from packer.pack import snapshot
from packer.pack.snapshot import GcRecord, Record, Snapshot
from packer.storage import Store, explained

_ID = re.compile("[0-9a-f]{16,}")
TAG = re.compile(r"(?![0-9]+\Z)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")

_MOST_RECORDS = 999_999
_ATTEMPTS = 5
_GC_REMOVES_DAMAGE = (
    "If it is an old snapshot without a tag, `packer gc` removes it once --keep has passed."
)

T = TypeVar("T")


class Overtaken(Exception):
    """A rival command committed first, so whatever was planned must be planned again."""


def retrying(store: Store, attempt: Callable[[], T]) -> T:
    """Call `attempt` again each time that it raises `Overtaken`, up to a limit."""
    for _ in range(_ATTEMPTS):
        with suppress(Overtaken):
            return attempt()
    raise PackBusy(f"Other commands keep changing {store.name}. Try again when they have finished.")


def record_name(number: int) -> str:
    """Return the name of a record's file in the pack's `Store`."""
    return f"snapshots/{number:06d}.json"


def announced_removals(records: Iterable[Record]) -> set[int]:
    """Return the snapshots whose removal these records announce."""
    return {n for record in records if isinstance(record, GcRecord) for n in record.removes}


def complete_snapshots(
    records: Iterable[Record], head: Snapshot
) -> Iterator[tuple[Snapshot, set[str]]]:
    """Yield the snapshots that readers of derived fields get, each with its complete fields.

    A rebuild leaves a derived field without values for new samples until `derive` has run. Until
    then, a reader of it gets the newest snapshot that has all its values. `records` come newest
    first. A snapshot is left out if a newer one serves all the readers that it could.
    """
    derived = {column for column in head.content.columns if column.is_derived}
    served: list[set[str]] = []
    for older in _ancestors(records, head):
        same_function = derived.intersection(older.content.columns)
        complete = {c.name for c in same_function if not older.content.missing(c.name)}
        if not any(complete <= names for names in served):
            served.append(complete)
            yield older, complete
        if len(complete) == len(derived):
            return


def _ancestors(records: Iterable[Record], head: Snapshot) -> Iterator[Snapshot]:
    """Yield `head` and the snapshots before it, without those that a rollback or gc has undone."""
    yield head
    records = list(records)
    passed_over = {head.number, *announced_removals(records)}
    snapshots = [r for r in records if not isinstance(r, GcRecord) and r.number <= head.number]
    first_with_id = {each.id: each.number for each in snapshots}
    newest_allowed = head.number
    for each in snapshots:
        if each.number > newest_allowed:
            continue
        if each.action in ("rollback", "copy"):  # a copy of a rollback repeats an id too
            newest_allowed = first_with_id[each.id]
        if isinstance(each, Snapshot) and each.number not in passed_over:
            yield each


class History:
    """The records that a pack had when this object was made. Each is read when it is needed."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._decoder = snapshot.RecordDecoder()
        with explained(f"read {store.name}"):
            self.numbers = _list_numbers(store) if store.lists else _probe_numbers(store)
        self.next = self.numbers[-1] + 1 if self.numbers else 1

    @classmethod
    @contextmanager
    def writing(cls, store: Store, command: str) -> Iterator[None]:
        """Lock an existing pack during the block, for the command with this name."""
        cls(store).resolve(None)
        with explained(f"change {store.name}"), store.locked(command):
            yield

    def record(self, number: int) -> Record:
        return self._decode(number, self._read(number))

    def newest_first(self) -> Iterator[Record]:
        return starmap(self._decode, self._files_newest_first())

    def sound_and_damaged(self) -> tuple[list[Record], dict[int, DamagedPack]]:
        """Return the sound records, newest first, and the error of each other one by its number."""
        sound, damaged = [], {}
        for number, data in self._files_newest_first():
            try:
                sound.append(self._decode(number, data))
            except DamagedPack as error:
                damaged[number] = error
        return sound, damaged

    @cached_property
    def head(self) -> Snapshot:
        """The latest snapshot. If there is none, this raises an error that says why."""
        last = self._last_record
        head = self.record(last.head) if isinstance(last, GcRecord) else last
        if isinstance(head, Snapshot):
            return head
        newer = History(self.store)  # a build and a gc have both run since we listed the folder
        if newer.next == self.next:
            raise DamagedPack(f"{self.store.name} lacks its latest snapshot. Copy the pack again.")
        return newer.head

    @property
    def head_if_any(self) -> Snapshot | None:
        return self.head if self.numbers else None

    @property
    def generation(self) -> int:
        """The number of the last record that `gc` wrote, or 0; see `snapshot.FileNames`."""
        if not self.numbers:
            return 0
        last = self._last_record
        return last.number if isinstance(last, GcRecord) else self.head.generation

    @property
    def version(self) -> int:
        """The pack's format version, or 1 before its first snapshot. It never falls.

        Every new record has it, so a release that is too old refuses the pack at its first read.
        """
        return self._last_record.version if self.numbers else 1

    @property
    def blocks_builds(self) -> bool:
        """Whether the pack was rolled back, and builds are refused until that is released."""
        was_rolled_back = self.head.action == "rollback" or self.head.keeps_hold
        return was_rolled_back and self.store.size(f"released/{self.head.number}") is None

    def resolve(self, wanted: int | str | None) -> Snapshot:
        """Find a snapshot by its number, a tag, its id or `latest`. None also means the latest."""
        head = self.head
        if wanted is None:
            return head
        text = str(wanted)
        number = int(text) if text.isascii() and text.isdigit() else self._read_tag(text)
        if number not in self.numbers:
            if text == "latest":
                return head
            if _ID.fullmatch(text) and (found := self.find(text)):
                return found
            problem = f"has no snapshot or tag {text!r}"
        elif isinstance(record := self.record(number), Snapshot):
            return record
        elif isinstance(record, GcRecord):
            return self.resolve(record.head)
        else:
            problem = f"no longer has snapshot {number}, because `packer gc` removed it"
        raise PackerError(f"{self.store.name} {problem}. `packer log` lists what it has.")

    def find(self, content_id: str) -> Snapshot | None:
        """Return the newest snapshot with this `id`, which copies of a pack share."""
        records = self.newest_first()
        return next((r for r in records if isinstance(r, Snapshot) and r.id == content_id), None)

    def kept_snapshots(self) -> Iterator[Snapshot]:
        """Yield, newest first, the snapshots that no `gc` has removed or is about to remove."""
        being_removed: set[int] = set()
        for record in self.newest_first():
            if isinstance(record, GcRecord):
                being_removed.update(record.removes)
            elif isinstance(record, Snapshot) and record.number not in being_removed:
                yield record

    def announced_removals(self) -> set[int]:
        """Return the snapshots whose removal `gc` announced, whether or not it has finished."""
        return announced_removals(self.newest_first())

    @contextmanager
    def reading_files(self) -> Iterator[None]:
        """Turn damage in the block into `Overtaken` if a `gc` has run since this was read.

        That `gc` may have deleted a file which only an older snapshot needs.
        """
        try:
            yield
        except DamagedPack:
            if History(self.store).generation != self.generation:
                raise Overtaken from None
            raise

    def commit(self, record: Record) -> None:
        """Store a record under its number, or raise `Overtaken` if that is taken."""
        if not self.store.create(record_name(record.number), snapshot.encode(record)):
            raise Overtaken

    def tags(self) -> dict[str, int]:
        """Return each tag's snapshot number."""
        with explained(f"read the tags of {self.store.name}"):
            names = sorted(self.store.names("tags"))
        numbers = self.store.each(self._read_tag, names)
        return {name: number for name, number in zip(names, numbers) if number is not None}

    def _read_tag(self, name: str) -> int | None:
        with explained(f"read the tags of {self.store.name}"):
            data = self.store.read(f"tags/{name}") if TAG.fullmatch(name) else None
        if data is not None and not re.fullmatch(rb"[0-9]{1,18}\s*", data):
            raise DamagedPack(
                f"The tag {name} of {self.store.name} is damaged. Set it again with "
                "`packer tag --move`, or remove it with `packer tag --delete`."
            )
        return None if data is None else int(data)

    @cached_property
    def _last_record(self) -> Record:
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

    def _files_newest_first(self) -> Iterator[tuple[int, bytes | None]]:
        numbers, done = self.numbers[::-1], 0
        # Most searches end soon, so the batches of requests start small.
        while batch := numbers[done : done + min(done + 1, 32)]:
            yield from zip(batch, self.store.each(self._read, batch))
            done += len(batch)

    def _read(self, number: int) -> bytes | None:
        with explained(f"read {self._shown_path(number)}"):
            return self.store.read(record_name(number))

    def _decode(self, number: int, data: bytes | None) -> Record:
        path = self._shown_path(number)
        try:
            record = None if data is None else self._decoder.decode(data, path)
        except DamagedPack as error:
            if number == self.numbers[-1]:
                raise
            raise DamagedPack(f"{error} {_GC_REMOVES_DAMAGE}") from None
        if record is None or record.number != number:
            raise DamagedPack(f"{path} is missing or misnamed. Copy the pack again.")
        return record

    def _shown_path(self, number: int) -> str:
        return f"{self.store.name}/.packer/{record_name(number)}"


def _list_numbers(store: Store) -> list[int]:
    names = [name for name in store.names("snapshots") if re.fullmatch(r"[0-9]{6,}\.json", name)]
    return sorted(int(name.removesuffix(".json")) for name in names)


def _probe_numbers(store: Store) -> list[int]:
    """Find the records on a web server, which cannot list them.

    Their numbers have no gaps, so a few rounds of guesses narrow down the last.
    """
    highest_present, lowest_absent = 0, _MOST_RECORDS
    guesses = [1, 2, 3, 4, 16, 256, 4096, _MOST_RECORDS]
    while guesses:
        sizes = store.sizes([record_name(number) for number in guesses])
        absent = [number for number, size in zip(guesses, sizes) if size is None]
        lowest_absent = min([lowest_absent, *absent])
        highest_present = max([highest_present, *(n for n in guesses if n < lowest_absent)])
        if highest_present == _MOST_RECORDS - 1:  # the server answers whatever is asked
            return []
        step = (lowest_absent - highest_present) // 16 + 1
        guesses = list(range(highest_present + 1, lowest_absent, step))
    return list(range(1, highest_present + 1))
