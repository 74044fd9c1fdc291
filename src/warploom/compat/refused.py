"""Names of `cutlass` that can be imported, subclassed and patched, but raise when they are used.

A library imports the code of all its kernels at once. With these, the rest of them still run.
Names are given without `cutlass.`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

from ..errors import CompileError


@dataclass(frozen=True, eq=False)
class Lack:
    """Something that warploom does not have, what to do about it, and the names that need it."""

    cause: str
    hint: str
    names: dict[str, str]  # For each module or class, its names, with spaces between them.


_PRIMITIVES = ("experimental.primitives", "experimental.primitives.nvvm_wrapper")

LACKS = (
    Lack(
        "it is NVIDIA's own kernel for a few rows, and no operator here is of that class",
        "leave it out of the filter, and get_operators ranks warploom's kernels",
        {"operators.providers.cutedsl.gemm.sm100_tgv_gemm": "TgvGemmOperator"},
    ),
    Lack(
        "it is a private part of NVIDIA's compiler",
        "it is there to be patched, which has no effect on warploom",
        {
            "base_dsl.ast_preprocessor": "DSLPreprocessor",
            "base_dsl.runtime.cuda": "get_device_attribute load_cubin_module_data",
            "base_dsl.tvm_ffi_builder.spec": "ConstNone",
            "cute._tvm_ffi_args_spec_converter": """
                AcceptableNumericTypesForScalar NumericToTVMFFIDtype _convert_single_arg
            """,
            "cutlass_dsl.cuda_jit_executor": "CudaDialectJitCompiledFunction",
            "cutlass_dsl.cuda_jit_executor.CudaDialectJitCompiledFunction": "_load_cuda_library",
            "cutlass_dsl.tvm_ffi_provider": "TVMFFIJitCompiledFunctionBase",
            "cutlass_dsl.tvm_ffi_provider.TVMFFIJitCompiledFunctionBase": (
                "_create_tvm_ffi_function"
            ),
        },
    ),
    Lack(
        "it works on MLIR's own operations, types or attributes, and warploom has no MLIR",
        "write it with cute.arch or inline PTX; objects are passed to kernels by their attributes",
        {
            "_mlir.dialects.builtin": "unrealized_conversion_cast",
            "_mlir.dialects.cute_nvgpu": "atom_get_value",
            "_mlir.dialects.llvm": "alloca",
            "_mlir.ir": "Attribute Context DictAttr Operation TypeAttr UnitAttr",
            "base_dsl": "extract_mlir_attributes",
            "base_dsl.dsl": "extract_mlir_attributes",
            "cute": "get_leaves static",
        },
    ),
    Lack(
        "it calls code from outside the kernel, and warploom links none",
        "write it as a @cute.jit function, or as inline PTX",
        {"cute": "BitCode ConstValue LinkLibraries extern ffi mangle"},
    ),
    Lack(
        "it passes a carry from one call to the next in the condition code, which warploom lacks",
        "put the whole chain in one cute.arch.inline_ptx, or use integers of 64 bits",
        {"cute.arch": "add_cc addc mad_cc madc sub_cc subc"},
    ),
    Lack(
        "it is an atom that warploom does not have",
        "write the instruction as inline PTX",
        {
            "_mlir.dialects.cute_nvgpu": """
                GatherScatterTmaLoadEnum atom_make_non_exec_2d_gather4_tma_load
            """,
            "cute.nvgpu.cpasync": """
                CopyBulkS2GByteMaskOp CopyBulkTensor2DGather4G2SMulticastOp
                CopyBulkTensor2DGather4G2SOp CopyBulkTensor2DScatter4S2GOp
            """,
            "cute.nvgpu.warp": "LdMatrix16x8x8bOp MmaF16BF16SparseOp SparseMetadataFormat",
        },
    ),
    Lack(
        "it converts Int4 as NVIDIA's mixed-input kernels for sm_100 hold it",
        "load a tensor of Int4, and convert it with `.to(...)`",
        {"cute.arch": "cvt_i4_bf16_intrinsic sext_unpacked_i4_i8_intrinsic"},
    ),
    Lack(
        "it is a part of NVIDIA's mixed-input GEMMs for sm_100, which warploom does not have",
        "convert the narrow operand first, or use a block-scaled MMA",
        {
            "utils": """
                StaticPersistentRuntimeTileScheduler TransformMode compute_smem_layout
                get_copy_atom_a_transform get_divisibility get_gmem_layout_scale
                get_smem_layout_scale get_tma_atom_kind get_transform_a_source
                is_valid_scale_granularity scale_partition scale_tma_partition transform_partition
            """,
            "utils.mixed_input_helpers": """
                TransformMode compute_smem_layout contiguous_group_search
                create_initial_contiguous_group_search_state cvt_tensor_a
                epilog_gmem_copy_and_partition epilog_smem_copy_and_partition
                epilog_tmem_copy_and_partition get_copy_atom_a_transform get_divisibility
                get_gmem_layout_scale get_smem_layout_scale get_tma_atom_kind
                get_transform_a_source is_shuffle_a is_valid_mma_tiler_and_cluster_shape
                is_valid_scale_granularity is_valid_tensor_alignment
                make_contiguous_group_work_tile_info scale_partition scale_tma_partition
                store_transformed_a transform_partition
            """,
        },
    ),
    Lack(
        "it is for sm_107, which warploom does not compile for",
        "use the kernel for sm_100a",
        {
            "": "FloatNV8E5M3FNU",
            "cute.nvgpu.tcgen05": "CollectorOp",
            "cute.nvgpu.tcgen05.mma": "CollectorOp",
            "utils.rubin_helpers": """
                compute_epilogue_tile_shape make_blockscaled_trivial_tiled_mma
            """,
            "utils.sm107": "make_trivial_tiled_mma",
        },
    ),
    Lack(
        "it is for the FP4 MMA of sm_103 with a K of 96, which warploom does not have",
        "use tcgen05.MmaMXF4Op or MmaMXF4NVF4Op",
        {"cute.nvgpu.tcgen05": "SM103MmaMXF4NVF4Op SM103MmaMXF4Op make_umma_smem_desc"},
    ),
    Lack(
        "it is for the block-scaled `mma.sync` of sm_120, which warploom does not have",
        "block-scaled MMAs are provided for sm_100a, in cute.nvgpu.tcgen05",
        {
            "cute.nvgpu.warp": "Field MmaMXF4NVF4Op MmaMXF4Op MmaMXF8F6F4Op MmaMXF8Op",
            "cute.nvgpu.warp.mma": "Field MXF8F6F4_SUPPORTED_PAIRS",
            "utils.blackwell_helpers": """
                get_layoutSFA_TV get_layoutSFB_TV partition_fragment_SFA partition_fragment_SFB
                sm120_get_smem_store_op
            """,
            "utils.blockscaled_layout": "sm120_make_smem_layout_sfa sm120_make_smem_layout_sfb",
        },
    ),
    Lack(
        "it is one of the operations that NVIDIA's compiler turns into pipelines and TMA copies",
        "use cute.copy, cute.gemm and the classes of `pipeline`, as in a plain @cute.kernel",
        {
            "cute.experimental": """
                OperationTypeEnum TMAStorePipeline TMAToUMMAPipeline UMMAtoAsyncPipeline dot
                dot_block_scaled epilogue_tma_store get_cta_v_map_ab get_cta_v_map_c get_mbarrier
                host_runtime mainloop_mma make_t2r_rmem_layout make_tmem_layout_acc
                partition_and_copy pipeline_advance_iterator tma_load tma_load_multicast tma_store
            """,
        },
    ),
    Lack(
        "warploom has no such instruction among its primitives",
        "use mma_sync, wgmma_mma_async, a tcgen05_mma or convert, or write it with inline_ptx_hl",
        dict.fromkeys(
            _PRIMITIVES,
            """
            CmpOp MMAB1Op MMAFrag MMAKind SetpType convert_bf16x2_to_s2f6x2 convert_f32x2_to_s2f6x2
            convert_s2f6x2_to_bf16x2 mma_block_scale mma_sp_block_scale wmma_load
            wmma_store
            """,
        ),
    ),
    Lack(
        "it is an operation of NVIDIA's NVVM dialect that the PTX ISA does not define",
        "use inline_ptx_hl, or for a descriptor WgmmaSmemDesc.build or Tcgen05SmemDesc.build",
        dict.fromkeys(
            _PRIMITIVES,
            """
            _TCGEN05_MMA_KIND_TO_DIALECT _assert_tensor_mem _nvvm inline_ptx mma_smem_desc
            read_sreg_hw trace_mark
            """,
        ),
    ),
    Lack(
        "it is a step inside NVIDIA's task scheduler, and warploom's emits a task in other steps",
        "describe the work by a schedule and by its resources' work functions",
        {
            "experimental.task_scheduling.resources.MemoryResource": "create",
            "experimental.task_scheduling.resources.WorkQueue": "create create_tile_scheduler",
            "experimental.task_scheduling.task.Task": """
                _create_stage_info _run_task_body_impl _run_task_body_persistent
            """,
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
        return _refusal(name, cls._lack)

    def __repr__(cls) -> str:
        return f"<cutlass.{cls._refused_name}, which warploom refuses>"


def refusal(name: str) -> Refused:
    """Return what stands for one of the names in `REFUSED`."""
    return _refusal(name, REFUSED[name])


def refuse_methods(name: str, module: ModuleType) -> None:
    """Give the classes of a module their refused methods."""
    for owner, methods in (entry for lack in LACKS for entry in lack.names.items()):
        where, _, attribute = owner.rpartition(".")
        if where == name and isinstance(cls := vars(module).get(attribute), type):
            _refuse_overrides(cls, {each: refusal(f"{owner}.{each}") for each in methods.split()})


def _refuse_overrides(base: Any, methods: dict[str, Refused]) -> None:
    """Refuse to make an object whose class overrides one, since that would never be called."""
    inherited = base.__new__

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        for method, refused in methods.items():
            # A program's `create` need not be meant as a hook.
            if method != "create" and getattr(cls, method) is not refused:
                refused()
        return inherited(cls)

    for method, member in {**methods, "__new__": staticmethod(new)}.items():
        setattr(base, method, member)


@cache
def _refusal(name: str, lack: Lack) -> Refused:
    return Refused(name.rpartition(".")[2], (), {"_refused_name": name, "_lack": lack})
