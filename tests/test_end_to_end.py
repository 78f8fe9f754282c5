"""Real data through the README's lines, and the demo."""

import re
import shlex

import pytest
import torch

from tests.support.helpers import ROOT, cli, cli_json, images, python, tree, write
from tests.support.pages import blocks


@pytest.mark.slow
@pytest.mark.parametrize("data", ["cifar", "imagenet"])
@pytest.mark.thinned
@pytest.mark.exhaustive
def test_real_images_pack_unpack_and_train(request, data, fmt, tmp_path, monkeypatch):
    source = request.getfixturevalue(data)
    source = source / "train" if data == "cifar" else source
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").symlink_to(source)
    (command,) = re.findall(r"\$ packer (build .*)", "".join(blocks("README.md", "console")))
    cli(*shlex.split(command.replace("wds", fmt), comments=True))
    assert cli_json("unpack", f"images-{fmt}", "back")["files"] == (
        50_000 if data == "cifar" else 500
    )
    assert tree("back") == tree(source)

    class Enough(Exception):
        pass

    def train_step(images, labels):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            model(images[:, :, ::28, ::28].flatten(1) - 0.5), labels
        )
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if len(losses) == 20:
            raise Enough

    model, losses = torch.nn.Linear(3 * 8 * 8, 500), []
    optimizer = torch.optim.SGD(model.parameters(), 1.0)
    code = blocks("README.md", "python")[0].replace("images-wds", f"images-{fmt}")
    with pytest.raises(Enough):
        exec(code, names := {"train_step": train_step})
        for _ in range(2):  # an epoch of the photos has 8 steps
            for batch in names["loader"]:
                train_step(*batch)
    assert losses[-1] < losses[0]


@pytest.mark.slow
@pytest.mark.parametrize("own_folder", [False, True])
@pytest.mark.thinned
def test_the_demo_trains_until_the_loss_falls(tmp_path, own_folder):
    flat = {path.replace("/", "-"): data for path, data in images(20).items()}
    folder = [write(tmp_path, flat)] if own_folder else []
    out = python(ROOT / "scripts/demo.py", *folder, env={"OMP_NUM_THREADS": "1"}).stdout
    first, last = map(float, re.search(r"from (\S+) to (\S+)\.", out).groups())
    assert last < 0.6 * first
