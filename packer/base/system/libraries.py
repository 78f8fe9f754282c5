"""Libraries that an install may lack: those of an extra, and torch on a machine that only packs."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from packer.base.errors import PackerError
from packer.base.system.shortages import raise_if_shortage


def optional_library(name: str, extra: str, needed_by: str) -> Any:
    """Import a module that an extra installs, or raise an error that starts with `needed_by`."""
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        raise_if_shortage(error, f"load {name}")
        raise PackerError(
            f"{needed_by} needs {name}, which cannot be loaded ({error}). "
            f"Run `pip install 'packer[{extra}]'`."
        ) from None


def why_torch_is_missing(needed_by: str) -> str | None:
    """Return a message that starts with `needed_by`, or None if torch is installed."""
    if find_spec("torch") is not None:
        return None
    return (
        f"{needed_by} needs torch, which is not installed. Run `pip install torch torchvision`. "
        "Packing works without it."
    )
