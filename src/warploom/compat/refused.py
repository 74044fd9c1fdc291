"""Names of `cutlass` that can be imported, subclassed and patched, but raise when they are used.

A library imports the code of all its kernels at once. With these, the rest of them still run.
Names are given without `cutlass.`.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple, NoReturn

from ..errors import CompileError


class Lack(NamedTuple):
    """Something that warploom does not have, what to do about it, and the names that need it."""

    cause: str
    hint: str
    names: dict[str, str]  # For each module or class, its names, with spaces between them.


LACKS = (
    Lack(
        "it is a private part of NVIDIA's compiler",
        "it is there to be patched, which has no effect on warploom",
        {
            "base_dsl.ast_preprocessor": "DSLPreprocessor",
            "base_dsl.runtime.cuda": "load_cubin_module_data",
            "base_dsl.tvm_ffi_builder.spec": "ConstNone",
            "cute._tvm_ffi_args_spec_converter": "_convert_single_arg",
            "cutlass_dsl.cuda_jit_executor": "CudaDialectJitCompiledFunction",
            "cutlass_dsl.cuda_jit_executor.CudaDialectJitCompiledFunction": "_load_cuda_library",
            "cutlass_dsl.tvm_ffi_provider": "TVMFFIJitCompiledFunctionBase",
            "cutlass_dsl.tvm_ffi_provider.TVMFFIJitCompiledFunctionBase": (
                "_create_tvm_ffi_function"
            ),
        },
    ),
    Lack(
        "it builds an atom from the `cute_nvgpu` dialect of MLIR, and warploom has no MLIR",
        "use cute.make_mma_atom, cute.make_copy_atom or cpasync.make_tiled_tma_atom",
        {
            "_mlir.dialects.cute_nvgpu": """
                GatherScatterTmaLoadEnum MmaAtomSM80Type MmaAtomSM89Type TmaDataFormat
                atom_get_value atom_make_exec_tma atom_make_non_exec_2d_gather4_tma_load
                atom_make_non_exec_tiled_tma_load atom_make_non_exec_tiled_tma_reduce
                atom_make_non_exec_tiled_tma_store get_default_tma_format get_tma_desc_addr
                TmaDescriptorTiledType
            """,
            "cute.atom": "make_atom",
            "cute.core": "_pack_shape",
            "cute.nvgpu.cpasync": "CopyBulkTensorTileG2SNonExecTrait",
            "cute.nvgpu.cpasync.copy": """
                CopyBulkTensorTileG2SMulticastNonExecTrait CopyBulkTensorTileG2SNonExecTrait
                CopyBulkTensorTileS2GNonExecTrait CopyReduceBulkTensorTileS2GNonExecTrait
            """,
            "cute.nvgpu.warp.mma": "MmaFP8Trait _pack_shape make_atom",
        },
    ),
    Lack(
        "it is for the block-scaled `mma.sync` of sm_120, which warploom does not have",
        "block-scaled MMAs are provided for sm_100a, in cute.nvgpu.tcgen05",
        {
            "cute.nvgpu.warp": "MmaMXF4NVF4Op MmaMXF4Op MmaMXF8F6F4Op MmaMXF8Op",
            "cute.nvgpu.warp.mma": "Field",
            "utils.blackwell_helpers": """
                get_layoutSFA_TV get_layoutSFB_TV partition_fragment_SFA partition_fragment_SFB
            """,
            "utils.blockscaled_layout": "sm120_make_smem_layout_sfa sm120_make_smem_layout_sfb",
        },
    ),
    Lack(
        "it is `tcgen05.ld.red` of sm_103, which warploom does not have",
        "load with Ld32x32bOp or Ld16x32bx2Op, and reduce the registers",
        {
            "cute.nvgpu.tcgen05": "LdRed16x32bx2Op LdRed32x32bOp",
            "cute.nvgpu.tcgen05.copy": "LdRed16x32bx2Op LdRed32x32bOp",
        },
    ),
)

#: Why each name is refused.
REFUSED = {
    f"{owner}.{name}".lstrip("."): lack
    for lack in LACKS
    for owner, names in lack.names.items()
    for name in names.split()
}


class Refused(type):
    """The type of a refused name. Its public attributes are refused in the same way."""

    _refused_name: str
    _lack: Lack

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        lack = cls._lack
        raise CompileError(f"`cutlass.{cls._refused_name}` can't be used: {lack.cause}", lack.hint)

    __bool__ = __contains__ = __getitem__ = __index__ = __call__

    def __getattr__(cls, attribute: str) -> Any:
        name = f"{cls._refused_name}.{attribute}"
        # A subclass has only what it defines, or `dataclass` would find a default for each field.
        is_subclass = "_lack" not in vars(cls)
        if is_subclass or (attribute.startswith("_") and name not in REFUSED):
            raise AttributeError(f"{cls.__name__} has no attribute {attribute!r}")
        return _refusal(name, cls._lack.cause)

    def __repr__(cls) -> str:
        return f"<cutlass.{cls._refused_name}, which warploom refuses>"


def refusal(name: str) -> Refused:
    """Return what stands for one of the names in `REFUSED`."""
    return _refusal(name, REFUSED[name].cause)


@cache
def _refusal(name: str, cause: str) -> Refused:
    (lack,) = [lack for lack in LACKS if lack.cause == cause]
    return Refused(name.rpartition(".")[2], (), {"_refused_name": name, "_lack": lack})
