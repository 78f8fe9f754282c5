"""`find_partners` compares hashes. These tests hold it to a search by the names themselves."""

import random

import numpy as np
import pytest

from packer.base.text.texts import Texts
from packer.layout.folders.file_table import FileTable
from packer.layout.folders.pairing import _AMBIGUOUS, find_partners, named_like_a_lead
from packer.layout.samples import NO_FILE


def without_extension(path):
    folder, slash, name = path.rpartition(b"/")
    return folder + slash + (name.rpartition(b".")[0] or name)


def partner_of(lead, candidates):
    stems = {file: without_extension(path) for file, path in candidates.items()}
    namesakes = [file for file, path in candidates.items() if path == lead]
    if namesakes and len(set(stems.values())) < len(stems):
        return namesakes[-1]
    for name in (lead, without_extension(lead)):
        if found := [file for file, stem in stems.items() if stem == name]:
            return found[0] if len(found) == 1 else _AMBIGUOUS
    return NO_FILE


@pytest.mark.parametrize("seed", range(40))
def test_partners_are_those_of_a_plain_search(seed):
    rng = random.Random(seed)
    parts = (
        [b"", b"a/", b"a.b/", b"a/c/"],
        [b"1", b"2", b".3"],
        [b"", b".jpg", b".png", b".jpg.txt"],
    )
    paths = [b"".join(map(rng.choice, parts)) for _ in range(rng.choice([4, 12, 60]))]
    table = FileTable.of(Texts.of(paths), {})
    leads, others = np.split(np.arange(len(paths)), [rng.randrange(len(paths) + 1)])

    candidates = {i: paths[i] for i in others}
    expected = [partner_of(paths[i], candidates) for i in leads]
    assert find_partners(table, leads, others).tolist() == expected

    known = {name for i in leads for name in (paths[i], without_extension(paths[i]))}
    expected = [without_extension(paths[i]) in known for i in others]
    assert named_like_a_lead(table, leads, others).tolist() == expected
