"""Pack many small files into a few large shards."""

from packer.base.errors import BadSample, DamagedPack, PackBusy, PackerError
from packer.base.version import __version__ as __version__
from packer.builder import build
from packer.builder.report import Report

__all__ = ["BadSample", "DamagedPack", "PackBusy", "PackerError", "Report", "build"]
