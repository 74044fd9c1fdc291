"""Checks an epilogue's operands against a GEMM's result, and sees each as (M, N, L)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from math import gcd, prod
from typing import Any, NamedTuple

from ... import cute
from ...cute.passing import Dynamic, PointerSpec, TensorSpec
from ...frontend.dtypes import array_dtype
from ...frontend.numeric import Int64, Numeric
from ...hw.tensor_map import MAX_STRIDE
from ...kernels.common.tensors import CHUNK_BYTES
from ...kernels.fusion import Node, Output, Program, workspace_bytes
from ...kernels.fusion.program import ACCUM, BLOCK_COLUMNS, CHUNKS, PAIRWISE, RESULT, Partner, Table
from ...runtime import ArrayView
from ...runtime.view import element_bytes
from ..utils.dtype import array_name
from ..utils.tensor import TensorWrapper, coalesced
from .integers import input_bits, with_exact_integers
from .plan import EpiloguePlan, extents_for
from .traced import TracedEpilogue

_Mode = tuple[int, int]  # An extent and a stride.


class BoundEpilogue(NamedTuple):
    """An epilogue for one call: what is compiled in, and what is passed at run time."""

    plan: EpiloguePlan
    arguments: tuple[Any, ...]
    workspace_bytes: int


class _Shape(NamedTuple):
    """A result's modes, as the user sees them."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: int

    @property
    def extents(self) -> tuple[int, ...]:
        return (*self.batch, *self.rows, self.columns)


def bind(
    traced: TracedEpilogue,
    operands: Mapping[str, Any],
    result: Any,
    row_modes: int,
    groups: int | None,
    accumulator: type[Numeric],
    takes_vectors_as_columns: bool,
) -> BoundEpilogue:
    """See `EpilogueArguments.bind`. `accumulator` is the type in which `accum` arrives."""
    given = {name: view_of(x) for name, x in operands.items() if not is_number(x)}
    types = operand_types({**operands, **given})
    if isinstance(result, tuple) and not isinstance(result, ArrayView):
        extents = tuple(result)
    else:
        target = view_of(result)
        extents, types[RESULT] = target.shape, target.dtype
    if len(extents) <= row_modes:
        raise ValueError(f"the result needs {row_modes + 1} modes, but has shape {extents}")
    *leading, columns = extents
    shape = _Shape(tuple(leading[:-row_modes]), tuple(leading[-row_modes:]), columns)
    program = _with_halves_folded(_with_kept_modes(traced, shape))
    if groups is not None:
        program = _with_kept_groups(program, given, columns, groups)
    _check_after_reductions(program, given)
    written = input_bits(types).keys() & traced.outputs
    read = input_bits(types | {ACCUM: accumulator.ir_type.dtype.name})
    program = with_exact_integers(program, read, written)

    seen: dict[str, ArrayView] = {}
    _check_rotations(program, given, columns)
    _check_quantized(program, types)
    for name, width in _tensor_widths(program, given, columns).items():
        wanted = shape._replace(columns=width)
        output = next((o for o in program.outputs if o.name == name), None)
        if output is None:
            view = _as_column(given[name], wanted) if takes_vectors_as_columns else given[name]
            seen[name] = _input(name, view, wanted, groups)
        else:
            seen[name] = _output(output, given[name], wanted, groups)

    used = {node.name: node.dtype for node in program.nodes if node.function == "input"}
    numbers = {
        name: float(x) if used[name] == "Float32" else Int64(x)
        for name, x in operands.items()
        if name in used and name not in given
    }
    divisor = _column_divisor(columns, [seen[x] for x in seen.keys() - program.scale_outputs])
    specs = {name: _spec(view, divisor) for name, view in seen.items()}
    tensors = [cute.runtime.Tensor(seen[name], spec, 64) for name, spec in specs.items()]
    return BoundEpilogue(
        EpiloguePlan(program, (*specs.items(), *dict.fromkeys(numbers).items()), divisor),
        (*tensors, *numbers.values()),
        workspace_bytes(program, (prod(shape.rows), columns, prod(shape.batch)), groups or 0),
    )


def is_number(operand: object) -> bool:
    """Whether a checked operand is a number, and not a tensor."""
    return type(operand) in (int, float)


def operand_types(operands: Mapping[str, Any]) -> dict[str, str | int | float]:
    """Return the name of each tensor's type, and each number as it is."""
    return {name: x if is_number(x) else view_of(x).dtype for name, x in operands.items()}


def view_of(tensor: Any) -> ArrayView:
    """Return the view of a tensor operand."""
    if isinstance(tensor, ArrayView):
        return tensor
    wrapper = TensorWrapper(tensor)  # It may read its bytes as another type.
    if wrapper.dtype.is_integer and wrapper.dtype.width == 4:
        raise TypeError(f"an epilogue's operand can't hold {wrapper.dtype}")
    return wrapper.view._replace(dtype=array_name(wrapper.dtype))


def _with_kept_modes(traced: TracedEpilogue, shape: _Shape) -> Program:
    """Return the program with each reduction's `dim` read against the result's modes."""
    if not traced.reduced_modes:
        return traced.program
    rank, first_row = len(shape.extents), len(shape.batch)
    kinds = [{*range(first_row, rank - 1)}, {rank - 1}, {*range(first_row)}]
    dims, outputs = dict(traced.reduced_modes), []
    for output in traced.program.outputs:
        if output.reduction:
            dim = dims[output.name] or range(rank)
            reduced = {mode % rank for mode in dim}
            rows, columns, batch = (not kind <= reduced for kind in kinds)
            is_split = any(kind & reduced and kind - reduced for kind in kinds)
            if is_split or (rows and columns) or not all(-rank <= mode < rank for mode in dim):
                raise ValueError(
                    f"`{output.name}` can't be reduced over dim={tuple(dim)} of shape "
                    f"{shape.extents}; name its rows, its columns or both, and all or none of its "
                    "batch"
                )
            kept = output.reduction._replace(
                keeps_rows=rows, keeps_columns=columns, keeps_batch=batch
            )
            output = output._replace(reduction=kept)
        outputs.append(output)
    return traced.program._replace(outputs=tuple(outputs))


def _with_halves_folded(program: Program) -> Program:
    """A reduction over the columns of two halves is one over their elementwise combination."""
    nodes, outputs = list(program.nodes), list[Output]()
    for output in program.outputs:
        reduction = output.reduction
        first = outputs[-1].reduction if outputs and outputs[-1].name == output.name else None
        if reduction and first and not reduction.keeps_columns:
            del outputs[-1]
            nodes.append(Node(PAIRWISE[reduction.function], (first.node, reduction.node)))
            output = output._replace(half=None, reduction=reduction._replace(node=len(nodes) - 1))
        outputs.append(output)
    return Program(tuple(nodes), tuple(outputs))


def _with_kept_groups(
    program: Program, tensors: Mapping[str, ArrayView], columns: int, groups: int
) -> Program:
    """In a grouped GEMM, a reduction over rows keeps the group if its tensor has room for that."""
    outputs = []
    for output in program.outputs:
        if reduction := output.reduction:
            width = columns if output.half is None else 2 * columns
            by_group = without_ones((groups, width if reduction.keeps_columns else 1))
            keeps = groups != 1 and without_ones(tensors[output.name].shape) == by_group
            kept = reduction._replace(keeps_batch=keeps and not reduction.keeps_rows)
            output = output._replace(reduction=kept)
        outputs.append(output)
    return program._replace(outputs=tuple(outputs))


def without_ones(extents: Sequence[int]) -> list[int]:
    """Return the extents that are not 1."""
    return [extent for extent in extents if extent != 1]


def has_mode_for_groups(shape: Sequence[int], dim: tuple[int, ...] | None, columns: int) -> bool:
    """Whether the tensor for a total over the rows has a mode to spare, which is for the groups."""
    modes = [-2, -1] if dim is None else [mode if mode < 0 else mode - 2 for mode in dim]
    kept = 0 if -1 in modes or columns == 1 else 1
    return -2 in modes and len(without_ones(shape)) > kept


def check_output_shape(
    name: str, given: Sequence[int], shape: Sequence[int], hint: str = ""
) -> None:
    """Raise a ValueError unless an output has the shape of its values, but for modes of 1."""
    if without_ones(given) != without_ones(shape):
        raise ValueError(
            f"the epilogue's `{name}` must have shape {tuple(shape)}, with or without its "
            f"modes of 1, not {tuple(given)}{hint}"
        )


def _check_after_reductions(program: Program, tensors: Mapping[str, ArrayView]) -> None:
    for output in program.outputs:
        pending = [output.node] if output.reduction else []
        for index in pending:
            node = program.nodes[index]
            pending += [operand for operand in node.operands if operand not in pending]
            is_tensor = node.function == "input" and (node.name == ACCUM or node.name in tensors)
            if is_tensor or node.function == "index":
                raise ValueError(
                    f"`{output.name}` combines a reduction with the tensor `{node.name}`; a total "
                    "is known only after the GEMM, and can then be combined only with numbers"
                )


def _check_quantized(program: Program, types: Mapping[str, Any]) -> None:
    for values, scales, dtype in program.quantized:
        for name, wanted in (values, dtype), (scales, "float32"):
            if types.get(name, wanted) != wanted:
                raise TypeError(f"block_quantize gives `{name}` in {wanted}, not in {types[name]}")


def _check_rotations(program: Program, tensors: Mapping[str, ArrayView], columns: int) -> None:
    for node in program.nodes:
        if isinstance(node.columns, Partner) and columns % (size := 2 * node.columns.distance):
            raise ValueError(f"rope rotates {size} columns together, but the result has {columns}")
        if isinstance(node.columns, Table) and node.function == "input" and node.name in tensors:
            shape, period = tensors[node.name].shape, node.columns.period
            if shape[-1:] not in ((), (1,), (period,)):
                raise ValueError(
                    f"rope's `{node.name}` needs a column for each of a head's {period} pairs, "
                    f"but has shape {shape}"
                )


def _tensor_widths(
    program: Program, tensors: Mapping[str, ArrayView], columns: int
) -> dict[str, int]:
    """Return the columns of each tensor that the epilogue itself accesses."""

    def use(half: int | None, moved: Partner | Table | None = None) -> tuple[str, int]:
        if isinstance(moved, Table):
            return f"as rope's table of {moved.period} columns", moved.period
        if half is None:
            return "whole", columns
        return "in halves" if half in CHUNKS else "in alternating columns", 2 * columns

    nodes = [node for node in program.nodes if node.function == "input" and node.name != ACCUM]
    uses = [(node.name, use(node.half, node.columns)) for node in nodes]
    by_blocks = "as the scales of blocks", -(-columns // BLOCK_COLUMNS)
    uses += [
        (output.name, by_blocks if output.name in program.scale_outputs else use(output.half))
        for output in program.outputs
        if output.name != RESULT
    ]
    first: dict[str, tuple[str, int]] = {}
    for name, own in uses:
        differs = name in tensors and first.setdefault(name, own) != own
        if differs and tensors[name].shape[-1:] not in ((), (1,)):
            one, other = sorted((own[0], first[name][0]), reverse=True)
            raise ValueError(f"`{name}` is used both {one} and {other}")
    return {name: width for name, (_, width) in first.items()}


def _is_vector_of_rows(view: ArrayView, shape: _Shape) -> bool:
    return len(view.shape) == 1 and shape.rows == view.shape != (shape.columns,)


def _as_column(view: ArrayView, shape: _Shape) -> ArrayView:
    if not _is_vector_of_rows(view, shape):
        return view
    return view._replace(shape=(*view.shape, 1), strides=(*view.strides, 0))


def _input(name: str, view: ArrayView, shape: _Shape, groups: int | None) -> ArrayView:
    """Broadcast as NumPy does."""
    modes = list(zip(view.shape, view.strides))
    wanted = shape if groups is None else shape._replace(batch=(groups,))
    rank = len(wanted.extents)
    while len(modes) > rank and modes[0][0] == 1:
        del modes[0]
    modes = [(1, 0)] * (rank - len(modes)) + modes
    fits = all(extent in (1, whole) for (extent, _), whole in zip(modes, wanted.extents))
    if len(modes) > rank or not fits:
        hint = f"; one for each group has shape {groups, 1, shape.columns}" if groups else ""
        if _is_vector_of_rows(view, shape):
            hint = f"; for one value in each row, pass {name}[:, None]"
        raise ValueError(
            f"the epilogue's `{name}` has shape {view.shape}, which does not broadcast to "
            f"{shape.extents}{hint}"
        )
    return _as_mnl(name, view, modes, wanted, is_input=True)


def _output(output: Output, view: ArrayView, shape: _Shape, groups: int | None) -> ArrayView:
    """An output has the shape of its values, but for modes of extent 1."""
    hint = ""
    if reduction := output.reduction:
        if groups is not None and not reduction.keeps_rows:
            hint = f"; with a first mode of {groups}, it has a total for each group"
        batch = shape.batch if groups is None else (groups,)
        shape = _Shape(
            batch if reduction.keeps_batch else (1,) * len(shape.batch),
            shape.rows if reduction.keeps_rows else (1,) * len(shape.rows),
            shape.columns if reduction.keeps_columns else 1,
        )
    own = [mode for mode in zip(view.shape, view.strides) if mode[0] != 1]
    check_output_shape(output.name, view.shape, shape.extents, hint)
    modes = [(1, 0) if extent == 1 else own.pop(0) for extent in shape.extents]
    return _as_mnl(output.name, view, modes, shape, is_input=False)


def _as_mnl(
    name: str, view: ArrayView, modes: list[_Mode], shape: _Shape, is_input: bool
) -> ArrayView:
    """A mode that is broadcast gets the extent 1 and the stride 0.

    If no one stride steps through an input's batch, that keeps its modes, the last first.
    """
    spread = [(whole, stride if extent != 1 else 0) for (extent, stride), whole in
              zip(modes, shape.extents)]  # fmt: skip
    first_row = len(shape.batch)
    rows, columns, batch = map(_merged, (spread[first_row:-1], spread[-1:], spread[:first_row]))
    if len(rows) > 1 or (len(batch) > 1 and not is_input):
        raise ValueError(
            f"the epilogue's `{name}`, of shape {view.shape} and strides {view.strides}, must have "
            f"one stride over the rows {shape.rows} and one over the batch {shape.batch}; expand "
            "it and make it contiguous"
        )
    extents, strides = zip(*rows, *columns, *batch[::-1])
    return view._replace(shape=extents, strides=strides)


def _merged(modes: list[_Mode]) -> list[_Mode]:
    if any(extent == 0 for extent, _ in modes):
        return [(0, 1)]
    merged = coalesced(modes)
    return merged if len(merged) > 1 or merged[0][1] else [(1, 0)]


def _column_divisor(columns: int, views: Iterable[ArrayView]) -> int:
    """Compile in whether the full-size operands' rows are whole chunks, or else whole pairs."""
    chunks = [CHUNK_BYTES // element_bytes(x.dtype) for x in views if x.strides[0] and x.strides[1]]
    return max([gcd(columns, 2), *[chunk for chunk in chunks if chunk and columns % chunk == 0]])


def _spec(view: ArrayView, column_divisor: int) -> TensorSpec:
    """Compile in which modes are broadcast, and whether columns can move in chunks or in pairs."""
    if view.dtype.startswith(("float4_", "float6_")):
        raise TypeError(
            f"an epilogue takes no tensor of {view.dtype}, which is narrower than a byte"
        )
    dtype = array_dtype(view.dtype)
    down, across, *apart = view.strides
    width = gcd(column_divisor, down, *apart, view.address // dtype.bytes) if across == 1 else 1
    fits_tma = down > 0 and min(apart) >= 0 and max(down, *apart) * dtype.bytes < MAX_STRIDE
    chunk = CHUNK_BYTES // dtype.bytes
    width = chunk if fits_tma and width % chunk == 0 else gcd(width, 2)
    strides: list[int | Dynamic] = [Dynamic(64, width) if x else 0 for x in view.strides]
    if across == 1:
        strides[1] = 1
    return TensorSpec(
        PointerSpec(dtype, cute.AddressSpace.gmem, dtype.bytes * width),
        extents_for(view.strides),
        tuple(strides),
    )
