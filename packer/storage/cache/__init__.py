"""A bounded cache of byte ranges on the local disk, shared by all processes of a machine."""
