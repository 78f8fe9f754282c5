"""Install packer without torch, for a machine that packs and never trains.

pip has no way to leave out one of a project's dependencies. So this installs the others, as
pyproject.toml lists them, and then packer alone. It installs into the Python that runs it.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
TRAINING_ONLY = {"torch", "torchvision"}
# The other extras are for working on packer itself.
EXTRAS = sorted(set(PROJECT["optional-dependencies"]) - {"bench", "dev", "moto"})


def requirements(extras: list[str]) -> list[str]:
    wanted = list(PROJECT["dependencies"])
    for extra in extras:
        wanted += PROJECT["optional-dependencies"][extra]
    return [line for line in wanted if re.split(r"[^\w.-]", line)[0] not in TRAINING_ONLY]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*", metavar="EXTRA", help=", ".join(EXTRAS))
    parser.add_argument("--list", action="store_true", help="only print the requirements")
    arguments = parser.parse_args()
    if unknown := [extra for extra in arguments.extras if extra not in EXTRAS]:
        parser.error(f"there is no extra {unknown[0]!r}; choose from {', '.join(EXTRAS)}")

    wanted = requirements(arguments.extras)
    if arguments.list:
        print(*wanted, sep="\n")
        return 0
    install = [sys.executable, "-m", "pip", "install"]
    if failure := subprocess.call([*install, *wanted]):
        return failure
    return subprocess.call([*install, "--no-deps", CHECKOUT])


if __name__ == "__main__":
    sys.exit(main())
