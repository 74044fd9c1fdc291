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
from ..cute.runtime import Tensor as HostTensor
from ..cute.ssa import TensorSSA
from ..cute.structs import RangeView, struct
from ..cute.tensor import Tensor
from ..frontend.calling.decorated import Decorated
from ..frontend.numeric import Int8, Integer, Numeric
from ..frontend.user_op import public_op
from ..layout import ComposedLayout
from ..pipeline.sharing import Sharing
from .memref import descriptor_of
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
    """The further arguments only label the barriers for NVIDIA's profiler."""
    if agent[0] is pipeline.PipelineOp.TmaStore:
        return pipeline.TmaStoreFence(num_stages)
    return pipeline.MbarrierArray(barrier_storage, num_stages, agent, tx_count)


@public_op
def _from_vector(value: TensorSSA, *, dtype: Any = None, shape: Any = None) -> TensorSSA:
    return TensorSSA(value.to_elements(), len(value.elements) if shape is None else shape, dtype)


@public_op
def _to_vector(self: TensorSSA, *, force_flatten: bool = False) -> raw.Vector:
    """It is flat in any case, as `ir_value` is."""
    return raw.Vector(self.to_elements())


def _of_cluster(attribute: str) -> Any:
    """Return a static method that gives an attribute of this CTA's place in a cluster."""

    @public_op
    def compute(cta_layout_vmnk: Any, mcast_mode_mn: tuple[int, int] = (1, 1)) -> Any:
        return getattr(Sharing(cta_layout_vmnk, mcast_mode_mn), attribute)

    return staticmethod(compute)


_MEMBERS: dict[type, dict[str, Any]] = {
    Numeric: {"type": property(type), "maybe_downcast": _itself},
    Integer: {"get_divisibility": lambda self: self.divisibility},
    TensorSSA: {
        "type": property(lambda self: VectorType((len(self.elements),), self.dtype)),
        "maybe_downcast": TensorSSA.ir_value,
        "from_vector": staticmethod(_from_vector),
        "to_vector": _to_vector,
        "ir_value_int8": public_op(lambda self: self.to(Int8).ir_value()),
    },
    Tensor: {"_dtype": Tensor.dtype, "value": property(_itself)},
    TensorArgument: {
        "__cache_key__": property(attrgetter("_spec")),
        "_assumed_align": property(attrgetter("_spec.pointer.alignment")),
    },
    HostTensor: {
        "_as_parameter_": property(descriptor_of),
        "load_dltensor": lambda self: None,  # It was read when the tensor was made.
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
    pipeline.PipelineTmaAsync: {"is_signalling_thread": _another_name("is_signaling_thread")},
    pipeline.PipelineTmaUmma: {
        "_compute_is_leader_cta": _of_cluster("is_leader"),
        "_compute_mcast_arrival_mask": _of_cluster("multicast_mask"),
    },
    pipeline.PipelineAsyncUmma: {
        "_compute_is_leader_cta": _of_cluster("is_leader"),
        "_compute_peer_cta_mask": _of_cluster("pair_mask"),
    },
    pipeline.PipelineUmmaAsync: {"_compute_tmem_sync_mask": _of_cluster("pair_mask")},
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
