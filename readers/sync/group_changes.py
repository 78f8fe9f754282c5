"""Calls functions of ours when this process joins or leaves torch's process group.

Persistent workers of a plain DataLoader may start before the group does, as when a script looks at
one batch first. They must then be told their rank, or every rank would read every sample. But such
a DataLoader never calls the dataset in the training process again.

Private API of torch: it has no hook for this, so we wrap the function that sets its default group.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch.distributed as dist


def after_group_change(callback: Callable[[], None]) -> None:
    """Call `callback` within each later `init_process_group` and `destroy_process_group`."""
    if not dist.is_available():
        return
    set_default_group = dist.distributed_c10d._update_default_pg

    @wraps(set_default_group)
    def set_and_call(*arguments: Any, **options: Any) -> None:
        set_default_group(*arguments, **options)
        callback()

    dist.distributed_c10d._update_default_pg = set_and_call
