"""The exceptions that packer raises. Each message names the file, the cause and the fix."""

from typing import Any


class PackerError(Exception):
    """The base of every error that `packer` and `readers` raise on purpose.

    The message names the file, the cause and the fix. An error about a wrong argument is also a
    `ValueError`.

    Attributes:
        exit_code: The code with which the `packer` command ends on this error: 2 for a wrong
            argument, 3 for `PackBusy`, 4 for a build that was held back, and otherwise 1.
        report: The `Report` of a build that `max_change` held back. Only an error whose `exit_code`
            is 4 has it.
    """

    exit_code = 1


class UsageError(PackerError, ValueError):
    """An argument or option that cannot work."""

    exit_code = 2


class PackBusy(PackerError):
    """Another command is writing to the pack. Try again when it has finished."""

    exit_code = 3


class HeldBack(PackerError):
    """A build changes more than `--max-change` allows, and was not committed."""

    exit_code = 4

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report  # the `packer.Report` of the pack as the build would leave it


class DamagedPack(PackerError):
    """Stored bytes are missing, or differ from what was written.

    The message names the shard and the repair. `packer verify` finds all damage in a snapshot, and
    the next build repairs it from the source.
    """


class Unreachable(PackerError):
    """A server failed or refused. That says nothing about the data, so nothing is skipped."""


class BadSample(PackerError):
    """A sample's file cannot be decoded. The message names the file and the cause.

    A build skips and reports such files, unless `check="none"`. A dataset raises this error, unless
    `on_error="skip"`.
    """


class NeedsExtra(BadSample):
    """A file that can be decoded only once an extra of the package is installed."""


class Unreadable(Exception):
    """A source file that cannot be read just now.

    It is no `PackerError`, because the build goes on. The pack keeps the copy that it has.
    """


def require_choice(name: str, value: object, *allowed: str) -> None:
    """Raise a `UsageError` unless the argument `name` has one of the allowed values."""
    if value not in allowed:
        raise UsageError(f"{name} cannot be {value!r}. Choose from {', '.join(allowed)}.")
