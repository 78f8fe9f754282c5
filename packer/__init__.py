"""Pack many small files into a few large shards."""

from packer.base.errors import BadSample, DamagedPack, PackBusy, PackerError
from packer.base.version import __version__ as __version__
from packer.builder import build
from packer.builder.report import Report
from packer.commands.derive import derive

__all__ = ["BadSample", "DamagedPack", "PackBusy", "PackerError", "Report", "build", "derive"]
