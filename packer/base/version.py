"""The version of this release of packer."""

__version__ = "0.1.0"
