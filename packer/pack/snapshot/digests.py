"""Hashes JSON values, which gives a record its checksum and a snapshot its id."""

from __future__ import annotations

import json
import re
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def digest_of(plain: object) -> str:
    """Return the hash of a value's JSON, with sorted keys and without spaces."""
    return xxh3_128_hexdigest(json.dumps(plain, sort_keys=True, separators=(",", ":")).encode())


def quick_digest_of(plain: object) -> str:
    """Like `digest_of`, several times faster. The two can differ for floats."""
    text = msgspec.json.encode(plain, order="sorted").decode()
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda match: json.dumps(match[0]).strip('"'), text)
    return xxh3_128_hexdigest(text.encode())


def without_empty(plain: dict[str, Any], *names: str) -> dict[str, Any]:
    """Drop these entries if they are empty. Format version 1 lacked them, and its ids stay."""
    return {key: value for key, value in plain.items() if value or key not in names}
