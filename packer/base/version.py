"""The version of this release of packer."""

__version__ = "0.2.0"
