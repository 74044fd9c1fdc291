"""`cutlass_call`: a `jit` function as an operation of JAX."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import index
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .. import ir, runtime
from ..cute import passing
from ..frontend.calling.arguments import Binding, StreamSpec, spec_of
from ..frontend.calling.options import Options, parse_options
from ..frontend.hints import Constexpr
from ..frontend.jit import JitFunction, WatchedFunction
from ..locations import Location, hiding_library_frames, warn_at
from ..runtime.plan_cache import PlanCache
from . import lowering
from .dtypes import stored_bits
from .primitives import alike, beside, lower_by, new_primitive
from .program import Buffer, Program, Source
from .spec import TensorSpec, compiled_in, minor_to_major, modes_of

_REMEMBERED_TRACES = 256
_traces = PlanCache(_REMEMBERED_TRACES)


@hiding_library_frames
def cutlass_call(
    fn: Callable[..., Any],
    *,
    output_shape_dtype: Any,
    input_spec: Any = None,
    output_spec: Any = None,
    input_mode: Any = None,
    output_mode: Any = None,
    input_output_aliases: Mapping[int, int] | None = None,
    allow_cuda_graph: bool = True,
    compile_options: str | None = None,
    use_static_tensors: bool = False,
    **kwargs: Any,
) -> Callable[..., Any]:
    """Return a function of JAX's arrays that runs `fn(stream, *inputs, *outputs, **kwargs)`.

    `fn` is host code, as for `cute.compile`, and `kwargs` are compiled in. Each input may be a
    pytree. The result is a pytree like `output_shape_dtype`, whose leaves have a `shape` and a
    `dtype`; a tuple or a list of them is passed item by item. Outputs are not cleared.

    `input_spec` and `output_spec` have a `TensorSpec` or None for each array, or are one for all.
    `input_mode` and `output_mode` give only each spec's `mode`. `input_output_aliases` has inputs
    that are updated in place to become outputs, both counted by their arrays; `fn` gets those only
    as inputs. `allow_cuda_graph` lets XLA replay the launches from a command buffer.
    """
    if not callable(fn):
        raise TypeError(f"cutlass_call takes a function, not {type(fn).__name__}")
    outputs, output_tree = jax.tree.flatten(output_shape_dtype)
    if not outputs or not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in outputs):
        raise TypeError(
            "`output_shape_dtype` must be one or more things with a shape and a dtype, such as "
            f"jax.ShapeDtypeStruct, not {output_shape_dtype!r}"
        )
    results = tuple(
        [jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in outputs]
    )
    output_specs = _specs("output", output_spec, output_mode, output_shape_dtype)
    aliases = {index(x): index(y) for x, y in sorted(dict(input_output_aliases or {}).items())}
    options = parse_options(str(compile_options or ""))

    @hiding_library_frames
    def call(*args: Any) -> Any:
        leaves, input_tree = jax.tree.flatten(args)
        arrays = alike([x if isinstance(x, jax.Array) else jnp.asarray(x) for x in leaves])
        inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
        given = *_specs("input", input_spec, input_mode, args), *output_specs
        names = _names(fn, args, output_shape_dtype, aliases)
        specs = _with_aliases(given, (*inputs, *results), len(inputs), aliases, names)
        passed = [x for x in range(len(specs)) if x - len(inputs) not in aliases.values()]
        every = *inputs, *results
        tensors = [compiled_in(specs[x], every[x], names[x], use_static_tensors) for x in passed]
        signature = _Signature(
            input_tree,
            output_tree,
            isinstance(output_shape_dtype, tuple | list),
            tuple(aliases.items()),
            tuple(zip([names[x] for x in passed], tensors)),
        )
        compiled = _traced(fn, kwargs, signature, options.target or _target(arrays), options)
        launch = _Launch(compiled, signature.aliases, specs, results, bool(allow_cuda_graph))
        return jax.tree.unflatten(output_tree, _call_p.bind(*arrays, launch=launch))

    call.__name__ = _name_of(fn)
    return call


def _specs(role: str, specs: Any, modes: Any, arrays: Any) -> list[TensorSpec | None]:
    """Return a spec for each array of a pytree. An argument that is None may have one or not."""
    if modes is not None:
        if specs is not None:
            raise ValueError(f"give `{role}_spec` or `{role}_mode`, but not both")
        specs = jax.tree.map(lambda mode: TensorSpec(mode=mode), modes, is_leaf=_is_mode)
    count = len(jax.tree.leaves(arrays))
    if specs is None or isinstance(specs, TensorSpec):
        return [specs] * count
    found, places = (jax.tree.leaves(x, is_leaf=lambda x: x is None) for x in (specs, arrays))
    if strays := [x for x in found if not isinstance(x, TensorSpec | None)]:
        raise TypeError(f"`{role}_spec` holds TensorSpecs and None, not {strays[0]!r}")
    if len(found) == len(places):
        return [spec for spec, place in zip(found, places) if place is not None]
    if len(found) != count:
        raise ValueError(f"the call has {count} {role} arrays, but {len(found)} specs for them")
    return list(found)


def _is_mode(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(isinstance(x, int) for x in value)


def _name_of(fn: Any) -> str:
    name = str(getattr(fn, "__name__", type(fn).__name__))
    return name if name.isidentifier() else "cutlass_call"


def _names(fn: Any, args: Sequence[Any], outputs: Any, aliases: Mapping[int, int]) -> list[str]:
    """Return what errors call each input and output array: as `fn` does, if it names them."""
    try:
        parameters = [*inspect.signature(fn).parameters.values()][1:]
    except (TypeError, ValueError):
        parameters = []
    own = iter([x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD])
    names: list[str] = []

    def add(name: str, tree: Any) -> None:
        names.extend([name + jax.tree_util.keystr(x) for x, _ in jax.tree.leaves_with_path(tree)])

    for at, tree in enumerate(args):
        add(next(own, f"inputs[{at}]"), tree)
    first = len(names)
    for at, tree in enumerate(outputs if isinstance(outputs, tuple | list) else [outputs]):
        is_left_out = len(names) - first in aliases.values() and hasattr(tree, "shape")
        add(f"outputs[{at}]" if is_left_out else next(own, f"outputs[{at}]"), tree)
    return names


def _with_aliases(
    given: Sequence[TensorSpec | None],
    arrays: Sequence[Any],
    input_count: int,
    aliases: Mapping[int, int],
    names: Sequence[str],
) -> tuple[TensorSpec, ...]:
    """Check the aliases, and return every spec. An input and its output may share one."""
    specs = list(given)
    if len(set(aliases.values())) < len(aliases):
        raise ValueError(f"`input_output_aliases` has two inputs for one output: {aliases}")
    for source, result in aliases.items():
        if not (0 <= source < input_count and 0 <= result < len(arrays) - input_count):
            raise ValueError(
                f"`input_output_aliases` has {source}: {result}, but the call has {input_count} "
                f"input and {len(arrays) - input_count} output arrays"
            )
        target = input_count + result
        specs[source] = specs[source] or specs[target]
        specs[target] = specs[target] or specs[source]
        one, other = (outline(arrays[x], specs[x] or TensorSpec()) for x in (source, target))
        if one != other:
            raise ValueError(f"`{names[source]}` is {one}, so it can't be an output of {other}")
    return tuple([spec or TensorSpec() for spec in specs])


def outline(array: Any, spec: TensorSpec) -> str:
    layout = spec.layout or minor_to_major(TensorSpec(), array.ndim)
    return f"{array.dtype}{list(array.shape)} with layout {layout}"


def _target(arrays: Sequence[Any]) -> ir.Target:
    """JAX chooses the device only after tracing, so this is that of the arrays, or its default."""
    if (setting := runtime.simulation()) is not None:
        return setting.target
    places = [
        x for array in arrays if not isinstance(array, jax.core.Tracer) for x in array.devices()
    ]
    default = jax.config.jax_default_device
    platforms = {getattr(x, "platform", x) for x in places or [default]}
    gpu = None if platforms == {"cpu"} else lowering.first_gpu()
    return ir.SM_90A if gpu is None else gpu.target


@dataclass(frozen=True)
class _Signature:
    """How the function is called. As a `Spec`, it declares every tensor."""

    input_tree: Any
    output_tree: Any
    has_several_outputs: bool
    aliases: tuple[tuple[int, int], ...]
    tensors: tuple[tuple[str, passing.TensorSpec], ...]  # Without the outputs that are aliases.

    def declare(self, function: ir.Function, name: str) -> list[Any]:
        tensors = [spec.declare(function, own) for own, spec in self.tensors]
        count = self.input_tree.num_leaves
        inputs, new = tensors[:count], iter(tensors[count:])
        aliased = {result: inputs[source] for source, result in self.aliases}
        leaves = [
            aliased[x] if x in aliased else next(new) for x in range(self.output_tree.num_leaves)
        ]
        outputs = jax.tree.unflatten(self.output_tree, leaves)
        items = outputs if self.has_several_outputs else [outputs]
        kept = [item for item in items if not any(item is x for x in aliased.values())]
        return [*jax.tree.unflatten(self.input_tree, inputs), *kept]

    def bind(self, value: Any, name: str, binding: Binding) -> None:
        raise TypeError("only XLA calls the function of a cutlass_call")


def _traced(
    fn: Any, constants: dict[str, Any], signature: _Signature, target: ir.Target, options: Options
) -> WatchedFunction:
    """Trace a function, unless nothing has changed that an earlier trace of it read."""
    specs: dict[str, Any] = {
        "stream": StreamSpec(),
        "arrays": signature,
        "function": spec_of(fn, Constexpr),
        "constants": spec_of(constants, Constexpr),
    }
    key = target, options, *specs.values()
    compiled: WatchedFunction | None = _traces.get(key)
    if compiled is not None and compiled._guard.holds():
        return compiled

    def host(stream: Any, arrays: Any, function: Any, constants: Any) -> None:
        function(stream, *arrays, **constants)

    host.__name__ = _name_of(fn)
    compiled = WatchedFunction(JitFunction(host, preprocess=False), specs, target, options)
    _traces.put(key, compiled)
    for at in _stray_writes(compiled, signature.aliases, signature.input_tree.num_leaves):
        text = (
            f"{compiled.__name__} writes to `{signature.tensors[at][0]}`, which is an input, so "
            "what it writes there is dropped; to keep it, name it in `input_output_aliases`"
        )
        warn_at(Location.of_caller(), text)
    return compiled


def _stray_writes(
    compiled: WatchedFunction, aliases: Sequence[tuple[int, int]], input_count: int
) -> list[int]:
    """Return the inputs that are written, though no output is their alias."""
    executable = compiled._executable
    inputs = enumerate(executable.arguments[1 : 1 + input_count])
    return [at for at, x in inputs if x.name in executable.stored_names and at not in dict(aliases)]


class _Launch(NamedTuple):
    """The parameter of the primitive. `specs` are those of the inputs, and then of the outputs."""

    compiled: WatchedFunction
    aliases: tuple[tuple[int, int], ...]
    specs: tuple[TensorSpec, ...]
    results: tuple[Any, ...]
    is_capturable: bool

    def __repr__(self) -> str:
        return self.compiled.__name__


def _lower(platform: str, ctx: Any, *operands: Any, launch: _Launch) -> Sequence[Any]:
    compiled, count = launch.compiled, len(operands)
    executable, specs = compiled._executable, list(launch.specs)
    aliases, results = dict(launch.aliases), list(ctx.avals_out)
    new = [count + at for at in range(len(results)) if at not in aliases.values()]
    # JAX's arrays never change. Given a result for one, XLA copies it if it is read again.
    for at in _stray_writes(compiled, launch.aliases, count):
        aliases[at] = len(results)
        results.append(beside(ctx.avals_in, ctx.avals_in[at].shape, ctx.avals_in[at].dtype))
        specs.append(specs[at])
    avals = *ctx.avals_in, *results
    buffers = [
        Buffer(
            stored_bits(x.dtype),
            minor_to_major(spec, x.ndim),
            at >= count or at in aliases,
            at in new,
        )
        for at, (x, spec) in enumerate(zip(avals, specs))
    ]
    tensors = [Source(at, modes_of(specs[at], avals[at].ndim)) for at in (*range(count), *new)]
    program = Program(compiled.__name__, str(compiled.target), (*buffers,), (Source(), *tensors))

    def plan() -> runtime.LaunchPlan | None:
        return None if isinstance(executable.outline, str) else executable.launch_plan

    code = lowering.code_for(ctx, platform, plan, lambda: executable)
    return lowering.custom_call(
        ctx, operands, results, program, code, aliases, launch.is_capturable
    )


_call_p = new_primitive(
    "cutlass_call", lambda *_, launch: [(x.shape, x.dtype) for x in launch.results]
)
lower_by(_call_p, _lower)
