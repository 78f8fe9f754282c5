"""The two halves of scripts/wheel: `lend ENV` before an install, and `try` in ENV after it."""

import importlib.util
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


if __name__ == "__main__":
    if sys.argv[1] == "lend":
        lend(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main_job(Path(scratch))
