"""A tensor of the wrong leading mode, passed to a function that was exported with a header.

NVIDIA's loader hands over such a tensor's struct unchecked, and there are programs that count on
the call being made. Its sizes would be misread, so here it is transposed, with a warning.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..cute.export import LoadedFunction
from ..cute.passing import TensorSpec
from ..cute.runtime import Tensor
from ..frontend.calling.arguments import Binding, Spec
from ..frontend.compiled import CompiledFunction
from ..locations import Location, warn_at


def install() -> None:
    """Have loaded functions take such tensors."""
    LoadedFunction._match = _match  # type: ignore[method-assign, assignment]


def _match(
    self: LoadedFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Mapping[str, Any]:
    arguments = CompiledFunction._match(self, args, kwargs)
    if not self._executable.archive.description["has_header"]:
        return arguments
    return {name: _fitted(self._specs[name], value, name) for name, value in arguments.items()}


def _fitted(spec: Spec, tensor: Any, name: str) -> Any:
    if not (isinstance(spec, TensorSpec) and isinstance(tensor, Tensor)):
        return tensor
    is_dynamic = all(tensor.dynamic_shapes_mask) and not any(type(x) is int for x in spec.shape)
    if not (is_dynamic and len(spec.shape) == len(tensor.shape) == 2) or _fits(spec, tensor):
        return tensor
    view = tensor.view.with_values(tensor.shape[::-1], tensor.stride[::-1])
    transposed = Tensor(view, tensor._spec, tensor._stride_width)
    leading = tensor.leading_dim
    if leading is None or spec.stride[1 - leading] != 1 or not _fits(spec, transposed):
        return tensor
    warn_at(
        Location.of_caller(),
        f"`{name}` has the layout {tensor.shape}:{tensor.stride}, but was compiled with its other "
        "mode contiguous, so the kernel is given its transpose",
    )
    return transposed


def _fits(spec: TensorSpec, tensor: Tensor) -> bool:
    try:
        spec.bind(tensor, "", Binding())
    except (TypeError, ValueError):
        return False
    return True
