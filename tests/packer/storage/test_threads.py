import threading

import pytest

from packer.storage.threads import IoThreads


def test_requests_go_on_after_a_thread_could_not_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    pool = IoThreads(1)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(threading.Thread, "start", refuse)
        pool.submit(abs, -1)
    assert pool.submit(abs, -2).result(30) == 2
