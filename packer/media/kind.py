"""The `Kind` base class: all that packer knows about one type of content, such as audio."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from packer.base.limits import Limits
from packer.media.tiles import Tile, bytes_tile


class Measurement(NamedTuple):
    """What a build learns about one file. The index stores the numbers."""

    length: int = 0  # along the first axis: frames, rows or characters; readers bucket by it
    sample_rate: int = 0
    remark: str | None = None  # why the file is suspect, although it can be decoded
    frame_rate: float = 0  # this and the upright size are a video's
    width: int = 0
    height: int = 0


UNMEASURED = Measurement()


@dataclass(frozen=True)
class DecodeOptions:
    """A reader's options for one field. Each kind uses those that apply to it."""

    limits: Limits = Limits()  # noqa: RUF009  it is immutable
    mode: str = "RGB"  # a Pillow mode, or "unchanged"
    exif: bool = True  # whether an image is turned upright
    sample_rate: int | None = None  # the rate to which audio is resampled


class Kind:
    """A kind of field: which files have it, and how they are checked, decoded and shown.

    To add one, write a module in `packer.media` with a subclass, and name an instance of it
    `KIND`. It needs `name`, `extensions` and `decode`; the rest has defaults.

    Every method that takes a file's bytes raises `BadSample` if it cannot decode them, with the
    cause alone. The caller adds the file's name.
    """

    name: str  # stored in snapshots, and the default name of a field of this kind
    extensions: tuple[str, ...] = ()  # in lower case, without the dot
    # Files with these join a field that has files of `extensions` too. A field of only such files
    # gives bytes, as it did in the first release, unless `--kind` names their kind.
    joining_extensions: tuple[str, ...] = ()

    # Media are what a model takes as input. Files of other kinds, such as captions, accompany them.
    is_media = False
    priority = 50  # where a sample has files of several kinds, those with lower numbers come first
    stacks = False  # whether readers turn the decoded arrays into tensors and stack a batch of them
    has_sample_rate = False
    has_frames = False  # whether it measures a frame rate and a size, which needs format version 2
    length_title: str | None = None  # of the preview's chart of `Measurement.length`, if it has one
    tiles_per_page = 1000  # as many as the preview can hold and still open quickly

    def __repr__(self) -> str:
        return f"<kind {self.name}>"

    @property
    def has_length(self) -> bool:
        """Whether its files have a `Measurement.length`. Those of a kind that measures do."""
        return type(self).measure is not Kind.measure

    def require_libraries(self) -> None:
        """Raise `PackerError` if an optional package that this kind needs is missing."""

    def check(self, data: bytes, limits: Limits) -> Measurement:
        """Decode a file at build time, to prove that readers can, and measure it."""
        self.decode(data, DecodeOptions(limits))
        return self.measure(data, limits)

    def measure(self, data: bytes, limits: Limits) -> Measurement:
        """Measure a file as cheaply as possible, usually from its header."""
        return UNMEASURED

    def shape(self, data: bytes, limits: Limits) -> tuple[int, ...] | None:
        """Return the shape in a file's header, if this kind has one and it can be read."""
        return None

    def decode(self, data: bytes, options: DecodeOptions) -> Any:
        """Return the file's value as plain Python or NumPy. `readers` makes the tensors."""
        raise NotImplementedError

    def preview(self, data: bytes, limits: Limits) -> Tile:
        """Return what `packer preview` shows of a file."""
        return bytes_tile(data)
