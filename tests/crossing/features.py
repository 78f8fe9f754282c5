"""The features that are crossed, the pairs that are refused, and scenarios for all other pairs."""

import itertools
import random
from typing import NamedTuple

from tests.support.helpers import FORMATS

FEATURES = {
    # What the source holds: see source.py.
    "boxes": "COCO files take the place of the class folders",
    "masks": "each image has a mask",
    "video": "each image has a video",
    "label table": "a CSV file gives the metadata and, without boxes, the labels",
    "corrections": "another overrules some labels",
    "entry points": "the JPEGs are large enough to get them",
    # What is done to the pack: see pack.py.
    "deferred rewrites": "builds have --defer-rewrites",
    "derived field": "it is derived on some nights, and readers read it",
    "limits": "--max-change holds builds back, and --accept commits them after other commands",
    "format version 1": "the first build has --format-version 1",
    "upgrade": "a later build has --format-version 2",
    "compact": "runs on some nights",
    "rollback": "runs on some nights",
    "gc": "runs on some nights, and keeps only what it must",
    "copy": "readers read a copy, which is brought up to date each night",
    "S3": "the pack is in object storage",
    "Ray": "builds run on Ray",
    # How it is read: see job.py.
    "mix": "with a second pack, which changes too",
    "subset": "by path, class or metadata",
    "weights": "by sample or by class",
    "buckets": "by aspect ratio, a column or a function",
    "views": "two of each image",
    "resume": "an epoch stops before each night, and goes on after it with other ranks",
    "refresh": "the datasets stay open through the nights",
}

# Each pair, with the words by which its error names the two.
REFUSED = {
    ("boxes", "format version 1"): ("--boxes", "--format-version 1"),
    ("video", "format version 1"): ("Videos", "--format-version 1"),
    ("deferred rewrites", "format version 1"): ("--defer-rewrites", "--format-version 1"),
    ("boxes", "corrections"): ("--boxes", "--corrections"),
    ("boxes", "views"): ("boxes", "views"),
}

# Features that work on the same stored data, and so must meet in groups of more than two.
GROUPS = [
    {"boxes", "deferred rewrites", "compact"},
    {"derived field", "mix", "S3"},
    {"buckets", "resume", "refresh"},
    {"entry points", "copy", "gc"},
]

SLOW = {"S3", "Ray"}  # a scenario has these only if it starts from them
MOST_FEATURES = 14  # in one scenario. With all at once, no run would take the plainer code paths.


class Scenario(NamedTuple):
    features: frozenset[str]
    seed: int  # of all else: the source, its changes, the commands' order, the kind of buckets
    nights: int = 2

    @property
    def format(self):
        return FORMATS[self.seed % len(FORMATS)]

    def __str__(self):
        names = [name.replace(" ", "_") for name in FEATURES if name in self.features]
        return "-".join([str(self.seed), self.format, *names])


def pairs_of(features):
    return set(map(frozenset, itertools.combinations(features, 2)))


REFUSED_PAIRS = set(map(frozenset, REFUSED))
WORKING_PAIRS = pairs_of(FEATURES) - REFUSED_PAIRS


def scenarios(seed):
    """Return scenarios that cover every working pair, and each group with and without Ray."""
    rng, uncovered, found = random.Random(seed), set(WORKING_PAIRS), []
    nights = 4 if seed else 2  # the usual run takes seed 0, and must be quick
    starts = [{"Ray"}.union(*GROUPS), *GROUPS]
    while starts or uncovered:
        start = starts.pop(0) if starts else rng.choice(sorted(map(sorted, uncovered)))
        features = _grown(set(start), uncovered, rng)
        uncovered -= pairs_of(features)
        found.append(Scenario(frozenset(features), 100 * seed + len(found), nights))
    return found


def _grown(features, uncovered, rng):
    """Add the features that cover the most new pairs, for as long as any does."""

    def gain(name):
        new_pairs = {frozenset({name, other}) for other in features}
        return 0 if new_pairs & REFUSED_PAIRS else len(new_pairs & uncovered)

    candidates = [name for name in FEATURES if name not in features | SLOW]
    rng.shuffle(candidates)
    while len(features) < MOST_FEATURES and gain(best := max(candidates, key=gain)):
        features.add(best)
        candidates.remove(best)
    return features
