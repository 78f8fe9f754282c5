"""Which of the collected tests run, usually and under `--quick`.

A *test* is a function. A *case* is one choice of its parameters other than the format, `fmt`.
Pytest makes an *item* of each case in each format.
"""

import collections

from tests.support.helpers import FORMATS

# Each takes seconds to set up, in every one of pytest's processes.
SLOW_FIXTURES = {"cifar", "digits", "imagenet", "s3_port"}


def usual_run(items):
    """To save time, deal a test's cases out to the formats. Three cases still reach all three.

    A test marked `every_format` guards a promise, so with fewer cases it runs each on all formats.
    """
    items = _thinned([item for item in items if not item.get_closest_marker("exhaustive")])
    chosen = {item for item in items if _format_of(item) is None}
    for first_turn, cases in enumerate(_cases_by_test(items)):
        marker = cases[0][0].get_closest_marker
        guards_a_promise = marker("every_format") and not marker("long")
        for turn, case in enumerate(cases, first_turn):
            if guards_a_promise and len(cases) < len(FORMATS):
                chosen.update(case)
            else:
                chosen.update(_in_turn(case, turn))
    return chosen


def quick_run(items):
    """Leave out what is slow, and run one case in one format of each test that takes a format.

    Those tests build packs, so their cases are dear. The cases of other tests are mostly cheap.
    """
    quick = _thinned([item for item in items if not _is_slow(item)])
    chosen = {item for item in quick if _format_of(item) is None}
    for turn, cases in enumerate(_cases_by_test(quick)):
        chosen.update(_in_turn(cases[0], turn))
    return chosen


def _thinned(items):
    """Keep every third case of the tests that are marked `thinned`, in all its formats."""
    cases, kept = collections.defaultdict(dict), []
    for item in items:
        if item.get_closest_marker("thinned"):
            seen = cases[item.path, item.originalname]
            name = item.callspec.id.replace(_format_of(item) or "", "", 1)
            if seen.setdefault(name, len(seen)) % 3:
                continue
        kept.append(item)
    return kept


def _is_slow(item):
    is_marked = any(map(item.get_closest_marker, ("slow", "exhaustive")))
    return is_marked or not SLOW_FIXTURES.isdisjoint(item.fixturenames)


def _format_of(item):
    return item.callspec.params.get("fmt") if hasattr(item, "callspec") else None


def _cases_by_test(items):
    """For each test that takes a format, return its cases in order. A case is a list of items."""
    tests = collections.defaultdict(lambda: collections.defaultdict(list))
    for item in items:
        if fmt := _format_of(item):
            case_name = item.callspec.id.replace(fmt, "", 1)
            tests[item.path.stem, item.originalname, item.path][case_name].append(item)
    return [[cases[name] for name in sorted(cases)] for _, cases in sorted(tests.items())]


def _in_turn(case, turn):
    """Return a case's item in the format whose turn it is, or all its items if it lacks that."""
    fmt = FORMATS[turn % len(FORMATS)]
    return [item for item in case if _format_of(item) == fmt] or case
