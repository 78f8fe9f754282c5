"""The recipes in docs/guide/several-gpus.md, killed and resumed on two ranks."""

import os
import re
import signal
import time
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import packer
import readers
from tests.support.helpers import images, numbers, pack_of
from tests.support.loops import augment, dataset, flat, loader, seen
from tests.support.pages import blocks
from tests.support.ranks import run_ranks

SAMPLES, STEPS = 65, 5  # shares of 32 and 33, so one rank must shrink its last batches


def train(recipe, folder, die_at):
    """Return the weights and this rank's batches."""
    os.chdir(folder)
    model, inputs = torch.nn.Linear(4, 3), []
    torch.nn.init.zeros_(model.weight), torch.nn.init.zeros_(model.bias)
    torch.manual_seed(int(os.environ["RANK"]))

    def watch(_, arguments):
        if len(inputs) == die_at:
            dist.barrier()  # rank 0 has saved the step before
            if dist.get_rank() == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(100)
        inputs.append(arguments[0].tolist())

    model.register_forward_pre_hook(watch)
    (code,) = blocks("guide/several-gpus.md", "python", recipe)
    # The first script has a transform and a model of its own, which give way to ours.
    code = re.sub(r"(?m)^(from torchvision|tf =) .*", "", code)
    code = re.sub(r"models\.resnet18.*", "make_model()", code)
    exec(code, {"make_model": lambda: model, "tf": augment, "__name__": "recipe"})
    dist.barrier()
    return model.weight.tolist(), inputs


def check(recipe, tmp_path, fmt, stops):
    pack = pack_of(tmp_path, numbers(SAMPLES), fmt)
    for name in ("unbroken", "broken"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "images-wds").symlink_to(pack)
    unbroken = run_ranks(train, recipe, tmp_path / "unbroken", None)
    epochs = [
        [int(x[0]) for _, batches in unbroken for x in flat(batches[at : at + STEPS])]
        for at in range(0, 3 * STEPS, STEPS)
    ]
    assert [sorted(epoch) for epoch in epochs] == [list(range(SAMPLES))] * 3
    assert len(set(map(tuple, epochs))) == 3
    assert any(flat(unbroken[0][0])) and unbroken[0][0] == unbroken[1][0]  # it has trained

    for steps in stops:
        assert run_ranks(train, recipe, tmp_path / "broken", steps) is None
    resumed = run_ranks(train, recipe, tmp_path / "broken", None)
    assert resumed == [(weights, batches[sum(stops) :]) for weights, batches in unbroken]


@pytest.mark.slow
def test_plain_ddp(tmp_path, fmt):
    check("Plain DDP", tmp_path, fmt, [7])


def train_as_typed(folder):
    os.chdir(folder)
    (code,) = blocks("guide/several-gpus.md", "python", "Plain DDP")
    exec(code, names := {})
    dist.barrier()
    return names["model"].module.fc.weight.tolist()


@pytest.mark.exhaustive
def test_plain_ddp_runs_as_typed(tmp_path):
    pack_of(tmp_path, images(4)).rename(tmp_path / "images-wds")
    first, second = run_ranks(train_as_typed, tmp_path)
    saved = torch.load(tmp_path / "last.pt")
    assert first == second == saved["model"]["module.fc.weight"].tolist()
    assert saved["loader"]["epoch"] == 2


@pytest.mark.slow
@pytest.mark.timeout(600)  # eight processes import a framework
@pytest.mark.parametrize(
    ("recipe", "fmt"),
    [
        ("Lightning", "wds"),
        ("Fabric", "hdf5"),
        ("Accelerate", "lmdb"),
        pytest.param("The Trainer of transformers", "wds", marks=pytest.mark.exhaustive),
        ("StatefulDataLoader", "hdf5"),
    ],
)
@pytest.mark.thinned
def test_frameworks(tmp_path, recipe, fmt):
    check(recipe, tmp_path, fmt, [STEPS, 2])  # after an epoch's last batch, then mid-epoch


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.exhaustive
def test_stateful_dataloader_on_samples(numbered, workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make():
        return StatefulDataLoader(dataset(numbered(50)), 8, num_workers=workers)

    unbroken, first, states = make(), [], []
    for x, _ in unbroken:
        first.append(x.tolist())
        states.append(unbroken.state_dict())
    ended, second = unbroken.state_dict(), seen(unbroken)
    for step, state in enumerate(states, 1):
        data = make()
        data.load_state_dict(state)
        assert (seen(data), seen(data)) == (flat(first[step:]), second), step
    data = make()
    data.load_state_dict(ended)
    assert seen(data) == second


def lightning_alone(pack, folder):
    import lightning

    del os.environ["TORCHELASTIC_RUN_ID"]
    found = []

    class Recorder(lightning.LightningModule):
        def training_step(self, batch):
            found.append(batch[0].tolist())

        def predict_step(self, batch):
            return batch[0].tolist()

        def configure_optimizers(self):
            return None

    def trainer(epochs):
        return lightning.Trainer(max_epochs=epochs, default_root_dir=folder, logger=False)

    first = trainer(2)
    first.fit(Recorder(), loader(pack, 8))
    trainer(3).fit(Recorder(), loader(pack, 8), ckpt_path=first.checkpoint_callback.best_model_path)
    return flat(found), flat(trainer(1).predict(Recorder(), loader(pack, 8, shuffle=False)))


@pytest.mark.slow
def test_lightning_resumes_from_an_epoch_end_and_predicts(tmp_path):
    pack = pack_of(tmp_path, numbers(50))
    ((trained, predicted),) = run_ranks(lightning_alone, pack, tmp_path, ranks=1)
    data = loader(pack, 8)
    assert trained == seen(data) + seen(data) + seen(data)
    assert predicted == seen(DataLoader(dataset(pack, shuffle=False), 8))


def test_accelerates_own_way_to_resume_is_refused(tmp_path):
    import accelerate

    skipping = accelerate.skip_first_batches(loader(pack_of(tmp_path, numbers(20)), 4), 2)
    with pytest.raises(packer.PackerError, match="skip_first_batches"):
        list(skipping)


def under_accelerate(pack):
    import accelerate

    def schedule_warnings(**options):
        data = loader(pack, 4)
        optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 1.0)
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(data))
        with warnings.catch_warnings(record=True, action="always") as said:
            accelerate.Accelerator(**options).prepare(optimizer, data, decay)
        return [each for each in said if "ends early" in str(each.message)]

    assert len(schedule_warnings()) == 1
    assert schedule_warnings(step_scheduler_with_optimizer=False) == []

    found = []
    for dispatch in (True, False):
        options = accelerate.DataLoaderConfiguration(dispatch_batches=dispatch)
        prepare = accelerate.Accelerator(dataloader_config=options).prepare
        with pytest.raises(packer.PackerError, match="world_size=1"):
            list(prepare(DataLoader(dataset(pack), 4)))
        found.append(seen(prepare(DataLoader(dataset(pack, world_size=1), 4))))

    prepare = accelerate.Accelerator().prepare
    indexed = readers.MapDataset(pack)
    for split_already in (
        DataLoader(indexed, batch_sampler=readers.StratifiedBatchSampler(indexed, 4)),
        DataLoader(readers.open_dataset(f"{pack}/*.tar"), 4),
    ):
        with pytest.raises(packer.PackerError, match="world_size=1"):
            list(prepare(split_already))
    return found


@pytest.mark.slow
def test_accelerate_neither_splits_twice_nor_shortens_a_schedule_silently(tmp_path):
    first, second = run_ranks(under_accelerate, pack_of(tmp_path, numbers(32)))
    assert [sorted(a + b) for a, b in zip(first, second)] == [list(range(32))] * 2
