"""GEMMs of `DTensor`s. Each device runs the ordinary op on its part, and records its gradient.

Along each mode of the mesh, the GEMM is split in the way that moves the least of its inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from ..kernels.fusion.program import ACCUM
from ..operators.fusion.stage import Stage
from ..operators.gemm_call import IDENTITY, identity_stage
from ..runtime.view import row_major_strides
from . import splitting, stages
from .arguments import as_rows, by_rows
from .ops.elementwise import run_unfused
from .ops.gemms import Controls
from .ops.matmul import multiply, shape_of
from .ops.mlp import Mlp
from .splitting import K, M, N

_TOTALS = {"sum": torch.sum, "max": torch.amax, "min": torch.amin, "logsumexp": torch.logsumexp}


class _Operand(NamedTuple):
    tensor: Tensor  # One that is not a DTensor is the same on every device.
    modes: Mapping[int, int]  # Its own mode for each of the GEMM's, counted from the last.
    is_chunked: bool = False

    def split_along(self, axis: int) -> int | None:
        """Return the GEMM's mode that it is sharded by, along a mode of the mesh."""
        placement = self.tensor.placements[axis] if isinstance(self.tensor, DTensor) else None
        rank, dim = self.tensor.dim(), getattr(placement, "dim", None)
        return next((x for x, own in self.modes.items() if own + rank == dim), None)

    def moved(self, axis: int, mode: int | None) -> int:
        """Return how many elements are exchanged if the GEMM is split by a mode."""
        if not isinstance(self.tensor, DTensor) or self.tensor.placements[axis].is_replicate():
            return 0
        return 0 if mode is not None and self.split_along(axis) == mode else self.tensor.numel()


class _Split:
    """The mode of a GEMM, if any, that each mode of the mesh splits."""

    def __init__(
        self,
        operands: Sequence[_Operand],
        extents: Mapping[int, int],
        is_allowed: Callable[[int, int], bool],
    ) -> None:
        self.mesh, *others = [
            x.tensor.device_mesh for x in operands if isinstance(x.tensor, DTensor)
        ]
        if other := next((mesh for mesh in others if mesh != self.mesh), None):
            raise ValueError(f"the DTensors must have one mesh, not {self.mesh} and {other}")
        self.modes: list[int | None] = []
        self.starts, self.extents = dict.fromkeys(extents, 0), dict(extents)  # Of this device.
        for axis, (size, rank) in enumerate(zip(self.mesh.shape, self.mesh.get_coordinate())):
            given = [mode for x in operands if (mode := x.split_along(axis)) is not None]
            offered = [x for x in given if x in extents and is_allowed(x, size * self.parts(x))]
            chosen = min([*offered, None], key=lambda x: sum(y.moved(axis, x) for y in operands))
            self.modes.append(chosen)
            if chosen is not None:
                extent = self.extents[chosen]
                start, end = (min(x * -(-extent // size), extent) for x in (rank, rank + 1))
                self.starts[chosen] += start
                self.extents[chosen] = end - start

    def parts(self, mode: int | None) -> int:
        return prod([size for size, own in zip(self.mesh.shape, self.modes) if own == mode])

    def local(self, operand: _Operand) -> Tensor:
        """Return this device's part. Its gradient is summed over the devices that share it."""
        x, modes, _ = operand
        if not isinstance(x, DTensor):
            x = DTensor.from_local(x, self.mesh, [Replicate()] * self.mesh.ndim, run_check=False)
        placements = [
            Replicate() if mode is None or mode not in modes else Shard(modes[mode] + x.dim())
            for mode in self.modes
        ]
        axes = [axis for axis, mode in enumerate(self.modes) if mode == N and operand.is_chunked]
        has_halves = len(axes) == 1 and _is_by_halves(x.placements[axes[0]], modes[N] + x.dim())
        for axis in axes:
            placements[axis] = x.placements[axis] if has_halves else Replicate()
        summed = [
            Partial() if mode is not None and placement.is_replicate() else placement
            for mode, placement in zip(self.modes, placements)
        ]
        if tuple(placements) != x.placements or summed != placements:
            x = x.redistribute(self.mesh, placements)
        local = x.to_local(grad_placements=summed)
        if has_halves or not axes:
            return local
        halves = local.unflatten(modes[N], (2, -1))
        own = halves.narrow(modes[N], self.starts[N], self.extents[N])
        return own.flatten(modes[N] - 1, modes[N])

    def offsets(self, offsets: Tensor | None, mode: int) -> Tensor | None:
        """Return the ends of groups along a mode, within this device's part."""
        if offsets is None:
            return None
        whole = offsets.full_tensor() if isinstance(offsets, DTensor) else offsets
        if mode not in self.modes:
            return whole
        return (whole - self.starts[mode]).clamp(0, self.extents[mode])

    def joined(self, local: Tensor, shape: Sequence[int], placements: Sequence[Any]) -> DTensor:
        sizes = {"shape": torch.Size(shape), "stride": tuple(row_major_strides(shape))}
        whole = DTensor.from_local(local, self.mesh, placements, run_check=False, **sizes)
        if not any(placement.is_partial() for placement in placements):
            return whole
        return whole.redistribute(self.mesh, placements)  # Each term needs the whole gradient.

    def placements(self, rank: int, whole: Iterable[int] = ()) -> list[Any]:
        """Return those of a result, which all devices have of some `whole` modes."""
        return [
            Replicate() if x is None or x in whole else Partial() if x == K else Shard(x + rank)
            for x in self.modes
        ]


def _is_by_halves(placement: Any, mode: int) -> bool:
    """Whether each device has its share of both halves of a mode."""
    return getattr(placement, "split_factor", 1) == 2 and placement.dim == mode


def _operands(stage: Stage, values: Mapping[str, Any], shape: Sequence[int]) -> dict[str, _Operand]:
    return {
        name: _Operand(
            x, splitting.modes_of(stage, name, x.shape, shape), splitting.is_chunked(stage, name)
        )
        for name, x in values.items()
        if isinstance(x, Tensor)
    }


def _extents(operands: Iterable[_Operand], shape: Sequence[int], k: int = 1) -> dict[int, int]:
    """Return the extent of each mode along which some operands vary."""
    extents = {x: k if x == K else shape[x] for operand in operands for x in operand.modes}
    return {mode: extent for mode, extent in extents.items() if extent > 1}


def _factors(stage: Stage, a: Tensor, b: Tensor, offsets: Tensor | None) -> list[_Operand]:
    if 1 in (a.dim(), b.dim()):  # The result lacks M or N.
        return [_Operand(a, {K: -1}), _Operand(b, {K: -min(b.dim(), 2)})]
    of_a, of_b = ({x: x for x in range(-y.dim(), M) if y.shape[x] != 1} for y in (a, b))
    of_b = (of_b if offsets is None else {}) | {K: -2, N: -1}
    return [
        _Operand(a, of_a | {M: -2, K: -1}),
        _Operand(b, of_b, splitting.is_chunked(stage, ACCUM)),
    ]


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def fused_matmul(
    a: Tensor, b: Tensor, offsets: Tensor | None, controls: Controls, *packed: Any
) -> list[Tensor]:
    """Return what `warploom::fused_matmul` does, as `DTensor`s."""
    stage, values = stages.unpack(a.dtype, *packed[:-1], *packed[-1])
    return _gemm(a, b, offsets, controls, stage, values)


def _gemm(
    a: Tensor, b: Tensor, offsets: Any, controls: Controls, stage: Stage, values: dict[str, Any]
) -> list[Tensor]:
    shape, factors = shape_of(stage, a, b, offsets), _factors(stage, a, b, offsets)
    operands, grouped_mode = _operands(stage, values, shape), K if b.dim() == 2 else M
    can_split = partial(splitting.can_split, stage, shape)
    split = _Split(
        [*factors, *operands.values()],
        _extents(factors, shape, a.shape[-1]),
        lambda mode, parts: mode == K or can_split(mode, parts),
    )
    is_fused = K not in split.modes or stage.traced == IDENTITY
    if not is_fused:  # An epilogue can start only when the devices' terms have been added.
        dtype = "float32" if a.is_floating_point() else "int32"
        (accum,) = _gemm(a, b, offsets, controls, identity_stage(dtype), {})
        operands = _operands(stage, {ACCUM: accum}, shape) | operands
        split = _Split([*operands.values()], _extents([operands[ACCUM]], shape), can_split)

    local = values | {name: split.local(x) for name, x in operands.items()}
    own, inputs = splitting.for_part(stage, local, shape, split.starts)
    ends = split.offsets(offsets, grouped_mode)
    if is_fused:
        left, right = map(split.local, factors)
        found = multiply(left, right, ends, controls, own, inputs)
    else:
        found = run_unfused(own, inputs, local[ACCUM], ends if grouped_mode == M else None)
    shapes = stage.output_shapes(shape, 1 if offsets is None else offsets.shape[0])
    outputs = zip(stage.traced.outputs, stage.traced.terms, found, shapes)
    return [
        _output(split, x, extents, value.function, splitting.reduced_modes(stage, name, len(shape)))
        for name, value, x, extents in outputs
    ]


def _output(
    split: _Split, local: Tensor, shape: Sequence[int], function: str, reduced: Sequence[int]
) -> Tensor:
    """Return an output, given this device's. The devices' totals are combined in their order."""
    modes = [mode for mode in reduced if mode in split.modes]
    placements = split.placements(len(shape), modes)
    if modes:
        extents = [split.parts(x) if x in modes else shape[x] for x in range(-len(shape), 0)]
        totals = split.joined(local, extents, split.placements(len(shape)))
        gathered = totals.redistribute(split.mesh, placements).to_local()
        local = _TOTALS[function](gathered, modes, keepdim=True)
    return split.joined(local, shape, placements)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def mlp(x: Tensor, w_in: Tensor, w_out: Tensor, recompute: bool, *packed: Any) -> Tensor:
    """Return what `warploom::mlp` does, over the last mode of `x`, as a `DTensor`."""
    stage, values = stages.unpack(x.dtype, "", *packed[:-1], *packed[-1])
    shape = *x.shape[:-1], w_out.shape[-1]
    factors = [
        _Operand(x, {mode: mode for mode in range(-x.dim(), N)}),
        _Operand(w_in, {N: -2}, splitting.is_chunked(stage, ACCUM)),
        _Operand(w_out, {N: -1}),
    ]
    operands = _operands(stage, values, shape)
    can_split = partial(splitting.can_split, stage, shape)
    split = _Split([*factors, *operands.values()], _extents(factors, shape), can_split)

    own, *weights = map(split.local, factors)
    local = values | {name: by_rows(name, split.local(y), own) for name, y in operands.items()}
    _, *activation = stages.pack(*splitting.for_part(stage, local, shape, split.starts))
    result = Mlp.call(as_rows(own), *weights, None, None, recompute, *activation)
    placements = [
        Partial() if y == N else z for y, z in zip(split.modes, split.placements(x.dim()))
    ]
    width = w_out.shape[0]
    return split.joined(result.view(*own.shape[:-1], width), (*shape[:-1], width), placements)
