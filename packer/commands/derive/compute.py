"""Calls the user's function on batches, and saves its results in checkpoints as they come."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np

from packer.base.errors import BadSample, PackerError, UsageError
from packer.base.text import count, first_few, printable
from packer.commands.derive.checkpoints import KIND_PHRASES, Checkpoints
from packer.commands.derive.inputs import InputBatch
from packer.commands.derive.request import Function
from packer.commands.derive.results import encode_result, split_results
from packer.storage import threads

# Results are saved once they reach any of these three limits. The last one keeps an interrupted
# run from losing much of its work even if that run is short.
SAVE_SECONDS = 15.0
_SAVE_BYTES = 32 << 20
_SAVE_SHARE = 1 / 16  # of the results that this process has computed


class FunctionRunner:
    """Runs the function of one derived field in the caller's thread, and checks what it returns."""

    def __init__(self, name: str, function: Function) -> None:
        self._name, self._function = name, function
        self.kind: str | None = None  # of all its results, once there is one
        self.computed = 0
        self.longest_batch = 0.0  # in seconds

    def run(self, batch: InputBatch) -> list[bytes]:
        """Return the file of each sample's result."""
        started = time.monotonic()
        try:
            results = split_results(self._call(batch), len(batch.paths))
        except BadSample as error:
            raise UsageError(
                f"The function of {self._name} {error} ({first_few(batch.paths)}). Return a list "
                "with one result for each, or one array or tensor with a row for each."
            ) from None
        files = list(map(self._encode, results, batch.paths))
        self.computed += len(files)
        self.longest_batch = max(self.longest_batch, time.monotonic() - started)
        return files

    def _call(self, batch: InputBatch) -> object:
        try:
            returned = self._function(batch.values)
            # A generator does its work only now.
            return list(returned) if isinstance(returned, Iterator) else returned
        except Exception as error:
            raise PackerError(
                f"The function of {self._name} raised {printable(repr(error))} on a batch of "
                f"{count(len(batch.paths), 'sample')} ({first_few(batch.paths, 8)}). Finished "
                "batches are kept, so the next run starts there; batch_size=1 finds the sample."
            ) from error

    def _encode(self, result: object, path: bytes) -> bytes:
        try:
            encoded = encode_result(result)
        except BadSample as error:
            raise UsageError(
                f"The result of {self._name} for {printable(path)} {error}. Return an array, a "
                "tensor, text, or what JSON can hold."
            ) from None
        if self.kind not in (None, encoded.kind.name):
            found = "None" if result is None else KIND_PHRASES[encoded.kind.name]
            raise UsageError(
                f"The result of {self._name} for {printable(path)} is {found}, but an earlier one "
                f"was {KIND_PHRASES[self.kind]}. Return the same kind for every sample; to "
                "change the kind of a stored field, give a new version."
            )
        self.kind = encoded.kind.name
        return encoded.data


class ResultSaver:
    """Collects results, and saves a checkpoint of them now and then."""

    def __init__(self, checkpoints: Checkpoints, in_background: bool) -> None:
        self._checkpoints, self._in_background = checkpoints, in_background
        self._saving: Future[None] | None = None
        self._total = 0
        self._start_next()

    def add(self, kind: str, sources: np.ndarray, files: list[bytes]) -> None:
        self._kind = kind
        self._sources.append(sources)
        self._files += files
        self._size += sum(map(len, files))
        self._total += len(files)
        if (
            len(self._files) >= _SAVE_SHARE * self._total
            or self._size >= _SAVE_BYTES
            or time.monotonic() - self._since >= SAVE_SECONDS
        ):
            self._save()

    def close(self) -> None:
        """Save the rest, and wait until all is stored."""
        if self._files:
            self._save()
        self._wait()

    def _save(self) -> None:
        save = partial(self._checkpoints.save, self._kind, np.concatenate(self._sources))
        files = self._files
        self._start_next()
        self._wait()
        if self._in_background:
            self._saving = threads.requests.submit(save, files)
        else:
            save(files)

    def _start_next(self) -> None:
        self._sources: list[np.ndarray] = []
        self._files: list[bytes] = []
        self._size, self._since = 0, time.monotonic()

    def _wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()
