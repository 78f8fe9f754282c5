"""The warnings about a pack's fields, which builds and `packer info` both give."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from packer import media
from packer.base.text import count, first_few, printable
from packer.pack.snapshot import Content

UPGRADED = (
    "The pack now has format version 2. Releases of packer that know only version 1 will stop "
    "with an error when they next open it, so upgrade packer wherever the pack is read."
)


def snapshot_warnings(content: Content) -> list[str]:
    """Return the warnings that follow from a snapshot alone, without reading any index."""
    return [*_mixed_extensions(content), *_mixed_sample_rates(content)]


def missing_field_warning(field: str, lacking: int, total: int, paths: Sequence[bytes] = ()) -> str:
    """Say that `lacking` of `total` samples have no file for a field. `paths` name some."""
    examples = f", such as {first_few(paths)}" if paths else ""
    return (
        f"The field {printable(field)} is missing from {count(lacking, 'sample')} of "
        f"{total:,}{examples}. Readers get None there."
    )


def _mixed_extensions(content: Content) -> Iterator[str]:
    if content.format != "wds":
        return
    by_field = defaultdict(set)
    for shard in content.shards:
        for suffix in shard.extensions:
            by_field[_field_of(suffix, content)].add(suffix)
    for name, suffixes in sorted(by_field.items()):
        if len(suffixes) > 1:
            yield (
                f"The field {printable(name)} has several extensions "
                f"({printable(', '.join(sorted(suffixes)))}). Our readers and webdataset take "
                "that, but Hugging Face datasets needs one extension for each field."
            )


def _field_of(suffix: str, content: Content) -> str:
    """Return the name of the field whose members end in this, such as `jpg` or `mask.png`."""
    names = [field.name for field in content.fields]
    if len(names) == 1:
        return names[0]
    if "." in suffix:
        return suffix.rpartition(".")[0]
    return suffix if suffix in names else media.kind_of_extension(suffix).name


def _mixed_sample_rates(content: Content) -> Iterator[str]:
    pairs = sorted({pair for shard in content.shards for pair in shard.rates})
    for position, field in enumerate(content.fields):
        rates = [str(rate) for its_field, rate in pairs if its_field == position]
        if len(rates) > 1:
            yield (
                f"The field {printable(field.name)} has audio at {', '.join(rates)} Hz. "
                "Read it with sample_rate=, which resamples."
            )
