"""The `json` kind: annotations and other records, decoded to dicts, lists and plain values."""

from __future__ import annotations

import json
from typing import Any

from packer.base.errors import BadSample
from packer.base.limits import Limits
from packer.media.kind import DecodeOptions, Kind
from packer.media.text import decode_text
from packer.media.tiles import Tile, shorten


class JsonKind(Kind):
    name = "json"
    extensions = ("json",)
    priority = 70

    def decode(self, data: bytes, options: DecodeOptions) -> Any:
        try:
            return json.loads(decode_text(data)[0])
        except (ValueError, RecursionError) as error:
            raise BadSample(f"not valid JSON ({error})") from None

    def preview(self, data: bytes, limits: Limits) -> Tile:
        value = self.decode(data, DecodeOptions(limits))
        return {"text": shorten(json.dumps(value, ensure_ascii=False))}


KIND = JsonKind()
