"""Times one rank's first batch of a huge snapshot, which lists a real pack's shards many times."""

import re
import time
from collections.abc import Generator
from pathlib import Path

from msgspec.structs import replace

from benchmarks.commands import expect
from packer.builder.plan.content import order_parameters
from packer.pack.history import History
from packer.pack.snapshot import Snapshot
from packer.storage import open_store
from readers.order.shares import Pass, Share, Stage
from readers.selection.part import SelectionPart
from readers.selection.selection import Selection

RANKS = 1024
TIMES = 1000


def repeated(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot with each shard listed `TIMES` times."""
    (split,) = snapshot.content.splits
    shards = split.shards * TIMES
    block, window = order_parameters(split.samples * TIMES, sum(shard.size for shard in shards))
    split = replace(split, shards=shards, block=block, window=window)
    return replace(snapshot, content=replace(snapshot.content, splits=(split,)))


def peak_memory() -> int:
    """Return the most bytes that this process has had resident."""
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def first_batch(pack: Path, batch: int) -> Generator[tuple[float, int], None, None]:
    """Yield the seconds that the last rank needs, and how far its peak memory rises."""
    before, start = peak_memory(), time.perf_counter()
    store = open_store(pack)
    part = SelectionPart(store, repeated(History(store).head), None)
    stages = (Stage(ranks=RANKS, batch_size=batch, drop_last=False),)
    last_rank = Pass(shuffle=True, seed=0, epoch=0, turn=0, stages=stages, rank=RANKS - 1)
    share = Share(Selection([part]), last_rank)
    rows = part.locate(share.samples(*share.span(0)))
    expect("samples in the first batch", len(part.shards.read(rows, 0)), batch)
    yield time.perf_counter() - start, peak_memory() - before
