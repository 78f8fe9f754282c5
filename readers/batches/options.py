"""`SampleOptions`: the arguments of a dataset that say what its samples look like."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from packer.base.errors import UsageError
from packer.pack.snapshot import Field
from readers.compound.clips import Clips

Transform = Callable[[Any], Any]
# The type of `decode` and `mode`: one setting for all fields, or a dict of settings by field.
PerField = str | Clips | Mapping[str, Any] | None


@dataclass(eq=False, repr=False)
class SampleOptions:
    """The arguments of `open_dataset` that say what a sample looks like.

    Datasets inherit from this, so users read and set the arguments as attributes.
    """

    transform: Transform | None
    target_transform: Transform | None
    map: Transform | None
    fields: Sequence[str] | None
    as_dict: bool
    decode: PerField
    mode: PerField
    exif: bool
    on_error: str
    sample_rate: int | None = None


SAMPLE_OPTION_NAMES = frozenset(field.name for field in dataclasses.fields(SampleOptions))


def copy_options(options: SampleOptions, **changes: Any) -> SampleOptions:
    """Return a copy with some changes. Given a dataset, this copies only its options."""
    return SampleOptions(**{name: getattr(options, name) for name in SAMPLE_OPTION_NAMES} | changes)


def user_functions(options: SampleOptions) -> list[Transform]:
    """Return the user's functions that run on each sample."""
    functions = (options.transform, options.target_transform, options.map)
    return [function for function in functions if function is not None]


def chosen_fields(
    options: SampleOptions, by_default: list[str], known: list[str], source_name: str
) -> list[str]:
    """Return the names of the fields to read. Every name in the options must be `known`."""
    given = [options.fields] if isinstance(options.fields, str) else options.fields
    chosen = list(by_default if given is None else given)
    if not chosen:
        raise UsageError(
            f"fields= must name at least one of {', '.join(known)}. For labels and metadata alone, "
            "use the dataset's targets or table(), which read no file."
        )
    mentioned = list(chosen)
    for setting in (options.decode, options.mode):
        if isinstance(setting, Mapping):
            mentioned += setting
    for name in mentioned:
        if name not in known:
            raise UsageError(f"{source_name} has no field {name!r}. It has {', '.join(known)}.")
    return chosen


def setting_for(field: Field, setting: PerField) -> Any:
    """Return what the user's `decode` or `mode` says about one field, or None."""
    return setting.get(field.name) if isinstance(setting, Mapping) else setting
