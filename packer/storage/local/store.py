"""The `Store` of a pack in a folder."""

from __future__ import annotations

import errno
import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packer.base.errors import PackBusy, PackerError
from packer.base.system.shortages import raise_if_shortage
from packer.base.text import decode_path, printable
from packer.storage.local import leftovers
from packer.storage.local.files import digest_file, is_unsupported, map_file, remove, sync
from packer.storage.local.lock import writer_lock
from packer.storage.store import HIDDEN, CacheSettings, Store, WriteAt

_COMPARED_BYTES = 1 << 20


class LocalStore(Store):
    """A pack in a folder. A file is written under a temporary name, synced and renamed."""

    def __init__(self, pack: str | os.PathLike[str], cache: CacheSettings | None = None) -> None:
        self.given = os.fspath(pack)
        self.name = printable(pack)
        self.root = Path(os.path.abspath(pack))
        self.identity = decode_path(os.fsencode(self.root))
        self.cache = cache
        self._hidden_folder = f"{self.root}/{HIDDEN}/"
        self._writer = leftovers.this_writer()  # a copy of the store in a worker keeps it

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._hidden_folder, name))

    def exists(self) -> bool:
        return os.path.isdir(self._hidden_folder)

    def occupied(self) -> bool:
        return os.path.lexists(self.root)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.path(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def size(self, name: str) -> int | None:
        try:
            return os.stat(self.path(name)).st_size
        except FileNotFoundError:
            return None

    def read(self, name: str) -> bytes | None:
        try:
            with open(self.path(name), "rb") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def read_range(self, name: str, start: int, end: int, size: int, write: WriteAt) -> None:
        with open(self.path(name), "rb") as file:
            file.seek(start)
            data = file.read(end - start)
        if len(data) < end - start:
            raise EOFError
        write(0, data)

    def download(self, name: str, target: str, size: int | None = None) -> None:
        shutil.copyfile(self.path(name), target)

    def free_space(self) -> int:
        return shutil.disk_usage(self.root).free

    def digest(self, name: str) -> str:
        return digest_file(self.path(name))

    def in_page_cache(self, name: str, offset: int, if_unknown: bool) -> bool:
        """Return whether this byte is in the page cache.

        Only Linux can tell, and not on every file system: tmpfs, for one, cannot.
        """
        with suppress(OSError, AttributeError), open(self.path(name), "rb", buffering=0) as file:
            try:
                return os.preadv(file.fileno(), [bytearray(1)], offset, os.RWF_NOWAIT) == 1
            except BlockingIOError:
                return False
        return if_unknown

    def temporary_name(self) -> str:
        return f"tmp/{leftovers.new_name(self._writer)}"

    @contextmanager
    def temporary(self) -> Iterator[str]:
        os.makedirs(self.path("tmp"), exist_ok=True)
        path = self.path(self.temporary_name())
        try:
            yield path
        finally:
            remove(path)

    def put(self, temporary: str, name: str, durable: bool = True) -> None:
        path = self.path(name)
        # On NFS, replacing a file ends the jobs on other machines that have it open.
        is_there = _has_same_bytes(path, temporary)
        if durable:
            sync(path if is_there else temporary)
        if not is_there:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(temporary, path)

    def create(self, name: str, data: bytes) -> bool:
        folder = os.path.dirname(self.path(name))
        os.makedirs(folder, exist_ok=True)
        self._sync_earlier_puts()
        with self.temporary() as temporary:
            Path(temporary).write_bytes(data)
            sync(temporary)
            try:
                os.link(temporary, self.path(name))  # unlike a rename, it fails if the name exists
                won = True
            except FileExistsError:
                # NFS reports this for our own link when its reply was lost.
                won = os.path.samefile(temporary, self.path(name))
            except OSError as error:
                if not is_unsupported(error):
                    raise
                won = self._create_without_hard_links(temporary, name)
        sync(folder)
        return won

    def _sync_earlier_puts(self) -> None:
        """Sync the folders into which `put` has renamed the files that a commit refers to."""
        for folder in (self.path("shards"), self.path("indexes"), self._hidden_folder, self.root):
            with suppress(FileNotFoundError):
                sync(str(folder))

    def _create_without_hard_links(self, temporary: str, name: str) -> bool:
        """Do `create` by a *claim*: a folder under `claims` that holds the winner's bytes.

        A folder cannot be renamed onto one that holds a file, so only one claim succeeds.
        """
        claim = self.path(f"claims/{name}")
        os.makedirs(os.path.dirname(claim), exist_ok=True)
        with self.temporary() as folder:
            os.mkdir(folder)
            os.rename(temporary, f"{folder}/data")
            try:
                os.rename(folder, claim)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
            won = not os.path.exists(folder)
        if self.size(name) is not None:
            return won and self.read(name) == self.read(f"claims/{name}/data")
        # A loser does this too, since the winner may have been killed.
        self.write(name, Path(claim, "data").read_bytes())
        return won

    def delete(self, name: str) -> None:
        remove(self.path(name))

    @contextmanager
    def created(self) -> Iterator[None]:
        new_folders = [path for path in (Path(self._hidden_folder), self.root) if not path.exists()]
        os.makedirs(self._hidden_folder, exist_ok=True)
        try:
            yield
        except PackBusy:
            raise  # the other command needs the folders
        except PackerError:
            if new_folders:
                self._remove_if_unused(new_folders)
            raise

    def _remove_if_unused(self, folders: list[Path]) -> None:
        """Remove the folders that `created` made, the innermost first, if nothing is stored."""
        if not set(self.names("")) <= {"lock", "tmp"}:
            return
        with suppress(OSError):
            self.delete("lock")
            for folder in (Path(self.path("tmp")), *folders):
                if folder.is_dir():
                    os.rmdir(folder)

    @contextmanager
    def locked(self, command: str) -> Iterator[bool]:
        """Lock the pack during the block, and yield whether its file system has locks."""
        with writer_lock(self.path("lock"), self.name, command) as held:
            leftovers.remove_abandoned(self.path("tmp"), held)
            try:
                yield held
            finally:
                leftovers.remove_abandoned(self.path("tmp"), held)

    def link(self, link: str, name: str) -> None:
        with self.temporary() as temporary:
            try:
                os.symlink(f"{HIDDEN}/{name}", temporary)
            except OSError as error:
                if not is_unsupported(error):
                    raise
                if _is_link_or_copy(self.root / link, self.path(name)):
                    return
                try:
                    os.link(self.path(name), temporary)
                except OSError:
                    shutil.copy2(self.path(name), temporary)
            os.replace(temporary, self.root / link)

    def links(self) -> dict[str, str | None]:
        targets: dict[str, str | None] = {}
        for entry in os.scandir(self.root):
            with suppress(FileNotFoundError):
                target = os.readlink(entry) if entry.is_symlink() else ""
                folder, _, name = target.partition("/")
                targets[entry.name] = name if folder == HIDDEN else None
        return targets

    def unlink(self, link: str) -> None:
        (self.root / link).unlink(missing_ok=True)


def _has_same_bytes(path: str, other: str) -> bool:
    try:
        return filecmp.cmp(path, other, shallow=False)
    except OSError as error:  # it is missing, or cannot be read any more
        raise_if_shortage(error)
        return False


def _is_link_or_copy(path: Path, original: str) -> bool:
    """Return whether `path` is a hard link to `original`, or a copy that `link` made of it."""
    try:
        a, b = os.stat(path), os.stat(original)
    except FileNotFoundError:
        return False
    if os.path.samestat(a, b):
        return True
    if (a.st_size, a.st_mtime_ns) != (b.st_size, b.st_mtime_ns):
        return False
    # Shards of equal size can be written within one tick of a coarse clock, so compare some bytes.
    return map_file(path)[:_COMPARED_BYTES] == map_file(original)[:_COMPARED_BYTES]
