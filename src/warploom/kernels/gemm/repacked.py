"""A GEMM that loads by TMA, behind a pre-pass which copies the inputs that it can't load."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import ceil
from typing import Any, Self

from warploom import Int32, Int64, Numeric, cute
from warploom.ir import Target

from ..common.repack import Repack, launch_repack, packed_like, padded_pitch
from ..common.tensors import SWIZZLE_BYTES, transposed
from .architecture import Architecture, Device, SummationOrder
from .cost import soft_max
from .interfaces import Gemm
from .problem import GemmKind, GemmProblem, Layouts, TensorKind
from .spaces import OTHER_MAJOR, KindSpace

#: The major mode of the copy of A and of B, or None for one that is loaded where it is.
Copies = tuple[str | None, str | None]
#: Gives the nanoseconds of a problem on a kernel, or None if that can't compute it.
Estimate = Callable[[GemmProblem, Device], float | None]

_MAX_CTAS = 1 << 20
_LEAST_BYTES = 1 << 18  # A smaller GEMM ends before a second launch could pay.
# On a GH100: the launches, a byte that is copied, one that is only read or written, an element of a
# result that TMA can't store, and 128 accumulators over a stage.
_FIXED_NS, _COPIED_BYTE_NS, _MOVED_BYTE_NS = 5700, 0.00055, 0.00035
_ODD_STORE_NS, _STAGE_ROW_NS = 0.001, 2.7
_REMEMBERED_KINDS = 1024


@dataclass(frozen=True)
class RepackedConfig:
    """The config of the GEMM, and its `copies`. With `is_limited`, those keep to its SMs."""

    gemm: Any
    copies: Copies
    is_limited: bool = False

    @property
    def cluster_size(self) -> int:
        return int(self.gemm.cluster_size)


class RepackedGemm:
    """A `Gemm` for inputs of any strides. The copies take the start of the `workspace`."""

    def __init__(self, gemm: Any, config: RepackedConfig) -> None:
        self._gemm, self.config = gemm, config

    def with_split_k(self, split_k: Int32) -> Self:
        """Return this GEMM with a run-time number of splits."""
        return type(self)(self._gemm.with_split_k(split_k), self.config)

    @cute.jit
    def __call__(
        self,
        a: cute.Tensor,
        b: cute.Tensor,
        c: cute.Tensor,
        max_clusters: Int32,
        stream: object = None,
        *,
        workspace: cute.Tensor | None = None,
        **options: Any,
    ) -> None:
        """Launch the pre-pass, and then the GEMM."""
        if workspace is None:
            raise ValueError("the copies of a GEMM's inputs need a workspace")
        inputs, copies = [a, b], []
        used = Int64(-workspace.iterator.toint() % SWIZZLE_BYTES)
        for at, major in enumerate(self.config.copies):
            if major is not None:
                source = inputs[at] if major == "k" else transposed(inputs[at])
                target, size = packed_like(source, workspace.iterator + used)
                inputs[at], used = target if major == "k" else transposed(target), used + size
                copies.append(Repack(source, target))
        assert used <= cute.size(workspace), "the workspace is too small"
        ctas = max_clusters * self.config.cluster_size if self.config.is_limited else _MAX_CTAS
        launch_repack(tuple(copies), ctas, stream)
        rest = cute.make_tensor(
            workspace.iterator + cute.assume(used, 16), cute.size(workspace) - used
        )
        self._gemm(*inputs, c, max_clusters, stream, workspace=rest, **options)


class Repacking(Architecture[RepackedConfig]):
    """Takes what `inner` refuses for its inputs' layouts, unless a `fallback` is faster."""

    def __init__(self, inner: Architecture[Any], fallback: Estimate) -> None:
        self.inner, self._fallback, self.name = inner, fallback, f"repacking {inner.name}"
        self._spaces = {x: _of_any_strides(x) for x in inner.spaces if x.form != "convolution"}
        self.spaces = tuple(self._spaces.values())

    def space_for(self, inner: KindSpace) -> KindSpace:
        """Return the space that has the kinds of one of the inner GEMM's, with any strides."""
        return self._spaces[inner]

    def runs_on(self, kind: GemmKind, target: Target) -> bool:
        return self.inner.runs_on(kind, target)

    def rank(self, problem: GemmProblem, device: Device) -> Iterator[RepackedConfig]:
        """The inner GEMM's configs, behind the fewest bytes of copies that it needs."""
        if problem.is_empty:
            return
        choices = _choices(self, problem.kind)
        for copies in sorted(choices, key=partial(_copied_bytes, problem)):
            ranked = self.inner.rank(_after(problem, copies), device)
            if (best := next(ranked, None)) is None:
                continue
            if any(copies) and self._is_worth(problem, copies, device):
                yield RepackedConfig(best, copies, problem.max_sms is not None)
                yield from (RepackedConfig(x, copies, problem.max_sms is not None) for x in ranked)
            return

    def _is_worth(self, problem: GemmProblem, copies: Copies, device: Device) -> bool:
        otherwise = self._fallback(problem, device)
        if otherwise is None:
            return True
        is_large = problem.least_bytes >= _LEAST_BYTES
        return is_large and repacked_time(problem, copies, device) < otherwise

    def needs_workspace(self, config: RepackedConfig) -> bool:
        return True

    def workspace_bytes(self, problem: GemmProblem, config: RepackedConfig) -> int:
        rest = self.inner.workspace_bytes(_after(problem, config.copies), config.gemm)
        return SWIZZLE_BYTES + _copied_bytes(problem, config.copies) + rest

    def max_clusters(self, problem: GemmProblem, config: RepackedConfig, device: Device) -> int:
        return self.inner.max_clusters(_after(problem, config.copies), config.gemm, device)

    def placement(self, config: RepackedConfig, device: Device) -> int | None:
        return self.inner.placement(config.gemm, device)

    def summation_order(self, kind: GemmKind, config: RepackedConfig) -> SummationOrder:
        return self.inner.summation_order(_copied(kind, config.copies), config.gemm)

    def general_configs(
        self, problem: GemmProblem, config: RepackedConfig
    ) -> Sequence[RepackedConfig]:
        general = self.inner.general_configs(_after(problem, config.copies), config.gemm)
        return [replace(config, gemm=each) for each in general]

    def compiled_part(self, config: RepackedConfig) -> tuple[RepackedConfig, dict[str, int]]:
        compiled, integers = self.inner.compiled_part(config.gemm)
        return replace(config, gemm=compiled), integers

    def build(self, config: RepackedConfig) -> Gemm:
        return RepackedGemm(self.inner.build(config.gemm), config)

    def _configs(self, kind: GemmKind) -> Sequence[RepackedConfig]:
        copies = next(iter(_choices(self, kind)), (None, None))
        inner = self.inner.configs(_copied(kind, copies)) if any(copies) else ()
        return [RepackedConfig(config, copies) for config in inner]

    def _refusal(self, kind: GemmKind, problem: GemmProblem, config: RepackedConfig) -> str | None:
        if problem.max_sms is not None and not config.is_limited:
            return "`max_sms` needs a pre-pass that keeps to it"
        return self.inner.can_implement(_after(problem, config.copies), config.gemm)


def repacked_time(problem: GemmProblem, copies: Copies, device: Device) -> float:
    """Return about the nanoseconds of the pre-pass and the GEMM."""
    is_odd = problem.kind.c.extent_divisor == 1
    storing = problem.m * problem.n * problem.batch * _ODD_STORE_NS if is_odd else 0
    return copying_time(problem, copies) + storing + tma_gemm_time(problem, device)


def copying_time(problem: GemmProblem, copies: Copies) -> float:
    """Return about the nanoseconds of the pre-pass, with both launches."""
    return _FIXED_NS + _copied_bytes(problem, copies) * _COPIED_BYTE_NS


def tma_gemm_time(problem: GemmProblem, device: Device) -> float:
    """Return about the nanoseconds of a GEMM whose inputs TMA can load, without its launch."""
    m, k, count = problem.typical
    stages = ceil(k * problem.kind.mma_dtype.bytes / SWIZZLE_BYTES) * count
    rows = (m + -m % 64) * ceil(problem.n / 64) / 2
    computing = stages * rows * _STAGE_ROW_NS / device.sm_count
    return soft_max(computing, problem.least_bytes * _MOVED_BYTE_NS, sharpness=3)


def _of_any_strides(space: KindSpace) -> KindSpace:
    mixed = space.mixed
    if mixed is not None:
        mixed = replace(mixed, layouts=partial(_with_any_strides, mixed.layouts))
    return replace(space, layouts=partial(_with_any_strides, space.layouts), mixed=mixed)


def _with_any_strides(layouts: Layouts, name: str, dtype: type[Numeric]) -> list[TensorKind]:
    """Return a GEMM's own layouts, and those that the pre-pass reads by chunks or by elements."""
    own = layouts(name, dtype)
    if name == "c" or dtype.width < 8:
        return own
    majors = [x for x in ("k", OTHER_MAJOR[name]) if all(x != layout.major for layout in own)]
    return [*own, *[TensorKind.aligned(dtype, x) for x in majors], TensorKind.strided(dtype)]


@lru_cache(maxsize=_REMEMBERED_KINDS)
def _choices(architecture: Repacking, kind: GemmKind) -> list[Copies]:
    """Return each way to copy, or not, after which the inner GEMM takes a kind."""
    if (own := architecture.specialize(kind)) is None:
        return []
    a, b = ("m", "n") if kind.form == "k_grouped" and not kind.has_block_scales else ("k", "k")
    every = (None, None), (a, None), (None, b), (a, b)
    stays_a, stays_b = (
        indices is not None or x.element_type.width < 8
        for x, indices in ((kind.a, kind.a_indices), (kind.b, kind.b_indices))
    )
    return [
        copies
        for copies in every
        if not (copies[0] and stays_a)
        and not (copies[1] and stays_b)
        and architecture.inner.specialize(_copied(own, copies))
    ]


@lru_cache(maxsize=_REMEMBERED_KINDS)
def _copied(kind: GemmKind, copies: Copies) -> GemmKind:
    def after(given: TensorKind, major: str | None) -> TensorKind:
        if major is None:
            return given
        packed = TensorKind.aligned(given.element_type, major)
        return packed._replace(extent_divisor=1, fits_tma=True).with_batch_of(given)

    return kind._replace(a=after(kind.a, copies[0]), b=after(kind.b, copies[1]))


def _after(problem: GemmProblem, copies: Copies) -> GemmProblem:
    """Return the problem that the inner GEMM gets."""
    size, pitch = problem.kind.a.element_type.bytes, problem.a_pitch
    if copies[0] == "k":
        pitch = padded_pitch(problem.k, size) * size
    return problem._replace(kind=_copied(problem.kind, copies), a_pitch=pitch)


def _copied_bytes(problem: GemmProblem, copies: Copies) -> int:
    sizes, total = [x.element_type.bytes for x in (problem.kind.a, problem.kind.b)], 0
    for rows, count, major, size in zip((problem.m, problem.n), problem.matrices, copies, sizes):
        if major is not None:
            lines, length = (rows, problem.k) if major == "k" else (problem.k, rows)
            own = count * lines * padded_pitch(length, size) * size
            total += own + -own % SWIZZLE_BYTES
    return total
