"""Has the host's floats behave as IEEE 754 says, whatever the calling thread has asked of them."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # FE_DFL_ENV, in glibc and musl.
_ENVIRONMENT_BYTES = 256  # More than any `fenv_t` has.


@contextmanager
def ieee_arithmetic() -> Iterator[None]:
    """Keep subnormal numbers, which XLA's threads flush to zero, and warn of no overflow or NaN."""
    with np.errstate(all="ignore"):
        if sys.platform != "linux" or sys.float_info.min / 2 > 0:
            yield
            return
        libm, saved = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
        libm.fegetenv(saved)
        libm.fesetenv(_DEFAULT_ENVIRONMENT)
        try:
            yield
        finally:
            libm.fesetenv(saved)
