"""What `matmul` returns for an epilogue with outputs other than D. Dynamo traces all of this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from ..kernels.fusion.program import RESULT
from ..operators.fusion.binding import without_ones
from .epilogues import Outputs, dtype_name
from .stages import BY_GROUP


def types_text(
    outputs: Outputs,
    operands: Mapping[str, Any],
    dtypes: Mapping[str, Any],
    b: Tensor,
    is_grouped: bool,
) -> str:
    """Return the `types` of an op. A tensor that is given for an output says what that is."""
    names = [name for name, _, _ in outputs]
    for name, dtype in dtypes.items():
        if dtype is not None and name not in names:
            raise ValueError(
                f"`out_dtype` is given for `{name}`, but the epilogue returns {', '.join(names)}; "
                "pass a dict of types by name"
            )
    items = []
    for name, dim, _ in outputs:
        dtype, target, suffix = dtypes.get(name), operands.get(name), ""
        if name != RESULT and name in operands:
            if not isinstance(target, Tensor):
                raise TypeError(f"the epilogue's `{name}` must be a tensor, since it is an output")
            if dtype not in (None, target.dtype):
                raise TypeError(f"`{name}` holds {target.dtype}, but its `out_dtype` is {dtype}")
            dtype = target.dtype
            suffix = BY_GROUP if is_grouped and _has_groups(target, dim, b) else ""
        items.append(("" if dtype is None else dtype_name(dtype)) + suffix)
    return ",".join(items)


def _has_groups(target: Tensor, dim: tuple[int, ...] | None, b: Tensor) -> bool:
    """Whether the tensor for a total over the rows has a mode to spare, which is for the groups."""
    modes = [-2, -1] if dim is None else [mode if mode < 0 else mode - 2 for mode in dim]
    kept = 0 if -1 in modes or b.shape[-1] == 1 else 1
    return -2 in modes and len(without_ones(target.shape)) > kept


def returned(outputs: Outputs, found: Sequence[Tensor], operands: Mapping[str, Any]) -> Any:
    """Write each output that was given a tensor there, and return the others, or else those."""
    new, written = [], []
    for (name, dim, keeps_modes), value in zip(outputs, found):
        if name != RESULT and name in operands:
            target = operands[name]
            if without_ones(target.shape) != without_ones(value.shape):
                raise ValueError(
                    f"the epilogue's `{name}` must have shape {tuple(value.shape)}, with or "
                    f"without its modes of 1, not {tuple(target.shape)}"
                )
            written.append(target.copy_(value.view(target.shape)))
        elif keeps_modes:
            new.append(value)
        else:
            new.append(value.view(()) if dim is None else value.squeeze(dim))
    results = new or written
    return results[0] if len(results) == 1 else tuple(results)
