"""Why a GEMM is far slower than its sizes call for, and what would make it faster."""

from __future__ import annotations

from .....ir import SM_90A, TCGEN05
from .....kernels.common.tensors import CHUNK_BYTES
from .....kernels.gemm.problem import GemmKind, GemmProblem, TensorKind, chunk_of
from .....kernels.gemm.repacked import tma_gemm_time
from .....kernels.gemm.sm90.heuristic import im2col_refusal
from .....runtime import DeviceProperties

_SLOW_FACTOR, _LEAST_LOST_NS, _LAUNCH_NS = 2, 20_000, 3000
_FEW_ROWS = 32
_MODES = {"k": "K", "m": "M", "n": "N"}


def slow_inputs(
    problem: GemmProblem, device: DeviceProperties, nanoseconds: float, is_copied: bool
) -> str | None:
    """Return what to say of a GEMM that TMA can't load as it is, given its predicted time."""
    kind, is_hopper = problem.kind, device.target == SM_90A
    if kind.a.dtype == "Float32" or not (is_hopper or device.target.includes(TCGEN05)):
        return None  # No kernel would be faster.
    factor = _factor(nanoseconds, tma_gemm_time(problem, device))
    if factor is None or (cause := _cause(kind, is_hopper)) is None:
        return None
    way = "copies an input at each call" if is_copied else "runs on the kernel for sm_80"
    return f"{way}, and may take {factor} times as long as it could: {cause}"


def unfolded_rows(problem: GemmProblem, device: DeviceProperties) -> str | None:
    """Return what to say of a batch of a few rows each, whose one B is read again for each."""
    if problem.m > _FEW_ROWS or problem.batch == 1 or problem.kind.form != "dense":
        return None
    if problem.is_empty or not problem.kind.b.is_broadcast:
        return None
    folded = problem._replace(m=problem.m * problem.batch, batch=1, input_batches=(1, 1))
    factor = _factor(tma_gemm_time(problem, device), tma_gemm_time(folded, device))
    return factor and (
        f"reads `B` again for each batch, and may take {factor} times as long as it could: `A`, "
        "the result or an operand of the epilogue has no one stride over the batch and the rows. "
        "Reshape them to matrices"
    )


def _factor(actual: float, ideal: float) -> str | None:
    ideal += _LAUNCH_NS
    is_slow = actual > max(_SLOW_FACTOR * ideal, ideal + _LEAST_LOST_NS)
    return f"{actual / ideal:.0f}" if is_slow else None


def _cause(kind: GemmKind, is_hopper: bool) -> str | None:
    dtype = kind.a.element_type
    if kind.convolution is not None:
        return _convolution_cause(kind, is_hopper)
    if kind.is_mixed:
        return _mixed_cause(kind, is_hopper)
    has_ragged_k = kind.form == "k_grouped" and not kind.has_block_scales
    if is_hopper and has_ragged_k and dtype.width != 16:
        return f"WGMMA can't transpose {dtype}, as groups along K need. Use FP16 or BF16"
    if not is_hopper and kind.has_block_scales and kind.a_scale and not kind.a_scale.is_swizzled:
        return "Blackwell's tensor cores have no FP32 block scales. Use MXFP8, or RowWise scales"
    if not is_hopper and dtype.is_integer and kind.a.dtype != kind.b.dtype:
        return "Blackwell's kernel multiplies no Int8 by Uint8. Give both the same type"
    transposes = dtype.width == 16 or not is_hopper
    for name, own, indices, other in (
        ("A", kind.a, kind.a_indices, "m"),
        ("B", kind.b, kind.b_indices, "n"),
    ):
        majors = ["k", other] if transposes else ["k"]
        if has_ragged_k:
            majors = [other]
        elif kind.form == "grouped" and name == "A":
            majors = ["k"]
        if cause := _layout_cause(name, own, majors, indices is not None):
            return cause
    return None


def _mixed_cause(kind: GemmKind, is_hopper: bool) -> str | None:
    narrow, scale = ("A", kind.a_scale) if kind.narrow == "a" else ("B", kind.b_scale)
    if not is_hopper or kind.form == "k_grouped":
        place = "groups along K" if is_hopper else "Blackwell"
        return f"there is no mixed-input kernel for {place}. Dequantise `{narrow}` first"
    program = kind.epilogue and kind.epilogue.program
    if narrow == "A" and (kind.form != "dense" or (program and not program.is_elementwise)):
        return "only a narrow `B` goes with these groups or this epilogue. Compute the transpose"
    for name, own, indices in ("A", kind.a, kind.a_indices), ("B", kind.b, kind.b_indices):
        if cause := _layout_cause(name, own, ["k"], indices is not None):
            return cause
    if scale is not None and scale.varies_along_k:
        for part, x in ("scale", scale.factors), ("zero_point", scale.zero_points):
            if x and (cause := _layout_cause(f"{narrow}.{part}", x, [x.major or "k"], False)):
                return cause
    return None


def _layout_cause(name: str, own: TensorKind, majors: list[str], is_gathered: bool) -> str | None:
    chunk = chunk_of(own.element_type)
    if own.major not in majors:
        modes = " or ".join(_MODES[major] for major in majors)
        return f"`{name}` is not contiguous along {modes}. Store it so"
    if own.alignment % CHUNK_BYTES:
        return f"the address of `{name}` is not a multiple of {CHUNK_BYTES} bytes. Copy it once"
    if own.stride_divisor % chunk or (is_gathered and own.extent_divisor % chunk):
        return f"the rows of `{name}` are not multiples of {chunk} elements. Pad them"
    if not own.fits_tma:
        return f"the rows of `{name}` overlap or run backwards. Make it contiguous"
    return None


def _convolution_cause(kind: GemmKind, is_hopper: bool) -> str:
    chunk = chunk_of(kind.a.element_type)
    if not is_hopper:
        return "there is no convolution for Blackwell. Give `matmul` the windows as rows"
    if not (kind.a.is_compact and kind.b.is_compact):
        return "the images or the filters have gaps. Make them contiguous"
    if kind.a.extent_divisor % chunk:
        return f"the channels are not a multiple of {chunk}. Pad them with zeros"
    return im2col_refusal(kind.convolution, kind.window) or (
        f"an address is not a multiple of {CHUNK_BYTES} bytes. Copy the images or the filters"
    )
