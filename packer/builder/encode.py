"""What a build does with one source file's bytes: check, measure, re-encode and name them."""

from __future__ import annotations

from functools import lru_cache
from itertools import repeat

from packer import media
from packer.base.errors import BadSample
from packer.base.limits import Limits
from packer.media.image import decode, entry_points, origin, recode
from packer.media.kind import UNMEASURED, Kind, Measurement
from packer.options import Options
from packer.pack.snapshot import Field


class FieldEncoder:
    """Prepares the files of one field for a shard, under the build's options."""

    def __init__(
        self,
        field: Field,
        options: Options,
        only_field: bool = True,
        notes_entry_points: bool = False,
    ) -> None:
        """With `notes_entry_points`, `encode` attaches them to each JPEG that has some."""
        self._notes_entry_points = notes_entry_points
        self._field, self._options, self._only_field = field, options, only_field
        self._kind = media.kind_named(field.kind)
        self._limits = Limits(options.max_pixels, options.max_file_size)
        self._checks = options.check == "decode"
        is_image = isinstance(self._kind, media.ImageKind)
        self._image_options = options.recode() if is_image else None
        self.recodes = self._image_options is not None  # whether stored bytes can differ
        measures = type(self._kind).measure is not Kind.measure
        # Whether `encode` would return every file as it is, and unmeasured.
        self.does_nothing = not (self._checks or measures or self.recodes or notes_entry_points)
        self._cached_member_suffix = lru_cache(maxsize=256)(self._member_suffix)
        decode.allow(options.max_pixels)
        self._kind.require_libraries()

    def __reduce__(self) -> tuple[object, ...]:
        return FieldEncoder, (
            self._field,
            self._options,
            self._only_field,
            self._notes_entry_points,
        )

    def encode(self, data: bytes) -> tuple[bytes, Measurement]:
        """Return the bytes to store, and their measurement. Raise `BadSample` for a bad file."""
        kind = self._kind
        is_photo_as_stored = self._notes_entry_points and not self.recodes
        if is_photo_as_stored and (points := entry_points.compute(data, self._limits.max_pixels)):
            return entry_points.attached(data, points), UNMEASURED  # that was its check too
        if self._checks:
            measurement = kind.check(data, self._limits)
        else:
            measurement = measure_unchecked(kind, data, self._limits)
        if self._image_options is not None and isinstance(kind, media.ImageKind):
            if not self._checks:  # what the image options drop must be named even so
                measurement = measurement._replace(remark=kind.lost_part(data))
            recoded = kind.recode(data, self._image_options)
            data = origin.with_note(recoded, data) if self._field.has_boxes else recoded
            if self._notes_entry_points:
                data = entry_points.attached(data, entry_points.compute(data))
        return data, measurement

    def stored_size(self, data: bytes) -> int:
        """Return the size that `encode` would give, without decoding pixels if possible."""
        if self._image_options is not None and self._image_options.decoded:
            return self._image_options.stored_size(data)
        return len(self.encode(data)[0])

    def member_suffix(self, path: bytes, stored: bytes) -> str:
        """Return what follows the sample's key in the member's name: `jpg`, or `mask.png`."""
        # The path of a re-encoded image no longer tells its format.
        recoded = self.recodes or self._field.recoded
        detected = recode.extension(stored) if recoded else None
        return self._cached_member_suffix(detected, path[path.rfind(b".") :])

    def shared_suffix(self, paths: list[bytes]) -> str | None:
        """Return the `member_suffix` of all these files, if their paths show that it is one."""
        ending = paths[0][paths[0].rfind(b".") :]
        if self.recodes or self._field.recoded or not ending.startswith(b"."):
            return None
        is_shared = all(map(bytes.endswith, paths, repeat(ending)))
        return self._cached_member_suffix(None, ending) if is_shared else None

    def _member_suffix(self, detected: str | None, path_ending: bytes) -> str:
        """Return the extension, with the field's name in front unless the extension implies it."""
        extension = detected or media.extension_of(path_ending)
        name, kind = self._field.name, media.kind_of_extension(extension)
        named_for_extension = name == extension and kind is media.FILE and not self._options.field
        if self._only_field or name == kind.name or named_for_extension:
            return extension
        return f"{name}.{extension}"


def measure_unchecked(kind: Kind, data: bytes, limits: Limits) -> Measurement:
    """Measure a file that is packed without checks, and so is kept even if that fails."""
    try:
        return kind.measure(data, limits)
    except BadSample:
        return UNMEASURED
