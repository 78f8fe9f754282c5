"""Notices when a training framework would split the data again, or overrule a loader's position.

Private API of Accelerate and Fabric: they wrap a loader or its dataset, and leave no sign on
either. So these functions look for their classes on the call stack.
"""

from __future__ import annotations

import traceback
import warnings
from typing import Any

from packer.base.errors import UsageError
from readers.sync import ranks
from readers.sync.progress import Progress
from readers.sync.snapshot import SharedSnapshot

_SPLITTING_CLASSES = ("DataLoaderShard", "DataLoaderDispatcher", "IterableDatasetShard")
_FABRIC_MODULES = ("lightning.fabric.wrappers", "lightning_fabric.wrappers")


def refuse_lossy_wrapper(shared: SharedSnapshot) -> None:
    """Raise if a dataset is being used by a loader of Accelerate's that would lose samples."""
    if shared.has_loader and _caller("accelerate.data_loader", "SkipDataLoader") is not None:
        raise UsageError(
            "Accelerate's skip_first_batches() drops a readers.Loader and its position, so samples "
            "would be repeated and lost. Call loader.load_state_dict() instead. In the Trainer of "
            "transformers, also let get_resumed_dataloader() return the loader as it is."
        )
    _, shares = shared.rank_and_world_size()
    refuse_second_split(shares)


def refuse_second_split(shares: int) -> None:
    """Raise if data that is split into so many shares is being split by Accelerate too."""
    if shares == 1 or _caller("accelerate.data_loader", *_SPLITTING_CLASSES) is None:
        return
    _, processes = ranks.find(None, None, None)
    if processes > 1:
        raise UsageError(
            f"Each of {shares} ranks already has its own share of this data, and Accelerate, which "
            "the Trainer of transformers uses too, would split that share again and lose the rest. "
            "Give the dataset or sampler world_size=1, or give the framework a readers.Loader."
        )


def set_epoch_from_sampler(progress: Progress, epoch: int) -> None:
    """Serve as a Loader's `sampler.set_epoch`, which Lightning and most DDP loops call.

    Fabric calls it too, with the number of passes since the program began. That would undo the
    user's `set_epoch` and a restored position, and the Loader counts its passes anyway.
    """
    if all(_caller(module, "_FabricDataLoader") is None for module in _FABRIC_MODULES):
        progress.set_epoch(epoch)


def warn_of_short_schedule() -> None:
    """Warn if the `Accelerator` that is preparing a Loader steps a scheduler once for each rank."""
    accelerator = _caller("accelerate.accelerator", "Accelerator")
    if accelerator is None or (processes := accelerator.num_processes) == 1:
        return
    schedulers = getattr(accelerator, "_schedulers", ())
    if any(each.step_with_optimizer and not each.split_batches for each in schedulers):
        warnings.warn(
            f"Accelerate steps a prepared scheduler {processes} times for each batch, but "
            "len(loader) counts one rank's batches, so a schedule of that length ends early. Use "
            f"Accelerator(step_scheduler_with_optimizer=False), or multiply it by {processes}.",
            stacklevel=4,
        )


def _caller(module: str, *class_names: str) -> Any:
    """Return the object of one of these classes whose method is on the call stack, or None."""
    for frame, _ in traceback.walk_stack(None):
        class_name = frame.f_code.co_qualname.partition(".")[0]
        if frame.f_globals.get("__name__") == module and class_name in class_names:
            return frame.f_locals.get("self")
    return None
