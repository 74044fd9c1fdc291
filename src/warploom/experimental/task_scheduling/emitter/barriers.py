"""A resource's mbarriers, and the object of `warploom.pipeline` that operates them."""

from __future__ import annotations

from typing import Any

from .... import pipeline as pipelines
from ....cute import raw
from ....cute.pointer import Pointer
from ....layout import make_layout
from ....pipeline import MbarrierArray, PipelineAsync
from ....pipeline.sharing import Sharing
from ..enums import PipelineType
from ..pipeline_config import PipelineConfig


class Barriers(MbarrierArray):
    """An array of mbarriers that several pipelines may share, and so is initialised apart."""

    def mbarrier_init(self) -> None:
        pass

    def initialise(self) -> None:
        super().mbarrier_init()


class ClusterBarriers(Barriers):
    """Barriers whose arrivals and waits have the scope that PTX requires between CTAs."""

    _scope = "cluster"


def as_pointer(storage: Any) -> Pointer:
    """Return an array, or a pointer of either kind, as a `cute.Pointer`."""
    pointer = storage.data_ptr() if isinstance(storage, raw.Array) else storage
    if not isinstance(pointer, Pointer):
        raise TypeError(f"expected an array in shared memory or a pointer to it, not {storage!r}")
    return Pointer(pointer.dtype, pointer.memspace, pointer.address)


class StageBarrier(Pointer):
    """What work gets as `barrier`. Programs use it both as a pointer and as an `Array` of one."""

    __slots__ = ()

    def data_ptr(self) -> raw.Pointer:
        """Return the barrier's address as a raw pointer."""
        return raw.Pointer(self)


def make_pipeline(config: PipelineConfig) -> PipelineAsync:
    """Return the library's pipeline of the right type, over the config's barriers."""
    if config.barriers is None:
        raise ValueError("the config has no barriers: setup_resources_and_tasks() gives it some")
    if config.pipeline_type is PipelineType.AsyncAsync:
        return PipelineAsync(*config.barriers, config.num_stages, None, None)
    cluster = config.cta_layout_vmnk
    cluster = make_layout(cluster) if isinstance(cluster, tuple) else cluster
    kind = getattr(pipelines, f"Pipeline{config.pipeline_type.name}")
    pipeline: PipelineAsync = kind._over(*config.barriers, Sharing(cluster, config.mcast_mode_mn))
    return pipeline
