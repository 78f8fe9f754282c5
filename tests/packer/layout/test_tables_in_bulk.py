"""The steps that work on whole columns of a table, each against a simple way to do the same."""

import csv
import io
import random

import numpy as np
import pytest

from packer.base.text.texts import Texts
from packer.layout.tables.matching import index, matcher
from packer.layout.tables.read import clean, delimited


def random_text(rng, pieces, most):
    return "".join(rng.choices(pieces, k=rng.randint(0, most)))


@pytest.mark.parametrize("delimiter", ",\t")
def test_lines_split_in_pieces_equal_those_of_the_csv_module(monkeypatch, delimiter):
    monkeypatch.setattr(delimited, "_PIECE_CHARACTERS", 8)
    rng = random.Random(1)
    for _ in range(500):
        text = random_text(rng, ["a", "bc", ",", "\t", "\n", "\n", " ", "\xa0", "e\u0301"], 30)
        cleaned = [
            list(map(clean, row)) for row in csv.reader(io.StringIO(text), delimiter=delimiter)
        ]
        expected = [(line, row) for line, row in enumerate(cleaned, 1) if any(row)]
        rows = delimited._unquoted_rows(text, delimiter)
        assert list(rows.numbered()) == expected
        assert rows.column(1) == [[*row, ""][1] for _, row in expected]


@pytest.mark.parametrize("hashes_collide", [False, True])
def test_an_index_finds_only_equal_texts(monkeypatch, hashes_collide):
    monkeypatch.setattr(index, "_BATCH", 16)
    if hashes_collide:
        mix = index._mix
        monkeypatch.setattr(index, "_mix", lambda value: mix(value) >> 57)
    rng = random.Random(2)
    for size in [1, 2, 5, 50, 200]:
        texts = [random_text(rng, ["a", "b", "ÿ", "0123456"], 5).encode() for _ in range(size + 99)]
        known, wanted = texts[:size], [*texts, b"a\0"]
        lookup = index.TextIndex(Texts.of(known))
        names = index.TextFilter(Texts.of(known))
        assert all(map(names.may_have, known)) and names.may_have_each(Texts.of(known)).all()
        for text, found in zip(wanted, lookup.find_all(Texts.of(wanted))):
            expected = [i for i, other in enumerate(known) if text and other == text]
            assert sorted(lookup.find(text)) == expected
            if found == index.SEVERAL:
                assert len(expected) > 1 or hashes_collide or size == 1
            else:
                assert expected == ([] if found == index.ABSENT else [found])


@pytest.mark.parametrize("folder", ["", "a/"])
def test_a_column_finds_what_its_cells_find_one_by_one(monkeypatch, folder):
    monkeypatch.setattr(matcher, "_BATCH", 7)
    rng = random.Random(3)
    stems = ["1", "2", "x", "X", "-x", "x.y", ".", "é", "e\u0301", "ß"]
    found = 0
    for _ in range(100):
        folders = rng.choice([["a/"], ["a/", "A/", "b/"]])
        paths = {
            random_text(rng, folders, 2) + rng.choice(stems) + rng.choice([".jpg", ".png", "_"])
            for _ in range(10)
        }
        starts = rng.choice([[""], ["a/", "b\\", "./", "/", "top/", "'"]])
        cells = [
            random_text(rng, starts, 3) + rng.choice(stems) + rng.choice(["", ".jpg", ".jpg#1"])
            for _ in range(40)
        ]
        cells += [1, True, None, "", ["x"], "SS"]
        paths_matcher = matcher.PathMatcher(Texts.of(path.encode() for path in sorted(paths)))
        column = paths_matcher.find_all(cells, folder)
        for i, cell in enumerate(cells):
            samples, prefix = paths_matcher.find(cell, folder)
            if column.is_ambiguous[i]:
                assert column.of_ambiguous[str(cell)] == samples
            else:
                assert samples == ([column.samples[i]] if column.is_found()[i] else [])
            assert not samples or column.prefix_ids[i] == column.id_of_prefix[prefix]
        found += np.count_nonzero(column.is_found())
    assert found > 500
