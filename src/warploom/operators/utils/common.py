"""Small helpers."""

from importlib.util import find_spec

__all__ = ["ceil_div", "is_torch_available", "round_up"]


def ceil_div(a: int, b: int) -> int:
    """Return `a / b`, rounded up."""
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is `a` or more."""
    return ceil_div(a, multiple) * multiple


def is_torch_available() -> bool:
    """Whether PyTorch is installed. It is not imported."""
    return find_spec("torch") is not None
