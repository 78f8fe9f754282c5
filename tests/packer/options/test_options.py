"""Each build option is declared once, and its flag, keyword and key of a job follow from that."""

import inspect
import json
import pydoc
import shutil

import pytest

import packer
from packer.cli import main
from packer.commands.jobs.jobs_file import JOB_KEYS
from packer.options import Options
from tests.support.helpers import ROOT, numbers, python, write

NEW_OPTION = """
    toy_size: int | None = option(types.SIZE, None, help="A toy.", normalise=normalise.size)

    def __post_init__("""

USE_NEW_OPTION = """
import json, packer, packer.cli
from packer.commands.info import info
from packer.storage import open_store

packer.build("source", out="by-keyword", toy_size="1kB", workers=1)
for command in ("build source -o by-flag --toy-size 1kB --workers 1", "run jobs.toml"):
    packer.cli.main(command.split(), standalone_mode=False)
packs = ("by-keyword", "by-flag", "by-job")
print(json.dumps([info(open_store(pack), None)["options"] for pack in packs]))
"""


def test_the_flags_the_keywords_and_the_keys_of_a_job_agree():
    keywords = inspect.signature(packer.build).parameters
    flags = {flag.name: flag for flag in main.commands["build"].params}
    assert flags.keys() - {"as_json"} == keywords.keys() - {"storage_options"}
    no_keys = {"storage_options", "dry_run", "accept"}
    assert JOB_KEYS.keys() - {"keep", "derive"} == keywords.keys() - no_keys

    group = main.make_context("packer", ["build"])
    defaults = main.commands["build"].make_context("build", ["data"], parent=group).params
    for name in flags.keys() - {"as_json", "source"}:
        assert defaults[name] == keywords[name].default, name


def test_a_new_option_takes_one_entry(tmp_path):
    shutil.copytree(ROOT / "packer", tmp_path / "packer")
    declarations = tmp_path / "packer/options/declarations.py"
    declarations.write_text(
        declarations.read_text().replace("\n    def __post_init__(", NEW_OPTION)
    )
    write(tmp_path / "source", numbers(3))
    job = b'[jobs.a]\nsource = "source"\nout = "by-job"\ntoy-size = "1kB"\nworkers = 1'
    write(tmp_path, {"jobs.toml": job})

    said = python("-c", USE_NEW_OPTION, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}).stdout
    assert json.loads(said.splitlines()[-1]) == [{"toy_size": 1000}] * 3


def test_help_shows_the_keywords_and_an_unknown_one_is_refused():
    assert "max_side: int | None = None" in pydoc.render_doc(packer.build)
    with pytest.raises(TypeError, match="unexpected keyword argument 'max_sid'"):
        packer.build("source", max_sid=8)


def test_options_are_recorded_as_the_first_release_did():
    """A ledger's notes hold them as JSON text, so their order counts too."""
    recorded = Options.parse(
        max_table_size="1kB",
        max_expansion=7,
        max_file_size=1000,
        max_pixels=9,
        exclude=["b", "a", "b"],
        include="*.jpg",
        split_by="id",
        split={"val": "10%", "test": 0.2},
        field={"image": "./images/", "mask": "masks:mask"},
        classes=[1, 2],
        label_type="class",
        label_column="kind",
        file_column="name",
        labels=["./l.csv", "l.csv"],
        decoded=False,
        tiled=True,
        quality=80,
        max_side=8,
        check="none",
        shard_size="1MB",
        format="lmdb",
    ).recorded()
    assert list(recorded.items()) == [
        ("format", "lmdb"),
        ("shard_size", 1_000_000),
        ("check", "none"),
        ("max_side", 8),
        ("quality", 80),
        ("tiled", True),
        ("labels", ["l.csv"]),
        ("file_column", "name"),
        ("label_column", ["kind"]),
        ("label_type", "class"),
        ("classes", ["1", "2"]),
        ("field", ["image=images", "mask=masks:mask"]),
        ("split", ["test=0.2", "val=0.1"]),
        ("split_by", "id"),
        ("include", ["*.jpg"]),
        ("exclude", ["a", "b"]),
        ("max_pixels", 9),
        ("max_file_size", 1000),
        ("max_expansion", 7),
        ("max_table_size", 1000),
    ]
    assert Options.parse(format="wds", max_file_size="2GB", classes=[]).recorded() == {}


@pytest.mark.parametrize(
    ("given", "differs", "stores_like", "regroups"),
    [
        ({}, False, True, False),
        ({"max_side": 8}, True, False, False),
        ({"exclude": "*.txt"}, True, True, True),
        ({"split": "val=0.1"}, True, True, False),
        ({"max_pixels": 10}, True, False, False),
        ({"max_pixels": 10**10}, False, True, False),
        ({"max_expansion": 1}, True, True, False),
    ],
)
def test_what_another_value_means_for_a_rebuild(given, differs, stores_like, regroups):
    options = Options.parse(**given)
    assert bool(options.differences({})) == differs
    assert (options.stores_like({}), options.regroups({})) == (stores_like, regroups)


def test_an_option_of_a_later_release_is_a_difference():
    assert Options().differences({"later": 3}) == [
        "--later: the pack has 3, this build the default"
    ]


@pytest.mark.parametrize("command", [[], ["build"]])
def test_help_imports_nothing_heavy(command):
    imports = python("-X", "importtime", "-m", "packer", *command, "--help").stderr
    assert " numpy\n" not in imports and " packer.storage\n" not in imports
