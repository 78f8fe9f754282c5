"""What all the steps of one build share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from packer.base.guesses import Guesses
from packer.base.pool import Pool
from packer.layout.arrange.first_release import implied_guesses
from packer.layout.listing import Listing
from packer.layout.tables.documents import DocumentReader
from packer.options import Options, Switches
from packer.pack.history import History
from packer.pack.ledger import HeldBuild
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
    documents: DocumentReader  # with the settings for reading tables, but no source yet
    held: HeldBuild | None = None  # the earlier build that the gate is holding back

    def reader_for(self, listing: Listing) -> DocumentReader:
        """Return a reader of this source's tables, which also collects the attempt's guesses."""
        earlier = () if self.head is None else (self.head.guesses or implied_guesses(self.head))
        guesses = Guesses(earlier, afresh=self.switches.reconfigure)
        return replace(self.documents, source=(self.source, listing), guesses=guesses)

    @property
    def head(self) -> Snapshot | None:
        """The snapshot that this build continues, or None for a first build."""
        return self.history.head_if_any

    @property
    def may_use_format_2(self) -> bool:
        """Whether the build may store what format version 1 lacks.

        Jobs on an older release may be reading a pack of version 1, so only a flag upgrades one.
        """
        if self.switches.format_version is not None:
            return self.switches.format_version >= 2
        flag_asks = self.options.needing_format_2() or self.switches.needing_format_2()
        return self.head is None or self.history.version >= 2 or bool(flag_asks)

    @property
    def asks_for_format_2(self) -> bool:
        """Whether this is an upgrade, which gives old shards all that new ones have."""
        return self.switches.format_version == 2

    @cached_property
    def source_changed(self) -> bool:
        """Whether the pack was built from another source, of which its stamps say nothing."""
        return self.head is not None and not same_place(self.head.source, self.source.identity)
