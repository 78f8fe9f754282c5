"""The derived fields of a job: the functions that its `derive` table names, and running them.

Each runs in a process of its own, whose program is this module. So a model's memory is free again
for the next job, and a crash fails only its own field.
"""

from __future__ import annotations

import json
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from packer.base.errors import PackerError, UsageError
from packer.base.text import count, printable
from packer.builder.report import describe_derived
from packer.commands.derive import derive
from packer.commands.derive.request import DeriveRequest, Function
from packer.pack.history import History
from packer.storage import Store

_FUNCTION_NAME = re.compile(r"(?!\d)\w+(\.\w+)*:(?!\d)\w+(\.\w+)*")


class DeriveTable(msgspec.Struct, forbid_unknown_fields=True):
    """The keys of a `[jobs.NAME.derive.FIELD]` table."""

    function: str | UnsetType = UNSET
    source: str | UnsetType = UNSET
    version: str | UnsetType = UNSET
    batch_size: int | UnsetType = UNSET


@dataclass(frozen=True)
class DeriveStep:
    """One derived field of a job."""

    function: str  # as `module:function`
    request: DeriveRequest

    @classmethod
    def parse(cls, name: str, function: str = "", **arguments: Any) -> DeriveStep:
        if name == "function":  # the keys of a field's table were written one level too high
            raise UsageError('name the field too, as in derive.latent = "embed:latents"')
        if not _FUNCTION_NAME.fullmatch(function) or ".py:" in function:
            raise UsageError(
                f'function must be "module:function", such as "embed:latents" for a function in '
                f"embed.py beside the jobs file, not {function!r}"
            )
        return cls(function, DeriveRequest(name, **arguments))


def derive_fields(
    store: Store, steps: Sequence[DeriveStep], log: Callable[[str], None]
) -> list[dict[str, Any]]:
    """Run each step, and return its entry in the report. A failure is recorded, and not raised."""
    entries = [_run_step(store, step, log) for step in steps]
    content = History(store).head.content
    missing = {name: field["missing"] for name, field in describe_derived(content).items()}
    for entry in entries:
        entry["missing"] = missing.pop(entry["name"], content.samples)
    for name, values in missing.items():
        if values:
            log(f"warning: {name} lacks {count(values, 'value')}, and the job does not derive it")
    return entries


def require_success(entries: list[dict[str, Any]]) -> None:
    """Raise `PackerError` if any entry from `derive_fields` has failed."""
    if errors := [f"{entry['name']}: {entry['error']}" for entry in entries if not entry["ok"]]:
        raise PackerError(f"Could not derive {'; '.join(errors)}")


def _run_step(store: Store, step: DeriveStep, log: Callable[[str], None]) -> dict[str, Any]:
    log(f"deriving {step.request.name} with {step.function}")
    with tempfile.TemporaryDirectory() as folder:
        outcome = Path(folder, "outcome.json")
        task = [store.given, step.function, asdict(step.request), sys.path, str(outcome)]
        code = _run_logged([sys.executable, "-Pu", "-m", __name__, json.dumps(task)], log)
        if outcome.exists():
            result = json.loads(outcome.read_bytes())
        else:
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            result = {"error": f"its process ended early ({cause}). Finished batches are kept."}
    entry = {"name": step.request.name, "function": step.function, "error": None, **result}
    return {**entry, "ok": entry["error"] is None}


def _run_logged(command: list[str], log: Callable[[str], None]) -> int:
    """Run a program that imports this copy of packer, and log all that it prints."""
    environment = os.environ.copy()
    environment.pop("WORLD_SIZE", None)  # a job has no other ranks to wait for
    root = Path(__file__).parents[3]  # the folder that holds `packer`
    paths = [environment.get("PYTHONPATH"), str(root)]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with subprocess.Popen(
        command, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
    ) as process:
        try:
            for line in process.stdout or ():
                log(printable(line.rstrip()))
        except BaseException:
            process.kill()
            raise
    return process.returncode


def _load(name: str) -> Function:
    try:
        function: Function = pkgutil.resolve_name(name)
    except Exception as error:
        raise PackerError(
            f"Cannot load {name}: {printable(repr(error))}. The module must lie beside the jobs "
            "file or be installed, and define the function at its top level."
        ) from error
    if not callable(function):  # None would remove the field
        raise PackerError(
            f"{name} is {type(function).__name__}, and not a function. Name one in the jobs file."
        )
    return function


def _main(pack: str, function: str, request: dict[str, Any], path: list[str], outcome: str) -> None:
    sys.path[:] = [os.getcwd(), *path]
    sys.argv[1:] = []  # the user's module may look at them
    try:
        report = derive(pack, function=_load(function), **request)
        wanted = ("snapshot", "computed", "warnings", "seconds")
        result = {name: getattr(report, name) for name in wanted}
    except PackerError as error:
        if error.__cause__:  # it comes from the user's code
            traceback.print_exception(error.__cause__)
        result = {"error": str(error)}
    Path(outcome).write_text(json.dumps(result))


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))
