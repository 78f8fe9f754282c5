"""Errors meant for users. Each message names the file, the cause and the fix."""

import os


class PackerError(Exception):
    """The base of every error that packer and its readers raise on purpose."""

    exit_code = 1


class UsageError(PackerError, ValueError):
    """An argument or option that cannot work."""

    exit_code = 2


class PackBusy(PackerError):
    """Another command is writing to the pack."""

    exit_code = 3


class DamagedPack(PackerError):
    """Stored bytes are missing or differ from what was written."""


class Unreachable(PackerError):
    """A server failed or refused. That says nothing about the data, so nothing is skipped."""


class BadSample(PackerError):
    """A file that cannot be decoded. Decoders give the cause, and callers add the name."""


def printable(path: str | bytes | os.PathLike[str]) -> str:
    """Spell a name so that printing it can neither fail nor drive the terminal."""
    raw = path if isinstance(path, bytes) else os.fspath(path).encode("utf-8", "surrogateescape")
    text = raw.decode("utf-8", "backslashreplace")
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
