"""One-line calls whose layouts have been met before, which go straight to the launch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..frontend.compiled import Relocatable, Replay, remember
from .arguments import DenseTensor, PerformanceControls, ProductArguments, ScaledOperand
from .fusion import Load, Store

ALIGNMENT = 16  # No choice depends on more of an address.
_REMEMBERED_LAUNCHES = 8192
_NUMBERS = frozenset({int, float, bool, type(None), np.float32, np.float64})

Addresses = tuple[int, ...]

#: By all that a call's arguments say, but their addresses.
known: dict[Hashable, Repeat] = {}
_launches: dict[Hashable, Replay] = {}  # By their Repeat and their addresses.


def forget() -> None:
    """Have every call make its choices again."""
    known.clear()
    _launches.clear()


class Repeat:
    """The launches of one layout of a call on torch tensors, by their addresses.

    The result and the workspace come from torch's allocator each time, so that they belong to the
    current stream, or to the graph that is being captured.
    """

    __slots__ = ("_kept", "_result_dtype", "_result_shape", "_template", "_workspace")

    def __init__(self, like: Any, result: Any, workspace: Any, kept: object) -> None:
        self._result_shape = tuple(result.shape)
        self._result_dtype = None if result.dtype == like.dtype else result.dtype
        self._workspace = workspace is not None and (workspace.numel(), workspace.dtype)
        self._kept = kept  # What the key knows by its identity.
        self._template: _Template | None = None

    def run(self, like: Any, out: Any, addresses: Addresses) -> Any:
        """Launch and return the result; or return None, if the addresses need checking in full."""
        if out is None:
            if self._result_dtype is None:
                out = like.new_empty(self._result_shape)
            else:
                out = like.new_empty(self._result_shape, dtype=self._result_dtype)
            addresses += (out.data_ptr(),)
        if self._workspace:
            workspace = like.new_empty(self._workspace[0], dtype=self._workspace[1])
            addresses += (workspace.data_ptr(),)
        launch = _launches.get((self, addresses))
        if launch is None:
            launch = self._template and self._template.moved_to(addresses)
            if launch is None:
                return None
            remember(_launches, (self, addresses), launch, _REMEMBERED_LAUNCHES)
        launch()
        return out

    def add(
        self, args: ProductArguments, addresses: Addresses, launch: Replay, call: Relocatable
    ) -> None:
        """Keep a launch, and make those for other addresses after its pattern."""
        remember(_launches, (self, addresses), launch, _REMEMBERED_LAUNCHES)
        self._template = _Template.of(args, addresses, call, bool(self._workspace))


class _Template(NamedTuple):
    """A checked call. Its tensors are known by their places in its addresses."""

    firsts: list[int]  # For each, the first that has the same address.
    spans: dict[int, tuple[int, int]]  # The bytes of each first, from its address.
    written: list[int]
    pointers: list[tuple[int, int]]  # Each one that is passed: its tensor, and the offset.
    plan: Callable[[Sequence[int]], Replay | None]

    @staticmethod
    def of(
        args: ProductArguments, addresses: Addresses, call: Relocatable, has_workspace: bool
    ) -> _Template | None:
        tensors = args.tensors().values()
        if any(0 in tensor.shape for tensor in tensors):  # An empty tensor has no address.
            return None
        spans: dict[int, tuple[int, int]] = {}
        for tensor in tensors:
            place, (start, end) = addresses.index(tensor.data_ptr), tensor.view.span
            low, high = spans.get(place, (0, 0))
            spans[place] = min(low, start - tensor.data_ptr), max(high, end - tensor.data_ptr)
        written = [addresses.index(tensor.data_ptr) for tensor in args.outputs().values()]
        last = len(addresses) - 1  # Only the workspace is passed in parts.
        assert has_workspace or set(call.addresses) <= set(addresses)
        places = [addresses.index(x) if x in addresses else last for x in call.addresses]
        pointers = [(place, x - addresses[place]) for place, x in zip(places, call.addresses)]
        return _Template(list(map(addresses.index, addresses)), spans, written, pointers, call.plan)

    def moved_to(self, addresses: Addresses) -> Replay | None:
        """Return the launch for other addresses, if they plainly keep the rules on overlaps."""
        if 0 in addresses or list(map(addresses.index, addresses)) != self.firsts:
            return None
        spans = {at: (addresses[at] + x, addresses[at] + y) for at, (x, y) in self.spans.items()}
        for output in self.written:
            start, end = spans[output]
            if any(low < end and start < high for at, (low, high) in spans.items() if at != output):
                return None
        return self.plan([addresses[place] + offset for place, offset in self.pointers])


def summarise(values: Iterable[Any]) -> tuple[tuple[Hashable, ...], Addresses] | None:
    """Return the layouts of some arguments and their addresses; None if that is not cheap."""
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    layouts: list[Any] = []
    addresses: list[int] = []
    for x in values:
        if type(x) in _NUMBERS:
            layouts.append(repr(x))  # It tells 0.0 from -0.0.
        elif isinstance(x, torch.Tensor):
            if x.layout is not torch.strided or x.is_nested or hasattr(x, "fake_mode"):
                return None
            addresses.append(address := x.data_ptr())
            layouts.append(
                (x.shape, x.stride(), x.dtype, x.get_device(), x.is_neg(), address % ALIGNMENT)
            )
        elif isinstance(x, ScaledOperand | DenseTensor):
            layouts.append((x.mode, x.swizzle) if isinstance(x, ScaledOperand) else "dense")
            for tensor in x.tensors("").values():
                addresses.append(address := tensor.data_ptr)
                layouts.append(
                    (tensor.view[1:5], tensor.dtype, tensor.is_fake, address % ALIGNMENT)
                )
        elif isinstance(x, Load | Store | tuple | list):
            inner = summarise([x.tensor] if isinstance(x, Load | Store) else x)
            if inner is None:
                return None
            layouts.append((type(x), inner[0]))
            addresses += inner[1]
        elif isinstance(x, PerformanceControls | torch.dtype | type):
            layouts.append(x)
        else:
            return None
    return tuple(layouts), tuple(addresses)
