"""`matmul`: the dense product of two matrices."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from .. import cute, runtime
from ..cute.runtime import make_fake_tensor
from ..frontend.compiled import CompiledFunction, Replay, remember
from ..frontend.dtypes import array_dtype
from ..frontend.tokens import tokens
from ..ir import SM_90A
from ..runtime import ArrayView, simulation

_TMA_ALIGNMENT = 16
_STRIDE_STEP = 8  # That alignment, in 16-bit elements.
_replays: dict[Hashable, Replay] = {}


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """Return `a @ b` for an (M, K) and a (K, N) matrix, summed in FP32, in `out` if it is given.

    The matrices are torch tensors or NumPy arrays, all bfloat16 or all float16. CUDA tensors
    need a Hopper GPU, and host data runs on the simulator. Each may be stored by rows or by
    columns, which must start at multiples of 16 bytes. Gradients are not recorded.
    """
    is_padded = out is None
    if is_padded:
        out = _new_result(a, b)
    key = tokens((a, b, out, is_padded))
    replay = _replays.get(key)
    if replay is not None and simulation() is None:
        replay()
    elif (replay := _check_and_run(a, b, out, is_padded)) is not None:
        remember(_replays, key, replay)
    return out


def _new_result(a: Any, b: Any) -> Any:
    try:
        (m, _), (_, n) = a.shape, b.shape
    except (AttributeError, ValueError):
        raise _not_matrices(a, b) from None
    padded = n + -n % _STRIDE_STEP
    out = np.empty((m, padded), a.dtype) if isinstance(a, np.ndarray) else a.new_empty((m, padded))
    return out if padded == n else out[:, :n]


def _not_matrices(*given: Any) -> Exception:
    shapes = [getattr(matrix, "shape", None) for matrix in given]
    if None in shapes:
        kinds = ", ".join(type(matrix).__name__ for matrix in given)
        return TypeError(f"matmul takes torch tensors or NumPy arrays, not {kinds}")
    return ValueError(
        f"matmul takes matrices, not shapes {', '.join(str(tuple(s)) for s in shapes)}"
    )  # type: ignore[arg-type]


def _check_and_run(a: Any, b: Any, out: Any, is_padded: bool) -> Replay | None:
    if any(len(getattr(matrix, "shape", ())) != 2 for matrix in (a, b, out)):
        raise _not_matrices(a, b, out)
    left, right, result = views = [runtime.describe(matrix) for matrix in (a, b, out)]
    _check(left, right, result)
    place = runtime.choose_place(view.device for view in views)
    if place.target != SM_90A:
        raise ValueError(f"matmul needs a Hopper GPU (sm_90a), but the tensors are on {place}")
    if 0 in result.shape:
        return None
    if 0 in left.shape:
        (out if isinstance(out, np.ndarray) else out.detach())[...] = 0  # A sum of nothing.
        return None
    along_a, along_b, along_out = map(_contiguous_mode, views, ("a", "b", "out"))
    if result.shape[along_out] % _STRIDE_STEP and not is_padded:  # TMA would write past it.
        raise ValueError(f"the contiguous extent of `out` must be a multiple of {_STRIDE_STEP}")
    gemm, clusters = _compiled(left.dtype, (along_a, 1 - along_b, along_out), place)
    return gemm.run({"a": a, "b": b.T, "c": out, "max_clusters": clusters})[1]


def _check(a: ArrayView, b: ArrayView, out: ArrayView) -> None:
    if a.dtype not in ("bfloat16", "float16") or not a.dtype == b.dtype == out.dtype:
        raise TypeError(
            "matmul takes matrices that are all bfloat16 or all float16, "
            f"not {a.dtype} and {b.dtype} into {out.dtype}"
        )
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"matrices of shapes {a.shape} and {b.shape} can't be multiplied")
    if out.shape != (a.shape[0], b.shape[1]):
        raise ValueError(f"`out` must have shape {a.shape[0], b.shape[1]}, not {out.shape}")
    if out.read_only:
        raise ValueError("`out` is read-only")
    for name, view in (("a", a), ("b", b)):
        if view.device == out.device and max(view.span[0], out.span[0]) < min(
            view.span[1], out.span[1]
        ):
            raise ValueError(f"`out` overlaps the memory of `{name}`")


def _contiguous_mode(view: ArrayView, name: str) -> int:
    """Return the mode along which TMA can read or write a matrix."""
    for mode in (1, 0):
        extent, step = view.shape[mode], view.strides[1 - mode]
        is_apart = view.shape[1 - mode] == 1 or (step >= extent and step % _STRIDE_STEP == 0)
        if (
            (extent == 1 or view.strides[mode] == 1)
            and is_apart
            and view.address % _TMA_ALIGNMENT == 0
        ):
            return mode
    raise ValueError(
        f"the rows or columns of `{name}` must be contiguous and start at multiples of "
        f"{_TMA_ALIGNMENT} bytes, but its strides are {view.strides} and its address is "
        f"{view.address % _TMA_ALIGNMENT} modulo {_TMA_ALIGNMENT}; pad it to a multiple of "
        f"{_STRIDE_STEP} elements"
    )


@cache
def _compiled(
    dtype: str, contiguous: tuple[int, ...], place: runtime.Place
) -> tuple[CompiledFunction, int]:
    """Return the GEMM for any sizes, and how many of its clusters a device runs at once."""
    from ..kernels.hopper import HopperGemm

    def stand_in(mode: int) -> cute.Tensor:
        step = cute.sym_int64(divisibility=_STRIDE_STEP)
        shape, strides = (cute.sym_int(), cute.sym_int()), (step, 1) if mode else (1, step)
        return make_fake_tensor(array_dtype(dtype), shape, strides, assumed_align=_TMA_ALIGNMENT)

    gemm = HopperGemm()
    compiled = cute.compile(
        gemm, *map(stand_in, contiguous), 1, options=f"--gpu-arch {place.target}"
    )
    cluster = gemm.config.cluster_m * gemm.config.cluster_n
    return compiled, runtime.device_properties(place).max_active_clusters(cluster)
