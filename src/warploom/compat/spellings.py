"""Where each name of `cutlass` that is not a public name of warploom comes from.

Modules are named without `cutlass.` or `warploom.`, so the package itself is "".
"""

from __future__ import annotations

from .refused import REFUSED

_NUMBERS_AND_TENSORS = ("compat.typing", "cute", "")
_DSL = ("compat.dsl", "compat.versions", "")
_TRAIT = "compat.mlir.cute_nvgpu.NamedTrait"
_GEMMS = "operators.providers.cutedsl.gemm"
_IR = ("compat.mlir.ir",)

# For each module, those in which to look for the names that it lacks, in order. One that warploom
# doesn't have at all is made up of them; a package that only leads to others has none.
SOURCES: dict[str, tuple[str, ...]] = {
    "": ("compat.dsl", "compat.versions", "compat.typing"),
    "_mlir._mlir_libs._cutlass_ir._mlir.ir": _IR,
    "_mlir.dialects.arith": ("compat.mlir.arith",),
    "_mlir.dialects.cute": ("compat.mlir.cute",),
    "_mlir.dialects.cute_nvgpu": ("compat.mlir.cute_nvgpu",),
    "_mlir.dialects.llvm": ("compat.mlir.llvm",),
    "_mlir.dialects.math": ("compat.mlir.math",),
    "_mlir.dialects.nvvm": ("compat.mlir.nvvm",),
    "_mlir.dialects.vector": ("compat.mlir.vector",),
    "_mlir.extras.types": ("compat.mlir.types", *_IR),
    "_mlir.ir": _IR,
    "_mlir_helpers.arith": ("compat.mlir.helpers",),
    "_mlir_helpers.dialect_proxy": ("compat.mlir.helpers",),
    "_mlir_helpers.math": ("cute.math",),
    "base_dsl": _DSL,
    "base_dsl.arch": ("compat.architectures",),
    "base_dsl.common": _DSL,
    "base_dsl.compiler": ("cute",),
    "base_dsl.dsl": _DSL,
    "base_dsl.enums": ("compat.architectures",),
    "base_dsl.runtime.cuda": ("compat.devices",),
    "base_dsl.runtime.jit_arg_adapters": _DSL,
    "base_dsl.typing": (*_DSL, "compat.typing"),
    "block": ("utils",),
    "cuda": ("compat.devices",),
    "cute": ("compat.typing", "cute.math"),
    "cute.arch": ("compat.architectures",),
    "cute.arch.nvvm_wrappers": ("cute.arch",),
    "cute.atom": ("cute",),
    "cute.core": _NUMBERS_AND_TENSORS,
    "cute.experimental.iket": ("compat.iket",),
    "cute.iket": ("compat.iket",),
    "cute.tensor": _NUMBERS_AND_TENSORS,
    "cute.typing": _NUMBERS_AND_TENSORS,
    "cutlass_dsl": _DSL,
    "cutlass_dsl.cutlass": _DSL,
    "experimental.primitives.nvvm_wrapper": ("experimental.primitives",),
    "memory": ("utils",),
    "memory.smem": ("utils",),
    "memory.tmem": ("utils",),
    "pipeline.helpers": ("pipeline",),
    "pipeline.sm100": ("pipeline",),
    "pipeline.sm90": ("pipeline",),
    "runtime": ("cute.runtime",),
    "tensor_utils": ("utils",),
    "utils": ("utils.blackwell_helpers", "utils.blockscaled_layout"),
    "utils.blackwell_helpers": ("cute.nvgpu.tcgen05", "utils.tmem_allocator"),
}

# Single names, and what each is called here.
RENAMED = {
    "FloatE4M3FN": "Float8E4M3FN",
    "FloatE5M2": "Float8E5M2",
    "Layout": "cute.Layout",
    "_mlir.dialects.llvm.sext": "_mlir.dialects.arith.extsi",
    "_mlir.dialects.llvm.trunc": "_mlir.dialects.arith.trunci",
    "_mlir.dialects.llvm.zext": "_mlir.dialects.arith.extui",
    "_mlir.dialects.nvvm.FPRoundingMode": "_mlir.dialects.nvvm.RoundingModeKind",
    **{
        f"_mlir.dialects.nvvm.{name}_packed_f32x2": f"cute.arch.{name}_packed_f32x2"
        for name in ("add", "fma", "mul", "sub")
    },
    "base_dsl.runtime.cuda.cuda": "compat.devices.bindings",
    "base_dsl.typing.MLIR_DYNAMIC_INDEX": "compat.mlir.llvm.MLIR_DYNAMIC_INDEX",
    "cute.CacheEvictionPriority": "cute.nvgpu.CacheEvictionPriority",
    "cute.FastDivmodDivisorV2": "cute.FastDivmodDivisor",
    "cute.IntValue": "Integer",
    "cute.ReductionKind": "cute.nvgpu.cpasync.ReductionKind",
    "cute.arch.calc_packed_f32x2_op": "compat.mlir.nvvm.calc_packed_f32x2_op",
    "cute.arch.nvvm": "_mlir.dialects.nvvm",
    "cute.atom.make_atom": "compat.mlir.cute_nvgpu.make_atom",
    "cute.core._ComposedLayout": "cute.ComposedLayout",
    "cute.core._Tensor": "cute.Tensor",
    "cute.core._pack_shape": "compat.mlir.cute_nvgpu.pack_shape",
    "cute.cuda.CUstream": "compat.devices.bindings.CUstream",
    "cute.fast_divmod_create_divisor_v2": "cute.fast_divmod_create_divisor",
    "cute.from_dlpack": "cute.runtime.from_dlpack",
    "cute.make_atom": "cute.atom.make_atom",
    "cute.nvgpu.CopyStgOp": "cute.nvgpu.CopyR2GOp",
    "cute.nvgpu.cpasync.CopyBulkTensorTileG2SNonExecTrait": _TRAIT,
    "cute.nvgpu.cpasync.ReductionOp": "cute.ReductionOp",
    "cute.nvgpu.cpasync.copy.CopyBulkTensorTileG2SMulticastNonExecTrait": _TRAIT,
    "cute.nvgpu.cpasync.copy.CopyBulkTensorTileG2SNonExecTrait": _TRAIT,
    "cute.nvgpu.cpasync.copy.CopyBulkTensorTileS2GNonExecTrait": _TRAIT,
    "cute.nvgpu.cpasync.copy.CopyReduceBulkTensorTileS2GNonExecTrait": _TRAIT,
    "cute.nvgpu.warp.WarpMmaOp": "cute.nvgpu.warp.mma.WarpMmaOp",
    "cute.nvgpu.warp.mma.MmaFP8Trait": _TRAIT,
    "cute.nvgpu.warp.mma._cute_nvgpu_ir": "_mlir.dialects.cute_nvgpu",
    "cute.core._pack_tile": "cute.core._pack_shape",
    "cute.nvgpu.warp.mma._pack_shape": "cute.core._pack_shape",
    "cute.nvgpu.warp.mma.make_atom": "cute.atom.make_atom",
    "cute.register_jit_arg_adapter": "cutlass_dsl.register_jit_arg_adapter",
    "cute.runtime.FakeTensor": "cute.fakes._FakeTensor",
    "cute.runtime.TensorAdapter": "cute.runtime.dynamic_tensor",
    "cute.runtime._FakeTensor": "cute.fakes._FakeTensor",
    "cute.runtime._Pointer": "cute.runtime.Pointer",
    "cute.runtime._Tensor": "cute.runtime.Tensor",
    "cute.tensor._Tensor": "cute.Tensor",
    "cute.typing.T": "cutlass_dsl.T",
    "experimental.cuda.tensor_map.create_tensor_map_tiled_from_view": (
        "experimental.cuda.create_tensor_map_tiled_from_view"
    ),
    "experimental.primitives.dialect": "_mlir.dialects.nvvm",
    "operators.arguments.operand._operand_or_dense": "operators.arguments.product.as_operand",
    # NVIDIA's families of operators, by which programs filter, and those that do their work here.
    f"{_GEMMS}.sm100_dense_blockscaled_static_persistent.PersistentDenseBlockScaledGemmOperator": (
        f"{_GEMMS}.Sm100BlockScaledGemmOperator"
    ),
    f"{_GEMMS}.sm100_static_persistent_efc.PersistentDenseGemmEFCOperator": (
        f"{_GEMMS}.Sm100GemmOperator"
    ),
    "utils.sm90_get_smem_layout_atom": "utils.sm90.get_smem_layout_atom",
    "utils.sm90_make_trivial_tiled_mma": "utils.sm90.make_trivial_tiled_mma",
}

_OWNERS = {*SOURCES, *(name.rpartition(".")[0] for name in (*RENAMED, *REFUSED))}


def is_spelling(module: str) -> bool:
    """Whether a module has names in these tables, or is a package on the way to one that has."""
    return module not in REFUSED and any(f"{owner}.".startswith(f"{module}.") for owner in _OWNERS)
