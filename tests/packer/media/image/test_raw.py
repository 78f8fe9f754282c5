"""Pre-decoded images are stacked without being decoded."""

import numpy as np
import pytest

from packer.media.image import decode, raw
from tests.support.pictures import encode, picture


@pytest.mark.parametrize("mode", ["RGB", "L", "unchanged"])
@pytest.mark.parametrize("stored", ["RGB", "L"])
def test_stacked_pixels_equal_decoded_ones(stored, mode):
    images = [encode(picture(5, 7, stored, seed), "PPM") for seed in range(3)]
    stacked = raw.stack(images, mode)
    if (stored, mode) == ("RGB", "L"):
        assert stacked is None
    else:
        assert stacked.flags.writeable
        assert np.array_equal(stacked, [decode.to_array(data, mode) for data in images])


def test_unlike_images_do_not_stack():
    wide, tall = encode(picture(5, 7), "PPM"), encode(picture(7, 5), "PPM")
    deep = encode(picture(5, 7, "L").convert("I;16"), "PPM")
    for images in ([], [wide, tall], [wide[:-1]], [wide + b"x", wide[1:]], [deep], [b"P6"]):
        assert raw.stack(images, "RGB") is None
