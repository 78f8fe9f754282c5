"""Run a function on several real gloo ranks, which talk over loopback only."""

import functools
import multiprocessing
import os
import pickle
import signal
import tempfile
import traceback
from multiprocessing.connection import wait
from pathlib import Path

import torch.distributed as dist


def run_ranks(function, *arguments, ranks=2, limit=200):
    """Return each rank's result, or None if one of them was killed."""
    context = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            context.Process(target=_rank, args=(folder, rank, ranks, function, arguments))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        try:
            while running := [p for p in processes if p.exitcode is None]:
                assert wait([p.sentinel for p in running], limit), "the job hangs"
                if any(p.exitcode for p in processes):
                    break
            codes = [p.exitcode for p in processes]
        finally:
            for process in processes:
                kill_group(process.pid)
                process.kill()
                process.join()
        if -signal.SIGKILL in codes:
            return None
        assert not any(codes), [file.read_text() for file in Path(folder).glob("*.error")]
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(ranks)]


def kill_group(leader):
    try:
        os.killpg(leader, signal.SIGKILL)
    except ProcessLookupError:
        return


def _rank(folder, rank, ranks, function, arguments):
    os.setpgid(0, 0)  # so that its workers can be ended with it
    multiprocessing.set_start_method("fork", force=True)
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    os.environ.update({name: str(value) for name, value in place.items()}, GROUP_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0", TORCHELASTIC_RUN_ID="test")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", ACCELERATE_USE_CPU="true")
    # torch's TCP store listens on every address, so the ranks meet through a file instead.
    meeting = {"init_method": f"file://{folder}/store", "rank": rank, "world_size": ranks}
    real = dist.init_process_group
    dist.init_process_group = functools.wraps(real)(lambda *_, **__: real("gloo", **meeting))
    try:
        Path(folder, str(rank)).write_bytes(pickle.dumps(function(*arguments)))
    except BaseException:
        Path(folder, f"{rank}.error").write_text(traceback.format_exc())
        raise
