"""`packer run`: the nightly work for several packs."""
