"""Whether JAX can be used. This alone of the package's modules imports without it."""

from __future__ import annotations

import sys
from importlib.util import find_spec

_OLDEST_JAX = 0, 10


def is_available() -> bool:
    """Whether JAX is installed, and recent enough. If not, no other name here can be used."""
    if sys.modules.get("jax") is None and find_spec("jaxlib") is None:
        return False
    import jax

    return bool(jax.__version_info__ >= _OLDEST_JAX)


def require_jax(use: str) -> None:
    """Raise an ImportError, unless JAX `is_available`."""
    if not is_available():
        raise ImportError(f"{use} needs JAX 0.10 or later: pip install 'warploom[jax]'")
