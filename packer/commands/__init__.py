"""The work behind each command that inspects or manages an existing pack.

Each returns plain data, which `--json` prints as it is and `packer.cli` turns into a summary.
"""
