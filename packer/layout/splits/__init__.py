"""The splits of a pack. This file knows their usual names, and `by_hash` draws new ones."""

from __future__ import annotations

import re
from collections.abc import Iterable

_TRAINING = ("train", "training", "trainval")
_VALIDATION = ("val", "valid", "validation", "dev")
_WORDS = (*_TRAINING, *_VALIDATION, "eval", "test", "testing")
_SYNONYMS = {"training": "train", "testing": "test", **dict.fromkeys(_VALIDATION, "val")}
_SPLIT_NAME = re.compile(rf"({'|'.join(_WORDS)})(?:[-_]?(?:set|[0-9]{{4}}))?", re.IGNORECASE)
# A column with such a name says which samples are held out, but not what its cells stand for.
SPLIT_FLAG_NAME = re.compile(
    r"(?:is_?)?(?:train(?:ing)?|val(?:id|idation)?|test(?:ing)?|held_?out)(?:_(?:set|image|img))?"
    r"|\w+_(?:split|partition)"
)


def is_split(name: str) -> bool:
    """Return whether this is a usual name of a split, such as `val`, `Test_set` or `train2017`."""
    return _rank(name) < len(_WORDS)


def is_training_split(name: str) -> bool:
    """Return whether this is a usual name of a training split, such as `train2017`."""
    return _rank(name) < len(_TRAINING)


def purpose_of_split(name: str) -> str:
    """Return one word for splits that mean the same, such as `val` for `Valid` and `dev`."""
    word = _WORDS[_rank(name)] if is_split(name) else name
    return _SYNONYMS.get(word, word)


def words_in_name(name: str) -> list[str]:
    """Return the words of a name such as `trainLabels.csv`, in lower case."""
    return list(map(str.lower, re.findall("[A-Z]?[a-z]+|[A-Z]+", name)))


def split_in_name(name: str) -> str | None:
    """Return the split that a word of the name means, as in `val.txt` or `trainLabels.csv`."""
    words = [word for word in words_in_name(name) if word in _WORDS]
    is_about_all_splits = {"train", "test"} <= set(map(purpose_of_split, words))
    return words[0] if words and not is_about_all_splits else None


def ordered(names: Iterable[str]) -> list[str]:
    """Sort splits as a pack lists them: training, validation, test, and then all others."""
    return sorted(names, key=lambda name: (_rank(name), name))


def _rank(name: str) -> int:
    """Return the position of the name's word in `_WORDS`, or their number for any other name."""
    match = _SPLIT_NAME.fullmatch(name)
    return _WORDS.index(match[1].lower()) if match and name.isascii() else len(_WORDS)
