"""`FileMapping`: many files in one memory map, which survives when a file is cut short.

Python's `mmap` cannot do two things that readers need, so this module calls the C library:

- It keeps a descriptor open for each map, and a pack may have more shards than a process may open.
- Touching a page that a file no longer has raises SIGBUS, which kills the process. That happens
  while `cp` writes over a shard, and on NFS when another client has replaced it.

Reading with system calls has neither fault, but takes three times as long for small samples.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import signal
import threading
from ctypes import c_int, c_int64, c_size_t, c_void_p

import numpy as np

_MAP_FIXED = 0x10  # on Linux and macOS
_HUGE_PAGE = 2 << 20

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_int64]
_libc.mmap.restype = c_void_p


class FileMapping:
    """One range of addresses with a place for each of some files, which `add` maps there.

    Read `data` only inside `with mapping:`, and look at `lost` afterwards. If a page turns out to
    be gone, the whole mapping becomes zeros and is `lost` for good.
    """

    def __init__(self, sizes: np.ndarray) -> None:
        # Large files start on a huge page, so that the kernel can map them in large pieces.
        mostly_large = sizes.sum() >= len(sizes) * 8 * _HUGE_PAGE
        unit = _HUGE_PAGE if mostly_large else mmap.PAGESIZE
        rooms = -(-sizes // unit) * unit
        self.starts = rooms.cumsum() - rooms  # where each file lies in `data`
        self.ends = self.starts + sizes
        self.has_file = np.zeros(len(sizes), bool)
        self.file_count = 0
        self.lost = False
        # Read-only private pages take addresses, but no memory.
        self.data = mmap.mmap(-1, int(rooms.sum()), mmap.MAP_PRIVATE, mmap.PROT_READ)
        self._address = np.frombuffer(self.data, np.uint8).ctypes.data
        # For compiled code: each file's address, and its size once it has been added.
        self.regions = np.zeros((len(sizes), 2), np.uint64)
        self.regions[:, 0] = self._address + self.starts

    def has_all(self, files: np.ndarray) -> bool:
        """Return whether the files at these positions have been added."""
        return self.file_count == len(self.has_file) or bool(self.has_file[files].all())

    def add(self, file: int, descriptor: int) -> None:
        """Map the file at this position of the list. Its descriptor can be closed afterwards."""
        # A file system that refuses maps would leave a hole in ours, so it is asked first.
        mmap.mmap(descriptor, 1, access=mmap.ACCESS_READ).close()
        self._replace(int(self.starts[file]), int(self.ends[file]), mmap.MAP_SHARED, descriptor)
        self.regions[file, 1] = self.ends[file] - self.starts[file]
        self.has_file[file] = True
        self.file_count = int(np.count_nonzero(self.has_file))  # two threads may add one file

    def lose(self) -> None:
        """Put zeros in the place of all files."""
        self.lost = True
        self._replace(0, len(self.data), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)

    def __enter__(self) -> None:
        _bus_errors.begin(self)

    def __exit__(self, *error: object) -> None:
        _bus_errors.end()

    def _replace(self, start: int, end: int, flags: int, descriptor: int) -> None:
        address = self._address + start
        result = _libc.mmap(address, end - start, mmap.PROT_READ, flags | _MAP_FIXED, descriptor, 0)
        if result != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class _BusErrors:
    """Handles SIGBUS while any thread reads a mapping, and leaves it to the program otherwise.

    The handler must run before the faulting instruction is tried again, so it is a C callback.
    One from Python's `signal` module would run only after the instruction, which is never.
    """

    def __init__(self) -> None:
        # A `struct sigaction` differs between systems, so it is only ever copied, as opaque bytes.
        self._ours = ctypes.create_string_buffer(512)
        self._theirs = ctypes.create_string_buffer(512)
        self._callback = ctypes.CFUNCTYPE(None, c_int)(self._handle)
        self._libc = ctypes.PyDLL(None)  # these calls are too short to give up the GIL for
        self._libc.sigaction(signal.SIGBUS, None, self._theirs)
        self._libc.signal(signal.SIGBUS, self._callback)
        self._libc.sigaction(signal.SIGBUS, self._theirs, self._ours)
        self._lock = threading.Lock()
        self._reading: dict[int, FileMapping | None] = {}  # by thread
        os.register_at_fork(after_in_child=self._forget_threads)

    def begin(self, mapping: FileMapping) -> None:
        with self._lock:
            if not self._reading:
                self._libc.sigaction(signal.SIGBUS, self._ours, self._theirs)
            self._reading[threading.get_ident()] = mapping

    def end(self) -> None:
        with self._lock:
            del self._reading[threading.get_ident()]
            if not self._reading:
                self._restore()

    def _handle(self, number: int) -> None:
        thread = threading.get_ident()
        if mapping := self._reading.get(thread):
            self._reading[thread] = None  # zeros cannot fault, so a second fault has another cause
            mapping.lose()
        else:  # the fault is not ours, so it goes where it would have gone
            self._restore()
            signal.raise_signal(number)

    def _restore(self) -> None:
        self._libc.sigaction(signal.SIGBUS, self._theirs, None)

    def _forget_threads(self) -> None:
        if self._reading:
            self._restore()
        self._lock, self._reading = threading.Lock(), {}


_bus_errors = _BusErrors()
