"""What the primitives have in common: eager calls, types under a mesh, and `vmap` as a loop."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from .. import runtime
from ..runtime.frameworks.jax import simulation_key
from .availability import require_jax

require_jax("a call on JAX's arrays")

_PLATFORMS = "cpu", "cuda"


def new_primitive(name: str, results: Callable[..., Sequence[tuple[Any, Any]]]) -> Primitive:
    """Return a primitive whose `results` have these shapes and types, and that `vmap` loops over.

    It has one parameter, which is hashable, and no derivative.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(partial(_run_now, primitive))
    primitive.def_abstract_eval(
        lambda *avals, **params: [beside(avals, *x) for x in results(*avals, **params)]
    )
    batching.primitive_batchers[primitive] = partial(looped, primitive)
    ad.primitive_jvps[primitive] = partial(_refuse_derivative, primitive)
    return primitive


def _refuse_derivative(primitive: Primitive, /, *_: Any, **params: Any) -> Any:
    (called,) = params.values()
    raise NotImplementedError(
        f"the {primitive.name} of {called!r} has no derivative; give it one with jax.custom_vjp"
    )


def lower_by(primitive: Primitive, rule: Callable[..., Sequence[Any]]) -> None:
    """Give a primitive a rule, whose first argument is the platform, "cpu" or "cuda"."""
    # JAX shows a rule where its operands come from only if it does not cache the rule, but chooses
    # among the platforms of an exported function only if it does.
    cached = Primitive(primitive.name)
    cached.multiple_results, cached.abstract_eval = True, primitive.abstract_eval
    for platform in _PLATFORMS:
        mlir.register_lowering(cached, partial(rule, platform), platform)

    def lower(ctx: Any, *operands: Any, **params: Any) -> Any:
        platform, *others = ctx.platforms or ctx.module_context.platforms
        if others or platform not in _PLATFORMS:
            return mlir.lower_fun(cached.bind, multiple_results=True)(ctx, *operands, **params)
        return rule(platform, ctx, *operands, **params)

    mlir.register_lowering(primitive, lower, cacheable=False)


def _run_now(primitive: Primitive, /, *arrays: Any, **params: Any) -> Any:
    setting = runtime.simulation()
    with jax.disable_jit(False):
        return _jitted(primitive, setting and simulation_key(setting), **params)(*arrays)


@lru_cache(maxsize=1024)
def _jitted(primitive: Primitive, simulation: Hashable, /, **params: Any) -> Any:
    def call(*arrays: Any) -> Any:
        return primitive.bind(*arrays, **params)

    call.__name__ = primitive.name
    return jax.jit(call)


def beside(avals: Sequence[Any], shape: Sequence[Any], dtype: Any) -> Any:
    """Return the type of a new result. It varies over a `shard_map` as the operands do."""
    meshes = [aval.sharding.mesh for aval in avals if not aval.sharding.mesh.empty]
    sharding = NamedSharding(
        meshes[0] if meshes else jax.sharding.get_abstract_mesh(), PartitionSpec()
    )
    varying = {"manual_axis_type": avals[0].manual_axis_type} if avals else {}
    return ShapedArray(tuple(shape), jnp.dtype(dtype), sharding=sharding, **varying)


def alike(arrays: Sequence[Any]) -> list[Any]:
    """Return a primitive's operands, each whole, and varying over the same axes of a `shard_map`.

    JAX then derives the collectives that their gradients need.
    """
    types = [jax.typeof(array) for array in arrays]
    axes = frozenset().union(*[aval.manual_axis_type.varying for aval in types])
    found = []
    for array, aval in zip(arrays, types):
        if any(aval.sharding.spec):
            array = jax.sharding.reshard(array, aval.sharding.update(spec=PartitionSpec()))
        if missing := axes - aval.manual_axis_type.varying:
            array = jax.lax.pcast(array, tuple(sorted(missing, key=str)), to="varying")
        found.append(array)
    return found


def looped(
    primitive: Primitive, arrays: Sequence[Any], dims: Sequence[int | None], /, **params: Any
) -> tuple[Any, list[int]]:
    """The rule for `vmap` that makes one call for each element."""
    mapped = {
        at: jnp.moveaxis(x, dim, 0)
        for at, (x, dim) in enumerate(zip(arrays, dims))
        if dim is not None
    }

    def call(items: dict[int, Any]) -> Any:
        return primitive.bind(*[items.get(at, x) for at, x in enumerate(arrays)], **params)

    results = jax.lax.map(call, mapped)
    return results, [0] * len(results)
