"""Random nights against a dictionary as the model."""

import itertools
import os
import warnings

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

import packer
import readers
from packer.base.errors import HeldBack
from tests.support.deferring import head, stock_view, true_view
from tests.support.faults import fail_at
from tests.support.helpers import cli, cli_json, labelled, numbers, stored, write

PATHS = st.builds("{}/{}.bin".format, st.sampled_from(["a", "c0", "c1", "z"]), st.integers(0, 30))
DATA = st.sampled_from([b"", b"0", b"1", b"long" * 900])  # few, so that old shards come back
PICK = st.integers(0, 1000)
STEP = st.integers(0, 40)

pytestmark = pytest.mark.slow


def tag(data, version):
    """The derived value of a file."""
    return f"{version}:{len(data)}:{data[:9].decode()}"


class Nights(RuleBasedStateMachine):
    """`files` is the source, and `snapshots` has what each kept snapshot must hold."""

    def __init__(self, source, pack, fmt):
        super().__init__()
        self.source, self.pack, self.fmt = source, pack, fmt
        self.files, self.snapshots, self.classes = {}, {}, []
        self.version = None  # of the derived field, as the last `derive` left it
        self.with_values = {}  # the files that have had a value of that version ever since
        self.unique_numbers = itertools.count(1000)

    @initialize(defer=st.booleans())
    def first_night(self, defer):
        self.defer = defer
        self.add(numbers(24))
        self.build_now()
        self.note_head(self.files)

    def pick(self, among, n):
        return sorted(among)[n % len(among)]

    @property
    def latest(self):
        return self.snapshots[max(self.snapshots)]

    def note_head(self, files):
        """If there is a new snapshot, it must hold these files."""
        self.snapshots.setdefault(head(self.pack).number, dict(files))
        self.with_values = dict(self.with_values.items() & self.latest.items())

    def build_now(self, max_change="none", **options):
        options |= {"defer_rewrites": self.defer, "allow_shrink": True, "workers": 1}
        return packer.build(self.source, self.fmt, self.pack, max_change=max_change, **options)

    def derive_now(self, version):
        seen = []

        def function(files):
            seen.extend(files)
            return [tag(data, version) for data in files]

        packer.derive(self.pack, "tag", function, version=version)
        return seen

    @rule(files=st.dictionaries(PATHS, DATA, min_size=1, max_size=4))
    def add(self, files):
        self.files |= files
        write(self.source, files)

    @rule(n=PICK, data=DATA)
    def edit(self, n, data):
        self.add({self.pick(self.files, n): data})

    @precondition(lambda self: len(self.files) > 1)
    @rule(n=PICK, to=st.none() | PATHS, at_once=st.booleans())
    def delete_or_move(self, n, to, at_once):
        path = self.pick(self.files, n)
        data = self.files.pop(path)
        (self.source / path).unlink()
        if to:
            self.add({to: data})
        if at_once:
            self.build()

    @rule()
    def build(self):
        before, report = self.latest, self.build_now()
        assert report.added + report.moved == len(self.files.keys() - before.keys())
        assert report.deleted + report.moved == len(before.keys() - self.files.keys())
        assert report.edited == sum(before.get(p, d) != d for p, d in self.files.items())
        assert report.classes[: len(self.classes)] == self.classes
        self.note_head(self.files)
        assert self.latest == self.files
        self.classes = report.classes
        if os.path.isdir(self.pack) and not report.needs_compact:
            assert stock_view(self.pack) == true_view(self.pack)
        assert cli_json("verify", self.pack, "--workers", 1)["stale_links"] == []

    @rule(step=STEP, n=PICK, data=DATA)
    def killed_build(self, step, n, data):
        self.edit(n, data)
        fail_at(step, "kill", self.build_now)
        self.note_head(self.files)

    @rule(
        n=PICK, meanwhile=st.sampled_from([None, "compact", "derive", "gc"]), accept=st.booleans()
    )
    def hold_back(self, n, meanwhile, accept):
        self.add({self.pick(self.latest, n): b"%d" % next(self.unique_numbers) + b"!"})
        number = head(self.pack).number
        with pytest.raises(HeldBack):
            self.build_now("edited=0")
        assert head(self.pack).number == number
        if meanwhile:
            getattr(self, meanwhile)()
        if accept:
            report = self.build_now("edited=0", accept=True)
            assert report.shards_written == 0 or meanwhile == "compact"
            self.note_head(self.files)
            assert self.latest == self.files

    @rule(step=st.none() | STEP)
    def compact(self, step=None):
        if step is not None:
            fail_at(step, "kill", lambda: cli("compact", self.pack, "--workers", 1))
        else:
            cli("compact", self.pack, "--workers", 1)
            assert not head(self.pack).content.needs_compact
        self.note_head(self.latest)

    @rule(version=st.sampled_from("112"), step=st.none() | STEP)
    def derive(self, version="1", step=None):
        if step is not None:
            fail_at(step, "kill", lambda: self.derive_now(version))
            self.note_head(self.latest)
        known = self.with_values if version == self.version else {}
        lacking = {data for path, data in self.latest.items() if path not in known}
        assert set(self.derive_now(version)) <= lacking
        self.note_head(self.latest)
        self.version, self.with_values = version, dict(self.latest)
        assert self.read_derived() == max(self.snapshots)

    @rule(n=PICK)
    def rollback(self, n):
        old = self.pick(self.snapshots, n)
        cli("rollback", self.pack, old)
        cli("rollback", self.pack, "--release")
        self.note_head(self.snapshots[old])
        self.version = None

    @rule(keep=st.sampled_from(["0", "1d"]))
    def gc(self, keep="0"):
        kept = cli_json("gc", self.pack, "--keep", keep)["snapshots_kept"]
        if keep == "0":  # the latest, and one in which the derived field is complete
            assert len(kept) <= 2 and max(kept) == max(self.snapshots)
            self.snapshots = {number: self.snapshots[number] for number in kept}
        assert kept == sorted(self.snapshots)

    @rule(n=PICK)
    def read(self, n):
        number = self.pick(self.snapshots, n)
        dataset = readers.open_dataset(self.pack, snapshot=number, shuffle=True, as_dict=True)
        with warnings.catch_warnings(action="ignore"):
            found = [(s["path"], (s["file"], dataset.classes[s["label"]])) for s in dataset]
        assert sorted(found) == sorted(labelled(self.snapshots[number]).items())

    def read_derived(self):
        """Check the derived field, and return the snapshot that served it."""
        with warnings.catch_warnings(action="ignore"):
            dataset = readers.open_dataset(self.pack, fields=["tag"], as_dict=True)
            found = [(sample["path"], sample["tag"]) for sample in dataset]
        files = self.snapshots[dataset.snapshot]
        assert sorted(found) == sorted((p, tag(data, self.version)) for p, data in files.items())
        return dataset.snapshot

    @invariant()
    def latest_is_whole(self):
        assert stored(self.pack) == labelled(self.latest)

    @invariant()
    def no_derived_value_is_stale(self):
        if self.version:
            served = self.read_derived()
            assert served == max(self.snapshots) or self.with_values != self.latest

    @invariant()
    def stock_readers_see_no_deferred_shard(self):
        if os.path.isdir(self.pack) and head(self.pack).content.needs_compact:
            assert stock_view(self.pack) == {}


def run_nights(make_machine, examples, steps):
    quick = {"max_examples": examples, "stateful_step_count": steps, "deadline": None}
    chosen = settings(
        derandomize=True, database=None, suppress_health_check=list(HealthCheck), **quick
    )
    run(make_machine, settings=chosen)


@pytest.mark.every_format
def test_any_history_matches_the_model(tmp_path_factory, fmt, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def nights():
        folder = tmp_path_factory.mktemp("model")
        return Nights(folder / "source", folder / "pack", fmt)

    run_nights(nights, examples=5, steps=30)


@pytest.mark.exhaustive
def test_any_history_on_s3_matches_the_model(tmp_path_factory, fmt, s3, cache):
    def nights():
        source = tmp_path_factory.mktemp("model")
        return Nights(source, f"{s3.url}/{source.name}", fmt)

    run_nights(nights, examples=2, steps=15)
