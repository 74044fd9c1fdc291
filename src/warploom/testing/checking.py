"""Helpers for checking a kernel's results."""

from __future__ import annotations

from typing import Any

from .. import cute, ir
from ..cute.runtime import dynamic_tensor
from ..cute.storage import whole_bytes_count
from ..errors import WarploomError
from ..frontend.control.expressions import asserted
from ..frontend.user_op import public_op

_THREADS = 256


class CantImplementError(WarploomError):
    """A kernel does not support the problem or the configuration that it is given."""


@public_op
def assert_(cond: Any, msg: str | None = None) -> None:
    """Do what `assert` does under `@cute.jit`: a run-time condition is checked at run time."""
    message = msg or "assertion failed"
    if not asserted(cond, message, lambda: message):
        raise AssertionError(message)


def convert(src: Any, dst: Any) -> None:
    """Launch a kernel that copies a tensor to another of the same shape, as that one's type.

    Elements are converted as `Numeric.to` converts them. The strides of both are free, except
    that a `dst` of 4 or 6 bits has rows of whole bytes.
    """
    src, dst = (x if isinstance(x, cute.Tensor) else dynamic_tensor(x) for x in (src, dst))
    if not ir.active() and src.shape != dst.shape:
        raise ValueError(f"can't convert a tensor of shape {src.shape} to one of {dst.shape}")
    run = whole_bytes_count(dst.element_type)
    if not ir.active() and run > 1:
        rows = [
            extent if mode == dst.leading_dim else stride if extent > 1 else 0
            for mode, (extent, stride) in enumerate(zip(dst.shape, dst.stride))
        ]
        if dst.leading_dim is None or any(row % run for row in rows):
            raise ValueError(
                f"{dst.element_type} is written {run} elements at a time, which doesn't suit the "
                f"shape {dst.shape} with the strides {dst.stride}"
            )
    _convert(src, dst)


@cute.jit
def _convert(src: cute.Tensor, dst: cute.Tensor) -> None:
    # With the contiguous mode first, neighbouring threads write neighbouring elements.
    order = sorted(range(cute.rank(dst)), key=lambda mode: mode != dst.leading_dim)
    src, dst = (cute.make_tensor(x.iterator, cute.select(x.layout, order)) for x in (src, dst))
    size = cute.Int64(1)
    for extent in cute.flatten_to_tuple(dst.shape):
        size *= extent
    blocks = cute.ceil_div(size, _THREADS * whole_bytes_count(dst.element_type))
    _convert_kernel(src, dst, size).launch(grid=blocks, block=_THREADS)


@cute.kernel
def _convert_kernel(src: cute.Tensor, dst: cute.Tensor, size: cute.Int64) -> None:
    run = whole_bytes_count(dst.element_type)
    index = (cute.Int64(cute.arch.block_idx()[0]) * _THREADS + cute.arch.thread_idx()[0]) * run
    if index < size:
        values = cute.TensorSSA([src[index + step] for step in range(run)], run, dst.element_type)
        cute.make_tensor(dst.iterator + cute.assume(dst.layout(index), run), run).store(values)
