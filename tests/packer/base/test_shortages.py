import errno
import os
import pickle
from contextlib import suppress

import pytest

from packer import BadSample
from packer.base.system.shortages import Resource, Shortage, as_shortage, shortages_explained


def os_error(code, *path):
    return OSError(code, os.strerror(code), *path)


@pytest.mark.parametrize(
    ("error", "resource"),
    [
        (MemoryError(), Resource.MEMORY),
        (os_error(errno.ENOMEM), Resource.MEMORY),
        (ValueError("Insufficient memory (case 4)"), Resource.MEMORY),
        (ImportError("libx.so: failed to map segment from shared object"), Resource.MEMORY),
        (os_error(errno.ENOSPC, "/data/x"), Resource.DISK),
        (os_error(errno.EDQUOT), Resource.QUOTA),
        (os_error(errno.ENOSPC, "/dev/shm/x"), Resource.SHARED_MEMORY),
        (
            RuntimeError("unable to write to file </torch_1_2_3>: No space left on device (28)"),
            Resource.SHARED_MEMORY,
        ),
        (os_error(errno.EMFILE, "a.jpg"), Resource.DESCRIPTORS),
        (RuntimeError("can't start new thread"), Resource.THREADS),
        (os_error(errno.EAGAIN), Resource.THREADS),
        (os_error(errno.ENOENT, "out of memory.jpg"), None),
        (ValueError("Bad CRC-32 for file 'out of memory.jpg'"), None),
        (BadSample("out of memory.jpg is cut short"), None),
        (OSError("image file is truncated"), None),
    ],
)
def test_errors_are_classified(error, resource):
    shortage = as_shortage(error)
    assert (shortage and shortage.resource) == resource
    assert shortage is None or resource.value in str(shortage)


def test_a_shortage_is_found_behind_a_verdict_and_keeps_the_first_description():
    with (
        pytest.raises(Shortage, match=r"^Cannot read a\.jpg: out of memory\. ") as caught,
        shortages_explained("build"),
        suppress(BadSample),
        shortages_explained("read a.jpg"),
    ):
        try:
            raise MemoryError
        except MemoryError:
            raise BadSample("cannot be decoded") from None
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.resource) == (str(caught.value), Resource.MEMORY)


def test_an_error_of_a_second_try_is_judged_by_itself():
    def second_try():
        with suppress(BadSample), shortages_explained():
            raise BadSample("cut short")
        return "skipped"

    try:
        raise MemoryError
    except MemoryError:
        assert second_try() == "skipped"
