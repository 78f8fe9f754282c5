"""Changes the entries of a sample, which is a dict or a tuple."""

from __future__ import annotations

from typing import Any

Sample = Any
Key = str | int  # of an entry: its name in a dict, or its position in a tuple


def entries_of(sample: Sample) -> dict[Any, Any]:
    """Return a sample's entries by key. The result may be the sample itself."""
    return sample if isinstance(sample, dict) else dict(enumerate(sample))


def with_entries(sample: Sample, changes: dict[Any, Any]) -> Sample:
    """Return a copy of a sample, in which these entries have new values."""
    entries = entries_of(sample) | changes
    return entries if isinstance(sample, dict) else type(sample)(entries.values())
