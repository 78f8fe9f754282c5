import threading

from packer.storage.threads import IoThreads


def test_requests_go_on_after_a_thread_could_not_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    pool = IoThreads(1)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert pool.submit(abs, -1).result(0) == 1  # the caller's own thread made the call
        assert pool.map(abs, [-2, -3]) == [2, 3]
    assert pool.submit(lambda _: threading.get_ident(), 0).result(30) != threading.get_ident()
