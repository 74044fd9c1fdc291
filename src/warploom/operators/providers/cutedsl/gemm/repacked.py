"""The Hopper and Blackwell kernels behind the pre-pass that transposes and pads, as operators."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Self

from .....kernels.gemm.problem import GemmProblem
from .....kernels.gemm.repacked import RepackedConfig, Repacking, copying_time, tma_gemm_time
from .....kernels.gemm.sm80 import SM80
from .....kernels.gemm.sm90 import SM90
from .....kernels.gemm.sm90.mixed.heuristic import SM90_MIXED
from .....kernels.gemm.sm100 import SM100
from .....runtime import DeviceProperties
from ....arch import TargetSm
from ....arguments import EpilogueArguments
from ....metadata import BLASDesignMetadata
from ..operator import CuTeDSLProvider
from . import sm90, sm90_mixed, sm100
from .family import GemmOperator
from .slowness import slow_inputs

_ARCHITECTURES = {x.name: Repacking(x, SM80.least_time) for x in (SM90, SM90_MIXED, SM100)}


class _RepackedOperator(GemmOperator):
    """A family that takes what the family `of` does, with inputs of any strides."""

    _inner: ClassVar[type[GemmOperator]]

    def __init_subclass__(cls, of: type[GemmOperator]) -> None:
        super().__init_subclass__()
        cls.architecture = architecture = _ARCHITECTURES[of.architecture.name]
        cls._inner, cls._own_target = of, of._own_target
        cls._space = architecture.space_for(of._space)
        cls.supported_args_type = of.supported_args_type
        cls.designed_for_min_cc = of.designed_for_min_cc
        CuTeDSLProvider.register(cls)

    @classmethod
    def _has_types_of(cls, problem: GemmProblem) -> bool:
        """The inner family has the same types, and gives the reason for a refusal."""
        return False

    @classmethod
    def _every(cls, epilogue_args: EpilogueArguments | None) -> Iterator[Self]:
        """Only arguments find these. They would list each inner operator many times over."""
        return iter(())

    @classmethod
    def serves(cls, target: TargetSm) -> bool:
        return cls._inner.serves(target)

    @classmethod
    def _slow_inputs(
        cls, problem: GemmProblem, config: RepackedConfig, device: DeviceProperties
    ) -> str | None:
        time = copying_time(problem, config.copies) + tma_gemm_time(problem, device)
        return slow_inputs(problem, device, time, is_copied=True)

    @classmethod
    def _design(cls, config: RepackedConfig, tile_k: int) -> tuple[str, BLASDesignMetadata]:
        name, design = cls._inner._design(config.gemm, tile_k)
        copied = "".join(operand for operand, major in zip("AB", config.copies) if major)
        suffix = "_limited" if config.is_limited else ""
        return f"{name}_copy{copied}{suffix}", design


class Sm90RepackedGemmOperator(_RepackedOperator, of=sm90.Sm90GemmOperator):
    """Dense and scaled GEMMs."""


class Sm90RepackedGroupedGemmOperator(_RepackedOperator, of=sm90.Sm90GroupedGemmOperator):
    """Grouped GEMMs, dense and scaled."""


class Sm90RepackedKGroupedGemmOperator(_RepackedOperator, of=sm90.Sm90KGroupedGemmOperator):
    """GEMMs that are grouped along K."""


class Sm90RepackedMaskedGemmOperator(_RepackedOperator, of=sm90.Sm90MaskedGemmOperator):
    """Masked GEMMs, dense and scaled."""


class Sm90RepackedMixedInputGemmOperator(
    _RepackedOperator, of=sm90_mixed.Sm90MixedInputGemmOperator
):
    """GEMMs with mixed inputs. One of 4 bits is never copied."""


class Sm90RepackedMixedInputGroupedGemmOperator(
    _RepackedOperator, of=sm90_mixed.Sm90MixedInputGroupedGemmOperator
):
    """Grouped GEMMs whose B is narrow."""


class Sm90RepackedMixedInputMaskedGemmOperator(
    _RepackedOperator, of=sm90_mixed.Sm90MixedInputMaskedGemmOperator
):
    """Masked GEMMs whose B is narrow."""


class Sm100RepackedGemmOperator(_RepackedOperator, of=sm100.Sm100GemmOperator):
    """Dense GEMMs, and those whose scales are constant along K."""


class Sm100RepackedBlockScaledGemmOperator(
    _RepackedOperator, of=sm100.Sm100BlockScaledGemmOperator
):
    """GEMMs of MXFP8."""


class Sm100RepackedGroupedGemmOperator(_RepackedOperator, of=sm100.Sm100GroupedGemmOperator):
    """Grouped GEMMs, dense or with scales that are constant along K."""


class Sm100RepackedKGroupedGemmOperator(_RepackedOperator, of=sm100.Sm100KGroupedGemmOperator):
    """GEMMs that are grouped along K."""


class Sm100RepackedMaskedGemmOperator(_RepackedOperator, of=sm100.Sm100MaskedGemmOperator):
    """Masked GEMMs, dense or with scales that are constant along K."""
