"""Files on this machine: a pack in a folder, its lock, memory maps and temporary folders."""
