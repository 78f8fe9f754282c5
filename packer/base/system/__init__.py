"""What packer needs of the machine: a POSIX system, its cores, and resources that can run out."""
