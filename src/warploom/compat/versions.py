"""`CUDA_VERSION` and `target_version`, by which programs ask what will compile them."""

from __future__ import annotations

from typing import NamedTuple

from .. import runtime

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


CUDA_VERSION = _installed()


def target_version(
    *,
    exact_version: str | None = None,
    min_version: str | None = None,
    max_version: str | None = None,
) -> bool:
    """Whether NVRTC's version is one such as "13.1", or within the bounds, which are included."""

    def bound(text: str | None) -> tuple[int, ...]:
        return CUDA_VERSION if text is None else tuple(map(int, f"{text}.0".split(".")[:2]))

    return bound(min_version) <= CUDA_VERSION == bound(exact_version) <= bound(max_version)
