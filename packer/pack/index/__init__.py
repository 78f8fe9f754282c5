"""The index beside each shard, which says where each sample's files lie and how to check them.

An index file has one fixed-size *row* for each sample. A row carries its own check value, so any
rows can be read and trusted without the others. docs/internals/format.md specifies the bytes.

| Module         | Job                                                    |
|----------------|--------------------------------------------------------|
| `rows`         | `Rows`, with an accessor for each column of a row      |
| `keys`         | the hashes that identify samples, and searches by them |
| `extents`      | a file's decoded length or shape, as one number        |
| `descriptions` | each sample's source paths and metadata                |
| `file`         | where those lie in an index file                       |
"""

from packer.pack.index.descriptions import (
    describe,
    describe_all,
    description_parts,
    hash_descriptions,
    hash_of_lone_path,
    parse_description,
    parse_metadata,
    to_json,
)
from packer.pack.index.extents import measured_extent, shape_extent
from packer.pack.index.file import BOUND_SIZE, description_section, encode, is_header, sections
from packer.pack.index.keys import find_keys, find_sorted_keys, hash_pairs, key_names, key_order
from packer.pack.index.rows import CHECK_SHIFT, Rows, check_factors, row_size, salt

__all__ = [
    "BOUND_SIZE",
    "CHECK_SHIFT",
    "Rows",
    "check_factors",
    "describe",
    "describe_all",
    "description_parts",
    "description_section",
    "encode",
    "find_keys",
    "find_sorted_keys",
    "hash_descriptions",
    "hash_of_lone_path",
    "hash_pairs",
    "is_header",
    "key_names",
    "key_order",
    "measured_extent",
    "parse_description",
    "parse_metadata",
    "row_size",
    "salt",
    "sections",
    "shape_extent",
    "to_json",
]
