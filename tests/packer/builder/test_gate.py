"""`--max-change` holds a build back, and `--accept` commits it."""

import csv
import itertools
import json
import os
import pickle
import shutil

import pytest

import packer
import readers
from packer.base.errors import HeldBack, UsageError
from packer.builder.guards import held as held_module
from packer.commands.gc import collect
from packer.options import Options, change_limits
from packer.pack.history import History
from packer.pack.ledger import Ledger
from packer.storage import open_store
from tests.support.faults import Killed, fail_at
from tests.support.helpers import (
    cli,
    cli_json,
    images,
    labelled,
    links,
    numbers,
    pack_files,
    pack_of,
    picture,
    rebuild,
    stored,
    tree,
    write,
)

ALL_ZERO = dict.fromkeys(change_limits.WHATS, 0)


def held(folder, fmt="wds", **options):
    """Run a build that must be held back, and return its report."""
    with pytest.raises(HeldBack) as raised:
        rebuild(folder, fmt, **options)
    return raised.value.report


def measured(folder, fmt="wds", **options):
    """What the gate counts for a build. A dry run must count the same."""

    def counts(**more):
        try:
            report = rebuild(folder, fmt, max_change=ALL_ZERO, **options, **more)
        except HeldBack as error:
            report = error.report
        found = {check["what"]: check["changed"] for check in report.limits if check["changed"]}
        assert report.held_back == bool(found)
        return found

    predicted, found = counts(dry_run=True), counts()
    assert predicted == found
    return found


def swap(root, first, second):
    (root / first).rename(root / "spare")
    (root / second).rename(root / first)
    (root / "spare").rename(root / second)


def move(root, path, to):
    write(root, {to: (root / path).read_bytes()})
    (root / path).unlink()


def table(labels, **columns):
    rows = zip((f"{i}.bin" for i in itertools.count()), labels, *columns.values())
    return "\n".join(map(",".join, [("file", "label", *columns), *rows])).encode()


def table_rows(pack):
    return csv.DictReader(cli("table", pack).stdout.splitlines())


def data_files(pack):
    return {name for name in tree(pack / ".packer") if name.startswith(("shards", "indexes"))}


def seen_by_readers(pack):
    top = {name: data for name, data in tree(pack).items() if not name.startswith(".packer")}
    return top, tree(pack / ".packer/snapshots")


@pytest.fixture
def waiting(tmp_path, fmt):
    """A pack of 12 samples. Its held-back build deletes two, edits one and adds a class."""
    pack = pack_of(tmp_path, numbers(12), fmt, max_change="deleted=1")
    (tmp_path / "source/c0/0.bin").unlink()
    (tmp_path / "source/c1/1.bin").unlink()
    write(tmp_path / "source", {"c2/2.bin": b"edited", "tpyo/a.bin": b"a"})
    held(tmp_path, fmt)
    return pack


@pytest.mark.every_format
@pytest.mark.parametrize("same_names", [False, True])
def test_two_class_folders_swap_names(tmp_path, fmt, same_names):
    files = {f"c{i % 3}/{i // 3 if same_names else i}.bin": b"%d" % i for i in range(12)}
    pack = pack_of(tmp_path, files, fmt, max_change="relabelled=50%")
    swap(tmp_path / "source", "c0", "c1")
    before = seen_by_readers(pack)
    said = cli("update", pack, "--workers", 1, code=4)
    assert "relabelled: 8, and the limit is 50% (6)" in said.stderr
    assert "(c0 -> c1)" in said.stderr or "(c1 -> c0)" in said.stderr
    assert "Held back" in said.stdout and "Read it with" not in said.stdout
    assert seen_by_readers(pack) == before

    listed = cli("diff", pack).stdout
    assert listed.count("(c0 -> c1)") == listed.count("(c1 -> c0)") == 4
    assert "from snapshot 1 to the held-back build" in listed
    assert cli("diff", pack, 1, "held-back").stdout == listed

    files_before = data_files(pack)
    report = cli_json("update", pack, "--accept", "--workers", 1)
    assert (report["snapshot"], report["shards_written"], report["held_back"]) == (2, 0, False)
    assert data_files(pack) == files_before
    assert stored(pack) == labelled(tree(tmp_path / "source"))
    assert cli_json("info", pack)["options"]["max_change"] == ["relabelled=50%"]
    swap(tmp_path / "source", "c0", "c1")
    held(tmp_path, fmt)  # accepting once has switched nothing off


IN_SPLITS = {
    f"{split}/{name}/{i}.bin": f"{split} {name} {i}".encode()
    for split, name, i in itertools.product(["train", "val"], "ab", range(3))
}
CHANGES = [
    (lambda s: write(s, {"train/a/9.bin": b"new"}), {}),
    (lambda s: move(s, "train/a/0.bin", "train/a/9.bin"), {}),
    (lambda s: (s / "train/a/0.bin").unlink(), {"deleted": 1}),
    (lambda s: write(s, {"train/a/0.bin": b"edited"}), {"edited": 1}),
    (lambda s: move(s, "train/a/0.bin", "train/b/9.bin"), {"relabelled": 1}),
    (lambda s: move(s, "train/a/0.bin", "val/a/9.bin"), {"split-changes": 1}),
    (lambda s: write(s, {"train/c/0.bin": b"new"}), {"new-classes": 1}),
    (lambda s: write(s, {f"val/a/{i}.bin": b"train a 0" for i in (8, 9)}), {"leaks": 1}),
    (lambda s: write(s, {"train/a/9.bin": b"train a 0"}), {}),
    (lambda s: os.mkfifo(s / "train/a/9.bin"), {"skipped": 1}),
    (lambda s: swap(s, "train", "val"), {"edited": 12, "split-changes": 12}),
    (lambda s: (s / "val/b").rename(s / "val/c"), {"relabelled": 3, "new-classes": 1}),
]


@pytest.mark.parametrize(("change", "expected"), CHANGES)
def test_what_each_limit_counts(tmp_path, fmt, change, expected):
    pack_of(tmp_path, IN_SPLITS, fmt)
    change(tmp_path / "source")
    assert measured(tmp_path, fmt) == expected


@pytest.mark.parametrize(
    ("label_type", "labels", "scrambled"),
    [
        ("class", "a b c a", "b a c a"),
        ("index", "0 1 2 0", "1 0 2 0"),
        ("multi", "a;b b c a;c", "b a;b c c;a"),
        ("float", "0.5 1.5 2 3", "1.5 0.5 2.0 3"),
    ],
)
def test_a_scrambled_table_counts_and_other_metadata_does_not(
    tmp_path, label_type, labels, scrambled
):
    files = {f"{i}.bin": b"%d" % i for i in range(4)}
    options = {"labels": "t.csv", "label_column": "label", "label_type": label_type}
    pack_of(tmp_path, files | {"t.csv": table(labels.split(), note="wxyz")}, **options)
    write(tmp_path / "source", {"t.csv": table(labels.split(), note="zyxw")})
    assert measured(tmp_path, **options) == {}
    write(tmp_path / "source", {"t.csv": table(scrambled.split(), note="wxyz"), "0.bin": b"edit"})
    assert measured(tmp_path, **options) == {"relabelled": 2, "edited": 1}


def test_labels_go_by_name_and_copies_by_label(tmp_path):
    files = {"a/0.bin": b"same", "b/0.bin": b"same", "a/1.bin": b"1", "b/1.bin": b"2"}
    pack_of(tmp_path, files)
    move(tmp_path / "source", "a/0.bin", "a/9.bin")
    move(tmp_path / "source", "b/0.bin", "b/8.bin")
    assert measured(tmp_path) == {}
    assert measured(tmp_path, classes=["b", "a"], reconfigure=True) == {}


def test_a_class_list_in_another_order_relabels_unchanged_shards(tmp_path):
    files = {"0.bin": b"0", "1.bin": b"1", "2.bin": b"2", "t.csv": table("012")}
    options = {"labels": "t.csv", "label_type": "index"}
    pack_of(tmp_path, files, classes=["x", "y", "z"], **options)
    report = held(
        tmp_path, classes=["y", "x", "z"], reconfigure=True, max_change="relabelled=0", **options
    )
    assert (report.limits[0]["changed"], report.shards_written) == (2, 0)
    assert cli_json("update", tmp_path / "pack", "--accept")["classes"] == ["y", "x", "z"]


def test_bad_files_and_leaks_count_once_even_in_a_first_build(tmp_path, fmt):
    files = {
        f"{split}/{path}": data for path, data in images(2).items() for split in ("train", "val")
    }
    source, pack = write(tmp_path / "source", files | {"val/cat/9.jpg": b"bad"}), tmp_path / "pack"
    report = held(tmp_path, fmt, max_change=ALL_ZERO)
    assert {c["what"]: c["changed"] for c in report.limits if c["exceeded"]} == {
        "leaks": 2,
        "skipped": 1,
    }
    assert report.snapshot is None and not links(pack)
    assert len(cli_json("diff", pack)["added"]) == 4

    write(source, {"val/cat/9.jpg": b"otherwise bad"})
    assert "a file that was skipped" in cli("update", pack, "--accept", code=1).stderr
    cli("update", pack, "--workers", 1, code=4)
    report = rebuild(tmp_path, fmt, accept=True)
    assert (report.snapshot, report.skipped[0]["path"]) == (1, "val/cat/9.jpg")
    write(source, {"val/cat/10.jpg": picture(10)})
    assert rebuild(tmp_path, fmt).snapshot == 2


def test_only_none_removes_a_limit(tmp_path):
    def in_force(*flags, code=0):
        report = cli_json("update", pack, "--workers", 1, *flags, code=code)
        return [f"{check['what']}={check['limit']}" for check in report["limits"]]

    pack = pack_of(tmp_path, numbers(12))
    (tmp_path / "source/c0/0.bin").unlink()
    assert in_force("--max-change", "deleted=0", code=4) == ["deleted=0"]
    held(tmp_path)  # although no snapshot has that limit yet
    assert in_force("--max-change", "deleted=1") == ["deleted=1"]
    assert in_force("--max-change", "edited=5%") == ["deleted=1", "edited=5%"]
    assert len(rebuild(tmp_path, reconfigure=True).limits) == 2
    cli("rollback", pack, 1)
    cli("rollback", pack, "--release")
    assert in_force("--max-change", "deleted=none") == ["edited=5%"]
    assert in_force("--max-change", "none", "--max-change", "leaks=0") == ["leaks=0"]
    assert in_force("--max-change", "none") == in_force() == []


def test_how_limits_are_written():
    spellings = [{"new_classes": 2, "Relabeled": "0.5 %"}, "relabelled = 0.5%, new-classes=2"]
    for written in spellings:
        assert Options.parse(max_change=written).max_change == ("new-classes=2", "relabelled=0.5%")
    assert [change_limits.most_allowed(x, 1000) for x in ("7", "2.9%", ".05%")] == [7, 29, 0]
    wrong = ["deleted", "added=1", "deleted=-1", "deleted=0.1", "deleted=1,000", "deleted=0,5%", ""]
    for written in [*wrong, 5, 0.5, {"deleted": True}, ["deleted=1", "deleted=2"]]:
        with pytest.raises(UsageError, match="--max-change"):
            Options.parse(max_change=written)


def test_a_held_build_takes_nothing(waiting, tmp_path, fmt):
    report = cli_json("update", waiting, "--upgrade", "--workers", 1, code=4)
    assert (report["held_back"], report["committed"], report["new_classes"]) == (
        True,
        False,
        ["tpyo"],
    )
    assert "held back" in cli("info", waiting).stderr
    shutil.rmtree(tmp_path / "source")
    write(tmp_path / "source", numbers(12) | {"typo/a.bin": b"a"})
    assert rebuild(tmp_path, fmt).classes == ["c0", "c1", "c2", "typo"]
    assert History(open_store(waiting)).version == 1
    assert cli_json("diff", waiting)["to"] == 2


def test_a_dry_run_holds_and_accepts_nothing(waiting, tmp_path, fmt):
    before = pack_files(waiting)
    assert rebuild(tmp_path, fmt, accept=True, dry_run=True).deleted == 2
    (tmp_path / "source/c0/3.bin").unlink()
    assert "would be held back" in cli("update", waiting, "--dry-run", code=4).stderr
    assert pack_files(waiting) == before


def test_the_error_crosses_processes(waiting, tmp_path, fmt):
    with pytest.raises(packer.PackerError) as raised:
        rebuild(tmp_path, fmt)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.exit_code, error.report.deleted, error.report.shards_written) == (4, 2, 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda s: write(s, {"c0/3.bin": b"x"}),
        lambda s: write(s, {"c0/0.bin": b"0"}),
        lambda s: write(s, {"c9/9.bin": b"new"}),
        lambda s: (s / "c0/3.bin").unlink(),
        lambda s: move(s, "c0/3.bin", "c1/3.bin"),
    ],
)
def test_accept_refuses_a_source_that_changed(waiting, tmp_path, fmt, change):
    change(tmp_path / "source")
    before = pack_files(waiting)
    with pytest.raises(packer.PackerError, match="the source has changed since"):
        rebuild(tmp_path, fmt, accept=True)
    assert pack_files(waiting) == before


def test_accept_needs_the_same_build_but_not_the_same_times(waiting, tmp_path, fmt):
    assert "other options" in cli("update", waiting, "--accept", "--upgrade", code=1).stderr
    write(tmp_path / "source", tree(tmp_path / "source"))
    assert rebuild(tmp_path, fmt, accept=True).shards_written == 0
    assert "nothing to accept" in cli("update", waiting, "--accept", code=1).stderr
    with pytest.raises(packer.PackerError, match="nothing to accept"):
        rebuild(tmp_path, fmt, accept=True)


@pytest.mark.parametrize("end", ["fixed", "rollback", "another"])
def test_gc_keeps_its_files_until_it_is_superseded(waiting, tmp_path, fmt, end):
    store = open_store(waiting)
    own = data_files(waiting) - {n for s in History(store).head.content.shards for n in s.names}
    store.write(f"shards/{'0' * 32}", b"garbage")
    assert own and collect(store, 0, False)["files_removed"] == 1
    assert held(tmp_path, fmt).shards_written == 0

    if end == "fixed":
        shutil.rmtree(tmp_path / "source")
        write(tmp_path / "source", numbers(12))
        report = rebuild(tmp_path, fmt)
        assert (report.committed, report.shards_written) == (False, 0)
    elif end == "rollback":
        cli("rollback", waiting, 1)
    else:
        write(tmp_path / "source", {"c2/2.bin": b"again", "tpyo/a.bin": b"again"})
        held(tmp_path, fmt)
    collect(store, 0, False)
    assert not any(name.startswith("shards") for name in own & data_files(waiting))
    if end == "another":
        assert rebuild(tmp_path, fmt, accept=True).shards_written == 0
    else:
        assert "nothing to accept" in cli("update", waiting, "--accept", code=1).stderr
    cli("verify", waiting, "--workers", 1)


def test_lost_files_are_never_committed(waiting, tmp_path, fmt):
    store = open_store(waiting)
    store.delete(Ledger(store).held().content.shards[0].names[0])
    assert "missing or damaged" in cli("update", waiting, "--accept", code=1).stderr
    assert held(tmp_path, fmt).shards_written
    rebuild(tmp_path, fmt, accept=True)
    assert stored(waiting) == labelled(tree(tmp_path / "source"))


def test_a_gc_without_locks_that_overtakes_the_hold(tmp_path, monkeypatch):
    pack = pack_of(tmp_path, numbers(12), max_change="edited=0")
    write(tmp_path / "source", {"c0/0.bin": b"edited"})
    store, note_held, rivals = open_store(pack), Ledger.note_held, [True]

    def after_a_gc(ledger, build):
        if rivals and rivals.pop():
            ledger.forget_finished()
            assert packer.commands.gc._collect(store, 0, False)["files_removed"]
        note_held(ledger, build)

    monkeypatch.setattr(held_module.Ledger, "note_held", after_a_gc)
    held(tmp_path)
    rebuild(tmp_path, accept=True)
    assert stored(pack) == labelled(tree(tmp_path / "source"))


@pytest.mark.slow
@pytest.mark.every_format
@pytest.mark.parametrize("defer", [False, True])
def test_derive_compact_and_gc_between_hold_and_accept(tmp_path, fmt, defer):
    def derive(version):
        seen = []

        def function(values):
            seen.extend(map(bytes, values))
            return [f"{version} {bytes(value).decode()}" for value in values]

        packer.derive(pack, "said", function, version=version)
        return seen

    options = {"defer_rewrites": defer, "shard_size": "1MB"}
    pack, source = pack_of(tmp_path, numbers(30), fmt, **options), tmp_path / "source"
    (source / "c0/0.bin").unlink()
    assert rebuild(tmp_path, fmt, max_change="relabelled=0", **options).needs_compact == defer
    derive("1")
    move(source, "c1/1.bin", "c2/1.bin")
    write(source, {"c2/2.bin": b"edited"})
    assert held(tmp_path, fmt, **options).needs_compact == defer

    assert len(derive("2")) == 29
    cli("compact", pack, "--workers", 1)
    assert links(pack) and collect(open_store(pack), 0, False)["files_removed"]
    report = rebuild(tmp_path, fmt, accept=True, **options)
    assert (report.committed, report.shards_written, bool(links(pack))) == (True, 0, not defer)
    assert stored(pack) == labelled(tree(source))
    assert derive("2") == [b"edited"]
    collect(open_store(pack), 0, False)
    cli("verify", pack, "--workers", 1)
    dataset = readers.open_dataset(pack, fields=["said"], as_dict=True)
    expected = {path: f"2 {data.decode()}" for path, data in tree(source).items()}
    assert {sample["path"]: sample["said"] for sample in dataset} == expected


def test_a_held_build_that_defers_leaves_the_links_and_the_version(tmp_path, fmt):
    pack = pack_of(tmp_path, numbers(30), fmt, shard_size="1MB", max_change="deleted=0")
    before = seen_by_readers(pack)
    (tmp_path / "source/c0/0.bin").unlink()
    with pytest.raises(UsageError, match="--defer-rewrites needs format version 2"):
        rebuild(tmp_path, fmt, defer_rewrites=True, format_version=1)
    assert held(tmp_path, fmt, shard_size="1MB", defer_rewrites=True).shards_reindexed == 1
    assert seen_by_readers(pack) == before
    assert "will stop" in cli("update", pack, "--accept").stderr
    assert not links(pack) and stored(pack) == labelled(tree(tmp_path / "source"))


def test_drawn_splits_sidecars_and_bad_files_survive_the_hold(tmp_path, fmt):
    files = images(20) | {path[:-3] + "txt": path.encode() for path in images(20)}
    options = {"split": "val=0.5", "max_change": "relabelled=0"}
    pack, source = pack_of(tmp_path, files, fmt, **options), tmp_path / "source"
    before = {row["path"]: row["split"] for row in table_rows(pack)}
    swap(source, "cat", "dog")
    write(source, {"cat/bad.jpg": b"bad", "cat/bad.txt": b"its caption"})
    assert held(tmp_path, fmt, **options).split_changes == 0
    report = cli_json("update", pack, "--accept")
    assert (report["shards_written"], len(report["skipped"])) == (0, 2)
    assert {row["path"][4:]: row["split"] for row in table_rows(pack)} == {
        path[4:]: split for path, split in before.items()
    }
    assert rebuild(tmp_path, fmt, **options).files_read == 0


@pytest.mark.slow
def test_a_held_build_keeps_the_version_that_it_asked_for(tmp_path, fmt):
    photos = {f"cat/{i}.jpg": picture(i, (320, 240)) for i in range(3)}
    source, pack = write(tmp_path / "source", photos | {"cat/bad.jpg": b"bad"}), tmp_path / "pack"
    held(tmp_path, fmt, format_version=1, max_change={"skipped": 0, "edited": 0})
    assert cli_json("update", pack, "--workers", 1, code=4)["shards_written"] == 0
    cli("update", pack, "--accept", "--workers", 1)
    write(source, {"cat/0.jpg": picture(9, (320, 240))})
    cli("update", pack, "--upgrade", "--workers", 1, code=4)
    assert History(open_store(pack)).version == 1

    collect(open_store(pack), 0, False)
    assert "will stop" in cli("update", pack, "--accept", "--workers", 1).stderr
    content = History(open_store(pack)).head.content
    assert content.column("_entry_points") and not content.missing("_entry_points")
    cli("verify", pack, "--workers", 1)


def test_python_objects(tmp_path):
    def build(labels, **options):
        samples = [(b"%d" % i, label) for i, label in enumerate(labels)]
        return packer.build(samples, out=tmp_path / "pack", workers=1, **options)

    build([0, 1, 0, 1], max_change={"relabelled": 1})
    with pytest.raises(HeldBack):
        build([1, 0, 0, 1])
    with pytest.raises(packer.PackerError, match="has changed since"):
        build([1, 0, 1, 1], accept=True)
    assert build([1, 0, 0, 1], accept=True).relabelled == 2


def test_a_held_job(tmp_path):
    job = '[jobs.{0}]\nsource = "{0}"\nworkers = 1\nkeep = "0s"\nmax-change = {{ edited = 0 }}\n'
    jobs = (
        write(tmp_path, {"jobs.toml": (job.format("a") + job.format("b")).encode()}) / "jobs.toml"
    )
    for name in "ab":
        write(tmp_path / name, numbers(6))
    cli("run", jobs)
    for night in (b"first", b"second"):
        write(tmp_path, {"a/c0/0.bin": night, "b/c0/9.bin": b"new"})
        said = cli("run", jobs, code=4)
    assert "a: HELD: " in said.stderr and "a:     c0/0.bin" in said.stderr
    assert "1 of 2 jobs succeeded; held back: a" in said.stdout
    first, second = json.loads((tmp_path / "jobs.report.json").read_text())["jobs"]
    assert (first["held_back"], first["ok"], first["exit_code"], second["held_back"]) == (
        1,
        0,
        4,
        0,
    )
    assert first["build"]["limits"][0]["changed"] == 1 and first["gc"]["files_removed"] == 2
    metrics = (tmp_path / "jobs.prom").read_text().splitlines()
    assert {'packer_held_back{dataset="a"} 1', 'packer_held_back{dataset="b"} 0'} <= set(metrics)
    assert 'packer_success{dataset="a"} 0' in metrics

    assert cli_json("update", tmp_path / "a-wds", "--accept")["shards_written"] == 0
    cli("run", jobs)
    jobs.write_text(job.format("a") + "accept = true")
    assert "unknown key 'accept'" in cli("run", jobs, code=2).stderr


def hold_or_accept(source, fmt, pack, accept):
    try:
        return packer.build(source, fmt, pack, workers=1, accept=accept)
    except HeldBack as error:
        return error.report


def recover(source, fmt, pack, old, new, accept):
    """Check a pack after a fault, and that the interrupted command can be completed."""
    found = stored(pack)
    assert found == old or (accept and found == new)
    collect(open_store(pack), 0, False)
    if found == old:
        assert accept or hold_or_accept(source, fmt, pack, False).held_back
        assert hold_or_accept(source, fmt, pack, True).shards_written == 0
    assert not hold_or_accept(source, fmt, pack, False).committed
    assert stored(pack) == new


@pytest.mark.slow
@pytest.mark.parametrize("fault", [pytest.param("kill", marks=pytest.mark.every_format), "full"])
@pytest.mark.parametrize("accept", [False, True])
@pytest.mark.thinned
@pytest.mark.exhaustive
def test_a_fault_at_every_write(tmp_path, fmt, fault, accept, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    pack, source = pack_of(tmp_path, numbers(6), fmt, max_change="edited=0"), tmp_path / "source"
    old, new = stored(pack), labelled(tree(write(source, {"c0/0.bin": b"edited"})))
    if accept:
        held(tmp_path, fmt)
    saved = pack.rename(tmp_path / "saved")
    for step in itertools.count():
        shutil.copytree(saved, pack, symlinks=True)
        if not fail_at(step, fault, lambda: hold_or_accept(source, fmt, pack, accept)):
            break
        assert accept or seen_by_readers(pack) == seen_by_readers(saved)
        recover(source, fmt, pack, old, new, accept)
        shutil.rmtree(pack)
    assert step > 3


@pytest.mark.slow
@pytest.mark.parametrize("accept", [False, True])
@pytest.mark.exhaustive
def test_a_kill_at_every_write_to_s3(tmp_path, fmt, accept, s3, cache, monkeypatch):
    old, new = labelled(numbers(6)), labelled(numbers(6) | {"c0/0.bin": b"edited"})
    store_class = type(open_store(s3.url))

    def counted(real):
        return lambda *given, **named: (
            Killed.throw() if next(writes) >= step else real(*given, **named)
        )

    for step in itertools.count():
        source, pack = write(tmp_path / "source", numbers(6)), f"{s3.url}/{step}"
        packer.build(source, fmt, pack, workers=1, max_change="edited=0")
        write(source, {"c0/0.bin": b"edited"})
        assert not accept or hold_or_accept(source, fmt, pack, False).held_back
        writes = itertools.count()
        with monkeypatch.context() as patch:
            for name in ("write", "create", "put", "delete"):
                patch.setattr(store_class, name, counted(getattr(store_class, name)))
            try:
                hold_or_accept(source, fmt, pack, accept)
                break
            except Killed:
                pass
        recover(source, fmt, pack, old, new, accept)
    assert step > 1


def test_a_held_build_mends_the_links_that_a_killed_one_left(tmp_path):
    pack = pack_of(tmp_path, numbers(10), max_change={"edited": 0})
    before = links(pack)
    before[0].unlink()
    write(tmp_path / "source", {min(numbers(10)): b"edited"})
    held(tmp_path)
    assert links(pack) == before
