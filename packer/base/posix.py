"""Importing this refuses Windows, before some other import fails there for an obscure reason."""

import sys

from packer.base.errors import PackerError

if sys.platform == "win32":
    raise PackerError(
        "packer does not run on Windows, which lacks the fork and file locks that it relies on. "
        "Use Linux or macOS, or install it inside WSL."
    )
