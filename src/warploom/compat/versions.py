"""The versions by which programs ask what will compile them."""

from __future__ import annotations

import os
from hashlib import sha256
from typing import NamedTuple

from .. import runtime
from ..runtime.source import source_identity

__all__ = ["CUDA_VERSION", "target_version"]


class Version(NamedTuple):
    """A release of CUDA."""

    major: int
    minor: int


def _installed() -> Version:
    try:
        return Version(*runtime.nvrtc_version())
    except ImportError:
        return Version(13, 1)  # The release whose PTX the simulator follows.


#: The version of the NVRTC that is installed.
CUDA_VERSION = _installed()


def target_version(
    *,
    exact_version: str | None = None,
    min_version: str | None = None,
    max_version: str | None = None,
) -> bool:
    """Whether NVRTC's version is one such as "13.1", or within the bounds, which are included."""

    def parse(text: str | None) -> tuple[int, ...]:
        return CUDA_VERSION if text is None else tuple(map(int, f"{text}.0".split(".")[:2]))

    is_within = parse(min_version) <= CUDA_VERSION <= parse(max_version)
    return is_within and parse(exact_version) == CUDA_VERSION


_RELEASE = "4.7.0"  # The release of CUTLASS whose interface warploom implements.


def cutlass_version(own: str) -> str:
    """Return `cutlass.__version__`, under which libraries keep their compiled kernels on disk.

    So it changes with all that decides a kernel and that they can't see: warploom's source, the
    options in the environment, and the architecture that is simulated.
    """
    options = os.environ.get("WARPLOOM_COMPILE_OPTIONS", "")
    digest = sha256(os.fsencode(f"{source_identity()} {options}")).hexdigest()
    setting = runtime.simulation()
    simulated = "" if setting is None else f".sim{str(setting.target).removeprefix('sm_')}"
    return f"{_RELEASE}+warploom.{own}.s{digest[:12]}{simulated}"
