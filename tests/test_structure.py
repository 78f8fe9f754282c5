"""The rules of docs/architecture.md."""

import ast
import functools
import graphlib
import shutil

import msgspec
import pytest

import packer
import readers
from packer.pack.history import History
from packer.storage import open_store
from tests.support.helpers import ROOT, cli, numbers, pack_of, python, write

# Within a package, a folder imports only from those before it. "" is the package's `__init__.py`.
FOLDERS = {
    "packer": "base storage media pack options layout sources builder commands cli __main__",
    "readers": "order selection images batches sync datasets loading bench",
}
# The imports that do not follow that order yet.
PENDING = ("packer.cli", "packer.commands.jobs", "packer.builder", "readers.")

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

TOY_JOB = """
import pathlib, packer.cli, readers

def run(command):
    try:
        packer.cli.main(command.split())
    except SystemExit as end:
        assert not end.code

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
def imports():
    """For each module, the modules that it imports, and whether it does so only in a function.

    Imports under `TYPE_CHECKING` count like any other.
    """
    files = (path for package in ("packer", "readers") for path in (ROOT / package).rglob("*.py"))
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in files
    }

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

    return {name: set(found(ast.parse(path.read_bytes()), False)) for name, path in modules.items()}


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


def height(module):
    """The position of a module's folder in the order of both packages."""
    package, _, rest = module.partition(".")
    order = [*FOLDERS[package].split(), ""]
    return list(FOLDERS).index(package), order.index(rest.partition(".")[0])


def test_a_folder_imports_only_from_those_before_it():
    upwards = {(a, b) for a, b in own_imports() if height(b) > height(a)}
    assert {(a, b) for a, b in upwards if not a.startswith(PENDING)} == set()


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


def test_a_fourth_format_takes_one_file(tmp_path):
    for package in ("packer", "readers"):
        shutil.copytree(ROOT / package, tmp_path / package)
    write(tmp_path / "packer/pack/formats", {"toy.py": TOY_FORMAT.encode()})
    write(tmp_path / "source", numbers(30))

    said = python("-c", TOY_JOB, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}).stdout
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
