"""What real and fake tensors share while they are outside a trace."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

from .. import ir
from ..errors import CompileError
from ..frontend.numeric import Numeric
from ..frontend.user_op import public_op
from ..layout import has_underscore
from ..runtime.frameworks import ALIGNMENT
from . import tensor
from .passing import Dynamic, PointerSpec, TensorSpec
from .pointer import check_alignment, check_dtype, short_name
from .ssa import TensorSSA
from .storage import AddressSpace, storage_bits


class TensorArgument(tensor.Tensor):
    """A tensor outside a trace: a spec that says which of its sizes are compiled in."""

    _traced_as = tensor.Tensor

    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec

    def _argument_spec(self) -> TensorSpec:
        return self._spec

    def _update(self, **changes: Any) -> Self:
        self._spec = TensorSpec(**vars(self._spec) | changes)
        vars(self).pop("_argument_token", None)
        return self

    @cached_property
    def _argument_token(self) -> Hashable:
        view = getattr(self, "view", None)
        if view is None:
            return repr(self._spec)  # A string keeps its hash.
        layout = view.shape, view.strides, view.dtype, view.device, view.read_only
        alignment = view.address % ALIGNMENT if view.address else None
        return repr((self._spec, layout, alignment, type(view.owner)))

    @property
    def element_type(self) -> Any:
        """The type of the elements. Setting it reads the same bytes as another type."""
        return self._spec.pointer.dtype

    @element_type.setter
    def element_type(self, dtype: type[Numeric]) -> None:
        check_dtype(dtype)
        old = self._spec.pointer
        if storage_bits(dtype) > storage_bits(old.dtype):
            raise ValueError(f"elements of {dtype} don't fit where those of {old.dtype} are")
        self._update(pointer=PointerSpec(dtype, old.memspace, old.alignment))

    @property
    def memspace(self) -> AddressSpace:
        return self._spec.pointer.memspace

    @property
    def dynamic_shapes_mask(self) -> tuple[int, ...]:
        """1 for each extent that is passed at run time, and 0 for each that is compiled in."""
        return tuple([int(isinstance(leaf, Dynamic)) for leaf in self._spec.shape])

    @property
    def dynamic_strides_mask(self) -> tuple[int, ...]:
        """1 for each stride that is passed at run time, and 0 for each that is compiled in."""
        return tuple([int(isinstance(leaf, Dynamic)) for leaf in self._spec.stride])

    def __repr__(self) -> str:
        spec, view = self._spec, getattr(self, "view", None)
        start = "fake" if view is None else f"0x{view.address:016x}"
        shape, stride = (",".join(map(str, leaves)) for leaves in (spec.shape, spec.stride))
        kind = f"{short_name(spec.pointer.dtype)}@{self.memspace}"
        return f"Tensor<{start}:{kind} o ({shape}):({stride})>"

    def __getitem__(self, coord: Any, *, loc: object = None, ip: object = None) -> Any:  # type: ignore[override]
        if not has_underscore(coord):  # A slice reads no memory.
            self._refuse("tensor[...]")
        return super().__getitem__(coord)

    def __setitem__(self, coord: Any, value: Any, *, loc: object = None, ip: object = None) -> None:  # type: ignore[override]
        self._refuse("tensor[...] = value")

    def __iter__(self) -> Iterator[Any]:
        self._refuse("iter(tensor)")

    @public_op
    def load(
        self, *, mask: TensorSSA | None = None, pass_thru: TensorSSA | None = None
    ) -> TensorSSA:
        """Raise `CompileError`, since only traced code can read the elements."""
        self._refuse("tensor.load()")

    @public_op
    def store(self, data: TensorSSA, *, mask: TensorSSA | None = None) -> None:
        """Raise `CompileError`, since only traced code can write the elements."""
        self._refuse("tensor.store()")

    @public_op
    def fill(self, value: Any) -> None:
        """Raise `CompileError`, since only traced code can write the elements."""
        self._refuse("tensor.fill()")

    def _refuse(self, use: str) -> NoReturn:
        self._outside_trace()
        raise CompileError(
            f"`{use}` works only in traced code; out here a tensor just describes an argument",
            "pass it to a @cute.jit function, or use the array that it was made from",
        )

    def _outside_trace(self) -> None:
        if ir.active():
            raise CompileError(
                "a tensor from outside is used in traced code without being passed to it",
                "make it an argument of the @cute.jit function",
            )


def alignment_for(dtype: type[Numeric], assumed: int | None) -> int:
    """Return the alignment that is assumed of an address, by default that of one element."""
    check_dtype(dtype)
    alignment = max(storage_bits(dtype) // 8, 1) if assumed is None else assumed
    check_alignment(alignment)
    return alignment


def compact_strides(
    shape: Sequence[int | Dynamic], inner_first: Sequence[int], width: int
) -> tuple[int | Dynamic, ...]:
    """Return the strides of a compact tensor. Those past a run-time extent have `width` bits."""
    strides: list[int | Dynamic] = [0] * len(shape)
    factor, is_static = 1, True
    for mode in inner_first:
        extent = shape[mode]
        if extent != 1:
            strides[mode] = factor if is_static else Dynamic(width, max(factor, 1))
        factor *= extent if isinstance(extent, int) else extent.divisibility
        is_static &= isinstance(extent, int)
    return tuple(strides)
