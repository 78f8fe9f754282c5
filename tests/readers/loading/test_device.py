"""The way to a device. Tests that need one skip without it."""

import threading
from collections import OrderedDict, UserDict, defaultdict
from types import MappingProxyType

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import transforms as v1
from torchvision.transforms import v2

import readers
from readers.loading import device as devices
from tests.support.helpers import numbers, pack_of
from tests.support.loops import dataset, seen

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs Apple's GPU")


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return pack_of(tmp_path_factory.mktemp("device"), numbers(20))


class Encoding(UserDict):
    def __init__(self, data):
        super().__init__(data)
        self.offsets = [1, 2]


@pytest.mark.parametrize(
    "make", [Encoding, OrderedDict, MappingProxyType, lambda data: defaultdict(list, data)]
)
def test_a_mapping_keeps_its_type(pack, make):
    original = make({"x": torch.ones(4)})
    options = {"device": "meta", "device_transform": lambda x: x[:2]}
    (batch,) = readers.Loader(dataset(pack), 20, collate_fn=lambda _: original, **options)
    assert (type(batch), batch["x"].device.type, len(batch["x"])) == (type(original), "meta", 2)
    assert getattr(batch, "offsets", None) == getattr(original, "offsets", None)
    assert original["x"].tolist() == [1] * 4


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.names.append(function.overloadpacket.__name__)
        return function(*arguments, **options or {})


@pytest.mark.parametrize("normalize", [v1.Normalize, v2.Normalize])
@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])
def test_normalize_neither_uploads_nor_waits_after_the_first_batch(normalize, device):
    fused = readers.fuse(v1.Compose([v1.ToTensor(), normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])]))
    pixels = torch.randint(256, (2, 3, 4, 4), dtype=torch.uint8)
    on_device = pixels.to(device)
    fused.finish(on_device)
    with Operations() as operations:
        result = fused.finish(on_device)
    assert operations.names == ["_to_copy", "div_", "sub", "div_"]
    assert (result.shape, result.dtype) == (pixels.shape, torch.float32)
    if device != "meta":
        torch.testing.assert_close(result.cpu(), fused.finish(pixels))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_thread_pins_each_batch_and_an_error_comes_in_its_turn(pack, workers, monkeypatch):
    monkeypatch.setattr(devices, "_pinning_device_index", lambda _: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x, *_: (x, threading.get_ident()))
    order = seen(readers.Loader(dataset(pack), 4))

    def fail_in_fourth_batch(data):
        return int(data) if int(data) != order[12] else 1 / 0

    ds, found = dataset(pack, transform=fail_in_fourth_batch), []
    with pytest.raises(ZeroDivisionError):
        for (x, thread), _ in readers.Loader(ds, 4, num_workers=workers, pin_memory=True):
            found += x.tolist()
            assert thread != threading.get_ident()
    assert found == order[:12]
    assert not [thread for thread in threading.enumerate() if "pin_memory" in thread.name]


@needs_cuda
def test_batches_are_pinned(pack):
    data = readers.Loader(dataset(pack), 4, num_workers=1, pin_memory=True)
    assert [x.is_pinned() for x, _ in data] == [True] * 5


@needs_cuda
def test_later_passes_take_no_more_gpu_memory(pack):
    data = readers.Loader(dataset(pack), 4, device="cuda", collate_fn=lambda _: torch.ones(2**23))
    reserved = []
    for _ in range(12):
        for _ in data:
            torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[2]


def test_float64_is_narrowed_for_mps_only(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _: tensor)
    batch = [torch.ones(1, dtype=torch.float64), torch.ones(1, dtype=torch.int64)]
    for name, expected in [("mps", torch.float32), ("cpu", torch.float64)]:
        (moved,) = devices.moved(iter([batch]), torch.device(name))
        assert [tensor.dtype for tensor in moved] == [expected, torch.int64]


@needs_mps
def test_mps_gets_float_metadata_and_repeatable_augmentations(pack):
    def run():
        options = {"device": "mps", "device_transform": torch.rand_like}
        data = readers.Loader(dataset(pack, transform=float), 4, **options)
        return [x.tolist() for x, _ in data]

    before = torch.mps.get_rng_state()
    assert run() == run()
    assert torch.equal(torch.mps.get_rng_state(), before)
