"""A guard against Windows, which raises when it is imported there.

Import it first, before some other import fails on Windows for an obscure reason.
"""

import sys

from packer.base.errors import PackerError

if sys.platform == "win32":
    raise PackerError(
        "packer does not run on Windows, which lacks the fork and file locks that it relies on. "
        "Use Linux or macOS, or install it inside WSL."
    )
