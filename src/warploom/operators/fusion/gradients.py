"""Runs a stage's derivatives on the arrays of a framework, which says how to run one stage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, TypeAlias

from ...kernels.fusion.program import ACCUM
from .backward import Derivative, Wanted
from .expression import parameter, term, term_of
from .stage import OutputType, Stage

#: Runs a stage as the epilogue of some GEMM, on values by name, and returns its outputs in order.
Multiply: TypeAlias = Callable[[Stage, Mapping[str, Any]], Sequence[Any]]


class StageRunner(ABC):
    """One framework's stages with no GEMM. Its arrays have `shape`, `dtype` and `reshape`.

    `shape` is always that of D, `offsets` are any groups of its rows, and `like` only says where
    the outputs are.
    """

    @abstractmethod
    def run(
        self,
        stage: Stage,
        values: Mapping[str, Any],
        like: Any,
        shape: Sequence[int],
        offsets: Any = None,
    ) -> Sequence[Any]:
        """Return the outputs of a stage, differentiably. `values` has at least its inputs."""

    @abstractmethod
    def dtype_name(self, dtype: Any) -> str:
        """Return what NumPy calls one of the framework's types."""

    @abstractmethod
    def as_type(self, x: Any, dtype: Any) -> Any:
        """Return an array in one of the framework's types."""

    @abstractmethod
    def zeros(self, like: Any, shape: Sequence[int], dtype: Any) -> Any:
        """Return an array of zeros beside another."""

    @abstractmethod
    def spread_over_groups(self, rows: Any, offsets: Any) -> Any:
        """Return a matrix for each group, which has that group's rows and is zero elsewhere."""

    def run_unfused(
        self, stage: Stage, values: Mapping[str, Any], accum: Any, offsets: Any = None
    ) -> Sequence[Any]:
        """Return the outputs of an epilogue whose `accum` is an array. It has every derivative."""
        rank = len(accum.shape)
        *rows, columns = (1, 1, *accum.shape)[-max(rank, 2) :]
        shape = *rows, columns // 2 if stage.is_gated else columns
        unfused, name = stage.unfused(rank)
        found = self.run(unfused, {**values, name: accum}, accum, shape, offsets)
        return found if rank > 1 else [x.reshape(x.shape[2 - rank :]) for x in found]

    def gradients(
        self,
        plan: Derivative,
        values: Mapping[str, Any],
        given: Mapping[str, Any],
        wanted: Mapping[str, Any],
        shape: Sequence[int],
        offsets: Any,
        multiply: Multiply | None = None,
        stores_result: bool = False,
    ) -> dict[str, Any]:
        """Return the gradients of some inputs of a stage, each with the shape and type `wanted`.

        `values` has what the plan reads, and `given` the gradients of the outputs, or None. With
        `multiply`, the gradient of D is the result of that GEMM, and `given` has any array in its
        place. Under "D", `stores_result` returns D too, which is computed again.
        """
        gradients = {name: x for name, x in given.items() if x is not None}
        like, is_grouped = next(iter(gradients.values())), offsets is not None
        asked = tuple([self._wanted(name, x, shape, is_grouped) for name, x in wanted.items()])
        is_epilogue = multiply is not None
        programs = plan.backward((*gradients,), asked, is_grouped, is_epilogue, stores_result)
        values = {**values, **{plan.gradient_name(name): x for name, x in gradients.items()}}
        for stage in programs.stages:
            if multiply is not None and stage.traced.program.reads_accumulator:
                outputs = multiply(stage, values)
            else:
                outputs = self.run(stage, values, like, shape, offsets)
            values.update(zip(stage.traced.outputs, outputs))
        found = {name: values[own] for name, own in programs.found.items()}
        for (name, _, kind), array in zip(asked, wanted.values()):
            if name not in found:
                found[name] = self.zeros(like, array.shape, array.dtype)
            elif found[name].shape != array.shape or found[name].dtype != array.dtype:
                if offsets is not None and _has_groups(array) and not kind.by_group:
                    found[name] = self.spread_over_groups(found[name], offsets)
                found[name] = self.summed_to(found[name], array.shape, array.dtype)
        return found

    def tangents(
        self,
        plan: Derivative,
        values: Mapping[str, Any],
        given: Mapping[str, Any],
        like: Any,
        shape: Sequence[int],
        offsets: Any,
    ) -> dict[str, Any]:
        """Return the outputs' tangents that are not zero, `given` those of a stage's inputs."""
        programs, incoming = plan.tangent
        values = {**values, **{own: given[name] for name, own in incoming.items()}}
        for stage in programs.stages:
            values.update(zip(stage.traced.outputs, self.run(stage, values, like, shape, offsets)))
        return {name: values[own] for name, own in programs.found.items()}

    def summed_to(self, x: Any, shape: Sequence[int], dtype: Any) -> Any:
        """Return an array as `dtype`, summed in FP32 over the modes that `shape` broadcasts."""
        rank = len(x.shape)
        extents = (*[1] * rank, *shape)[-rank:]
        modes = [mode for mode in range(rank) if extents[mode] != x.shape[mode]]
        for mode in modes:
            apart = [prod(x.shape[:mode]), x.shape[mode], prod(x.shape[mode + 1 :])]
            stage = _sum_of_rows(self.dtype_name(dtype) if mode == modes[-1] else "float32")
            (total,) = self.run(stage, {"x": x.reshape(apart)}, x, apart)
            x = total.reshape(*x.shape[:mode], 1, *x.shape[mode + 1 :])
        return self.as_type(x.reshape(shape), dtype)

    def _wanted(self, name: str, array: Any, shape: Sequence[int], is_grouped: bool) -> Wanted:
        """Say how a kernel sums an input's gradient. It can't sum over the batch alone."""
        if name == ACCUM:
            return Wanted(name, (), OutputType(self.dtype_name(array.dtype)))
        extents = (*[1] * len(shape), *array.shape)[-len(shape) :]
        dim = tuple([mode for mode in (-2, -1) if extents[mode] == 1 and shape[mode] != 1])
        is_partial = not is_grouped and prod(extents[:-2]) != prod(shape[:-2])
        if is_partial and dim and prod(extents[:-2]) == 1:
            dim, is_partial = tuple(range(-len(shape), -2)) + dim, False
        dtype = "float32" if is_partial else self.dtype_name(array.dtype)
        return Wanted(name, dim, OutputType(dtype, is_grouped and _has_groups(array) and -2 in dim))


def _has_groups(array: Any) -> bool:
    return bool(len(array.shape) >= 3 and array.shape[-3] > 1)


@lru_cache
def _sum_of_rows(dtype: str) -> Stage:
    total = term("sum", (term_of(parameter("x")),), ((-2,), True))
    return Stage.of({"total": (total, OutputType(dtype))})
