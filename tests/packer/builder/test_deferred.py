"""Builds with `--defer-rewrites`."""

import os
import random

import numpy as np
import pytest

import packer
import readers
from packer.builder.plan.rewrites import files_to_rewrite
from packer.pack.history import History
from packer.pack.index import key_order
from packer.pack.reading.shards import ShardReader
from packer.storage import open_store
from tests.support.deferring import (
    SHARD_SIZE,
    change_a_little,
    defer,
    deferred_pack,
    head,
    move,
    shard_files,
    start,
    stock_view,
    true_view,
)
from tests.support.faults import Killed
from tests.support.helpers import (
    cli,
    cli_json,
    flip,
    images,
    labelled,
    links,
    pack_files,
    rebuild,
    stored,
    tree,
    write,
)
from tests.support.loops import loader, seen
from tests.support.padded_packs import padded
from tests.support.pages import run_page


def assert_matches_source(folder, fmt="wds", **options):
    """The pack has the source's samples, is whole, and the next build opens no file."""
    pack = folder / "pack"
    assert stored(pack) == labelled(tree(folder / "source"))
    verdict = cli_json("verify", pack, "--workers", 1)
    assert verdict["ok"] and not verdict["stale_links"]
    again = defer(folder, fmt, **options)
    assert (again.committed, again.files_read) == (False, 0)
    reader = ShardReader(open_store(pack), head(pack).content.shards, 1)
    for position in range(len(reader.shards)):
        assert (np.diff(key_order(reader.shard_rows(position).keys)) == 1).all()


def in_splits(files):
    return {("val/" if i % 3 == 0 else "train/") + p: d for i, (p, d) in enumerate(files.items())}


@pytest.mark.every_format
def test_moves_and_deletions_write_no_shard(tmp_path, fmt):
    source, pack = tmp_path / "source", start(tmp_path, padded(90), fmt)
    before = shard_files(pack)
    move(source, "c0/0.bin", "c1/0.bin")
    move(source, "c0/3.bin", "new class/renamed.bin")
    os.remove(source / "c1/1.bin")
    report = defer(tmp_path, fmt)
    assert (report.moved, report.deleted, report.shards_written) == (2, 1, 0)
    assert report.needs_compact and report.shards_reindexed and report.files_read == 2
    assert shard_files(pack) == before and links(pack) == []
    assert_matches_source(tmp_path, fmt)
    assert sorted(seen(loader(pack, 8))) == [0, *range(2, 90)]
    assert stored(pack, 1) == labelled(padded(90))


def test_an_edit_writes_only_that_sample(tmp_path, fmt):
    pack = start(tmp_path, padded(90), fmt)
    before = shard_files(pack)
    write(tmp_path / "source", {"c0/0.bin": b"edited"})
    report = defer(tmp_path, fmt)
    assert (report.edited, report.files_read, report.shards_reindexed) == (1, 1, 1)
    assert [s.samples for s in head(pack).content.shards if s.file not in before] == [1]
    assert_matches_source(tmp_path, fmt)


def test_labels_and_metadata_change_by_index_and_change_back(tmp_path, fmt):
    def table(label, note):
        rows = [f"{i}.bin,{label if i == 5 else 'ab'[i % 2]},{note * (i == 7)}x" for i in range(60)]
        (tmp_path / "labels.csv").write_text("\n".join(["file,label,note", *rows]))
        return defer(tmp_path, fmt, labels=tmp_path / "labels.csv")

    write(tmp_path / "source", {f"{i}.bin": b"%d" % i for i in range(60)})
    pack = tmp_path / "pack"
    assert not table("b", "").needs_compact
    first, first_links = head(pack), {link: link.read_bytes() for link in links(pack)}

    report = table("a", "changed")
    assert (report.relabelled, report.shards_written, report.files_read) == (2, 0, 0)
    found = {s["path"]: s for s in readers.open_dataset(pack, decode="bytes", as_dict=True)}
    assert (found["5.bin"]["label"], found["7.bin"]["note"]) == (0, "changedx")
    assert links(pack) == []

    report = table("b", "")
    assert (report.relabelled, report.shards_written, report.needs_compact) == (2, 0, False)
    assert head(pack).id == first.id
    assert {link: link.read_bytes() for link in links(pack)} == first_links


def test_a_move_to_another_split_shares_the_file(tmp_path, fmt):
    source, pack = tmp_path / "source", start(tmp_path, in_splits(padded(90)), fmt)
    before, size = shard_files(pack), head(pack).content.size
    for paths in (["c1/1.bin", "c1/4.bin", "c2/2.bin"], ["c1/7.bin", "c2/5.bin"]):
        for path in paths:
            move(source, f"train/{path}", f"val/{path}")
        report = defer(tmp_path, fmt)
        assert (report.split_changes, report.shards_written) == (len(paths), 0)
    assert shard_files(pack) == before and report.size == size
    for split in head(pack).content.splits:
        assert len({shard.file for shard in split.shards}) == len(split.shards)
    assert sum(shard.live_size for shard in head(pack).content.shards) == pytest.approx(size, abs=9)
    assert_matches_source(tmp_path, fmt)
    assert sorted(seen(loader(pack, 8, split="val"))) == sorted([*range(0, 90, 3), 1, 2, 4, 5, 7])

    cli("copy", pack, tmp_path / "copy", "--snapshot", "latest", "--workers", 1)
    assert stored(tmp_path / "copy") == stored(pack) and links(tmp_path / "copy") == []
    cli("compact", pack, "--workers", 1)
    assert stock_view(pack) == true_view(pack)
    assert_matches_source(tmp_path, fmt)


def test_swapped_folders_and_copies_are_matched_one_to_one(tmp_path):
    files = {f"{name}/{i}.bin": f"{name} {i % 4}".encode() for name in "ab" for i in range(10)}
    source, _ = tmp_path / "source", start(tmp_path, files)
    for old, new in ["at", "ba", "tb"]:
        move(source, old, new)
    assert defer(tmp_path).shards_written == 0
    assert_matches_source(tmp_path)

    move(source, "a/0.bin", "b/first.bin")
    write(source, {"b/second.bin": b"b 0", "b/same size.bin": b"new"})
    report = defer(tmp_path)
    assert (report.moved, report.added, report.shards_written) == (1, 2, 1)
    assert_matches_source(tmp_path)


def test_a_sample_of_several_files(tmp_path, fmt):
    files = images(40)
    files |= {path.replace(".jpg", ".txt"): path.encode() for path in files}
    source, pack = tmp_path / "source", start(tmp_path, files, fmt, max_side=8)
    before = shard_files(pack)
    for extension in ("jpg", "txt"):
        move(source, f"cat/0.{extension}", f"dog/0.{extension}")
    os.remove(source / "cat/2.txt")
    write(source, {"cat/4.txt": b"edited"})
    defer(tmp_path, fmt, max_side=8)
    assert [s.samples for s in head(pack).content.shards if s.file not in before] == [2]

    fresh = tmp_path / "fresh"
    packer.build(source, fmt, fresh, max_side=8, shard_size=SHARD_SIZE, workers=1)
    for name in ("pack", "fresh"):
        cli("unpack", tmp_path / name, tmp_path / f"{name}-files", "--workers", 1)
    assert tree(tmp_path / "pack-files") == tree(tmp_path / "fresh-files")
    cli("compact", pack, "--workers", 1)
    assert stock_view(pack) == stock_view(fresh)
    suffixes = [{e for s in head(p).content.shards for e in s.extensions} for p in (pack, fresh)]
    assert suffixes[0] == suffixes[1]


def test_additions_keep_the_links_and_small_shards_are_merged(tmp_path):
    pack = start(tmp_path, padded(90))
    fresh_count = len(links(pack))
    for night in range(9):
        write(tmp_path / "source", padded(1, start=100 + night))
        assert not defer(tmp_path).needs_compact
        assert len(links(pack)) <= fresh_count + 4
    assert stock_view(pack) == true_view(pack)


def test_merging_spares_a_shard_that_is_far_larger_than_the_others(tmp_path):
    pack = start(tmp_path, padded(200), shard_size="1GB")
    (first_file,) = shard_files(pack)
    for night in range(7):
        write(tmp_path / "source", {f"c0/{3 * night}.bin": b"edited %d" % night})
        assert defer(tmp_path, shard_size="1GB").shards <= 6
    assert head(pack).content.shards[0].file == first_file


def test_a_kill_leaves_no_link_to_a_shard_that_was_rewritten(tmp_path, monkeypatch):
    pack = start(tmp_path, padded(4), defer_rewrites=True)
    os.remove(tmp_path / "source/c0/0.bin")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("packer.pack.links.update", Killed.throw)
        defer(tmp_path)
    assert (head(pack).samples, head(pack).content.needs_compact, links(pack)) == (3, False, [])
    defer(tmp_path)
    assert stock_view(pack) == true_view(pack)


def test_the_flag_is_recorded_and_raises_the_version(tmp_path):
    pack = start(tmp_path, padded(90), format_version=1)
    command = "build", tmp_path / "source", "-o", pack, "--shard-size", SHARD_SIZE, "--workers", 1
    assert (
        "needs format version 2"
        in cli(*command, "--defer-rewrites", "--format-version", 1, code=2).output
    )
    report = defer(tmp_path)
    assert (report.committed, report.shards_written, report.files_read) == (True, 0, 0)
    assert len([warning for warning in report.warnings if "format" in warning]) == 1
    assert cli_json("info", pack)["format_version"] == 2

    change_a_little(tmp_path / "source")
    assert cli_json("update", pack, "--workers", 1)["needs_compact"]
    assert "--defer-rewrites: the pack has it on" in cli(*command, code=1).stderr
    report = rebuild(tmp_path, shard_size=SHARD_SIZE, reconfigure=True)
    assert not report.needs_compact and stock_view(pack) == true_view(pack)


def test_commands_say_that_the_pack_needs_compact(tmp_path):
    pack = start(tmp_path, padded(90))
    change_a_little(tmp_path / "source")
    command = "build", tmp_path / "source", "-o", pack, "--shard-size", SHARD_SIZE, "--workers", 1
    for said in (cli(*command, "--defer-rewrites").stdout, cli("info", pack).stdout):
        assert f"packer compact {pack}" in said and "none, because stock readers" in said
    assert cli_json("info", pack)["needs_compact"]
    assert "packer compact" in (pack / "README.md").read_text()
    refusal = cli("shards", pack, code=1)
    assert "packer compact" in refusal.stderr and not refusal.stdout
    assert cli_json("shards", pack, "--snapshot", 1)

    cli("compact", pack, "--workers", 1)
    assert "compact" not in cli("info", pack).stdout.replace(str(tmp_path), "")
    assert "compact" not in (pack / "README.md").read_text()


def test_a_dry_run_predicts_the_build(tmp_path):
    pack = start(tmp_path, padded(90))
    change_a_little(tmp_path / "source")
    before = pack_files(pack)
    predicted = vars(defer(tmp_path, dry_run=True))
    assert pack_files(pack) == before
    done = vars(defer(tmp_path))
    for key in [
        "added",
        "edited",
        "deleted",
        "moved",
        "shards_written",
        "shards_reindexed",
        "needs_compact",
    ]:
        assert predicted[key] == done[key] != 0, key


def test_a_deferred_pack_is_a_source_and_takes_one(tmp_path):
    pack = deferred_pack(tmp_path)
    options = {"workers": 1, "defer_rewrites": True}
    assert not packer.build(pack, "lmdb", tmp_path / "lmdb", **options).needs_compact
    move(tmp_path / "source", "c0/3.bin", "c1/3.bin")
    defer(tmp_path)
    report = packer.build(pack, "lmdb", tmp_path / "lmdb", **options)
    assert (report.moved, report.shards_written) == (1, 0)
    assert stored(tmp_path / "lmdb") == labelled(tree(tmp_path / "source"))


@pytest.mark.parametrize("damage", ["bytes", "index", "lost file", "lost index"])
def test_damage_to_a_deferred_shard_is_named_and_repaired(tmp_path, fmt, damage):
    pack, store = deferred_pack(tmp_path, fmt), open_store(tmp_path / "pack")
    shard = next(shard for shard in head(pack).content.shards if shard.deferred)
    path = store.path(shard.names["index" in damage])
    if "lost" in damage:
        os.remove(path)
    else:
        first_row = ShardReader(store, [shard], 1).shard_rows(0)[:1]
        flip(path, 40 if damage == "index" else int(first_row.offsets(0)[0]))
    refusal = cli("compact", pack, "--workers", 1, code=1).stderr
    assert shard.file in refusal and "packer build" in refusal
    (found,) = cli_json("verify", pack, "--workers", 1, code=1)["damaged"]
    assert found["file"].endswith(shard.file)
    assert defer(tmp_path, fmt).shards_repaired == 1
    assert_matches_source(tmp_path, fmt)


def test_a_job_verifies_new_indexes_without_reading_their_files(tmp_path):
    pack, store = deferred_pack(tmp_path), open_store(tmp_path / "pack")
    job = f'source = "source"\nout = "pack"\nshard-size = "{SHARD_SIZE}"\ndefer-rewrites = true'
    jobs = write(tmp_path, {"jobs.toml": f"[jobs.a]\n{job}\nworkers = 1".encode()}) / "jobs.toml"
    assert "packer compact" in cli("run", jobs).stderr
    move(tmp_path / "source", "c0/3.bin", "c1/3.bin")
    assert "verified 0 new shards" in cli("run", jobs).stderr
    shard = next(shard for shard in head(pack).content.shards if shard.deferred)
    flip(store.path(shard.index_path), shard.index_size - 1)
    assert "has a damaged index" in cli("run", jobs, code=1).stderr


def test_an_interrupted_build_ends_as_it_would_have(tmp_path, monkeypatch):
    source, pack = tmp_path / "source", start(tmp_path, padded(120))
    for path in list(padded(120))[:22]:  # so that some shards are due, and others are not
        os.remove(source / path)
    write(source, {"c0/30.bin": b"edited"})
    intended = []
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(History, "commit", lambda _, new: intended.append(new) or Killed.throw())
        defer(tmp_path)
    assert {shard.deferred for shard in intended[0].content.shards} == {True, False}
    assert defer(tmp_path).shards_written == 0
    assert head(pack).id == intended[0].id
    assert_matches_source(tmp_path)


def test_which_files_are_rewritten():
    def chosen(before, after):
        sizes = np.full(len(before), 100)
        return np.flatnonzero(files_to_rewrite(sizes, np.array(before), np.array(after))).tolist()

    assert chosen([100] * 4, [85] * 4) == []
    assert chosen([100] * 4, [100, 79, 85, 100]) == [1]
    assert chosen([100] * 4, [70] * 4) == [0, 1, 2, 3]
    assert chosen([50] * 4, [50] * 4) == []  # nothing died
    assert chosen([81] * 20, [80] * 19 + [79]) == [19]  # the others wait their turn
    assert chosen([89] * 20, [88] * 19 + [87]) == [19]  # the pack has aged
    assert chosen([85] * 4, [85, 85, 85, 84]) == [3]  # earlier builds have saved up for it
    assert chosen([100, 80, 80, 80], [100, 80, 80, 79]) == []  # and have just spent that
    assert chosen([100, 67], [100, 66]) == [1]  # it cannot wait any longer


@pytest.mark.slow
def test_nights_of_edits_keep_the_disk_small(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    files = {f"c{i % 2}/{i}.bin": (b"%d" % i).ljust(3000) for i in range(800)}
    pack, pick = start(tmp_path, files, shard_size=None), random.Random(0).sample
    size, nights = head(pack).content.size, [head(pack).content.shards]
    for night in range(26):
        edits = {path: f"{night} {path}".encode().ljust(3000) for path in pick(list(files), 8)}
        write(tmp_path / "source", edits)
        defer(tmp_path, shard_size=None)
        nights.append(head(pack).content.shards)
        week = {shard.file: shard.size for shards in nights[-9:] for shard in shards}
        assert sum(week.values()) < 1.7 * size and len(nights[-1]) < 28
        assert all(shard.unused < 0.35 * shard.size for shard in nights[-1])
    assert_matches_source(tmp_path, shard_size=None)


def test_the_documented_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("build", write("images", images(16)), "--workers", 1)
    move("images", "cat/0.jpg", "dog/0.jpg")
    run_page("reference/operating/deferred-rewrites.md")
    assert head("images-wds").action == "compact"
    assert stock_view("images-wds") == true_view("images-wds")
