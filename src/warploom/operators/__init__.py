"""The Operator API: find, inspect, compile and run GEMMs, grouped, scaled and fused.

`matmul`, `grouped_matmul`, `masked_matmul`, `conv` and `attention` do all of that in one line.
"""

from . import (
    arch,
    arguments,
    artifact,
    base,
    config,
    fusion,
    manifest,
    metadata,
    mma,
    providers,
    status,
    typing,
    utils,
    workspace,
)
from .arch import ArchPortability, TargetSm
from .arguments import (
    AttentionArguments,
    ConvolutionArguments,
    DenseTensor,
    GatheredOperand,
    GemmArguments,
    GroupedGemmArguments,
    KGroupedGemmArguments,
    MaskedGemmArguments,
    Operand,
    PackedTensor,
    PerformanceControls,
    RuntimeArguments,
    ScaledOperand,
    ScaleMode,
    ScaleSwizzleMode,
)
from .artifact import CompiledArtifact
from .attention_call import attention
from .autotuning import TuningFileError, autotune, time_operators
from .auxiliary.quantization import Fp8Operands, quantize_fp8
from .base import Operator
from .calls import conv, grouped_matmul, masked_matmul, matmul
from .config import GlobalOptions
from .dispatcher import KernelOperator, dispatch
from .fusion import EpilogueArguments, Load, Store, Transport
from .manifest import Manifest, get_operators
from .metadata import OperatorMetadata
from .providers import CuTeDSLProvider, Provider, available_providers
from .status import Status
from .typing import NumericLike, TensorLike
from .warming import warmup
from .workspace import AllocationRequirement, Workspace

__all__ = [
    "AllocationRequirement", "ArchPortability", "AttentionArguments", "CompiledArtifact",
    "ConvolutionArguments", "CuTeDSLProvider", "DenseTensor", "EpilogueArguments", "Fp8Operands",
    "GatheredOperand", "GemmArguments", "GlobalOptions", "GroupedGemmArguments",
    "KGroupedGemmArguments", "KernelOperator", "Load", "Manifest", "MaskedGemmArguments",
    "NumericLike", "Operand", "Operator", "OperatorMetadata", "PackedTensor", "PerformanceControls",
    "Provider", "RuntimeArguments", "ScaleMode", "ScaleSwizzleMode", "ScaledOperand", "Status",
    "Store", "TargetSm", "TensorLike", "Transport", "TuningFileError", "Workspace", "arch",
    "arguments", "artifact", "attention", "autotune", "available_providers", "base", "config",
    "conv", "dispatch", "fusion", "get_operators", "grouped_matmul", "manifest", "masked_matmul",
    "matmul", "metadata", "mma", "providers", "quantize_fp8", "status", "time_operators", "typing",
    "utils", "warmup", "workspace",
]  # fmt: skip
