"""Attributes of warploom's classes, under the private names by which programs reach them."""

from __future__ import annotations

from importlib import import_module
from operator import attrgetter
from typing import Any

from .. import pipeline
from ..cute import raw
from ..cute.arguments import TensorArgument
from ..cute.atom import Trait
from ..cute.nvgpu import tcgen05
from ..cute.nvgpu.cpasync import TmaCopyOp
from ..cute.pointer import Pointer
from ..cute.runtime import Pointer as HostPointer
from ..cute.ssa import TensorSSA
from ..cute.structs import RangeView, struct
from ..cute.tensor import Tensor
from ..frontend.calling.decorated import Decorated
from ..frontend.numeric import Integer, Numeric
from ..layout import ComposedLayout
from .mlir.cute import type_of
from .mlir.cute_nvgpu import adopt
from .mlir.ir import VectorType


def _itself(self: Any) -> Any:
    return self


def _primitives() -> Any:
    """Few programs use them, so they are not imported with the alias."""
    return import_module("..experimental.primitives", __package__)


def _another_name(attribute: str) -> property:
    return property(attrgetter(attribute), lambda self, value: setattr(self, attribute, value))


def _make_sync_object(
    barrier_storage: Any, num_stages: int, agent: Any, tx_count: Any = 0, *labels: Any, **named: Any
) -> pipeline.SyncObject:
    """The other arguments only label the barriers for NVIDIA's profiler."""
    if agent[0] is pipeline.PipelineOp.TmaStore:
        return pipeline.TmaStoreFence(num_stages)
    return pipeline.MbarrierArray(barrier_storage, num_stages, agent, tx_count)


_MEMBERS: dict[type, dict[str, Any]] = {
    Numeric: {"type": property(type), "maybe_downcast": _itself},
    Integer: {"get_divisibility": lambda self: self.divisibility},
    TensorSSA: {
        "type": property(lambda self: VectorType((len(self.elements),), self.dtype)),
        "maybe_downcast": TensorSSA.ir_value,
    },
    Tensor: {"_dtype": Tensor.dtype, "value": property(_itself)},
    TensorArgument: {
        "__cache_key__": property(attrgetter("_spec")),
        "_assumed_align": property(attrgetter("_spec.pointer.alignment")),
    },
    RangeView: {"_size": RangeView.size},
    ComposedLayout: {"value": property(_itself)},
    struct: {"Struct": struct},
    Trait: {"__init__": adopt},
    tcgen05.MmaOp: {"_verify": tcgen05.MmaOp.__post_init__},
    TmaCopyOp: {"_to_ir": _itself},
    Pointer: {"type": property(type_of), "value": property(_itself)},
    raw.Pointer: {
        "nvvm_load_ext": lambda self, **hints: _primitives().load_ext(self, **hints),
        "nvvm_store_ext": lambda self, value, **hints: _primitives().store_ext(
            value, self, **hints
        ),
    },
    HostPointer: {"_pointer": property(lambda self: int(self.address))},
    # NVIDIA's `jit` gives a function, and libraries fingerprint it as one.
    Decorated: {
        name: property(attrgetter(f"_traced_function.{name}"))
        for name in ("__closure__", "__code__", "__defaults__", "__globals__", "__kwdefaults__")
    },
    pipeline.PipelineAsync: {"_make_sync_object": staticmethod(_make_sync_object)},
    pipeline.NamedBarrier: {"create": staticmethod(pipeline.NamedBarrier)},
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
