"""The records in a pack's `snapshots` folder, as docs/internals/format.md specifies them.

A *snapshot* lists the shards that made up the pack at one time. Stored files never change, so a
reader that has opened a snapshot is not disturbed by later ones. The attributes of the structs in
`content` and `records` are stored under their names, so those must stay.

| Module     | Job                                                        |
|------------|------------------------------------------------------------|
| `content`  | what a reader gets: fields, splits, shards and columns     |
| `records`  | a `Snapshot`, and the records that `gc` writes             |
| `encoding` | a record's file                                            |
| `digests`  | the hash behind a record's checksum and a snapshot's id    |
| `names`    | the names of stored shards and indexes                     |
"""

from packer.pack.snapshot.content import (
    ENTRY_POINTS,
    Column,
    ColumnShard,
    Content,
    Field,
    LabelType,
    Shard,
    Split,
)
from packer.pack.snapshot.encoding import VERSION, RecordDecoder, encode
from packer.pack.snapshot.names import FILE_NAME, FileNames, digest_in_name
from packer.pack.snapshot.records import (
    KEEP_SAMPLES,
    Action,
    Changes,
    GcRecord,
    Record,
    Removed,
    Snapshot,
)

__all__ = [
    "ENTRY_POINTS",
    "FILE_NAME",
    "KEEP_SAMPLES",
    "VERSION",
    "Action",
    "Changes",
    "Column",
    "ColumnShard",
    "Content",
    "Field",
    "FileNames",
    "GcRecord",
    "LabelType",
    "Record",
    "RecordDecoder",
    "Removed",
    "Shard",
    "Snapshot",
    "Split",
    "digest_in_name",
    "encode",
]
