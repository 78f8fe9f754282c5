"""Conversions of whole batches against those of torchvision."""

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.images import fuse
from tests.readers.images.support import MEAN, STD, assert_matches, files


def conversions():
    to_float, normalize = v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)
    return [
        ([v1.ToTensor()], 0),
        ([v2.ToImage(), to_float], 0),
        ([v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)], 0),
        ([v2.ToImage(), v2.ToDtype(torch.float32)], 0),
        ([v2.ToImage(), v2.ToDtype(torch.int16, scale=True)], 0),
        ([v2.ToImage(), v2.ToDtype(torch.bfloat16, scale=True), normalize], 0),
        ([v1.ToTensor(), v1.Normalize(MEAN, STD)], 1e-6),
        ([v1.ToTensor(), v1.Normalize(0.5, 0.5, inplace=True), normalize], 1e-5),
        ([v1.ToTensor(), v1.Normalize(torch.tensor(MEAN), torch.tensor(STD))], 1e-6),
        ([v2.PILToTensor(), to_float, normalize, v2.ToPureTensor()], 1e-6),
        ([v1.ToTensor(), normalize, v2.ToDtype(torch.float64)], 0),
    ]


@pytest.mark.parametrize(("steps", "tolerance"), conversions())
def test_conversions_run_on_the_batch_after_a_uint8_handover(steps, tolerance):
    compose, images = v2.Compose(steps), files("ppm")
    assert fuse(compose).load(images, "RGB", True).dtype == torch.uint8
    assert assert_matches(compose, images, tolerance).view(3, -1).shape[1] == 3 * 131 * 170


def test_large_batches_convert_in_chunks_without_touching_their_input():
    fused = fuse(v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)]))
    batch = torch.randint(0, 256, (17, 3, 224, 224), dtype=torch.uint8)
    before = batch.clone()
    torch.testing.assert_close(fused.finish(batch), v1.Normalize(MEAN, STD)(before / 255))
    assert torch.equal(batch, before)


def test_a_batch_is_not_recycled_while_any_part_of_it_is_kept():
    fused = fuse(v1.ToTensor())

    def batch(value):
        return fused.finish(torch.full((8, 3, 224, 224), value, dtype=torch.uint8))

    weight = torch.ones((), requires_grad=True)
    view, array, graph = batch(255)[3, :, 5], batch(255).numpy()[1], (batch(255) * weight).mean()
    for _ in range(5):
        assert not batch(0).any()
    graph.backward()
    assert view.min() == array.min() == round(weight.grad.item(), 3) == 1


def test_finish_stays_on_the_batchs_device():
    fused = fuse(v2.Compose([v1.ToTensor(), v2.Normalize(MEAN, STD)]))
    result = fused.finish(torch.empty(2, 3, 4, 4, dtype=torch.uint8, device="meta"))
    assert (result.device.type, result.dtype) == ("meta", torch.float32)
