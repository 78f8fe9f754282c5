"""The README from top to bottom, on a messy folder."""

import pytest
import torch

import readers
from tests.support.helpers import cli, images, labelled, picture, stored, write
from tests.support.pages import blocks, run_page

pytestmark = pytest.mark.usefixtures("cache")

QUICKER = {"Crop(224)": "Crop(4)", '["epoch"], 10)': '["epoch"], 2)', "workers=2": "workers=0"}


class Crash(Exception):
    pass


def training(crash_at=None):
    model, seen = torch.nn.Linear(1, 1), []

    def train_step(images, labels):
        if len(seen) == crash_at:
            raise Crash
        seen.append((images.sum().item(), labels.tolist()))

    optimizer = torch.optim.SGD(model.parameters())
    return {"model": model, "optimizer": optimizer, "train_step": train_step, "seen": seen}


def restart(crash_at=None):
    """The first example's loader in the second one's loop, as a new process would have them."""
    first, second = blocks("README.md", "python")
    code, names = first.partition("\nfor ")[0] + "\n" + second, training(crash_at)
    for old, new in QUICKER.items():
        code = code.replace(old, new)
    if crash_at is None:
        exec(code, names)
    else:
        with pytest.raises(Crash):
            exec(code, names)
    return names["seen"]


@pytest.mark.slow
def test_build_preview_train_crash_resume_rebuild_and_publish(tmp_path, s3, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = images(1200, ("cat", "dog", "ship"))
    write("images", files | {".DS_Store": b"", "cat/page.jpg": b"<html>", "dog/empty.jpg": b""})

    def command(*arguments):
        printed = cli(*arguments).stdout
        if arguments[0] == "preview":
            files["dog/new.jpg"] = picture(1200)
            write("images", {"dog/new.jpg": files["dog/new.jpg"]})
        if arguments[0] == "build" and "dog/new.jpg" in files:
            assert "1 added" in printed
        return printed

    run_page("README.md", QUICKER | {"s3://packs/images": s3.url}, training(), command)
    assert stored(s3.url) == labelled(files)
    assert readers.open_dataset(s3.url).total == 1201

    (tmp_path / "last.pt").unlink()
    unbroken = restart()
    (tmp_path / "last.pt").unlink()
    assert len(unbroken) == 38
    assert restart(crash_at=19) + restart(crash_at=5) + restart() == unbroken
