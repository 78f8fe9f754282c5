"""The `packer diff` command."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from packer.base.text import first_few, printable
from packer.base.units import show_size
from packer.builder.report import describe_limit
from packer.cli import flags, output

_CLASSES_SHOWN = 20


@flags.command("Show what changed between two snapshots.")
@flags.pack_argument
@flags.argument(
    "a",
    "The older snapshot, by its number, tag or id.  "
    "[default: the one before the last change of samples up to B]",
    required=False,
)
@flags.argument(
    "b",
    "The newer snapshot, by its number, tag or id.  [default: the latest]",
    required=False,
)
@click.option(
    "--html",
    type=click.Path(),
    callback=flags.require_local,
    metavar="FILE",
    help="Write an HTML page with pictures and class counts, instead of listing the changes.",
)
@flags.json_option
def diff(pack: str, a: str | None, b: str | None, html: str | None, as_json: bool) -> None:
    """Show the samples, options and classes that changed from snapshot A to B.

    If --max-change has held a build back and you give neither A nor B, it shows what that build
    would change. As A or B, that build is called `held-back`.
    """
    from packer.commands.info.diff import Diff
    from packer.storage import open_store

    difference = Diff(open_store(pack), a, b)
    result = difference.overview()
    if as_json or html is None:
        result |= difference.listing()
    if html is None:
        output.show(result, as_json, _lines(result))
        return

    from packer.commands.preview.diff_page import write_diff_page

    result |= write_diff_page(difference, html)
    wrote = f"Wrote {printable(result['file'])} ({show_size(result['file_size'])})"
    output.warn(result["warnings"])
    output.show(result, as_json, [wrote, *_totals(result)])
    raise SystemExit(1 if result["warnings"] else 0)  # they are all about damage


def _lines(result: dict[str, Any]) -> Iterator[str]:
    for change, words in output.CHANGES.items():
        for sample in result[change]:
            line = f"{words:<10} {_old_and_new(sample, 'path')}"
            details = "; ".join(filter(None, _details(sample)))
            yield f"{line}  ({details})" if details else line
    for name, values in result["settings"].items():
        old, new = values["old"], values["new"]
        described = (
            _class_changes(old, new) if name == "classes" else f"{_show(old)} -> {_show(new)}"
        )
        yield f"{name:<10} {described}"
    yield from _totals(result)


def _totals(result: dict[str, Any]) -> Iterator[str]:
    counts = output.changes(result["counts"])
    if result["settings"] and counts == "none":
        counts = "only those above" if "added" in result else "only settings"
    names = {None: "an empty pack", "held-back": "the held-back build"}
    before = names.get(result["from"], f"snapshot {result['from']}")
    yield f"Changes from {before} to {names.get(result['to'], result['to'])}: {counts}"
    for check in result["limits"]:
        if check["exceeded"]:
            yield f"Held back for {printable(describe_limit(check))}"


def _details(sample: dict[str, Any]) -> Iterator[str]:
    """Yield a sample's label, and what else about it has changed."""
    yield _old_and_new(sample, "label")
    if "old_path" not in sample:
        return
    if sample.get("old_split") != sample.get("split"):
        yield f"{_show(sample.get('old_split'))} -> {_show(sample.get('split'))}"
    old, new = sample.get("old_metadata", {}), sample.get("metadata", {})
    for name in old | new:
        if old.get(name) != new.get(name):
            yield f"{printable(name)}: {_show(old.get(name)):.80} -> {_show(new.get(name)):.80}"


def _old_and_new(sample: dict[str, Any], key: str) -> str:
    """Word a path or a label as `old -> new`, or as one value if it has only one."""
    from packer.pack.labels import show_change

    values = show_change(sample.get(f"old_{key}"), sample[key])
    shown = [printable(str(value)) for value in values if value is not None]
    return " -> ".join(dict.fromkeys(shown))


def _class_changes(old: list[str], new: list[str]) -> str:
    old_ids, new_ids = ({name: i for i, name in enumerate(names)} for names in (old, new))
    changes = {
        "added": [name for name in new if name not in old_ids],
        "removed": [name for name in old if name not in new_ids],
        "new ids for": [name for name in new if old_ids.get(name, new_ids[name]) != new_ids[name]],
    }
    return "; ".join(
        f"{how} {first_few(names, _CLASSES_SHOWN)}" for how, names in changes.items() if names
    )


def _show(value: Any) -> str:
    if value is None or value == []:
        return "none"
    return printable(", ".join(map(str, value)) if isinstance(value, list) else str(value))
