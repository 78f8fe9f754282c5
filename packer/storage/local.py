"""A pack in a folder. A file is written under a temporary name, synced and renamed."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packer.base.errors import PackBusy, PackerError
from packer.base.text import printable
from packer.storage.store import HIDDEN, CacheSettings, Store, digest_file

_UNSUPPORTED = {errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOLCK, errno.EINVAL}
_UNSUPPORTED.add(errno.ENOTSUP)  # which differs from EOPNOTSUPP on macOS
_ABANDONED_AFTER = 24 * 3600
_held_locks: set[int] = set()


def _drop_inherited_locks() -> None:
    """A forked child that kept the descriptor would hold the lock after its parent died."""
    while _held_locks:
        os.close(_held_locks.pop())


os.register_at_fork(after_in_child=_drop_inherited_locks)


class LocalStore(Store):
    def __init__(self, pack: str | os.PathLike[str], cache: CacheSettings | None = None) -> None:
        self.given, self.cache = os.fspath(pack), cache
        self.name = printable(pack)  # for messages
        self.root = Path(os.path.abspath(pack))
        self.identity = os.fsencode(self.root).decode("utf-8", "surrogateescape")
        self._base = f"{self.root}/{HIDDEN}/"

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._base, name))

    def exists(self) -> bool:
        return os.path.isdir(self._base)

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

    def read_range(self, name: str, start: int, end: int, size: int) -> bytes:
        with open(self.path(name), "rb") as file:
            file.seek(start)
            data = file.read(end - start)
        if len(data) < end - start:
            raise EOFError
        return data

    def download(self, name: str, target: str, size: int | None = None) -> None:
        shutil.copyfile(self.path(name), target)

    def map(self, name: str) -> mmap.mmap:
        return map_file(self.path(name))

    def free_space(self) -> int:
        return shutil.disk_usage(self.root).free

    def digest(self, name: str) -> str:
        return digest_file(self.path(name))

    def cached(self, name: str, offset: int) -> bool:
        """Whether this byte is known to be in the page cache."""
        with suppress(OSError, AttributeError), open(self.path(name), "rb", buffering=0) as file:
            return os.preadv(file.fileno(), [bytearray(1)], offset, os.RWF_NOWAIT) == 1
        return False

    @contextmanager
    def temporary(self) -> Iterator[str]:
        os.makedirs(self.path("tmp"), exist_ok=True)
        path = self.path(f"tmp/{os.urandom(12).hex()}.part")
        try:
            yield path
        finally:
            _remove(path)

    def put(self, temporary: str, name: str, durable: bool = True) -> None:
        if durable:
            _sync(temporary)
        os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
        os.replace(temporary, self.path(name))

    def create(self, name: str, data: bytes) -> bool:
        folder = os.path.dirname(self.path(name))
        os.makedirs(folder, exist_ok=True)
        for earlier in (self.path("shards"), self.path("indexes"), self._base, str(self.root)):
            with suppress(FileNotFoundError):
                _sync(earlier)
        with self.temporary() as temporary:
            Path(temporary).write_bytes(data)
            _sync(temporary)
            try:
                os.link(temporary, self.path(name))
                won = True
            except FileExistsError:
                # NFS reports this for our own link when its reply was lost.
                won = os.path.samefile(temporary, self.path(name))
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                won = self._claim(temporary, name)
        _sync(folder)
        return won

    def _claim(self, temporary: str, name: str) -> bool:
        """Create without hard links: a folder cannot be renamed onto one that holds a file."""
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
        _remove(self.path(name))

    @contextmanager
    def created(self) -> Iterator[None]:
        new = [folder for folder in (Path(self._base), self.root) if not folder.exists()]
        os.makedirs(self._base, exist_ok=True)
        try:
            yield
        except PackerError as error:
            if new and not isinstance(error, PackBusy) and set(self.names("")) <= {"lock", "tmp"}:
                with suppress(OSError):
                    self.delete("lock")
                    for folder in filter(Path.is_dir, (Path(self.path("tmp")), *new)):
                        os.rmdir(folder)
            raise

    @contextmanager
    def locked(self, command: str) -> Iterator[bool]:
        """Say whether the file system has locks. The kernel frees that of a dead process."""
        lock = os.open(self.path("lock"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        _held_locks.add(lock)
        try:
            held = self._take(lock, command)
            self._sweep(held)
            try:
                yield held
            finally:
                self._sweep(held)
        finally:
            _held_locks.discard(lock)
            os.close(lock)

    def _take(self, lock: int, command: str) -> bool:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = printable(os.pread(lock, 300, 0).strip()) or "another command"
            raise PackBusy(
                f"{self.name} is held by {holder}. Try again when that has finished."
            ) from None
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            return False
        since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
        holder = f"packer {command} (pid {os.getpid()} on {os.uname().nodename}, since {since})"
        with suppress(OSError):  # gc must work on a full disk
            os.pwrite(lock, holder.encode().ljust(300), 0)
        return True

    def _sweep(self, alone: bool) -> None:
        """Remove what killed writers left. Without a lock, young files may be a rival's."""
        for name in self.names("tmp"):
            path = self.path(f"tmp/{name}")
            with suppress(FileNotFoundError):
                old = time.time() - os.lstat(path).st_mtime > _ABANDONED_AFTER
                if name.endswith(".part") and (alone or old):
                    _remove(path)

    def link(self, visible: str, name: str) -> None:
        with self.temporary() as temporary:
            try:
                os.symlink(f"{HIDDEN}/{name}", temporary)
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                if _same_file(self.root / visible, self.path(name)):
                    return
                try:
                    os.link(self.path(name), temporary)
                except OSError:
                    shutil.copy2(self.path(name), temporary)
            os.replace(temporary, self.root / visible)

    def links(self) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        for entry in os.scandir(self.root):
            with suppress(FileNotFoundError):
                target = os.readlink(entry) if entry.is_symlink() else ""
                folder, _, name = target.partition("/")
                found[entry.name] = name if folder == HIDDEN else None
        return found

    def unlink(self, visible: str) -> None:
        (self.root / visible).unlink(missing_ok=True)


def replace_file(path: Path, data: bytes) -> None:
    """Write a file outside any pack, so that its readers never see half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        temporary.write_bytes(data)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def map_file(path: str | Path) -> mmap.mmap:
    with open(path, "rb", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _same_file(copy: Path, original: str) -> bool:
    try:
        a, b = os.stat(copy), os.stat(original)
    except FileNotFoundError:
        return False
    if os.path.samestat(a, b):
        return True
    # Shards of equal size can be written within one tick of a coarse clock, so compare some bytes.
    if (a.st_size, a.st_mtime_ns) != (b.st_size, b.st_mtime_ns):
        return False
    return map_file(copy)[: 1 << 20] == map_file(original)[: 1 << 20]


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if hasattr(fcntl, "F_FULLFSYNC") and os.path.isdir(path):
            with suppress(OSError):  # on macOS, only this empties the drive's own cache
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError):
            os.unlink(path)
