"""Reads a jobs file. Every mistake in it is reported before any job runs."""

from __future__ import annotations

import difflib
import io
import json
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec import UNSET, UnsetType

from packer.base.errors import PackerError, UsageError
from packer.base.text import printable
from packer.base.units import parse_duration
from packer.commands.jobs.derived import DeriveStep, DeriveTable
from packer.options import BUILD_OPTIONS, Options, RunSettings, Switches, check_format_version
from packer.storage import explained

_LARGEST = 1 << 20
_DEFAULT_KEEP = "7d"
_TOML_TYPES = {
    bool: "true or false",
    int: "a whole number",
    str: "text in quotes",
    list: "a list",
    dict: "a table",
}


@dataclass(frozen=True)
class PackJob:
    """The work for one pack: a `[jobs.NAME]` table, completed from `[defaults]`."""

    name: str
    arguments: dict[str, Any]  # for `packer.build`
    keep: float  # the seconds for which `gc` keeps a superseded snapshot
    derive: list[DeriveStep]


@dataclass(frozen=True)
class JobsFile:
    """The checked content of a jobs file."""

    folder: Path  # what relative paths start from
    report: Path
    metrics: Path
    jobs: list[PackJob]


class _TopLevel(msgspec.Struct, forbid_unknown_fields=True):
    """The keys at the top of the file. The tables are converted one by one, to name them."""

    report: str | UnsetType = UNSET
    metrics: str | UnsetType = UNSET
    defaults: Any = UNSET
    jobs: Any = UNSET


# The keys of a job and of `[defaults]`, with their types.
JOB_KEYS = {
    "source": str,
    **{name: option.type.toml for name, option in BUILD_OPTIONS.items() if option.in_jobs},
    "keep": str,
    "derive": dict,
}
_JobTable = msgspec.defstruct(
    "_JobTable",
    [(key, types | UnsetType, UNSET) for key, types in JOB_KEYS.items()],
    forbid_unknown_fields=True,
)
_PATH_KEYS = {"source", *(name for name, option in BUILD_OPTIONS.items() if option.type.path)}


def load(path: str) -> JobsFile:
    """Read and check a jobs file. A mistake raises a `UsageError` that names the file."""
    try:
        return _load(Path(path).absolute())
    except UsageError as error:
        raise UsageError(f"{printable(path)}: {printable(str(error))}") from None


def _load(file: Path) -> JobsFile:
    top = _convert(_read_toml(file), _TopLevel, "the top level")
    defaults = _job_settings(top.get("defaults", {}), "[defaults]")
    tables = top.get("jobs")
    if not tables or not isinstance(tables, dict):
        raise UsageError('there is no job. Add a table such as [jobs.images], with source = "..."')
    jobs = [
        _checked_job(name, defaults | _job_settings(table, f"[jobs.{name}]"))
        for name, table in tables.items()
    ]
    report = file.parent / _native_path(top.get("report", f"{file.stem}.report.json"))
    metrics = file.parent / _native_path(top.get("metrics", f"{file.stem}.prom"))
    jobs_file = JobsFile(file.parent, report, metrics, jobs)
    _check_outputs(file, jobs_file)
    return jobs_file


def _read_toml(file: Path) -> dict[str, Any]:
    with explained(f"read {printable(file)}"), open(file, "rb") as stream:
        data = stream.read(_LARGEST + 1)
    if len(data) > _LARGEST:
        raise UsageError("it is over 1 MB, too large for a jobs file")
    try:
        return tomllib.loads(_decode(data))
    except UnicodeError:
        raise UsageError("it is not UTF-8 text. Save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"it is not valid TOML: {error}. Use plain spaces, straight quotes round text, "
            "and single quotes round a path with backslashes"
        ) from None


def _decode(data: bytes) -> str:
    """Return Unicode text with any line endings, as editors on any system save it.

    Private API of Python: `json.detect_encoding` is undocumented, but nothing else in the standard
    library tells UTF-8 from the UTF-16 that PowerShell writes.
    """
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()


def _convert(table: object, schema: type[msgspec.Struct], where: str) -> dict[str, Any]:
    """Validate a table, and return the keys that it sets. They may have dashes, like the flags."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table of settings")
    spellings: dict[str, str] = {}
    for written in table:
        key = written.replace("-", "_")
        if key in spellings:
            raise UsageError(f"{where} sets {key} twice")
        spellings[key] = written
    try:
        converted = msgspec.convert(dict(zip(spellings, table.values())), schema)
    except msgspec.ValidationError as error:
        # msgspec's message ends with the key, as "field `name`" or "at `$.name`".
        key = re.sub(r".*?(?:field `|at `\$\.)(.*)`", r"\1", str(error), flags=re.DOTALL)
        raise _mistake(schema, where, key, spellings[key], table[spellings[key]]) from None
    values = msgspec.structs.asdict(converted)
    return {key: value for key, value in values.items() if value is not UNSET}


def _mistake(
    schema: type[msgspec.Struct], where: str, key: str, written: str, value: object
) -> UsageError:
    """Explain, in TOML's words, why the schema refused a key."""
    types = {field.name: get_args(field.type) for field in msgspec.structs.fields(schema)}
    if key not in types:
        close = difflib.get_close_matches(key.lower(), types, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(types)}"
        return UsageError(f"{where} has the unknown key {written!r}. {hint}")
    allowed = [words for toml_type, words in _TOML_TYPES.items() if toml_type in types[key]]
    return UsageError(f"in {where}, {key} must be {' or '.join(allowed)}, not {value!r}")


def _job_settings(table: object, where: str) -> dict[str, Any]:
    settings = _convert(table, _JobTable, where)
    for key in settings.keys() & _PATH_KEYS:
        if isinstance(settings[key], str):
            settings[key] = _native_path(settings[key])
    return settings


def _native_path(path: str) -> str:
    """Return the path with these UTF-8 bytes, also under a locale without UTF-8, like cron's."""
    return os.fsdecode(os.path.expanduser(path.encode()))


def _checked_job(name: str, settings: dict[str, Any]) -> PackJob:
    """Make a job, and refuse the values that its build would refuse."""
    if not settings.get("source"):
        raise UsageError(f'[jobs.{name}] needs source = "..."')
    tables = settings.pop("derive", {})
    derive = [_derive_step(name, field, table) for field, table in tables.items()]
    if derive and str(settings.get("format_version")) == "1":
        raise UsageError(
            f"[jobs.{name}] has format_version = 1, but derived fields need format version 2. "
            "Leave it out"
        )
    try:
        keep = parse_duration(settings.pop("keep", _DEFAULT_KEEP))
        options = {key: value for key, value in settings.items() if key != "source"}
        RunSettings.parse(**options)
        switches = Switches.parse(**options)
        check_format_version(Options.parse(**options), switches)
    except UsageError as error:
        raise UsageError(f"in [jobs.{name}]: {error}") from None
    except PackerError:
        pass  # something that the machine lacks, which should fail only this job
    return PackJob(name, settings, keep, derive)


def _derive_step(job: str, field: str, table: object) -> DeriveStep:
    """Check one entry of a job's `derive`: a table, or only the name of its function."""
    where = f"[jobs.{job}.derive.{field}]"
    table = {"function": table} if isinstance(table, str) else table
    arguments = _convert(table, DeriveTable, where)
    try:
        return DeriveStep.parse(field, **arguments)
    except UsageError as error:
        raise UsageError(f"in {where}: {error}") from None


def _check_outputs(file: Path, jobs_file: JobsFile) -> None:
    """Refuse two outputs at one path, and a report or metrics that cannot be a file."""
    outputs = {"report": jobs_file.report, "metrics": jobs_file.metrics}
    for job in jobs_file.jobs:
        outputs[f"out in [jobs.{job.name}]"] = pack_path(job, jobs_file.folder)
    owners = {os.path.realpath(file): "the jobs file"}
    for output, path in outputs.items():
        owner = owners.setdefault(os.path.realpath(path), output)
        if owner != output:
            raise UsageError(f"{output} and {owner} are both {path}. Give each a path of its own")
    for path in (jobs_file.report, jobs_file.metrics):
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Name a file for the report and the metrics")


def pack_path(job: PackJob, folder: Path) -> Path:
    """Return where a job's pack lies if it is local, and the jobs file is in `folder`."""
    source_name = os.path.basename(os.path.abspath(folder / job.arguments["source"]))
    default = f"{source_name}-{job.arguments.get('format', Options.format)}"
    return Path(folder, job.arguments.get("out", default))
