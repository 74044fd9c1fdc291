"""`quantize_fp8`: from BF16, FP16 or FP32 to the scaled FP8 operands that a GEMM takes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import runtime
from ...frontend.numeric import BFloat16, Float8E4M3FN, Float8E5M2, Float16, Float32, Int32
from ...kernels.common.scales import BLOCK_K, PER_ROW, Block
from ...kernels.fp8 import QuantizeRows, QuantizeTiles, RowsConfig, TilesConfig
from ...kernels.fp8.values import RUN
from ...locations import hiding_library_frames
from ...runtime import DeviceProperties
from ..arguments import DenseTensor, RuntimeArguments, ScaledOperand, ScaleMode
from ..arguments.memory import check_memory
from ..arguments.operand import transposed_view
from ..dispatcher.shortcuts import repeat_or_run
from ..providers import CuTeDSLProvider
from ..providers.cutedsl.gemm.passing import as_argument
from ..recording import has_jax_array
from ..typing import NumericLike, TensorLike
from ..utils.dtype import array_name, to_cutlass_type
from ..utils.tensor import TensorWrapper
from .memory_bound import BySpecs, Specs, spec_of, width_of

MODES = (
    ScaleMode.TensorWise,
    ScaleMode.RowWise,
    ScaleMode.Blockwise1x128,
    ScaleMode.Blockwise128x128,
)
_DTYPES = array_name(Float8E4M3FN), array_name(Float8E5M2)
_PITCH = 128  # Rows that begin on lines of the cache are the fastest for TMA to load.
_SCALE_PITCH = 4  # So that the scales of a tile's rows are aligned to 16 bytes.
_MAX_EXTENT = 2**30


class Fp8Operands(NamedTuple):
    """What `quantize_fp8` returns. A part that was not asked for is None."""

    plain: ScaledOperand | None
    transposed: ScaledOperand | None
    k_offsets: Any  # The end of each padded group in `transposed`, if there are groups.


class Fp8Tensors(NamedTuple):
    """The values and scales of the plain copy, those of the transposed one, and `k_offsets`."""

    q: Any = None
    scale: Any = None
    q_t: Any = None
    scale_t: Any = None
    k_offsets: Any = None


@hiding_library_frames
def quantize_fp8(
    x: TensorLike,
    mode: ScaleMode = ScaleMode.Blockwise1x128,
    dtype: NumericLike = Float8E4M3FN,
    *,
    plain: bool = True,
    transposed: bool = False,
    offsets: TensorLike | None = None,
    indices: TensorLike | None = None,
) -> Fp8Operands:
    """Quantise a matrix or a stack of them, its transpose, or both, to E4M3 or E5M2.

    Each copy is K-major, and has scales of its own along its last mode. A block's scale is its
    greatest magnitude over that of `dtype`, and 2**-126 at least. A block with an infinity or a NaN
    becomes NaN.

    With `indices`, row i is `x[indices[i]]`, or zeros if that index is negative. With `offsets`,
    the ends of groups of rows, the rows after the last group count as zeros, and in the transposed
    copy each group is padded with zeros to a multiple of 128.
    """
    if has_jax_array([x]):
        raise TypeError("`x` is an array of JAX, which has no views for results with padded rows")
    name = array_name(to_cutlass_type(dtype))
    made = quantized(x, mode, name, plain, transposed, offsets, indices)
    copies = [None if q is None else ScaledOperand(q, s, mode) for q, s in (made[:2], made[2:4])]
    return Fp8Operands(copies[0], copies[1], made.k_offsets)


def quantized(
    x: Any, mode: ScaleMode, dtype: str, plain: bool, transposed: bool, offsets: Any, indices: Any
) -> Fp8Tensors:
    """Do `quantize_fp8`, and return its arrays."""
    allocate = runtime.framework_of(x).allocate
    made = new_outputs(x, mode, dtype, plain, transposed, offsets, indices, allocate)
    return fill(made, x, mode, offsets, indices)


def fill(made: Fp8Tensors, x: Any, mode: ScaleMode, offsets: Any, indices: Any) -> Fp8Tensors:
    """Quantise into the arrays of `new_outputs`, and return them."""
    given = zip(("x", "offsets", "indices", *made._fields), (x, offsets, indices, *made))
    names, operands = zip(*[(name, array) for name, array in given if array is not None])
    repeat_or_run(_Call(names, mode.value[1:]), operands)
    return made


def new_outputs(
    x: Any,
    mode: ScaleMode,
    dtype: str,
    plain: bool,
    transposed: bool,
    offsets: Any,
    indices: Any,
    allocate: Callable[[Any, Sequence[int], str], Any],
) -> Fp8Tensors:
    """Check the options and the shapes of a call, and return its arrays, which are not filled."""
    check_mode(mode)
    if dtype not in _DTYPES:
        raise TypeError(f"`dtype` must be float8_e4m3fn or float8_e5m2, not {dtype}")
    if not (plain or transposed):
        raise ValueError("ask for the `plain` copy, the `transposed` one, or both")
    shape = _shape(x)
    if len(shape) not in (2, 3):
        raise ValueError(f"`x` must be a matrix or a stack of them, but has shape {tuple(shape)}")
    *batch, rows, columns = shape
    for name, vector in [("offsets", offsets), ("indices", indices)]:
        if vector is not None and (batch or len(_shape(vector)) != 1):
            raise ValueError(
                f"`{name}` must be a vector and `x` a matrix, but their shapes are "
                f"{tuple(_shape(vector))} and {tuple(shape)}"
            )
    rows = tokens = rows if indices is None else _shape(indices)[0]
    made = {}
    if offsets is not None:
        if mode is ScaleMode.Blockwise128x128:
            raise ValueError("blocks of 128 rows would straddle the groups that `offsets` gives")
        if (groups := _shape(offsets)[0]) == 0:
            raise ValueError("`offsets` must have one group at least")
        tokens = (rows // BLOCK_K + groups) * BLOCK_K
        made["k_offsets"] = allocate(x, (groups,), "int32") if transposed else None

    def new_copy(lines: int, k: int) -> tuple[Any, Any]:
        values = _cut(allocate(x, (*batch, lines, _padded(k, _PITCH)), dtype), k)
        height, width = mode.value[1:]
        counts = [1 if y is None else (z + y - 1) // y for y, z in [(height, lines), (width, k)]]
        if mode is not ScaleMode.Blockwise1x128:
            return values, allocate(x, (*batch, *counts), "float32")
        # The transpose of square scales must not be contiguous, or its order would be ambiguous.
        pitch = _padded(lines, _SCALE_PITCH) + (_SCALE_PITCH if lines == counts[1] else 0)
        return values, _transposed(_cut(allocate(x, (*batch, counts[1], pitch), "float32"), lines))

    if plain:
        made["q"], made["scale"] = new_copy(rows, columns)
    if transposed:
        made["q_t"], made["scale_t"] = new_copy(columns, tokens)
    return Fp8Tensors(**made)


def check_mode(mode: object) -> None:
    """Raise a ValueError unless FP8 can be made in a mode."""
    if mode not in MODES:
        names = ", ".join(each.name for each in MODES)
        raise ValueError(f"`mode` must be one of ScaleMode's {names}, not {mode!r}")


def _shape(array: Any) -> Sequence[int]:
    return array.shape if hasattr(array, "shape") else TensorWrapper(array).shape


def _padded(extent: int, multiple: int) -> int:
    """As `round_up`, with no negative quotient, since `extent` may be a symbolic size of torch."""
    return (extent + multiple - 1) // multiple * multiple


def _cut(array: Any, columns: int) -> Any:
    """Return a view of the first columns, in the array's own library if that has views."""
    if hasattr(array, "swapaxes"):
        return array if array.shape[-1] == columns else array[..., :columns]
    whole = TensorWrapper(array)
    return whole.laid_out((*whole.shape[:-1], columns), whole.stride)


def _transposed(array: Any) -> Any:
    return transposed_view(array) if isinstance(array, TensorWrapper) else array.swapaxes(-1, -2)


class _Call(NamedTuple):
    names: tuple[str, ...]
    block: Block

    def arguments(self, operands: Sequence[Any]) -> tuple[QuantizeArguments, Any]:
        return QuantizeArguments(self.block, dict(zip(self.names, operands))), operands[-1]

    def row_operands(self, shapes: Sequence[Sequence[int] | None]) -> None:
        return None


class _Problem(NamedTuple):
    kind: Specs
    block: Block
    width: int
    batches: int
    m: int
    n: int


#: What each operand is to the kernel, if that is given the transpose of `x`.
_SWAPPED = {"x": "x", "q": "q_t", "scale": "scale_t", "q_t": "q", "scale_t": "scale"}


@dataclass
class QuantizeArguments(RuntimeArguments):
    """The operands of `quantize_fp8`, with the outputs from `new_outputs`."""

    block: Block
    operands: dict[str, Any]

    def __post_init__(self) -> None:
        self.operands = {name: DenseTensor(x).tensor for name, x in self.operands.items()}
        x = self.operands["x"]
        if x.dtype not in (BFloat16, Float16, Float32):
            raise TypeError(f"`x` must hold BFloat16, Float16 or Float32, not {x.dtype}")
        for name, tensor in self.operands.items():
            if name in ("offsets", "indices") and tensor.dtype is not Int32:
                raise TypeError(f"`{name}` must hold Int32, not {tensor.dtype}")
            if max(tensor.shape) > _MAX_EXTENT:
                raise ValueError(
                    f"`{name}` has shape {tensor.shape}, but {_MAX_EXTENT} is the limit"
                )
        check_memory(self.operands, self.outputs())

    def tensors(self) -> dict[str, TensorWrapper]:
        return dict(self.operands)

    def outputs(self) -> dict[str, TensorWrapper]:
        return {name: x for name, x in self.operands.items() if name in Fp8Tensors._fields}

    def for_kernel(self) -> dict[str, tuple[str, TensorWrapper]]:
        """Return the operand of each of the kernel's parameters, and its view as a stack.

        The kernel reads along rows, so of a column-major `x` it gets the transpose.
        """
        views = {name: _as_stack(x) for name, x in self.operands.items()}
        # The last run of a row may reach into its padding.
        for name in views.keys() & {"q", "q_t"}:
            *leading, k = views[name].shape
            views[name] = views[name].laid_out((*leading, _padded(k, RUN)), views[name].stride)
        _, down, across = views["x"].stride
        if down != 1 or across == 1 or not views.keys() <= _SWAPPED.keys():
            return {name: (name, x) for name, x in views.items()}
        views["x"] = _transposed(views["x"])
        return {_SWAPPED[name]: (name, x) for name, x in views.items()}

    def problem(self) -> _Problem:
        views = {name: x for name, (_, x) in self.for_kernel().items()}
        (batches, m, n), width = views["x"].shape, width_of(views["x"])
        known = {"x": (width, views["x"].stride[-1] == 1), "q": (RUN, True), "q_t": (RUN, True)}
        kind = tuple(
            [(name, spec_of(x, *known.get(name, ()))) for name, x in sorted(views.items())]
        )
        m = views["indices"].shape[0] if "indices" in views else m
        return _Problem(kind, self.block, width, batches, m, n)

    def _title(self) -> str:
        return f"quantising a tensor of shape {self.operands['x'].shape} to FP8"


def _as_stack(tensor: TensorWrapper) -> TensorWrapper:
    is_matrix = len(tensor.shape) == 2
    return tensor.laid_out((1, *tensor.shape), (0, *tensor.stride)) if is_matrix else tensor


@CuTeDSLProvider.register
class QuantizeOperator(BySpecs):
    """The kernels of `quantize_fp8`."""

    supported_args_type = QuantizeArguments
    designed_for_min_cc = 89

    @classmethod
    def rank(cls, problem: _Problem, device: DeviceProperties) -> list[Hashable]:
        is_by_rows = problem.block == PER_ROW and "q_t" not in dict(problem.kind)
        by_rows = RowsConfig.fitting(problem.n, problem.width) if is_by_rows else None
        return [by_rows or TilesConfig(problem.block, problem.width)]

    @classmethod
    def build(cls, kind: None, config: RowsConfig | TilesConfig) -> Callable[..., Any]:
        return QuantizeRows(config) if isinstance(config, RowsConfig) else QuantizeTiles(config)

    @classmethod
    def workspace_bytes(cls, problem: _Problem, config: RowsConfig | TilesConfig) -> int:
        if isinstance(config, RowsConfig) or not config.has_two_passes:
            return 0
        return int(Int32.bytes * max(problem.batches * config.maxima(problem.m, problem.n), 1))

    @classmethod
    def _bind(cls, args: Any, kind: Any) -> tuple[dict[str, Any], dict[str, str]]:
        views = args.for_kernel()
        passed = {name: as_argument(views[name][1], spec) for name, spec in kind[1]}
        return passed, {name: views[name][0] for name in passed}
