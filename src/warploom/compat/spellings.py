"""Where each name of `cutlass` that is not a public name of warploom comes from.

Modules are named without `cutlass.` or `warploom.`, so the package itself is "".
"""

from __future__ import annotations

from .refused import REFUSED

_NUMBERS_AND_TENSORS = ("compat.typing", "cute", "")
_DSL = ("compat.dsl", "compat.versions", "")
_IR = ("compat.mlir.ir",)

# For each module, those in which to look for the names that it lacks, in order. One that warploom
# doesn't have at all is made up of them; a package that only leads to others has none.
SOURCES: dict[str, tuple[str, ...]] = {
    "": ("compat.dsl", "compat.versions"),
    "_mlir._mlir_libs._cutlass_ir._mlir.ir": _IR,
    "_mlir.dialects.arith": ("compat.mlir.arith",),
    "_mlir.dialects.llvm": ("compat.mlir.llvm",),
    "_mlir.dialects.math": ("compat.mlir.math",),
    "_mlir.dialects.nvvm": ("compat.mlir.nvvm",),
    "_mlir.dialects.vector": ("compat.mlir.vector",),
    "_mlir.extras.types": ("compat.mlir.types",),
    "_mlir.ir": _IR,
    "_mlir_helpers.math": ("cute.math",),
    "base_dsl": _DSL,
    "base_dsl.arch": ("compat.architectures",),
    "base_dsl.common": _DSL,
    "base_dsl.dsl": _DSL,
    "base_dsl.enums": ("compat.architectures",),
    "base_dsl.runtime.cuda": ("compat.devices",),
    "base_dsl.typing": (*_DSL, "compat.typing"),
    "cuda": ("compat.devices",),
    "cute": ("compat.typing",),
    "cute.arch": ("compat.architectures",),
    "cute.arch.nvvm_wrappers": ("cute.arch",),
    "cute.core": _NUMBERS_AND_TENSORS,
    "cute.experimental.iket": ("compat.iket",),
    "cute.iket": ("compat.iket",),
    "cute.tensor": _NUMBERS_AND_TENSORS,
    "cute.typing": _NUMBERS_AND_TENSORS,
    "cutlass_dsl": _DSL,
    "cutlass_dsl.cutlass": _DSL,
    "memory": ("utils",),
    "utils.blackwell_helpers": ("cute.nvgpu.tcgen05",),
    "utils": ("utils.blackwell_helpers", "utils.blockscaled_layout"),
}

# Single names, and what each is called here.
RENAMED = {
    "Layout": "cute.Layout",
    "cute.core._ComposedLayout": "cute.ComposedLayout",
    "cute.nvgpu.cpasync.ReductionOp": "cute.ReductionOp",
    "cute.nvgpu.warp.mma._cute_nvgpu_ir": "_mlir.dialects.cute_nvgpu",
    "cute.runtime.find_runtime_libraries": "compat.devices.find_runtime_libraries",
    "cute.tensor._Tensor": "cute.Tensor",
    "cute.typing.T": "cutlass_dsl.T",
}

_OWNERS = {*SOURCES, *(name.rpartition(".")[0] for name in (*RENAMED, *REFUSED))}


def is_spelling(module: str) -> bool:
    """Whether a module has names in these tables, or is a package on the way to one that has."""
    return module not in REFUSED and any(f"{owner}.".startswith(f"{module}.") for owner in _OWNERS)
