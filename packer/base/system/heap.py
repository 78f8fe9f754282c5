"""Returns freed memory to the system, which the C library does not always do by itself."""

import ctypes


def trim_heap() -> None:
    """Give back the pages of freed arrays. Without glibc, this does nothing.

    glibc keeps freed blocks of up to 32 MB for as long as a block behind them is in use. Until
    then they count as this process's memory, and its workers cannot have them.
    """
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(ctypes.c_size_t(0))
