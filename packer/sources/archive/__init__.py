"""A zip or tar archive as a source. No member's name ever becomes a name on disk.

source     `Archive`, which opens the file, tells its format and reads its members
entries    what the scan of either format finds, and the limit on how far it may expand
zips       lists and unpacks the members of a zip file
tarballs   lists the members of a tar
listing    turns members into the files that extracting the archive would give
"""

from packer.sources.archive.entries import SPOOLED, Entry, Link, Member
from packer.sources.archive.source import Archive

__all__ = ["SPOOLED", "Archive", "Entry", "Link", "Member"]
