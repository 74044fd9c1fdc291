"""What `matmul` returns for an epilogue with outputs other than D. Dynamo traces all of this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from ..kernels.fusion.program import RESULT
from ..operators.fusion.binding import check_output_shape, has_mode_for_groups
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
            if is_grouped and has_mode_for_groups(target.shape, dim, b.shape[-1]):
                suffix = BY_GROUP
        items.append(("" if dtype is None else dtype_name(dtype)) + suffix)
    return ",".join(items)


def returned(outputs: Outputs, found: Sequence[Tensor], operands: Mapping[str, Any]) -> Any:
    """Write each output that was given a tensor there, and return the others, or else those."""
    new, written = [], []
    for (name, dim, keeps_modes), value in zip(outputs, found):
        if name != RESULT and name in operands:
            target = operands[name]
            check_output_shape(name, target.shape, value.shape)
            written.append(target.copy_(value.view(target.shape)))
        elif keeps_modes:
            new.append(value)
        else:
            new.append(value.view(()) if dim is None else value.squeeze(dim))
    results = new or written
    return results[0] if len(results) == 1 else tuple(results)
