import threading
import time

import pytest

from packer.storage.threads import IoThreads
from tests.support import limits
from tests.support.helpers import python


def test_requests_go_on_after_a_thread_could_not_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    pool = IoThreads(1)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert pool.submit(abs, -1).result(0) == 1  # the caller's own thread made the call
        assert pool.map(abs, [-2, -3]) == [2, 3]
    assert pool.submit(lambda _: threading.get_ident(), 0).result(30) != threading.get_ident()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_requests_end_under_any_cap_on_memory():
    # A new process, since threads that have ended here leave stacks for others to use.
    python("-c", f"from {__name__} import sweep_memory; sweep_memory()")


def sweep_memory():
    def request(number):
        time.sleep(0.0001)
        return [str(number)] * 10

    def many_requests():
        assert len(IoThreads(32).map(request, range(300))) == 300

    for spare in range(2, 60, 3):
        assert limits.run_short_of(limits.memory, spare, many_requests) == (0, "")
