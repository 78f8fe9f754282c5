"""The names of stored shards and indexes, which follow from their content."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from msgspec import Meta

# The name of a shard or an index; see `FileNames`.
FILE_NAME = r"[0-9a-f]{32}(-[0-9]+)?(\.[a-z0-9]+)?"
FileName = Annotated[str, Meta(pattern=rf"\A{FILE_NAME}\Z")]

_DIGEST_DIGITS = 32


class FileNames(NamedTuple):
    """Chooses the names of the shards and indexes that a command stores.

    A name is the digest of the file's bytes, then the pack's *generation* if `gc` has ever run,
    then any suffix. The generation is the number of the last `gc` record. A `gc` deletes only names
    from earlier generations, so it never deletes a file that a later command has written again.
    """

    generation: int
    by_digest: dict[str, str]  # the names that are safe from gc already, and are used again

    @classmethod
    def reusing(cls, names: Iterable[str], generation: int) -> FileNames:
        return cls(generation, {digest_in_name(name): name for name in names})

    def name(self, digest: str, suffix: str = "") -> str:
        if digest in self.by_digest:
            return self.by_digest[digest]
        return f"{digest}-{self.generation}{suffix}" if self.generation else digest + suffix

    def rename(self, other: str) -> str:
        """Return the name for a file that another pack stores under the name `other`."""
        _, dot, extension = other.partition(".")
        return self.name(digest_in_name(other), dot + extension)


def digest_in_name(name: str) -> str:
    """Return the digest of a stored file's bytes, with which its name starts."""
    return name[:_DIGEST_DIGITS]
