"""What an architecture says of its GEMM: which configs compute a problem, and which is best."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from math import gcd
from typing import Generic, NamedTuple, Protocol, TypeVar

from warploom.ir import Target

from ..common.epilogue.epilogue import subtile_widths
from ..common.epilogue.split_k import REDUCTION_COLUMNS
from ..common.fragments import GROUP_COLUMNS
from .interfaces import Gemm
from .problem import GemmKind, GemmProblem, chunk_of
from .spaces import KindSpace

MAX_WORKSPACE_BYTES = 64 << 20
_REMEMBERED_KINDS = 1024


class Device(Hashable, Protocol):
    """The size of a GPU, as `runtime.DeviceProperties` gives it."""

    @property
    def sm_count(self) -> int: ...

    def max_active_clusters(self, cluster_size: int) -> int: ...


class KernelConfig(Hashable, Protocol):
    """A frozen dataclass of the choices that make one kernel differ from another."""

    @property
    def cluster_size(self) -> int: ...


Config = TypeVar("Config", bound=KernelConfig)


class SummationOrder(NamedTuple):
    """Configs for which this is equal give the same bits for a problem.

    The tile, the cluster, the schedule and swapping A and B change no rounding, nor do scales:
    every config takes K in the same stages, and applies the same factor at the same point.
    """

    architecture: str
    split_k: int = 1  # Always 1 for integer accumulators, whose sums are exact.
    promotes: bool = False  # FP8 partial accumulators are added in FP32, outside the tensor cores.
    # The widths in which an epilogue sums along rows, in turn. It is empty if the epilogue doesn't:
    # maxima are exact, and columns are always summed 16 rows at a time.
    reduction_widths: tuple[int, ...] = ()
    stream_k: Hashable = None  # The config, since its tiles decide where K is cut.


class Architecture(ABC, Generic[Config]):
    """One architecture's GEMM. Its methods take any kind, whether specialised or not."""

    name: str
    spaces: tuple[KindSpace, ...]

    def __repr__(self) -> str:
        return f"<the {self.name} GEMM>"

    def specialize(self, kind: GemmKind) -> GemmKind | None:
        """Return the part of a kind that this kernel compiles in, or None if it can't take it."""
        return _specialize(self, kind)

    @abstractmethod
    def runs_on(self, kind: GemmKind, target: Target) -> bool:
        """Whether a target has the instructions that this kernel needs for a kind."""

    def configs(self, kind: GemmKind) -> Sequence[Config]:
        """Return the configs that compute a kind, for some sizes and controls."""
        own = self.specialize(kind)
        return () if own is None else self._configs(own)

    def can_implement(self, problem: GemmProblem, config: Config) -> str | None:
        """Return None if a config computes a problem, and otherwise the reason why not."""
        own = self.specialize(problem.kind)
        if own is None:
            return f"the {self.name} GEMM takes no operands of these types, layouts and scales"
        if problem.max_sms is not None and config.cluster_size > problem.max_sms:
            return f"`max_sms` is {problem.max_sms}, but a cluster takes {config.cluster_size}"
        return self._refusal(own, problem, config)

    @abstractmethod
    def rank(self, problem: GemmProblem, device: Device) -> Iterator[Config]:
        """Yield the configs that can implement a problem and suit it, best first."""

    def needs_workspace(self, config: Config) -> bool:
        """Whether a config's kernel takes a workspace."""
        return False

    def workspace_bytes(self, problem: GemmProblem, config: Config) -> int:
        """Return the size of that workspace, which must be aligned to 16 bytes."""
        return 0

    def max_clusters(self, problem: GemmProblem, config: Config, device: Device) -> int:
        """Return the `max_clusters` to launch with."""
        size, sms = config.cluster_size, problem.max_sms or device.sm_count
        return max(min(device.max_active_clusters(size), sms // size), 1)

    def placement(self, config: Config, device: Device) -> int | None:
        """Return the `placement` to launch with, if the GEMM takes one."""
        return None

    @abstractmethod
    def summation_order(self, kind: GemmKind, config: Config) -> SummationOrder:
        """Return what decides the bits that a config gives."""

    def slot_columns(self, kind: GemmKind, config: Config | None) -> int:
        """Return how many columns share a partial result of an epilogue's reductions."""
        widths = () if config is None else self.summation_order(kind, config).reduction_widths
        return gcd(*widths) or GROUP_COLUMNS

    def general_configs(self, problem: GemmProblem, config: Config) -> Sequence[Config]:
        """Return a few configs whose kernels can stand in for any other, at any size.

        Those that can for this problem and config have its `summation_order`.
        """
        return ()

    def compiled_part(self, config: Config) -> tuple[Config, dict[str, int]]:
        """Return what a kernel compiles in of a config, and the rest as its arguments by name."""
        return config, {}

    @abstractmethod
    def build(self, config: Config) -> Gemm:
        """Return the object whose `jit` call launches a config's kernel."""

    @abstractmethod
    def _configs(self, kind: GemmKind) -> Sequence[Config]:
        """As `configs`, for a specialised kind."""

    @abstractmethod
    def _refusal(self, kind: GemmKind, problem: GemmProblem, config: Config) -> str | None:
        """As `can_implement`, given the problem's specialised kind."""


@lru_cache(maxsize=_REMEMBERED_KINDS)
def _specialize(architecture: Architecture[Config], kind: GemmKind) -> GemmKind | None:
    return next(filter(None, (space.specialize(kind) for space in architecture.spaces)), None)


def tile_subtile_widths(kind: GemmKind, tile_n: int) -> list[int]:
    """Return the result's columns in each subtile that a `SubtileEpilogue` makes of a tile."""
    columns = tile_n // 2 if kind.is_gated else tile_n
    return subtile_widths(columns, kind.c.element_type, kind.has_matrices)


def split_k_subtile_widths(kind: GemmKind) -> list[int]:
    """Return the same for split-K's reduction, where a gate in alternating columns halves them."""
    return [REDUCTION_COLUMNS // 2 if kind.is_interleaved else REDUCTION_COLUMNS]


def reduction_widths(kind: GemmKind, widths: Sequence[int]) -> tuple[int, ...]:
    """Return that field of `SummationOrder`, given the widths of a tile's epilogue subtiles."""
    outputs = kind.epilogue.program.outputs if kind.epilogue else ()
    reductions = [output.reduction for output in outputs if output.reduction]
    if not any(x.function in ("sum", "logsumexp") and not x.keeps_columns for x in reductions):
        return ()
    return (widths[0],) if len(set(widths)) == 1 else tuple(widths)


def partner_refusal(kind: GemmKind, tile_n: int, has_second_kernel: bool = False) -> str | None:
    """Return why a thread would lack the columns that RoPE rotates together, if it would."""
    distance = kind.partner_distance
    if has_second_kernel and distance % REDUCTION_COLUMNS:
        return f"split-K rotates heads of a multiple of {2 * REDUCTION_COLUMNS} columns"
    if not has_second_kernel and distance and tile_n % (2 * distance):
        return f"rope needs tiles of whole heads of {2 * distance} columns"
    return None


def block_refusal(kind: GemmKind, tile_n: int, split_k: int = 1) -> str | None:
    """Return why a CTA would lack the columns that share a scale of FP8, if it would."""
    if kind.block_columns and (split_k > 1 or tile_n % kind.block_columns):
        return (
            f"block_quantize needs all of K, in tiles of a multiple of {kind.block_columns} columns"
        )
    return None


def split_refusal(problem: GemmProblem, tile_k: int, split_k: int, in_cluster: bool) -> str | None:
    """Return why a persistent kernel can't split a problem's K in some parts, if it can't."""
    if split_k > 1 and -(-problem.k // tile_k) < split_k:
        return f"K must give each of {split_k} splits some work"
    if in_cluster and problem.max_sms is not None:
        return "split-K in a cluster is not persistent, and can't keep to `max_sms`"
    return None


def workspace_refusal(size: int, split_k: int) -> str | None:
    """Return why the partial accumulators of a split K are too many, if they are."""
    if size > MAX_WORKSPACE_BYTES:
        return f"the workspace of {split_k} splits must fit {MAX_WORKSPACE_BYTES >> 20} MiB"
    return None


def second_half_refusal(kind: GemmKind, n: int) -> str | None:
    """Return why TMA can't start to load the second half of a gated B, if it can't."""
    chunk = chunk_of(kind.b.element_type)
    if kind.b.major == "n" and kind.loads_halves and n // 2 % chunk:
        return (
            f"the second half of `B`, at column {n // 2}, must start on a multiple of {chunk} "
            "elements"
        )
    return None
