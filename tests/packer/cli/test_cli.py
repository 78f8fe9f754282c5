"""Help, likely mistakes, and the terminals and pipes that the command meets."""

import contextlib
import os
import pty
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import packer
import readers
from packer.cli import main
from tests.support.helpers import ROOT, cli, images, links, pack_of, tree, write


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return pack_of(tmp_path_factory.mktemp("cli"), images(20))


@pytest.fixture
def pack(built, monkeypatch):
    monkeypatch.chdir(built.parent)
    return built


def start(*arguments, env=(), **options):
    env = {**os.environ, "PYTHONPATH": str(ROOT), **dict(env)}
    return subprocess.Popen([sys.executable, "-m", "packer", *arguments], env=env, **options)


@pytest.mark.parametrize("name", main.commands)
def test_help_explains_each_option_and_says_where_urls_work(name):
    for option in main.commands[name].params:
        assert option.param_type_name == "argument" or option.help[0].isupper(), option.name
    assert ("s3://" in cli(name, "--help").stdout) == (name != "index")


def test_the_list_of_commands_starts_with_build_and_cuts_nothing_short():
    listed = cli("-h").stdout.partition("Make a pack:")[2]
    assert listed.split()[0] == "build"
    assert "..." not in listed


@pytest.mark.parametrize("name", ["", *main.commands])
def test_help_fits_a_narrow_terminal(name):
    result = CliRunner().invoke(main, [*name.split(), "-h"], terminal_width=50)
    lines = result.stdout.splitlines()
    assert lines and [line for line in lines if len(line) > 50] == []


@pytest.mark.parametrize(
    ("command", "code", "fix"),
    [
        ("build sorce", 1, "sorce does not exist"),
        ("build source/cat/0.jpg", 1, "Give the folder of files"),
        ("build source out", 2, "Name the pack with --out"),
        ("build source --format tar", 2, "'wds', 'lmdb', 'hdf5'"),
        ("build source -o source", 1, "Choose a new or empty folder with --out"),
        ("build source -o new --split 0.1", 2, "such as val=0.1"),
        ("build source -o pack --max-side 8", 1, "add --reconfigure"),
        ("info source", 1, "Give the folder that `packer build` wrote"),
        ("info pack --snapshot 9", 1, "`packer log` lists"),
        ("gc pack --keep 7", 2, "like 7d"),
        ("unpack pack source", 1, "Unpack into a new folder"),
        ("unpack pack s3://packs/files", 2, "Give a path on this machine"),
        ("preview pack -o s3://packs/page.html", 2, "Give a path on this machine"),
        ("run s3://packs/jobs.toml", 2, "Give a path on this machine"),
        ("copy pack s3:/packs/copy", 2, "Write s3://"),
        ("build source -o s3:/packs/copy", 2, "Write s3://"),
    ],
)
def test_a_likely_mistake_names_its_fix_and_writes_nothing(pack, command, code, fix):
    before = tree(pack / ".packer/snapshots")
    result = cli(*shlex.split(command), code=code)
    assert fix in result.stderr
    assert result.stdout == ""
    assert sorted(os.listdir()) == ["pack", "source"]
    assert tree(pack / ".packer/snapshots") == before


def test_a_shard_size_that_looks_like_a_count_is_questioned(pack, tmp_path):
    build = "build", "source", "--dry-run", "-o", tmp_path / "new", "--shard-size"
    assert "counts bytes, not samples" in cli(*build, 1000).stderr
    assert cli(*build, "1000kB").stderr == ""


def test_a_url_that_went_through_pathlib_is_not_taken_for_a_folder():
    with pytest.raises(packer.PackerError, match="pathlib drops the second slash"):
        readers.open_dataset(Path("s3://packs/images"))


def test_a_tilde_is_the_home_folder(pack, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    cli("build", "source", "--out=~/new", "--workers", 1)
    assert len(readers.MapDataset("~/new")) == readers.open_dataset(tmp_path / "new").total == 20
    assert sorted(os.listdir()) == ["pack", "source"]


def test_a_loaders_argument_given_to_a_dataset_is_sent_on(pack):
    with pytest.raises(TypeError, match=r"batch_size=\. Give it to readers\.Loader"):
        readers.open_dataset(pack, batch_size=8)


@pytest.mark.parametrize("follow", [True, False])
def test_a_pack_without_its_hidden_folder_does_not_open_as_loose_tars(pack, tmp_path, follow):
    for link in links(pack):
        shutil.copy(link, tmp_path, follow_symlinks=follow)
    with pytest.raises(packer.PackerError, match=r"hidden \.packer folder.*`packer copy`"):
        readers.open_dataset(tmp_path)
    if follow:
        assert sum(1 for _ in readers.open_dataset(f"{tmp_path}/*.tar")) == 20


def test_a_narrow_terminal_gets_bars_that_fit_and_no_colour(pack, tmp_path):
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 40))
    arguments = "build", "source", "-o", tmp_path / "new"
    process = start(*arguments, env={"NO_COLOR": "1"}, stdout=subprocess.DEVNULL, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while data := terminal.read(4096):
            shown += data
    assert process.wait() == 0
    assert b"%|" in shown and b"\x1b" not in shown
    assert max(map(len, shown.decode().splitlines())) <= 40


@pytest.mark.parametrize("command", ["shards", "log"])
def test_a_closed_pipe_ends_the_command_quietly(pack, command):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(command, "pack", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert process.communicate()[1] == b""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ver", "plain,verify"),
        ("build --shard", "plain,--shard-size"),
        ("build --format l", "plain,lmdb"),
        ("build source --labels ta", "file,ta"),
        ("unpack pack s3://", "file,s3://"),
    ],
)
def test_completion(typed, offered):
    env = {
        "_PACKER_COMPLETE": "bash_complete",
        "COMP_WORDS": f"packer {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert CliRunner().invoke(main, env=env, prog_name="packer").stdout.split() == [offered]


def test_half_an_emoji_in_a_table_stops_no_command(tmp_path, fmt, monkeypatch):
    monkeypatch.chdir(tmp_path)
    row = rb'{"file": "%d.txt", "label": "%s \ud83d", "note \ud83d": "cut \ud83d"}'
    for night, labels in enumerate([(b"sad", b"happy"), (b"happy", b"glad")]):
        write("source", {f"{i}.txt": b"%d" % (i + night) for i in range(4)})
        write(".", {"labels.jsonl": b"\n".join(row % (i, labels[i % 2]) for i in range(4))})
        cli("build", "source", "-o", "pack", "--format", fmt, "--labels", "labels.jsonl")
    assert r"happy \ud83d" in cli("info", "pack").stdout
    for command in ("diff", "table", "preview", "verify", "log"):
        cli(command, "pack")
    cli("unpack", "pack", "unpacked")
    assert packer.build("pack", out="again").classes[0] == "happy \ud83d"
