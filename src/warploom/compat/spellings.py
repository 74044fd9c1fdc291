"""Where each name of `cutlass` that is not a public name of warploom comes from.

Modules are named without `cutlass.` or `warploom.`, so the package itself is "".
"""

from __future__ import annotations

_NUMBERS_AND_TENSORS = ("compat.typing", "cute", "")
_DSL = ("compat.dsl", "")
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
    "cute.typing": _NUMBERS_AND_TENSORS,
    "cutlass_dsl": _DSL,
    "cutlass_dsl.cutlass": _DSL,
    "memory": ("utils",),
    "utils": ("utils.blackwell_helpers", "utils.blockscaled_layout"),
}


def is_spelling(module: str) -> bool:
    """Whether a module is in `SOURCES`, or is a package on the way to one."""
    return any(f"{known}.".startswith(f"{module}.") for known in SOURCES)
