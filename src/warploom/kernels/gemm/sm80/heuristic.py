"""Which operands the sm_80 GEMM takes, and which of its configs to use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from warploom import Numeric
from warploom.ir import Target

from ...common.tensors import is_fp8
from ..architecture import Architecture, Device, SummationOrder, reduction_widths
from ..problem import GemmKind, GemmProblem, TensorKind
from ..spaces import OTHER_MAJOR, KindSpace, convolution_results, scaled_in_the_epilogue, unscaled
from .config import CONFIGS, Sm80Config
from .kernel import Sm80Gemm
from .mma import DTYPES

_LARGE, _MEDIUM, _FLAT = CONFIGS


def choose_config(m: int, n: int, batches: int = 1, sm_count: int = 108) -> Sm80Config:
    """Return the largest of `CONFIGS` whose tiles are mostly full and keep most SMs busy.

    For a grouped GEMM, `m` is the mean size of a group and `batches` is their number.
    """
    for config in (_LARGE, _MEDIUM):
        tiles = -(-m // config.tile_m) * -(-n // config.tile_n) * batches
        is_full = 2 * m > config.tile_m and (2 * n > config.tile_n or config is _MEDIUM)
        threads_per_sm = 64 if config is _MEDIUM else 128
        if is_full and tiles * config.threads >= threads_per_sm * sm_count:
            return config
    return _FLAT


def _matrix_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    majors = ["n"] if name == "c" else ["k"]
    if name != "c" and dtype.width == 16:  # Only these can be transposed by ldmatrix.
        majors.append(OTHER_MAJOR[name])
    return [*[TensorKind.aligned(dtype, major) for major in majors], TensorKind.strided(dtype)]


def _image_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    if name == "c":
        return convolution_results(dtype)
    return [TensorKind.aligned(dtype, "k"), TensorKind.strided(dtype)]


def _ragged_m_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    """A mode that may end anywhere is loaded an element at a time, even if it is contiguous."""
    return [layout for layout in _matrix_layouts(name, dtype) if layout.major != "m"]


def _ragged_k_layouts(name: str, dtype: type[Numeric]) -> list[TensorKind]:
    return [layout for layout in _matrix_layouts(name, dtype) if layout.major != "k"]


DENSE = KindSpace("dense", DTYPES, _matrix_layouts)
GROUPED = KindSpace("grouped", DTYPES, _matrix_layouts, gathered_layouts=_ragged_m_layouts)
K_GROUPED = KindSpace(
    "k_grouped", DTYPES, _ragged_k_layouts, scaled_in_the_epilogue, _ragged_k_layouts
)
MASKED = KindSpace("masked", DTYPES, _ragged_m_layouts)
CONVOLUTION = KindSpace("convolution", DTYPES, _image_layouts, unscaled)


class Sm80(Architecture[Sm80Config]):
    """Every config computes every problem."""

    name, spaces = "sm80", (DENSE, GROUPED, K_GROUPED, MASKED, CONVOLUTION)

    def runs_on(self, kind: GemmKind, target: Target) -> bool:
        # The conversions to FP8 came with its MMA.
        has_fp8 = any(is_fp8(tensor.element_type) for tensor in (kind.a, kind.b, kind.c))
        return target.capability >= (89 if has_fp8 else 80)

    def rank(self, problem: GemmProblem, device: Device) -> Iterator[Sm80Config]:
        m, _, count = problem.typical
        best = choose_config(m, problem.n, count, device.sm_count)
        if self.can_implement(problem, best) is None:
            yield from sorted(CONFIGS, key=lambda config: config != best)

    def summation_order(self, kind: GemmKind, config: Sm80Config) -> SummationOrder:
        width = config.warp_tile[1] // 2 if kind.is_gated else config.warp_tile[1]
        promotes = is_fp8(kind.a.element_type)
        return SummationOrder(self.name, 1, promotes, reduction_widths(kind, [width]))

    def build(self, config: Sm80Config) -> Sm80Gemm:
        return Sm80Gemm(config)

    def _configs(self, kind: GemmKind) -> Sequence[Sm80Config]:
        return CONFIGS

    def _refusal(self, kind: GemmKind, problem: GemmProblem, config: Sm80Config) -> str | None:
        return None if problem.max_sms is None else "`max_sms` needs a kernel that is persistent"


SM80 = Sm80()
