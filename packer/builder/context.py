"""What all the steps of one build share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from packer.base.pool import Pool
from packer.options import Options, Switches
from packer.pack.history import History
from packer.pack.snapshot import Snapshot
from packer.sources import Source
from packer.storage import Store, same_place


@dataclass(frozen=True)
class BuildContext:
    """The arguments of a build, and the pack's history as it was when this attempt began."""

    source: Source
    store: Store
    options: Options
    switches: Switches
    pool: Pool
    history: History

    @property
    def head(self) -> Snapshot | None:
        """The snapshot that this build continues, or None for a first build."""
        return self.history.head_if_any

    @cached_property
    def source_changed(self) -> bool:
        """Whether the pack was built from another source, of which its stamps say nothing."""
        return self.head is not None and not same_place(self.head.source, self.source.identity)
