"""The Python half of scripts/wheel.

`lend ENV` runs before an install. `try` and `try-without-torch` run in ENV after it.
"""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

EXTRAS = ("aiohttp", "pytest", "ray", "s3fs", "soundfile", "soxr")


def lend(environment: Path) -> None:
    """Link torch and what it requires, several GB, into `environment`. pip fetches the rest.

    Print them as constraints, since pip must not replace a package through its link.
    """
    from pip._vendor.packaging.requirements import Requirement

    target = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    pending, seen = [("torch", ""), ("torchvision", "")], set()
    while pending:
        if (wanted := pending.pop()) in seen:
            continue
        seen.add(wanted)
        package = metadata.distribution(wanted[0])
        print(f"{package.name}=={package.version}")
        for top in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
            if not (target / top).exists():
                (target / top).symlink_to(package.locate_file(top))
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": wanted[1]}):
                pending += [(needed.name, extra) for extra in ("", *needed.extras)]


def command(*arguments: object, code: int = 0) -> str:
    program = Path(sys.executable).with_name("packer")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def main_job(folder: Path) -> None:
    import torch
    from PIL import Image
    from torchvision import transforms

    import packer
    import readers

    assert not [name for name in EXTRAS if importlib.util.find_spec(name)]
    checkout = Path(__file__).resolve().parents[1]
    site = Path(packer.__file__).parents[1]
    assert site.is_relative_to(sys.prefix) and site == Path(readers.__file__).parents[1]
    listed = ["git", "ls-tree", "-r", "--name-only", "HEAD", "packer", "readers"]
    files = subprocess.check_output(listed, cwd=checkout, text=True).splitlines()
    missing = [f for f in files if (checkout / f).exists() and not (site / f).exists()]
    assert "packer/py.typed" in files and "readers/py.typed" in files and not missing, missing
    assert command("--version") == f"packer, version {metadata.version('packer')}\n"

    source = folder / "images"
    for number in range(40):
        (source / f"c{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (24, 24), (number, 0, 0)).save(source / f"c{number % 2}/{number}.jpg")
    steps = transforms.Compose([transforms.RandomResizedCrop(8), transforms.ToTensor()])
    for format in ("wds", "lmdb", "hdf5"):
        command("build", source, "--format", format, "--out", pack := folder / format)
        command("verify", pack)
        dataset = readers.open_dataset(pack, shuffle=True, transform=readers.fuse(steps))
        model, seen = torch.nn.Linear(3 * 8 * 8, 2), 0
        for images, labels in readers.Loader(dataset, batch_size=16, num_workers=2):
            torch.nn.functional.cross_entropy(model(images.flatten(1)), labels).backward()
            seen += len(labels)
        assert seen == 40
    command("preview", pack, "--out", folder / "preview.html")
    assert "data:image/" in (folder / "preview.html").read_text()
    assert "packer[ray]" in command("build", source, "--engine", "ray", code=1)


def every_command_without_torch(folder: Path) -> None:
    import numpy
    from PIL import Image

    import packer
    from packer.cli import main

    assert not importlib.util.find_spec("torch") and not importlib.util.find_spec("torchvision")
    assert Path(packer.__file__).is_relative_to(sys.prefix)
    os.chdir(folder)
    for number in range(12):
        Path(f"images/c{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (24, 24), (number * 9, 0, 0)).save(f"images/c{number % 2}/{number}.jpg")
    tried = set()

    def run(line: str, code: int = 0) -> str:
        tried.add(line.split()[0])
        return command(*shlex.split(line), code=code)

    for format in ("wds", "lmdb", "hdf5"):
        run(f"build images --format {format} --out {format} --workers 1")
    Path("tars").mkdir()
    for shard in run("shards wds").split():
        shutil.copy(shard, "tars")
    run("index tars")
    run("build 'tars/*.tar' --out converted")

    run("build images --out pack --defer-rewrites")
    run("tag pack first")
    Path("images/c0/0.jpg").rename("images/c1/0.jpg")
    run("update pack")
    packer.derive("pack", "mean", lambda images: [numpy.mean(its, (0, 1)) for its in images])
    for line in ("diff", "log", "info", "table", "preview", "compact", "verify", "gc"):
        run(f"{line} pack")
    run("copy pack copied")
    run("unpack copied unpacked")
    assert Path("unpacked/c1/0.jpg").read_bytes() == Path("images/c1/0.jpg").read_bytes()
    run("rollback pack first")
    Path("jobs.toml").write_text('[jobs.nightly]\nsource = "images"\nout = "nightly"\n')
    run("run jobs.toml")

    refusal = run("bench pack", code=1)
    assert "needs torch" in refusal and "Traceback" not in refusal
    assert tried == set(main.commands), set(main.commands) - tried
    reading = subprocess.run([sys.executable, "-c", "import readers"], capture_output=True)
    assert b"ModuleNotFoundError: `import readers` needs torch" in reading.stderr


if __name__ == "__main__":
    if sys.argv[1] == "lend":
        lend(Path(sys.argv[2]))
    else:
        trial = {"try": main_job, "try-without-torch": every_command_without_torch}[sys.argv[1]]
        with tempfile.TemporaryDirectory() as scratch:
            trial(Path(scratch))
