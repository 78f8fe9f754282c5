"""Read a jobs file. Every mistake in it is reported before any job runs."""

from __future__ import annotations

import codecs
import difflib
import inspect
import os
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import packer
from packer.base.errors import PackerError, UsageError, require_choice
from packer.base.pool import ENGINES
from packer.base.text import printable
from packer.base.units import parse_duration
from packer.options import Options
from packer.storage import explained

_LARGEST = 1 << 20
# TOML's types by the names that `packer.build` uses in its annotations.
_TYPES = {
    bool: ("true or false", ("bool",)),
    int: ("a whole number", ("int",)),
    str: ("text in quotes", ("str",)),
    list: ("a list", ("Sequence", "list", "Iterable")),
    dict: ("a table", ("Mapping", "dict")),
}


@dataclass(frozen=True)
class Job:
    name: str
    arguments: dict[str, Any]  # for `packer.build`
    keep: float


@dataclass(frozen=True)
class Config:
    folder: Path  # what relative paths start from
    report: Path
    metrics: Path
    jobs: list[Job]


def load(path: str) -> Config:
    file = Path(path).absolute()
    try:
        top = _table(_parse(file), "the top level", ("report", "metrics", "defaults", "jobs"))
        defaults = _settings(top.get("defaults", {}), "[defaults]")
        named = top.get("jobs")
        if not named or not isinstance(named, dict):
            raise UsageError(
                'there is no job. Add a table such as [jobs.images], with source = "..."'
            )
        jobs = [
            _job(name, defaults | _settings(its, f"[jobs.{name}]")) for name, its in named.items()
        ]
        outputs = []
        for key, suffix in (("report", ".report.json"), ("metrics", ".prom")):
            _require_type(key, value := top.get(key, file.stem + suffix), "str", "the top level")
            outputs.append(file.parent / _native(value))
        _require_distinct(file, outputs, jobs)
    except UsageError as error:
        raise UsageError(f"{printable(path)}: {printable(str(error))}") from None
    return Config(file.parent, outputs[0], outputs[1], jobs)


def _parse(file: Path) -> dict[str, Any]:
    with explained(f"read {printable(file)}"), open(file, "rb") as stream:
        data = stream.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise UsageError("it is over 1 MB, too large for a jobs file")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except UnicodeError:
        raise UsageError("it is not UTF-8 text. Save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"it is not valid TOML: {error}. Use plain spaces, straight quotes round text, "
            "and single quotes round a path with backslashes"
        ) from None


def _table(table: object, where: str, known: Collection[str]) -> dict[str, Any]:
    """Keys may be spelled like the flags, with dashes."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table of settings")
    found = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(known)}"
            raise UsageError(f"{where} has the unknown key {written!r}. {hint}")
        if key in found:
            raise UsageError(f"{where} sets {key} twice")
        found[key] = value
    return found


def _settings(table: object, where: str) -> dict[str, Any]:
    parameters = inspect.signature(packer.build).parameters
    types = {name: str(p.annotation) for name, p in parameters.items()}
    del types["dry_run"], types["storage_options"]  # credentials belong in the environment
    types["keep"] = "str"
    settings = _table(table, where, types)
    for key, value in settings.items():
        _require_type(key, value, types[key], where)
        if isinstance(value, str) and "PathLike" in types[key]:
            settings[key] = _native(value)
    return settings


def _native(path: str) -> str:
    """The path with these UTF-8 bytes, also under a locale such as cron's that has no UTF-8."""
    return os.fsdecode(os.path.expanduser(path.encode()))


def _require_type(key: str, value: object, annotation: str, where: str) -> None:
    outer = {part.strip().partition("[")[0] for part in annotation.split("|")}
    allowed = {kind: said for kind, (said, names) in _TYPES.items() if outer.intersection(names)}
    if type(value) not in allowed:
        raise UsageError(
            f"in {where}, {key} must be {' or '.join(allowed.values())}, not {value!r}"
        )


def _job(name: str, settings: dict[str, Any]) -> Job:
    if not settings.get("source"):
        raise UsageError(f'[jobs.{name}] needs source = "..."')
    try:
        keep = parse_duration(settings.pop("keep", "7d"))
        require_choice("engine", settings.get("engine", "local"), *ENGINES)
        Options.parse(**{k: v for k, v in settings.items() if k in Options.__struct_fields__})
    except UsageError as error:
        raise UsageError(f"in [jobs.{name}]: {error}") from None
    except PackerError:
        pass  # something that the machine lacks, which should fail only this job
    return Job(name, settings, keep)


def _require_distinct(file: Path, outputs: list[Path], jobs: list[Job]) -> None:
    owners = {os.path.realpath(file): "the jobs file"}
    paths = dict(zip(("report", "metrics"), outputs))
    for job in jobs:
        name = os.path.basename(os.path.abspath(file.parent / job.arguments["source"]))
        default = f"{name}-{job.arguments.get('format', 'wds')}"
        paths[f"out in [jobs.{job.name}]"] = file.parent / job.arguments.get("out", default)
    for what, path in paths.items():
        if (other := owners.setdefault(os.path.realpath(path), what)) != what:
            raise UsageError(f"{what} and {other} are both {path}. Give each a path of its own")
    if folders := [path for path in outputs if path.is_dir()]:
        raise UsageError(f"{folders[0]} is a folder. Name a file for the report and the metrics")
