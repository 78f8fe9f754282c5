"""Random nights against a dictionary as the model."""

import os
import warnings

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

import readers
from tests.support.faults import fail_at
from tests.support.helpers import cli, cli_json, labelled, numbers, pack_of, rebuild, stored, write

PATHS = st.builds("{}/{}.bin".format, st.sampled_from(["a", "c0", "c1", "z"]), st.integers(0, 30))
DATA = st.sampled_from([b"", b"0", b"1", b"long" * 900])  # few, so that old shards come back
PICK = st.integers(0, 1000)


@pytest.mark.slow
def test_any_history_matches_the_model(tmp_path_factory, fmt, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)

    class Nights(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder, self.files = tmp_path_factory.mktemp("model"), numbers(24)
            self.source, self.pack = self.folder / "source", pack_of(self.folder, self.files, fmt)
            self.snapshots, self.classes = {1: dict(self.files)}, []

        def pick(self, among, n):
            return sorted(among)[n % len(among)]

        def build_now(self):
            return rebuild(self.folder, fmt, allow_shrink=True)

        @rule(files=st.dictionaries(PATHS, DATA, min_size=1, max_size=4))
        def add(self, files):
            self.files |= files
            write(self.source, files)

        @rule(n=PICK, data=DATA)
        def edit(self, n, data):
            self.add({self.pick(self.files, n): data})

        @precondition(lambda self: len(self.files) > 1)
        @rule(n=PICK, to=st.none() | PATHS)
        def delete_or_move(self, n, to):
            path = self.pick(self.files, n)
            data = self.files.pop(path)
            (self.source / path).unlink()
            if to:
                self.add({to: data})

        @rule()
        def build(self):
            before, report = self.snapshots[max(self.snapshots)], self.build_now()
            assert report.added + report.moved == len(self.files.keys() - before.keys())
            assert report.deleted + report.moved == len(before.keys() - self.files.keys())
            assert report.edited == sum(before.get(p, d) != d for p, d in self.files.items())
            assert report.classes[: len(self.classes)] == self.classes
            assert self.snapshots.setdefault(report.snapshot, dict(self.files)) == self.files
            self.classes = report.classes
            assert cli_json("verify", self.pack, "--workers", 1)["stale_links"] == []

        @rule(step=st.integers(0, 40), n=PICK, data=DATA)
        def killed_build(self, step, n, data):
            self.edit(n, data)
            fail_at(step, "kill", self.build_now)
            self.snapshots.setdefault(cli_json("log", self.pack)[0]["snapshot"], dict(self.files))

        @rule(n=PICK)
        def rollback(self, n):
            old = self.pick(self.snapshots, n)
            self.snapshots[cli_json("rollback", self.pack, old)["snapshot"]] = self.snapshots[old]
            cli("rollback", self.pack, "--release")

        @rule(keep=st.sampled_from(["0", "1d"]))
        def gc(self, keep):
            cli("gc", self.pack, "--keep", keep)
            if keep == "0":
                self.snapshots = dict([max(self.snapshots.items())])

        @rule(n=PICK)
        def read(self, n):
            number = self.pick(self.snapshots, n)
            dataset = readers.open_dataset(self.pack, snapshot=number, shuffle=True, as_dict=True)
            with warnings.catch_warnings(action="ignore"):
                found = [(s["path"], (s["file"], dataset.classes[s["label"]])) for s in dataset]
            assert sorted(found) == sorted(labelled(self.snapshots[number]).items())

        @invariant()
        def latest_is_whole(self):
            assert stored(self.pack) == labelled(self.snapshots[max(self.snapshots)])

    quick = {"max_examples": 10, "stateful_step_count": 30, "deadline": None, "database": None}
    run(
        Nights,
        settings=settings(derandomize=True, suppress_health_check=list(HealthCheck), **quick),
    )
