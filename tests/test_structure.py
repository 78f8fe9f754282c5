"""The rules of docs/internals/architecture.md."""

import ast
import collections
import functools
import graphlib
import json
import shutil

import msgspec
import pytest

import packer
import readers
from packer import media
from packer.pack.history import History
from packer.storage import open_store
from tests.support.helpers import ROOT, cli, numbers, pack_of, python, write

# Within a package, a folder imports only from those before it. "" is the package's `__init__.py`.
FOLDERS = {
    "packer": "base storage media pack options layout sources builder commands cli __main__",
    "readers": "order selection images compound batches sync datasets loading bench",
}

TOY_FORMAT = '''
"""Each member follows a line with its key and its length."""

SUFFIX = ".toy"


def weigh(sizes, labelled):
    return (sizes + 30).sum(axis=1) + 30 * labelled


def write(path, fields, samples):
    offsets = []
    with open(path, "wb") as file:
        for key, label, found in samples:
            for _, data in filter(None, found):
                file.write(b"%s %d\\n" % (key.encode(), len(data)))
                offsets.append(file.tell())
                file.write(data)
            if label is not None:
                file.write(b"%s %d\\n%d" % (key.encode(), len(str(label)), label))
    return offsets


def members(path, fields):
    with open(path, "rb") as file:
        while line := file.readline():
            key, size = line.split()
            yield key.decode(), file.read(int(size))
'''

TOY_KIND = '''
"""Point clouds, with three numbers on each line."""

import numpy as np

from packer.base.errors import BadSample
from packer.media.kind import DecodeOptions, Kind, Measurement


class PointsKind(Kind):
    name = "points"
    extensions = ("xyz",)
    is_media = stacks = True

    def decode(self, data, options):
        try:
            return np.array(data.split(), np.float32).reshape(-1, 3)
        except ValueError:
            raise BadSample("not three numbers for each point") from None

    def measure(self, data, limits):
        return Measurement(length=len(data.splitlines()))

    def preview(self, data, limits):
        return {"text": f"a cloud of {len(self.decode(data, DecodeOptions()))} points"}


KIND = PointsKind()
'''

RUN_COMMANDS = """
import json, pathlib, packer.cli, readers

def run(command):
    try:
        packer.cli.main(command.split())
    except SystemExit as end:
        assert not end.code
"""

TOY_KIND_JOB = """
report = packer.build("source", out="pack", workers=1)
run("preview pack --out page.html")
dataset = readers.open_dataset("pack", fields=["points"])
stacked, labels = next(iter(readers.Loader(dataset.subset(classes="short"), 4)))
by_length = readers.Loader(dataset, 4, bucket_by_length=True, collate_fn=readers.pad_collate)
print(json.dumps({
    "fields": report.fields,
    "skipped": report.skipped,
    "stacked": sorted(stacked.tolist()),
    "lengths": sorted(lengths.tolist() for _, lengths, _ in by_length),
}))
"""

TOY_FORMAT_JOB = """
run("build source --format toy --shard-size 200 --workers 1")
shards = len(list(pathlib.Path("source-toy").glob("shard-*.toy")))
for path in pathlib.Path("source").glob("*/1?.bin"):
    path.unlink()
run("build source --format toy --shard-size 200 --workers 1")
run("verify source-toy --workers 1")
dataset = readers.open_dataset("source-toy", shuffle=True, transform=int)
found = [pair for x, y in readers.Loader(dataset, 4) for pair in zip(x.tolist(), y.tolist())]
print(shards > 1, sorted(found))
"""


@functools.cache
def source_trees():
    """The syntax tree of each module of the two packages, by its name."""
    trees = {}
    for package in FOLDERS:
        for path in (ROOT / package).rglob("*.py"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            trees[name.removesuffix(".__init__")] = ast.parse(path.read_bytes())
    return trees


def nodes(of_type):
    """Each node of this type in the source, after the name of its module."""
    for module, tree in source_trees().items():
        yield from ((module, node) for node in ast.walk(tree) if isinstance(node, of_type))


def folders(root):
    return [init.parent for init in root.rglob("__init__.py")]


def run_with_one_more_file(folder, path, code, job):
    """Run a job in `folder`, on a copy of the source that has this file too. Return its output."""
    for package in FOLDERS:
        shutil.copytree(ROOT / package, folder / package)
    write(folder, {path: code.encode()})
    return python("-c", RUN_COMMANDS + job, cwd=folder, env={"PYTHONPATH": str(folder)}).stdout


@functools.cache
def imports():
    """For each module, the modules that it imports, and whether it does so only in a function.

    Imports under `TYPE_CHECKING` count like any other.
    """
    modules = source_trees()

    def found(node, lazy):
        if isinstance(node, ast.Import):
            yield from ((alias.name, lazy) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from ((name if name in modules else node.module, lazy) for name in names)
        else:
            for child in ast.iter_child_nodes(node):
                yield from found(child, lazy or isinstance(node, ast.FunctionDef))

    return {name: set(found(tree, False)) for name, tree in modules.items()}


def own_imports():
    pairs = {
        (module, name) for module, its in imports().items() for name, _ in its if name != module
    }
    return {(module, name) for module, name in pairs if name in imports()}


def importers(*libraries):
    return {
        (module, lazy)
        for module, its in imports().items()
        for name, lazy in its
        if name.partition(".")[0] in libraries
    }


def position(module):
    """The position of a module's folder in the order of its package."""
    package, _, rest = module.partition(".")
    return [*FOLDERS[package].split(), ""].index(rest.partition(".")[0])


@pytest.mark.parametrize("package", FOLDERS)
def test_a_folder_imports_only_from_those_before_it(package):
    within = {pair for pair in own_imports() if all(name.startswith(package) for name in pair)}
    assert within and {(a, b) for a, b in within if position(b) > position(a)} == set()


def test_imports_make_no_cycle():
    sorter = graphlib.TopologicalSorter(dict.fromkeys(imports(), ()))
    for module, name in own_imports():
        sorter.add(module, name)
    assert set(sorter.static_order()) == imports().keys()


def test_packer_needs_torch_only_to_bench():
    found = importers("torch", "torchvision", "readers")
    assert {its for its in found if its[0].startswith("packer")} == {("packer.cli.bench", True)}


@pytest.mark.parametrize(
    "libraries, home",
    [
        (["fsspec", "s3fs", "aiohttp", "botocore", "http"], "packer.storage.remote."),
        (["lmdb", "h5py"], "packer.pack.formats."),
        (["ray"], "packer.builder.ray"),
    ],
)
def test_a_library_is_used_in_one_place(libraries, home):
    modules = {module for module, _ in importers(*libraries)}
    assert modules and {module for module in modules if not module.startswith(home)} == set()


def test_no_folder_has_more_than_about_ten_entries():
    for folder in (folder for package in FOLDERS for folder in folders(ROOT / package)):
        entries = [path for path in folder.iterdir() if not path.name.startswith("__")]
        assert len(entries) <= 11, folder


@pytest.mark.parametrize("package", FOLDERS)
def test_the_tests_mirror_the_source(package):
    of_source = {folder.relative_to(ROOT) for folder in folders(ROOT / package)}
    of_tests = {folder.relative_to(ROOT / "tests") for folder in folders(ROOT / "tests" / package)}
    assert {folder for folder in of_source if len(folder.parts) == 2} <= of_tests <= of_source


def test_every_module_says_what_it_is():
    assert [module for module, tree in source_trees().items() if not ast.get_docstring(tree)] == []


def test_no_two_classes_share_a_name():
    names = collections.Counter(node.name.lstrip("_") for _, node in nodes(ast.ClassDef))
    assert [name for name, times in names.items() if times > 1] == []


def test_the_source_does_not_use_unittest():
    assert importers("unittest", "mock") == set()


def test_only_the_index_knows_the_columns_of_a_row():
    users = {module for module, node in nodes(ast.Attribute) if node.attr == "_words"}
    assert users == {"packer.pack.index.rows"}


def test_no_code_switches_on_the_name_of_a_kind():
    names = {kind.name for kind in media.all_kinds()}
    switches = [
        f"{module}: {ast.unparse(comparison)}"
        for module, comparison in nodes(ast.Compare)
        if "kind" in ast.unparse(comparison.left)
        and any(getattr(node, "value", None) in names for node in ast.walk(comparison))
    ]
    assert switches == []


@pytest.mark.slow
def test_a_new_kind_takes_one_file(tmp_path):
    clouds = {f"short/{i}.xyz": b"%d 0 1\n" % i for i in range(4)}
    clouds |= {f"long/{i}.xyz": b"%d 2 3\n" % i * 5 for i in range(4)}
    write(tmp_path / "source", {**clouds, "long/cut.xyz": b"1 2", "long/0.txt": b"a caption"})

    said = run_with_one_more_file(tmp_path, "packer/media/points.py", TOY_KIND, TOY_KIND_JOB)
    assert json.loads(said.splitlines()[-1]) == {
        "fields": ["points", "text"],
        "skipped": [{"path": "long/cut.xyz", "reason": "not three numbers for each point"}],
        "stacked": [[[i, 0, 1]] for i in range(4)],
        "lengths": [[1] * 4, [5] * 4],
    }
    page = (tmp_path / "page.html").read_text()
    assert (page.count("a cloud of 1 points"), page.count("a cloud of 5 points")) == (4, 4)


@pytest.mark.slow
def test_a_fourth_format_takes_one_file(tmp_path):
    write(tmp_path / "source", numbers(30))
    said = run_with_one_more_file(
        tmp_path, "packer/pack/formats/toy.py", TOY_FORMAT, TOY_FORMAT_JOB
    )
    assert said.splitlines()[-1] == f"True {[(n, n % 3) for n in (*range(10), *range(20, 30))]}"

    without_numpy = "import sys; sys.modules['numpy'] = None; import packer.cli; packer.cli.main()"
    usage = python(
        "-c", without_numpy, "build", "--help", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}
    )
    assert "[wds|lmdb|hdf5|toy]" in usage.stdout


def test_a_format_of_a_later_release_is_refused(tmp_path):
    pack = pack_of(tmp_path, numbers(3))
    history, replace = History(open_store(pack)), msgspec.structs.replace
    content = replace(history.head.content, format="toy")
    history.commit(replace(history.head, number=2, id=content.identify(), content=content))
    for command in ("verify", "shards", "gc"):
        assert "Upgrade packer" in cli(command, pack, code=1).stderr
    with pytest.raises(packer.PackerError, match="Upgrade packer"):
        readers.open_dataset(pack)
