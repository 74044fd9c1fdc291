"""One schema for the properties of every operator."""

from .base import OperatorMetadata
from .design import (
    BLASDesignMetadata,
    CLCDynamicPersistentTileSchedulerMetadata,
    DesignMetadata,
    Sm90DesignMetadata,
    Sm100DesignMetadata,
    StaticPersistentTileSchedulerMetadata,
    TileSchedulerMetadata,
)
from .epilogue import EpilogueMetadata
from .operand_constraints import (
    DenseTensorConstraints,
    GatheredOperandConstraints,
    OperandConstraints,
    ScaledOperandConstraints,
)
from .operands import (
    AttentionOperandsMetadata,
    ConvolutionOperandsMetadata,
    GemmOperandsMetadata,
    GroupedGemmOperandsMetadata,
    KGroupedGemmOperandsMetadata,
    MaskedGemmOperandsMetadata,
    OperandsMetadata,
)

__all__ = [
    "AttentionOperandsMetadata", "BLASDesignMetadata", "CLCDynamicPersistentTileSchedulerMetadata",
    "ConvolutionOperandsMetadata", "DenseTensorConstraints", "DesignMetadata", "EpilogueMetadata",
    "GatheredOperandConstraints", "GemmOperandsMetadata", "GroupedGemmOperandsMetadata",
    "KGroupedGemmOperandsMetadata", "MaskedGemmOperandsMetadata", "OperandConstraints",
    "OperandsMetadata", "OperatorMetadata", "ScaledOperandConstraints", "Sm90DesignMetadata",
    "Sm100DesignMetadata", "StaticPersistentTileSchedulerMetadata", "TileSchedulerMetadata",
]  # fmt: skip
