"""`dequantize`: from a narrow weight, as `warploom.torch.quantize` lays it out, to a wide one."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from ...kernels.common.widening import RUN
from ...kernels.dequantize import Dequantize, DequantizeConfig
from ...runtime import DeviceProperties
from ..arguments import DenseTensor, RuntimeArguments
from ..dispatcher.generic import DataclassCall
from ..dispatcher.shortcuts import repeat_or_run
from ..providers import CuTeDSLProvider
from ..utils.common import ceil_div
from .memory_bound import BySpecs, Specs, spec_of, width_of


def dequantize(config: DequantizeConfig, codes: Any, scale: Any, zero_point: Any, out: Any) -> None:
    """Write `(codes - zero_point) * scale` to `out`. `Dequantize` gives their shapes."""
    given = {"codes": codes, "scale": scale, "zero_point": zero_point, "out": out}
    given = {name: x for name, x in given.items() if x is not None}
    constants = (("config", DequantizeConfig, config),)
    repeat_or_run(DataclassCall(DequantizeArguments, (*given,), constants), (*given.values(),))


class _Problem(NamedTuple):
    kind: Specs
    m: int
    config: DequantizeConfig


@dataclass
class DequantizeArguments(RuntimeArguments):
    """The operands of `dequantize`."""

    codes: Any
    scale: Any
    out: Any
    config: DequantizeConfig
    zero_point: Any = None

    def __post_init__(self) -> None:
        self.codes, self.scale, self.out = map(DenseTensor, (self.codes, self.scale, self.out))
        self.zero_point = None if self.zero_point is None else DenseTensor(self.zero_point)
        (batches, rows, columns), (dtype, group_size) = self.out.shape, self.config
        groups = 1 if group_size is None else ceil_div(columns, group_size)
        for name, x in self.tensors().items():
            least = batches, groups, rows
            if name in ("codes", "out"):
                least = batches, rows, columns if name == "out" else columns * dtype.width // 8
            is_enough = x.shape[:2] == least[:2] and x.shape[2] >= least[2]
            if not is_enough or x.stride[2] != 1 or x.shape[2] % RUN:
                raise ValueError(f"`{name}` must be {least}, with padded rows, not {x}")

    def problem(self) -> _Problem:
        specs = [(name, spec_of(x, width_of(x))) for name, x in self.tensors().items()]
        return _Problem(tuple(specs), prod(self.out.shape[:2]), self.config)


@CuTeDSLProvider.register
class DequantizeOperator(BySpecs):
    """The one kernel of `dequantize`, for every architecture."""

    supported_args_type = DequantizeArguments

    @classmethod
    def rank(cls, problem: _Problem, device: DeviceProperties) -> list[DequantizeConfig]:
        return [problem.config]

    @classmethod
    def build(cls, kind: None, config: DequantizeConfig) -> Dequantize:
        return Dequantize(config)
