"""The connection between the pool and one of its workers."""

from __future__ import annotations

import os
import pickle
import socket
from contextlib import suppress
from weakref import WeakSet

_LENGTH_BYTES = 8

_pool_ends: WeakSet[socket.socket] = WeakSet()


class Channel:
    """One end of a pair of sockets, which carries pickled messages.

    No third process holds either end. So if one side dies, even in the middle of a message, the
    other gets `EOFError` or `ConnectionError` and does not wait for ever.
    """

    def __init__(self, end: socket.socket) -> None:
        end.settimeout(None)  # whatever `socket.setdefaulttimeout` says
        self._socket = end

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        """Return the pool's end, which no forked child inherits, and the worker's end."""
        pool_end, worker_end = socket.socketpair()
        _pool_ends.add(pool_end)
        return cls(pool_end), cls(worker_end)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, pickled: bytes) -> None:
        self._socket.sendall(len(pickled).to_bytes(_LENGTH_BYTES))
        self._socket.sendall(pickled)

    def receive(self) -> bytearray:
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES)))

    def is_broken(self) -> bool:
        """Return at once whether the other side has gone."""
        with suppress(BlockingIOError):
            try:
                return not self._socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            except ConnectionError:
                return True
        return False

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        missing = memoryview(data)
        while missing:
            received = self._socket.recv_into(missing)
            if not received:
                raise EOFError
            missing = missing[received:]
        return data


def pickled(*message: object) -> bytes:
    """Return these values as one message for `Channel.send`."""
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def _close_pool_ends() -> None:
    for end in list(_pool_ends):
        end.close()


os.register_at_fork(after_in_child=_close_pool_ends)
