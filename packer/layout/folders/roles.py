"""The roles of files, which decide how files are paired into samples.

A file's *role* is what its name says that it is for. Each kind in `packer.media` is a role. The
files that no kind claims are all stored as the kind `file`, but their roles differ: a video is
a sample that a caption may accompany, whereas a README only describes the samples.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from packer import media


@dataclass(frozen=True, eq=False)
class FileRole:
    """What some files are for. Each role exists once, so compare them with `is`."""

    name: str  # a plural for messages; guesses store it too
    kind: media.Kind  # of a field that holds such files
    extensions: tuple[str, ...]
    is_media: bool = False  # whether a model takes such files as input
    is_documentation: bool = False  # whether such files usually describe the samples
    weight: float = 1  # how much each file counts in the search for the commonest role


UNDECODED_MEDIA = FileRole(
    "media files",
    media.FILE,
    (
        *("mp4", "avi", "mov", "mkv", "webm", "mpg"),
        *("m4a", "aac", "opus"),
        *("dcm", "nii", "heic", "avif", "jp2", "exr", "pdf"),
    ),
    is_media=True,
)
UNKNOWN = FileRole("files of any type", media.FILE, ())
TABLE = FileRole(
    "tables",
    media.FILE,
    ("csv", "tsv", "jsonl", "xlsx", "xls", "parquet"),
    is_documentation=True,
    weight=0.1,
)
PROSE = FileRole("documents", media.FILE, ("md", "rst"), is_documentation=True, weight=0.1)
README = FileRole("READMEs", media.FILE, (), is_documentation=True, weight=1e-9)  # licences too


@cache
def all_roles() -> tuple[FileRole, ...]:
    """Return every role. Where a sample has files of two roles, the earlier one comes first."""
    kinds = [kind for kind in media.all_kinds() if kind is not media.FILE]
    decoded = [
        FileRole(f"{kind.name} files", kind, kind.extensions, kind.is_media) for kind in kinds
    ]
    return (
        *(role for role in decoded if role.is_media),
        UNDECODED_MEDIA,
        *(role for role in decoded if not role.is_media),
        UNKNOWN,
        TABLE,
        PROSE,
        README,
    )


def role_id(role: FileRole) -> int:
    """Return the number that stands for a role in arrays: its position in `all_roles`."""
    return all_roles().index(role)


def role_of_extension(extension: str) -> FileRole:
    """Return the role of files with this extension: that of their kind, if they have one."""
    kind = media.kind_of_extension(extension)
    claims = (role for role in all_roles() if role.kind is kind and extension in role.extensions)
    return next(claims, UNKNOWN)


def role_of_kind(kind: media.Kind) -> FileRole:
    """Return the role of the files of a kind. Undecoded files count as media."""
    return next(role for role in all_roles() if role.kind is kind)
