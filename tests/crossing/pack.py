"""A pack that goes through nights of builds and other commands, with what it should then hold."""

import random
from typing import NamedTuple

import numpy as np

import packer
import readers
from tests.crossing.source import SPLITS, Sample, Source
from tests.support.deferring import head, stock_view
from tests.support.helpers import cli, cli_json, links

DERIVED = "corner"


def corner(pixels, version):
    """The derived field's value."""
    return np.atleast_3d(pixels)[:12:4, :12:4, 0].astype(np.int64) + 1000 * version


class Contents(NamedTuple):
    """What one snapshot should hold."""

    number: int
    samples: dict[str, Sample]
    derived: frozenset = frozenset()  # the files from which a value has been derived
    version: int = 0  # of those values
    parent: "Contents | None" = None  # the snapshot that this one was made from


class Pack:
    def __init__(self, scenario, folder, url=None, first_number=0):
        features, seed, nights = scenario
        self.source = Source(folder / "source", features, seed, first_number)
        self._features, self._format, self._rng = features, scenario.format, random.Random(seed)
        self._url = url if "S3" in features else str(folder / "pack")
        self.url_to_read = str(folder / "copy") if "copy" in features else self._url
        self._shard_size = self._rng.choice(["60kB", "150kB", "1MB"])
        self._derived_from = self._rng.choice([f for f in self.source.fields if f != "video"])
        self._history = []  # the `Contents` of each snapshot
        self._oldest_target = 0  # of a rollback, as a position in that list
        # Each command runs on one night for sure, and on the others by chance.
        self._sure_night = {name: self._rng.randrange(nights) for name in sorted(features)}
        self._nights = 0
        self.lacks_sizes = "format version 1" in features
        self._first_build()

    @property
    def readable(self):
        """What a reader should get: the newest snapshot in which the derived field is complete."""
        contents = self._history[-1]
        while "derived field" in self._features and self._lacking(contents):
            contents = contents.parent
        return contents

    def derived_value(self, sample, version):
        if self._derived_from == "image":
            return corner(self.source.pixels(sample), version)
        return None if sample.sidecars is None else corner(sample.mask, version)

    def night(self):
        """Change the source and build. Then run the other commands that are due, in any order."""
        self.source.change()
        self._build()
        for command in self._due("derived field", "compact", "gc", "upgrade", "rollback"):
            command()
        self._nights += 1
        self._copy()

    def keep(self, snapshot):
        """Protect a snapshot that a job reads from `gc`."""
        if "gc" in self._features:
            cli("tag", self.url_to_read, "in-use", snapshot, "--move")

    def check(self):
        """The latest snapshot is undamaged, and holds the model's samples in every split."""
        samples = self._history[-1].samples
        for url in dict.fromkeys([self._url, self.url_to_read]):
            cli("verify", url, "--workers", 1)
            found = {}
            for split in SPLITS:
                dataset = readers.open_dataset(url, split=split, as_dict=True, decode="bytes")
                found |= {sample["path"]: sample["image"] for sample in dataset}
                table = dataset.table()
                for path, label in zip(table["path"], table["label"], strict=True):
                    first = label[0] if "boxes" in self._features else label
                    assert (split, first) == (samples[path].split, samples[path].label)
            assert found == {path: self.source.jpeg(each) for path, each in samples.items()}
            if "derived field" in self._features:
                self._check_derived_field_alone(url)
            if "://" not in url:
                self._check_stock_readers(url, dataset.classes)

    def _check_derived_field_alone(self, url):
        samples, version = self.readable.samples, self.readable.version
        dataset = readers.open_dataset(url, split="val", fields=[DERIVED], as_dict=True)
        assert set(dataset.paths) == {path for path, s in samples.items() if s.split == "val"}
        for got in dataset:
            assert np.array_equal(got[DERIVED], self.derived_value(samples[got["path"]], version))

    def _check_stock_readers(self, folder, classes):
        """Stock readers find the latest images and labels, or no files at all."""
        if cli_json("info", folder)["needs_compact"]:
            assert "deferred rewrites" in self._features and not links(folder)
            return
        unclaimed = list(stock_view(folder).values())
        for sample in self._history[-1].samples.values():
            wanted = {self.source.jpeg(sample)}
            if "boxes" not in self._features:
                wanted.add(b"%d" % classes.index(sample.label))
            unclaimed.remove(next(members for members in unclaimed if wanted <= set(members)))
        assert not unclaimed

    def _due(self, *names):
        commands = {
            "derived field": self._derive,
            "compact": self._compact,
            "gc": self._gc,
            "upgrade": self._upgrade,
            "rollback": self._rollback,
        }
        due = [
            commands[name]
            for name in names
            if name in self._features
            and (self._sure_night[name] == self._nights or self._rng.random() < 0.4)
        ]
        return self._rng.sample(due, len(due))

    def _first_build(self):
        features, options = self._features, {}
        if "format version 1" in features:
            options = {"format_version": 1}
        elif "upgrade" in features and not features & {"boxes", "video"}:
            # So that there is something to upgrade. Deferring starts with the second build.
            options, self.lacks_sizes = {"format_version": 1, "defer_rewrites": False}, True
        self._run_build(**options)
        self._history.append(Contents(1, self.source.samples))
        if "entry points" in features and not options:
            self._check_entry_points()
        if "derived field" in features:
            self._derive()
            self._oldest_target = 1  # before that, readers would find no such field
        self._copy()

    def _run_build(self, **options):
        usual = {"shard_size": self._shard_size, "workers": 1, **self.source.options}
        usual["defer_rewrites"] = "deferred rewrites" in self._features
        if "limits" in self._features:
            usual["max_change"] = {"edited": 0, "relabelled": 0}
        if "Ray" in self._features:
            usual |= {"engine": "ray", "workers": 2}
        report = packer.build(self.source.folder, self._format, self._url, **usual | options)
        assert not report.skipped and report.samples == len(self.source.samples)

    def _build(self, **options):
        before, samples = self._history[-1].samples, self.source.samples
        try:
            self._run_build(**options)
        except packer.PackerError as error:
            if error.exit_code != 4 or "limits" not in self._features:
                raise
            for command in self._due("derived field", "compact", "gc"):
                command()
            self._copy()
            self.check()
            self._run_build(accept=True, **options)
        else:
            if "limits" in self._features:
                for path in before.keys() & samples.keys():
                    old, new = before[path], samples[path]
                    assert (old.image, old.label) == (new.image, new.label), "it was not held back"
        built = self._history[-1]._replace(samples=samples)
        self._committed(built._replace(derived=built.derived & self._inputs(built)))

    def _committed(self, contents, parent=None):
        number = head(self._url).number
        self._history.append(contents._replace(number=number, parent=parent or self._history[-1]))

    def _inputs(self, contents):
        """Return what identifies each file that the derived field is computed from."""
        samples = contents.samples.values()
        if self._derived_from == "image":
            return frozenset(sample.image for sample in samples)
        return frozenset((s.sidecars, s.size) for s in samples if s.sidecars is not None)

    def _lacking(self, contents):
        return self._inputs(contents) - contents.derived

    def _derive(self):
        latest = self._history[-1]
        version = latest.version + (self._rng.random() < 0.25)

        def corners(images):
            assert version != latest.version or self._lacking(latest), "the pack has them all"
            return [corner(image, version) for image in images]

        packer.derive(self._url, DERIVED, corners, source=self._derived_from, version=str(version))
        self._committed(latest._replace(derived=self._inputs(latest), version=version))

    def _compact(self):
        cli("compact", self._url, "--workers", 1)
        assert not cli_json("info", self._url)["needs_compact"]
        self._committed(self._history[-1])

    def _upgrade(self):
        self._build(format_version=2)
        if "entry points" in self._features:
            self._check_entry_points()

    def _check_entry_points(self):
        assert head(self._url).content.missing("_entry_points") == 0

    def _rollback(self):
        earlier = self._rng.choice(self._history[self._oldest_target :])
        cli("rollback", self._url, earlier.number)
        cli("rollback", self._url, "--release")
        self._committed(earlier, parent=earlier)

    def _gc(self):
        for url in dict.fromkeys([self._url, self.url_to_read]):
            cli("gc", url, "--keep", 0)
        self._oldest_target = len(self._history) - 1

    def _copy(self):
        if "copy" in self._features:
            cli("copy", self._url, self.url_to_read, "--workers", 1)
