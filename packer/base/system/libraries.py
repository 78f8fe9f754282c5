"""Imports the libraries that only an extra of the package installs."""

from importlib import import_module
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
