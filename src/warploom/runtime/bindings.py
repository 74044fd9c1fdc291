"""Imports NVIDIA's bindings, which are optional and slow to load, when they are first needed."""

from __future__ import annotations

from importlib import import_module
from typing import Any

INSTALL_HINT = 'install them with `pip install "warploom[cu13]"`, or "warploom[cu12]" for CUDA 12'


def import_cuda(module: str, purpose: str) -> Any:
    """Return `cuda.<module>`, or say which extra `purpose` needs."""
    try:
        return import_module(f"cuda.{module}")
    except ImportError as error:
        raise ImportError(f"{purpose} needs NVIDIA's CUDA packages; {INSTALL_HINT}") from error
