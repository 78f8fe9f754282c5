"""The current code writes and reads what the released code does, and takes over its packs.

Never change an expectation here to make a test pass. The release is `tests.release.COMMIT`.
"""

import contextlib
import importlib
import json
import shutil
import signal

import pytest
from xxhash import xxh3_128_hexdigest

import packer
import readers
from tests.conftest import shared_file
from tests.release import CURRENT, Interpreter, ReleaseUnavailable, building, extract, reading
from tests.support import deferring
from tests.support.helpers import (
    FORMATS,
    cli,
    images,
    labelled,
    links,
    pack_files,
    picture,
    stored,
    tree,
    write,
)
from tests.support.padded_packs import padded
from tests.support.pages import blocks, run_page
from tests.support.tars import sample, write_shards, write_tar

# The fixture `fmt` would deal the cases out among the formats. These tests need all three.
in_each_format = pytest.mark.parametrize("format", FORMATS)

DATA = ["cifar", "imagenet", "digits"]
# Decoding is most of a build's time, and is the same in every format.
CHECKS = {"wds": "decode", "lmdb": "none", "hdf5": "none"}
BAD_FILE = "cat/bad.jpg"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    try:
        version = extract(tmp_path_factory.mktemp("release"))
    except ReleaseUnavailable as reason:
        pytest.skip(str(reason))
    with contextlib.closing(Interpreter(version)) as interpreter:
        yield interpreter


@pytest.fixture(scope="session")
def current():
    with contextlib.closing(Interpreter(CURRENT)) as interpreter:
        yield interpreter


@pytest.fixture(scope="session")
def real_sources(cifar, imagenet, digits, tmp_path_factory):
    """For each name in `DATA`, its folder and its build options."""
    rows = ["file,digit,speaker,take"]
    for path in sorted(digits.glob("*.wav")):
        rows.append(",".join([path.name, *path.stem.split("_")]))
    table = tmp_path_factory.mktemp("table") / "digits.csv"
    table.write_text("\n".join(rows))
    by_speaker = {"label_column": "digit", "split": "val=0.3", "split_by": "speaker"}
    return {
        "cifar": (cifar, {}),
        "imagenet": (imagenet, {"labels": shared_file("imagenet-labels.csv")}),
        "digits": (digits, {"labels": table, **by_speaker}),
    }


@pytest.fixture(scope="session")
def released_packs(release, real_sources, tmp_path_factory):
    """By data and format, the pack that the release built and its report."""
    folder, packs = tmp_path_factory.mktemp("released"), {}
    for data, (source, options) in real_sources.items():
        for format in FORMATS:
            pack = folder / f"{data}-{format}"
            report = release.call(
                building.build, source, format, pack, check=CHECKS[format], **options
            )
            packs[data, format] = pack, report
    yield packs
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def packs_by_format(released_packs):
    return {format: {data: released_packs[data, format][0] for data in DATA} for format in FORMATS}


@pytest.fixture(scope="session")
def released_batches(release, packs_by_format):
    return release.call(reading.record_everything, packs_by_format)


def contents(pack):
    """Return the digest of each of a pack's files. A snapshot is given whole, but for its time.

    Of the ledger, only the stamps count. Its other notes may gain keys, as long as each version
    understands those of the other. The release wrote no guesses and no dataset card, and it
    overlooks the size that all images of a shard have.
    """
    result = {}
    for path, data in tree(pack).items():
        is_bookkeeping = path.startswith((".packer/ledger/", ".packer/lock", "README.md"))
        if path.startswith(".packer/snapshots/"):
            result[path] = json.loads(data) | {"time": None, "checksum": None, "guesses": None}
            result[path].get("changes", {}).pop("changed_split", None)
            for split in result[path].get("content", {}).get("splits", ()):
                for shard in split["shards"]:
                    shard.pop("common_sizes", None)
        elif path.startswith(".packer/ledger/stamps/") or not is_bookkeeping:
            result[path] = xxh3_128_hexdigest(data)
    return result


def test_each_interpreter_runs_only_its_own_version(release, current):
    assert release.call(building.package_folder) == release.version.folder / "packer"
    assert current.call(building.package_folder) == CURRENT.folder / "packer"
    # The release has no such module, so only an editable install could supply it.
    with (
        contextlib.closing(Interpreter(release.version)) as spoiled,
        pytest.raises(RuntimeError, match=r"packer\.base came from|No module named 'packer\.base'"),
    ):
        spoiled.call(importlib.import_module, "packer.base")


@pytest.mark.slow
@in_each_format
@pytest.mark.parametrize("data", DATA)
@pytest.mark.exhaustive
def test_real_data_is_packed_to_the_same_bytes(
    real_sources, released_packs, data, format, tmp_path
):
    source, options = real_sources[data]
    released, released_report = released_packs[data, format]
    if data == "imagenet":  # photos would get entry points
        options = {**options, "format_version": 1}
    report = building.build(source, format, tmp_path / "pack", check=CHECKS[format], **options)
    assert contents(tmp_path / "pack") == contents(released)
    assert released_report.items() <= report.items()
    shutil.rmtree(tmp_path / "pack")


@pytest.mark.parametrize(
    "options",
    [{}, {"max_side": 20}, {"quality": 80, "tiled": True}, {"decoded": True}],
    ids=["as they are", "smaller", "tiled", "decoded"],
)
def test_paired_files_and_their_changes_are_packed_to_the_same_bytes(
    release, fmt, options, tmp_path
):
    source, ours, released = tmp_path / "source", tmp_path / "ours", tmp_path / "released"
    for n in range(40):
        stem = f"{'val' if n < 8 else 'train'}/c{n % 3}/{n}"
        write(source, {f"{stem}.jpg": picture(n, (40, 24)), f"{stem}.txt": b"word " * n})
    options = {"shard_size": "40kB", "workers": 1, **options}

    def build_both():
        released_report = release.call(building.build, source, fmt, released, **options)
        assert released_report.items() <= building.build(source, fmt, ours, **options).items()
        assert contents(ours) == contents(released)

    build_both()
    write(source, {"train/c0/9.jpg": picture(99), "train/c1/10.jpg": b"<html>"})
    write(source, {"train/new/50.jpg": picture(50), "train/new/50.txt": b"added"})
    for extension in ("jpg", "txt"):
        (source / f"train/c2/11.{extension}").rename(source / f"train/c0/11.{extension}")
        (source / f"train/c0/12.{extension}").unlink()
    build_both()


@pytest.mark.slow
@in_each_format
@pytest.mark.parametrize("case", reading.CASES)
def test_a_seed_gives_the_same_batches_and_a_released_state_resumes(
    released_batches, packs_by_format, case, format
):
    packs, released = packs_by_format[format], released_batches[case, format]
    assert released["after the state"], "the case is too short to show anything"
    assert reading.record(case, packs) == released
    assert reading.resume(case, packs, released["state"]) == released["after the state"]


@in_each_format
@pytest.mark.exhaustive
def test_a_seed_gives_the_same_batches_in_a_dataloader(released_batches, packs_by_format, format):
    batches = reading.record_in_dataloader(packs_by_format[format])
    assert batches == released_batches["DataLoader", format]


@pytest.fixture(params=["from the release", "back to the release"])
def versions(request, release, current):
    """The version that writes a pack, and the one that takes it over."""
    return (release, current) if request.param == "from the release" else (current, release)


@in_each_format
def test_a_pack_is_up_to_date_and_its_bad_file_is_not_read_again(versions, format, tmp_path):
    (first, second), files, pack = versions, images(30), tmp_path / "pack"
    source = write(tmp_path / "source", files | {BAD_FILE: b"<html>"})
    command = source, "build", source, "--format", format, "--out", pack
    built = first.call(building.watch, *command, "--json")
    assert built.opened == {*files, BAD_FILE}
    assert [entry["path"] for entry in built.report["skipped"]] == [BAD_FILE]
    before = contents(pack)

    again = second.call(building.watch, *command, "--json")
    assert (again.opened, again.report["files_read"]) == (set(), 0)
    assert (again.report["committed"], again.report["snapshot"]) == (False, 1)
    assert again.report["skipped"] == built.report["skipped"]
    assert contents(pack) == before

    edits = {"dog/1.jpg": picture(99), BAD_FILE: picture(98)}
    write(source, edits)
    edited = second.call(building.watch, *command, "--json")
    assert (edited.opened, edited.report["snapshot"]) == (set(edits), 2)
    assert stored(pack) == labelled(files | edits)


def test_the_summary_says_up_to_date(release, current, tmp_path):
    source = write(tmp_path / "source", images(4) | {BAD_FILE: b"<html>"})
    release.call(building.build, source, "wds", tmp_path / "pack", workers=1)
    summary = current.call(building.watch, source, "build", source, "-o", tmp_path / "pack").output
    assert "is up to date at snapshot 1" in summary and BAD_FILE in summary


def test_a_killed_build_keeps_its_finished_shards(versions, fmt, tmp_path):
    (first, second), pack = versions, tmp_path / "pack"
    train = {f"train/{path}": data for path, data in images(60).items()}
    train[f"train/{BAD_FILE}"] = b"<html>"
    val = {"val/cat/last.jpg": picture(99)}
    source = write(tmp_path / "source", train | val)
    whole = building.build(source, fmt, tmp_path / "whole", shard_size="40kB", workers=1)

    code = first.call(building.build_until_killed, source, fmt, pack, *val, shard_size="40kB")
    assert code == -signal.SIGKILL
    assert links(pack) == []

    command = "build", source, "--format", fmt, "--out", pack, "--shard-size", "40kB", "--json"
    resumed = second.call(building.watch, source, *command)
    assert resumed.opened == set(val)
    assert resumed.report["shards_written"] == 1 < resumed.report["shards"]
    assert resumed.report["skipped"] == whole["skipped"] != []
    assert contents(pack) == contents(tmp_path / "whole")


def test_indexed_tars_are_not_read_again(versions, tmp_path):
    (first, second), folder, pack = versions, tmp_path / "tars", tmp_path / "pack"
    tars = write_shards(folder, [sample(n, txt="word " * n) for n in range(30)])
    tars.append(write_tar(folder / "stray.tar", {"a.jpg": picture(0), "a.cls": b"1", "notes": b""}))
    command = folder, "index", folder, "--json", "--out"
    indexed = first.call(building.watch, *command, pack)
    assert indexed.opened == {tar.name for tar in tars}
    before = contents(pack)

    again = second.call(building.watch, *command, pack)
    assert (again.opened, again.report["tars_read"], again.report["committed"]) == (set(), 0, False)
    assert again.report["skipped"] == indexed.report["skipped"] != []
    assert again.report["warnings"] == indexed.report["warnings"] != []
    assert contents(pack) == before

    second.call(building.watch, *command, tmp_path / "afresh")
    assert contents(tmp_path / "afresh") == before

    write_shards(folder, [sample(40, txt="new")], pattern="more-%03d.tar")
    grown = second.call(building.watch, *command, pack)
    assert (grown.opened, grown.report["added"]) == ({"more-000.tar"}, 1)


@pytest.mark.slow
def test_the_release_reads_what_the_current_code_wrote(release, tmp_path):
    source, packs = tmp_path / "source", [tmp_path / format for format in FORMATS]
    for files in (images(20), images(30) | {"dog/1.jpg": picture(99), "emu/0.jpg": picture(98)}):
        write(source, files)
        for format, pack in zip(FORMATS, packs):
            building.build(source, format, pack, workers=1)
    assert release.call(reading.read_whole, packs) == [labelled(files)] * len(FORMATS)
    for pack in packs:
        assert release.call(building.watch, source, "verify", pack, "--json").report["ok"]


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"seg_train/a/1.txt": b"1", "seg_test/a/2.txt": b"2"}, {}),
        (dict.fromkeys(["a/1.png", "a/1_mask.png"], picture(1, format="PNG")), {}),
        ({f"{i}.{name}": picture(i) for i, name in enumerate(["avif", "avif", "avif", "jpg"])}, {}),
        ({"a.txt": b"a", "b.txt": b"b", "t.csv": b"file,label\na,-1\nb,2"}, {"labels": "t.csv"}),
        (
            {"a.txt": b"a", "b.txt": b"b", "trainval.csv": b"a.txt,x", "test.csv": b"b.txt,y"},
            {"labels": ["trainval.csv", "test.csv"]},
        ),
    ],
    ids=["split folders", "masks", "file types", "label type", "split tables"],
)
def test_a_rebuild_keeps_what_the_release_guessed_and_warns(release, tmp_path, files, options):
    source, pack = write(tmp_path / "source", files), tmp_path / "pack"
    release.call(building.build, source, "wds", pack, workers=1, **options)
    report = building.build(source, "wds", pack, workers=1, **options)
    assert not report["committed"]
    assert "keeps the pack's guess" in report["warnings"][0]
    assert building.build(source, "wds", pack, workers=1, reconfigure=True, **options)["committed"]


@pytest.mark.slow
def test_the_release_reads_what_format_version_1_writes(release, tmp_path, fmt):
    photos = {f"{name}/{i}.jpg": picture(i, (320, 240)) for i, name in enumerate("abababab")}
    source, pack = write(tmp_path / "source", dict(list(photos.items())[:4])), tmp_path / "pack"
    building.build(source, fmt, pack, format_version=1, workers=1)
    write(source, photos)
    cli("update", pack, "--workers", 1)
    assert release.call(reading.read_whole, [pack]) == [labelled(photos)]
    report = release.call(building.build, source, fmt, pack, workers=1)
    assert (report["samples"], report["committed"]) == (8, False)


@pytest.mark.slow
def test_a_released_pack_is_updated_and_gated(release, tmp_path, fmt):
    source, pack = write(tmp_path / "source", images(6)), tmp_path / "pack"
    release.call(building.build, source, fmt, pack, shard_size="1MB", workers=1)
    assert "up to date" in cli("update", pack, "--workers", 1).stdout
    (source / "cat/0.jpg").unlink()
    cli("update", pack, "--max-change", "deleted=0", "--workers", 1, code=4)
    assert release.call(reading.read_whole, [pack]) == [labelled(images(6))]
    cli("update", pack, "--accept", "--workers", 1)
    assert release.call(reading.read_whole, [pack]) == [labelled(tree(source))]
    with pytest.raises(RuntimeError, match="--max-change"):  # or it would drop the limit
        release.call(building.build, source, fmt, pack, shard_size="1MB", workers=1)


@pytest.mark.parametrize("reason", ["derived", "deferred", "rolled back"])
def test_the_release_refuses_format_2_and_deletes_nothing(release, tmp_path, fmt, reason):
    pack = deferring.start(tmp_path, padded(60), fmt)
    if reason == "deferred":
        deferring.change_a_little(tmp_path / "source")
        assert deferring.defer(tmp_path, fmt).needs_compact
    else:
        packer.derive(pack, "size", lambda files: list(map(len, files)))
    if reason == "rolled back":  # to content of format 1, and then the last record is gc's
        cli("tag", pack, "derived")
        cli("rollback", pack, 1)
        cli("gc", pack, "--keep", 0)
    before = pack_files(pack)

    for words in (
        ["gc", pack, "--keep", 0],
        ["info", pack],
        ["verify", pack],
        ["rollback", pack, 1],
        ["copy", pack, tmp_path / "copy"],
        ["build", tmp_path / "source", "--format", fmt, "-o", pack, "--reconfigure"],
    ):
        code, output = release.call(building.attempt, *words)
        assert code == 1 and "format version 2" in output and "Upgrade packer" in output, words
    with pytest.raises(RuntimeError, match="Upgrade packer"):
        release.call(reading.read_whole, [pack])
    assert pack_files(pack) == before


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Reading snapshot")
def test_the_page_on_upgrading(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {f"{name}/{i}.jpg": picture(i, (160, 120 + i)) for i, name in enumerate("bcbca")}
    source, pack = tmp_path / "images", tmp_path / "images-wds"
    for count in (4, 5):  # so the class `a` has the last id
        write(source, dict(list(files.items())[:count]))
        release.call(building.build, source, "wds", pack, workers=1)

    def loader(pack):
        return readers.Loader(readers.open_dataset(pack, shuffle=True, decode="bytes"), 1)

    running = loader(pack)
    steps = iter(running)
    next(steps)
    state, rest = running.state_dict(), [batch[0] for batch in steps]
    shards = deferring.shard_files(pack)

    run_page("reference/operating/upgrading.md")
    assert shards < deferring.shard_files(pack) and deferring.head(pack).version == 2
    (shown,) = blocks("reference/operating/upgrading.md", "text")
    code, output = release.call(building.attempt, "info", pack, "--snapshot", "version-1")
    assert code == 1 and shown.strip().replace("000002", "000003") in output

    ways_back = [tmp_path / "images-before", tmp_path / "images-latest"]
    assert release.call(reading.read_whole, ways_back) == [labelled(files)] * 2
    assert [deferring.head(each).content.classes for each in ways_back] == [("b", "c", "a")] * 2
    for each in (pack, ways_back[0]):
        resumed = loader(each)
        resumed.load_state_dict(state)
        assert [batch[0] for batch in resumed] == rest
