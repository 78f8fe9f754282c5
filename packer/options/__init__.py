"""The options of a build.

Each option is declared once, in `declarations`. The flags of `packer build`, the keyword arguments
of `packer.build` and the keys of a job in `packer run` are all made from that declaration.
`option` defines what a declaration holds, `types` has the types of value, and `normalise` gives
each value one spelling. `change_limits` has the rules of `--max-change`.

`packer --help` imports this folder, so it imports NumPy and the storage only inside functions.
"""

from packer.options.declarations import (
    BUILD_OPTIONS,
    Options,
    RunSettings,
    Switches,
    check_format_version,
)
from packer.options.normalise import (
    data_frames,
    is_frame_name,
    normal_column,
    parse_field,
    parse_split,
    parse_split_column,
    parse_table,
)
from packer.options.option import Option, Purpose, flag

__all__ = [
    "BUILD_OPTIONS",
    "Option",
    "Options",
    "Purpose",
    "RunSettings",
    "Switches",
    "check_format_version",
    "data_frames",
    "flag",
    "is_frame_name",
    "normal_column",
    "parse_field",
    "parse_split",
    "parse_split_column",
    "parse_table",
]
