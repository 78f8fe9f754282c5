"""Lets `python -m packer` run the `packer` command."""

from packer.cli import main

if __name__ == "__main__":
    main(prog_name="packer")
