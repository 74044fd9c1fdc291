"""Attributes of warploom's classes, under the private names by which programs reach them."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from .. import pipeline
from ..cute.pointer import Pointer
from ..cute.runtime import Pointer as HostPointer
from ..cute.ssa import TensorSSA
from ..cute.tensor import Tensor
from ..frontend.calling.decorated import Decorated
from ..frontend.numeric import Numeric
from .mlir.ir import VectorType
from .pointer_type import type_of


def _another_name(attribute: str) -> property:
    return property(attrgetter(attribute), lambda self, value: setattr(self, attribute, value))


def _make_sync_object(
    barrier_storage: Any, num_stages: int, agent: Any, tx_count: Any = 0
) -> pipeline.SyncObject:
    if agent[0] is pipeline.PipelineOp.TmaStore:
        return pipeline.TmaStoreFence(num_stages)
    return pipeline.MbarrierArray(barrier_storage, num_stages, agent, tx_count)


_MEMBERS: dict[type, dict[str, Any]] = {
    Numeric: {"type": property(type)},
    TensorSSA: {"type": property(lambda self: VectorType((len(self.elements),), self.dtype))},
    Tensor: {"_dtype": Tensor.dtype},
    Pointer: {"type": property(type_of)},
    HostPointer: {"_pointer": property(lambda self: int(self.address))},
    # NVIDIA's `jit` gives a function, and libraries fingerprint it as one.
    Decorated: {
        name: property(attrgetter(f"_traced_function.{name}"))
        for name in ("__closure__", "__code__", "__defaults__", "__globals__", "__kwdefaults__")
    },
    pipeline.PipelineAsync: {"_make_sync_object": staticmethod(_make_sync_object)},
    pipeline.PipelineState: {
        f"_{name}": _another_name(name) for name in ("count", "index", "phase", "stages")
    },
    pipeline.PipelineProducer: {"_PipelineProducer__state": property(attrgetter("state"))},
    pipeline.PipelineConsumer: {"_PipelineConsumer__state": property(attrgetter("state"))},
}


def install() -> None:
    """Give the classes these attributes."""
    for cls, members in _MEMBERS.items():
        for name, member in members.items():
            setattr(cls, name, member)
