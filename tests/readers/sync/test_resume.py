"""Saved states, and packs that change under a reader."""

import itertools
import json
import shutil
import warnings

import pytest
from torch.utils.data import DataLoader

import packer
import readers
from packer.pack.reading.shards import ShardReader
from tests.support.helpers import cli, numbers, pack_of, rebuild, write
from tests.support.loops import augment, batches, dataset, flat, loader, seen

pytestmark = pytest.mark.every_format


def take(data, steps):
    return batches(itertools.islice(data, steps))


def restored(state, *arguments, **options):
    data = loader(*arguments, **options)
    data.load_state_dict(json.loads(json.dumps(state)))
    return data


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 4])
@pytest.mark.thinned
def test_restore_at_every_step(numbered, workers):
    setup = (numbered(50), 4)
    unbroken = loader(*setup, workers, transform=augment)
    states, first = [unbroken.state_dict()], []
    for x, _ in unbroken:
        first.append(x.tolist())
        states.append(unbroken.state_dict())
    between, later = unbroken.state_dict(), [batches(unbroken), batches(unbroken)]
    for step, state in enumerate(states):
        data = restored(state, *setup, workers, transform=augment)
        assert data.state_dict() == state
        assert batches(data) == first[step:], f"restored at {step}"
        if step in (0, 6, 13) or not workers:
            assert [batches(data), batches(data)] == later

        data = restored(state, *setup, transform=augment)
        some = take(data, 2)
        again = restored(data.state_dict(), *setup, transform=augment)
        assert (some + batches(again) + batches(again))[: 26 - step] == first[step:] + later[0]
    assert batches(restored(between, *setup, transform=augment)) == later[0]


def test_a_loop_that_sets_the_epoch_resumes(numbered):
    data = loader(numbered(50), 4)
    data.set_epoch(3)
    expected = batches(data)
    data.sampler.set_epoch(3)
    take(data, 5)
    state = data.state_dict()
    for who in (lambda d: d, lambda d: d.dataset, lambda d: d.sampler):
        data = restored(state, numbered(50), 4)
        who(data).set_epoch(state["epoch"])
        assert len(data) == 13
        assert batches(data) == expected[5:]
    with pytest.warns(UserWarning, match="discards the restored position"):
        restored(state, numbered(50), 4).set_epoch(0)


def test_a_peek_keeps_the_restored_position(numbered):
    data = loader(numbered(50), 4, seed=9)
    head = take(data, 5)
    data = restored(data.state_dict(), numbered(50), 4)
    take(data, 1)
    assert sorted(flat(head + batches(data))) == list(range(50))


@pytest.mark.parametrize("left", [0, 1, 5])
@pytest.mark.parametrize("looks", [1, 3])
@pytest.mark.filterwarnings("ignore:Two passes were left")
def test_set_epoch_returns_to_the_restored_position_after_looks(numbered, left, looks):
    data = loader(numbered(50), 4)
    take(data, 13 - left)
    data = restored(data.state_dict(), numbered(50), 4)
    for _ in range(looks):
        next(iter(data), None)
    data.set_epoch(0)
    assert batches(data) == batches(loader(numbered(50), 4))[13 - left :]


def test_a_peek_during_a_pass_moves_neither_the_state_nor_the_next_epoch(numbered):
    calm, curious = loader(numbered(50), 4), loader(numbered(50), 4)
    for a, b in itertools.zip_longest(calm, curious):
        next(iter(curious))
        assert (a[0].tolist(), calm.state_dict()) == (b[0].tolist(), curious.state_dict())
    assert batches(calm) == batches(curious)


def test_resume_reads_no_earlier_sample(numbered, monkeypatch):
    data, read, real = loader(numbered(1003), 10, 2), [], ShardReader.read
    head = flat(take(data, 90))
    monkeypatch.setattr(ShardReader, "read", lambda *a: read.extend(found := real(*a)) or found)
    rest = seen(restored(data.state_dict(), numbered(1003), 10))
    assert list(map(int, read)) == rest
    assert sorted(head + rest) == list(range(1003))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [True, False])
def test_the_layout_changes_again_and_again(numbered, shuffle):
    state, found = None, []
    for ranks, workers, size, steps in [
        (2, 2, 8, 9),
        (3, 0, 5, 11),
        (3, 1, 16, 2),
        (1, 3, 7, 4),
        (4, 0, 9, None),
    ]:
        states, counts = [], set()
        for rank in range(ranks):
            data = loader(
                numbered(1003), size, workers, rank=rank, world_size=ranks, shuffle=shuffle
            )
            if state:
                data.load_state_dict(state)
            got = take(data, steps)
            found += flat(got)
            counts.add(len(got))
            states.append(data.state_dict())
        state = states[-1]
        assert states == [state] * ranks
        assert len(counts) == 1
    assert sorted(found) == list(range(1003))
    assert len(json.dumps(state)) < 400


def test_wrong_states_are_refused(numbered):
    state = loader(numbered(50), 4).state_dict()
    for wrong, message in [
        ({**state, "version": 99}, "Upgrade"),
        ({**state, "seed": 1}, "changed or damaged"),
        (loader(numbered(50), 4, shuffle=False).state_dict(), "shuffle=False"),
        ({**state, "stages": [[0, 1, False, 1]]}, "not a state"),
        ({"model": 1}, "not a state"),
        (None, "not a state"),
    ]:
        with pytest.raises(packer.PackerError, match=message):
            restored(wrong, numbered(50), 4)


def change(folder, fmt, night):
    """Replace nearly every shard, and return the new samples."""
    for path in sorted((folder / "source").rglob("*.bin"))[::3]:
        path.unlink()
    write(folder / "source", numbers(40, start=1000 * night))
    rebuild(folder, fmt)
    return sorted(int(path.stem) for path in (folder / "source").rglob("*.bin"))


@pytest.mark.filterwarnings("ignore:Reading snapshot")
def test_an_epoch_finishes_on_its_snapshot_wherever_the_pack_goes(tmp_path, fmt):
    data = loader(pack_of(tmp_path, numbers(100), fmt), 8)
    head, state = take(data, 4), data.state_dict()
    latest = change(tmp_path, fmt, 1)
    moved = shutil.move(tmp_path / "pack", tmp_path / "moved")
    data = restored(state, moved, 8, 2)
    assert sorted(flat(head) + seen(data)) == list(range(100))
    assert sorted(seen(data)) == latest

    cli("gc", moved, "--keep", "0")
    data = loader(moved, 8)
    with pytest.raises(packer.PackerError, match=r"is gone.*set_epoch\(1\)"):
        data.load_state_dict(state)
    data.set_epoch(1)
    assert sorted(seen(data)) == latest


@pytest.mark.filterwarnings("ignore:Reading snapshot")
@pytest.mark.parametrize("kind", [DataLoader, readers.Loader])
@pytest.mark.parametrize("workers", [0, 2])
def test_rebuilds_and_gc_leave_a_reader_alone_until_it_refreshes(tmp_path, fmt, kind, workers):
    ds = dataset(pack_of(tmp_path, numbers(100), fmt), shuffle=False)
    data, found = kind(ds, 4, num_workers=workers, persistent_workers=workers > 0), []
    for step, (x, _) in enumerate(data):
        found += x.tolist()
        if step < 3:
            latest = change(tmp_path, fmt, step + 1)
            cli("gc", tmp_path / "pack")
    assert sorted(found) == sorted(seen(data)) == list(range(100))
    assert (ds.refresh(), ds.refresh(), ds.snapshot, len(ds)) == (True, False, 4, len(latest))
    cli("gc", tmp_path / "pack", "--keep", "0")
    assert sorted(seen(data)) == latest


@pytest.mark.parametrize("kind", [DataLoader, readers.Loader])
def test_a_superseded_reader_says_so_once(tmp_path, fmt, kind):
    data = kind(dataset(pack_of(tmp_path, numbers(30), fmt)), 8)
    with warnings.catch_warnings(record=True, action="always") as said:
        seen(data)
        assert not said
        change(tmp_path, fmt, 1)
        seen(data)
        seen(data)
    assert ["refresh()" in str(warning.message) for warning in said] == [True]


@pytest.mark.parametrize("kind", [DataLoader, readers.Loader])
def test_refresh_after_the_pack_was_made_anew(tmp_path, fmt, kind):
    ds = dataset(pack_of(tmp_path, numbers(30), fmt))
    data = kind(ds, 4, num_workers=2, persistent_workers=True)
    seen(data)
    shutil.rmtree(tmp_path / "pack")
    pack_of(tmp_path, numbers(40), fmt)
    assert ds.refresh()
    assert sorted(seen(data)) == list(range(40))
    shutil.rmtree(tmp_path / "pack")
    pack_of(tmp_path, {"a/40.bin": b"40"}, fmt)
    with pytest.raises(packer.PackerError, match="other ids"):
        ds.refresh()


def test_stopping_at_an_outdated_length_warns(tmp_path):
    data = loader(pack_of(tmp_path, numbers(30)), 4)
    steps = len(data)
    pack_of(tmp_path, numbers(60))
    data.dataset.refresh()
    with pytest.warns(UserWarning, match="len\\(loader\\) once gave"):
        take(data, steps)
