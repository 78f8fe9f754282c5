import pytest

from readers.batches.seeding import seeded


@pytest.fixture(autouse=True)
def seeded_generators():
    with seeded(0):
        yield
