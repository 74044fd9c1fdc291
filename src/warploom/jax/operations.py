"""An operation of the dispatcher as a custom call. Its kernel is chosen as for any other array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import runtime
from ..operators.dispatcher import choosing, library
from ..operators.dispatcher.calling import Operation
from ..operators.dispatcher.launching import checked_call
from ..operators.dispatcher.slowness import warn_if_slow
from ..runtime import DeviceProperties
from ..runtime.frameworks.jax import compact_view
from . import lowering
from .buffers import XlaBuffer, row_major, strides_of
from .dtypes import stored_bits
from .primitives import beside
from .program import Buffer, Program, Resident, Source

_ADDRESS_BITS = 48  # Each buffer gets so much room, so that none overlaps another.


class Lowering:
    """One call as it is lowered, with a stand-in for each of its `inputs` and `outputs`.

    `majors` has some matrices, by their places. Each is stored by columns if that is True, by rows
    if it is False, and if it is None, in whichever way takes no copy.
    """

    def __init__(
        self,
        platform: str,
        ctx: Any,
        operands: Sequence[Any],
        majors: Mapping[int, bool | None] | None = None,
    ) -> None:
        self._platform, self._ctx = platform, ctx
        self._device = _device(ctx, platform)
        self._operands, self._buffers = list(operands), list[Buffer]()
        majors, count, arrays = majors or {}, len(operands), []
        for at, aval in enumerate((*ctx.avals_in, *ctx.avals_out)):
            if not all(isinstance(extent, int) for extent in aval.shape):
                raise ValueError(
                    f"an operator's kernel is chosen by its sizes, so they can't be symbolic, as "
                    f"in {aval.shape}; export the function for each shape"
                )
            seen = stored = row_major(aval.ndim)
            if at in majors and aval.ndim > 1:
                self._operands[at], is_turned = _before_transposes(operands[at], aval.ndim)
                is_by_columns = is_turned if majors[at] is None else majors[at]
                seen, stored = (
                    _layout(aval.ndim, is_by_columns),
                    _layout(aval.ndim, is_by_columns != is_turned),
                )
            strides, address = strides_of(aval.shape, seen), at + 1 << _ADDRESS_BITS
            view = compact_view(address, aval.shape, aval.dtype.name, strides)
            arrays.append(XlaBuffer(view._replace(device=self._device.ordinal)))
            self._buffers.append(Buffer(stored_bits(aval.dtype), stored, at >= count, at >= count))
        self.inputs, self.outputs = arrays[:count], arrays[count:]

    def emit(self, operation: Operation, operands: Sequence[Any]) -> Sequence[Any]:
        """Emit an operation on stand-ins and numbers, and return the call's results."""
        ctx, device, buffers = self._ctx, self._device, self._buffers
        args, _ = operation.arguments(operands)
        written = [
            x for x, y in zip(operation.names, operands) if y in self.inputs and x in args.outputs()
        ]
        if written:
            raise TypeError(f"`{written[0]}` would be written, but JAX's arrays never change")
        problem = args.problem()
        family, config, _ = choosing.choose(args, problem, device)
        warn_if_slow(family, problem, config, device)
        checked = checked_call(args, problem, device, family, operation.names)
        variant = checked.variant(config)
        kernel, (starts, size) = variant.kernel, variant.workspace_starts

        arrays = [*self.inputs, *self.outputs]
        values = [Source(arrays.index(x)) if x in arrays else Source(number=x) for x in operands]
        values += [Source(len(arrays), offset=start) for start in starts.values()]
        results = list(ctx.avals_out)
        if starts:
            results.append(beside(ctx.avals_in, (size,), np.uint8))
            buffers = [*buffers, Buffer(8, row_major(1), is_written=True, is_new=True)]

        code = lowering.code_for(
            ctx,
            self._platform,
            lambda: library.plan_of(kernel),
            lambda: library.compiled(kernel)._executable,
        )
        sources = []
        for source, given in checked.leaves_for(variant, code.arguments, len(operands)):
            own = Source(number=given) if source is None else values[source]
            sources.append(own if own.buffer is None else own._replace(layout=given))
        # CTAs that share a tile's K wait for each other, so all must be resident.
        count = variant.integers.get("max_clusters") if "workspace" in starts else None
        resident = None if count is None else Resident(getattr(config, "cluster_size", 1), count)
        program = Program(family.__name__, str(kernel.target), (*buffers,), (*sources,), resident)
        return lowering.custom_call(ctx, self._operands, results, program, code)


def _layout(rank: int, is_by_columns: bool | None) -> tuple[int, ...]:
    columns, rows, *batch = row_major(rank)
    return (rows, columns, *batch) if is_by_columns else (columns, rows, *batch)


def _before_transposes(value: Any, rank: int) -> tuple[Any, bool]:
    """Return what a value's matrices were transposed from, and whether an odd number of times.

    XLA would copy `w.T` to give it the default layout, though the kernels read either.
    """
    is_turned, swap = False, [*range(rank - 2), rank - 1, rank - 2]
    while (op := getattr(value.owner, "operation", None)) is not None:
        if op.name != "stablehlo.transpose" or list(op.attributes["permutation"]) != swap:
            break
        value, is_turned = op.operands[0], not is_turned
    return value, is_turned


def _device(ctx: Any, platform: str) -> DeviceProperties:
    gpu = None if lowering.is_simulated(ctx, platform) else lowering.first_gpu()
    if gpu is None and platform != "cpu" and runtime.simulation() is None:
        raise ValueError(
            "an operator's kernel is chosen for a GPU, but JAX has none; to export for one, say "
            "which, as by `with warploom.simulate('sm_90a', multiprocessors=132):`"
        )
    return runtime.device_properties(gpu or runtime.choose_device([None]))
