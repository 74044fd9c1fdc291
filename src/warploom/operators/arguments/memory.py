"""The rules about where an operation's tensors are."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...runtime import ArrayView, simulation
from ...runtime.view import element_bytes, in_bytes
from ..utils.tensor import TensorWrapper

_OVERLAP_WORK: Any = 100_000  # The exact question is NP-hard.


def check_memory(
    tensors: Mapping[str, TensorWrapper], outputs: Collection[str], in_place: Collection[str] = ()
) -> None:
    """Raise a ValueError unless the tensors are on one device, and outputs have memory alone.

    An input among `in_place` is read where it is written, so it may be the very view that an
    output is.
    """
    views = {name: tensor.view for name, tensor in tensors.items() if not tensor.is_fake}
    _check_one_device(views)
    spans = {name: view.span for name, view in views.items()}
    for name, view in views.items():
        if name not in outputs or 0 in view.shape:
            continue
        if view.read_only:
            raise ValueError(f"`{name}` is read-only")
        if _overlaps_itself(view):
            raise ValueError(
                f"the elements of `{name}` overlap each other: its shape is {view.shape} and its "
                f"strides are {view.strides}"
            )
        start, end = spans[name]
        for other, (low, high) in spans.items():
            rival = views[other]
            is_near = max(start, low) < min(end, high) and rival.device == view.device
            is_same = other == name or (other in in_place and rival[:4] == view[:4])
            if is_near and not is_same and _share(view, rival):
                raise ValueError(f"`{name}` is written, so it must not overlap `{other}`")


def _check_one_device(views: Mapping[str, ArrayView]) -> None:
    first_on = {view.device: name for name, view in reversed(list(views.items()))}
    if len(first_on) > 1 and simulation() is None:
        places = sorted(
            f"`{name}` is on {'the host' if device is None else f'cuda:{device}'}"
            for device, name in first_on.items()
        )
        raise ValueError(f"the operands must be on one device, but {' and '.join(places)}")


def _overlaps_itself(view: ArrayView) -> bool:
    reach = 0
    for stride, extent in sorted(zip(map(abs, view.strides), view.shape)):
        if extent > 1 and stride <= reach:
            return True
        reach += stride * (extent - 1)
    return False


def _share(one: ArrayView, other: ArrayView) -> bool:
    """Whether a byte is in both. Column slices of one matrix interleave, yet share none."""
    try:
        return bool(np.shares_memory(_outline(one), _outline(other), max_work=_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def _outline(view: ArrayView) -> np.ndarray[Any, Any]:
    """An array with a view's addresses, which is never read."""
    view = in_bytes(view)
    size = element_bytes(view.dtype)
    interface = {
        "version": 3,
        "typestr": f"|V{size}",
        "shape": view.shape,
        "strides": tuple([stride * size for stride in view.strides]),
        "data": (view.address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
