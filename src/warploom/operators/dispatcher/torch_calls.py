"""The short way for a known call on plain torch tensors, which must cost less than torch's own.

It is `calling.run` with the signature and `recording.is_seen_by_torch` written out in one loop.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ...runtime import plans, signature, simulation
from ...runtime.frameworks import ALIGNMENT
from ..recording import torch_state
from .calling import Operation
from .choosing import DISPATCHED

_lookup = plans.get


def repeat(operation: Operation, operands: Sequence[Any]) -> Any:
    """Launch and return the result; or return None, if the call needs more than that.

    Dynamo must not trace this.
    """
    if "torch" not in sys.modules:
        return None
    plain, is_grad_enabled, is_intercepted = torch_state()
    if is_intercepted() or simulation():
        return None
    values: list[Any] = []
    owners: list[Any] = []
    layouts: list[Any] = []
    try:
        for x in operands:
            if type(x) in plain:
                if x.requires_grad and is_grad_enabled():
                    return None
                values.append(address := x.data_ptr())
                owners.append(x)
                alignment = address % ALIGNMENT if address else None
                layouts.append(
                    (x.shape, x.stride(), x.dtype, x.get_device(), x.is_neg(), alignment)
                )
            elif x is None:
                layouts.append(None)
            elif type(x) is float or type(x) is int:
                layouts += signature((x,), values, owners)
            else:
                return None
    except RuntimeError:  # It is sparse or nested.
        return None
    call = _lookup((DISPATCHED, operation, tuple(layouts)))
    if call is None or (call.needs_checking and not call.holds(values)):
        return None
    result = call(values, owners)
    return operands[-1] if result is None else result
