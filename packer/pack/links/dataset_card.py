"""The *dataset card* of a pack of tars: a README.md whose header Hugging Face datasets reads.

It gives `load_dataset(pack)` the splits and the names of the classes. Only the lines between two
marks are ours, so a user may add to the file. A README without the marks is never touched.
"""

from __future__ import annotations

import glob
import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from packer import media
from packer.base.text import printable
from packer.pack import formats, labels
from packer.pack.snapshot import Content
from packer.storage import Store

NAME = "README.md"

_START = b"# packer rewrites the lines from here to its next mark.\n"
_END = b"# This is the end of packer's lines.\n"
_NO_LINKS = b"# These files are absent until `packer compact` has done the deferred rewrites.\n"
_TEXT = (
    b"This folder is a pack of WebDataset tars. Read it with `readers.open_dataset`, or with\n"
    b"`datasets.load_dataset`, which takes its splits and classes from the header of this file.\n"
)
_MOST_CLASSES = 100_000
# What Hugging Face calls our splits when it goes by the names of their files.
_SPLIT_NAMES = {
    **dict.fromkeys(("", "training"), "train"),
    **dict.fromkeys(("val", "valid", "dev"), "validation"),
    **dict.fromkeys(("testing", "eval"), "test"),
}
_DTYPES = {media.IMAGE: "image", media.AUDIO: "audio", media.TEXT: "string", media.JSON: "json"}


def update(store: Store, content: Content, top_names: Collection[str]) -> None:
    """Bring the card up to date. `top_names` are the entries at the top of the pack."""
    if formats.suffix(content.format) != ".tar":
        return
    old = None
    if any(name.lower() == NAME.lower() for name in top_names):
        with suppress(OSError):
            old = store.size(f"../{NAME}") and store.read(f"../{NAME}")  # a pipe would block
        if not old or _END not in old.partition(_START)[2]:
            return
    before, _, rest = (old or b"---\n" + _START + _END + b"---\n\n" + _TEXT).partition(_START)
    new = before + _START + _header(content) + _END + rest.partition(_END)[2]
    if new != old:
        store.write(f"../{NAME}", new, durable=False)


def _header(content: Content) -> bytes:
    """Return our entries of the header, which is YAML. JSON is one way to write that."""
    data_files = [
        {"split": shown, "path": f"{glob.escape(split.name or 'shard')}-{'[0-9]' * 6}.tar"}
        for split, shown in zip(content.splits, _split_names(content))
    ]
    entries: dict[str, Any] = {"configs": [{"config_name": "default", "data_files": data_files}]}
    if features := _features(content):
        entries["dataset_info"] = {"features": features}
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in entries.items())
    notice = _NO_LINKS if content.needs_compact else b""
    return notice + "".join(lines).encode(errors="backslashreplace")


def _split_names(content: Content) -> list[str]:
    """Return distinct names that Hugging Face accepts, which have only letters, digits and _."""
    own = ["".join(c if c.isalnum() else "_" for c in split.name) for split in content.splits]
    usual = [_SPLIT_NAMES.get(name.lower(), name.lower()) for name in own]
    names = usual if len(set(usual)) == len(usual) else own
    return [f"{name}_{i}" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _features(content: Content) -> list[dict[str, Any]] | None:
    """Describe every member of a sample, which is the only way to name the classes.

    Return None if there are no class ids or boxes, or only its content tells a member's type.
    """
    label_type = labels.label_type_of(content)
    has_class_ids = labels.is_class_id(label_type) and len(content.classes) <= _MOST_CLASSES
    # Hugging Face cannot infer the type of boxes, since their entries differ between samples.
    if not has_class_ids and label_type != "boxes":
        return None
    dtypes: dict[str, Any] = {"__key__": "string", "__url__": "string"}
    for suffix in sorted({suffix for shard in content.shards for suffix in shard.extensions}):
        dtypes[suffix] = _DTYPES.get(media.kind_of_extension(suffix.rpartition(".")[2]))
    if content.metadata or label_type == "boxes":
        dtypes[formats.METADATA_EXTENSION] = "json"
    if has_class_ids:
        names = labels.distinct_class_names(list(map(printable, content.classes)))
        dtypes["cls"] = {"class_label": {"names": names}}
    if None in dtypes.values():
        return None
    return [{"name": name, "dtype": dtype} for name, dtype in dtypes.items()]
