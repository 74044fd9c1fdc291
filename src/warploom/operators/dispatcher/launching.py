"""From checked arguments and a config to a launch, and to what repeats it on other memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ... import cute, runtime
from ...runtime import Argument, DeviceProperties, LoadedPlan, PreparedLaunch
from ...runtime.frameworks import Allocator, stream_for
from ...runtime.streams import is_capturing
from ...runtime.view import element_bits
from ..arguments import RuntimeArguments
from ..arguments.base import Problem
from ..utils.common import round_up
from ..utils.tensor import TensorWrapper
from ..workspace import AllocationRequirement
from . import library
from .library import WORKSPACE_ALIGNMENT, WORKSPACE_SPEC, Kernel

if TYPE_CHECKING:
    from .family import KernelOperator

_REMEMBERED_PLACEMENTS = 256


class Variant(NamedTuple):
    """One config for one problem: the kernel, each workspace's bytes, and its integers."""

    kernel: Kernel
    workspaces: Mapping[str, int]
    integers: Mapping[str, int]

    @property
    def workspace_starts(self) -> tuple[dict[str, int], int]:
        """Where each workspace begins in one allocation, and the size of that."""
        starts, end = {}, 0
        for name, size in self.workspaces.items():
            starts[name] = round_up(end, WORKSPACE_ALIGNMENT)
            end = starts[name] + size
        return starts, end


class Leaf(NamedTuple):
    """An argument of a plan. It is the call's value number `source`, or else the number `given`.

    For a tensor, `given` is its shape and strides.
    """

    source: int | None
    given: Any


class Footprint(NamedTuple):
    """The bytes of an array, from its address, which is the call's value number `source`."""

    source: int
    start: int
    end: int
    row_bytes: int
    is_written: bool


class CheckedCall(NamedTuple):
    """What is left of checked arguments without their arrays: it serves any call of their layout.

    If there is a `new_result`, it has the shape `result`, and its address is the last of the
    values. `written` has the places of the caller's own outputs among the owners, each with
    what marks it as written.
    """

    args_type: type[RuntimeArguments]
    problem: Problem
    device: DeviceProperties
    family: type[KernelOperator]
    kind: Hashable
    leaves: Mapping[str, Leaf]
    footprints: tuple[Footprint, ...]
    written: tuple[tuple[int, Callable[[Any], None]], ...]
    result: tuple[int, ...]
    new_result: Allocator | None
    new_workspace: Allocator
    is_ordered: bool  # Whether its arrays' pending work is all in the current stream.

    def has_rows(self, m: int, sources: Sequence[int]) -> bool:
        """Whether the problem has `m` rows, as each argument from `sources` has or broadcasts."""
        extents = {given[0][0] for source, given in self.leaves.values() if source in sources}
        return self.problem.m == m and extents <= {1, m}

    def with_rows(self, m: int, sources: Sequence[int]) -> CheckedCall:
        """Return the call with `m` rows in the arrays that are among `sources`, and in a result."""
        more = m - self.problem.m
        leaves = dict(self.leaves)
        for name, (source, given) in self.leaves.items():
            if source in sources and given[0][0] != 1:  # Unless it is broadcast.
                leaves[name] = Leaf(source, ((m, *given[0][1:]), given[1]))
        footprints = tuple([
            each._replace(end=each.end + more * each.row_bytes) if each.source in sources else each
            for each in self.footprints
        ])  # fmt: skip
        result = (m, *self.result[1:])
        problem = self.problem._replace(m=m)
        return self._replace(problem=problem, leaves=leaves, footprints=footprints, result=result)

    def variant(self, config: Hashable) -> Variant:
        """Return what one config of its family needs for this call."""
        return variant_of(self.family, self.kind, self.problem, config, self.device)

    def leaves_for(
        self, variant: Variant, arguments: Sequence[Argument], value_count: int
    ) -> list[Leaf]:
        """Return each argument of a variant's plan. The workspaces follow the call's own values."""
        leaves = dict(self.leaves)
        for at, (name, size) in enumerate(variant.workspaces.items(), value_count):
            leaves[name] = Leaf(at, ((size,), (1,)))
        leaves |= {name: Leaf(None, number) for name, number in variant.integers.items()}
        return [leaves[argument.name] for argument in arguments]


def variant_of(
    family: type[KernelOperator],
    kind: Hashable,
    problem: Problem,
    config: Hashable,
    device: DeviceProperties,
) -> Variant:
    """Return what a config needs for a problem."""
    compiled, workspaces, integers = family._launch_options(problem, config, device)
    kernel = Kernel(family, kind, compiled, device.target, (*workspaces,), (*integers,))
    return Variant(kernel, workspaces, integers)


def checked_call(
    args: RuntimeArguments,
    problem: Problem,
    device: DeviceProperties,
    family: type[KernelOperator],
    names: Sequence[str],
    is_result_new: bool = False,
) -> CheckedCall:
    """Describe a call whose values are those of the operands `names`. A new result is the last."""
    kind = family._kind(args, problem)
    arguments, sources = family._bind(args, kind)
    leaves = {}
    for name, operand in sources.items():
        value = item_of(arguments, name)
        source = names.index(operand) if operand in names else None
        if isinstance(value, cute.runtime.Tensor):
            leaves[name] = Leaf(source, value.view.values)
        else:
            leaves[name] = Leaf(source, value if source is None else None)

    tensors, outputs = args.tensors(), args.outputs()
    arrays = [name for name in (names[:-1] if is_result_new else names) if name in tensors]
    frameworks = [runtime.framework_of(tensors[name].view.owner) for name in arrays]
    written = tuple(
        [(at, frameworks[at].mark_written) for at, name in enumerate(arrays) if name in outputs]
    )
    footprints = [_footprint(names.index(x), tensors[x], x in outputs) for x in arrays if written]
    like = tensors[arrays[0]].view.owner
    framework, result = frameworks[0], tensors[names[-1]].view if is_result_new else None
    return CheckedCall(
        type(args),
        problem,
        device,
        family,
        kind,
        leaves,
        tuple(footprints),
        written,
        result.shape if result else (),
        result and framework.allocator(like, result.dtype),
        framework.workspace_allocator(like),
        all(each.is_ordered for each in frameworks),
    )


def item_of(arguments: Mapping[str, Any], name: str) -> Any:
    """Return an argument by its name in a plan, which calls an item of a tuple `name[index]`."""
    parameter, _, index = name.rstrip("]").partition("[")
    return arguments[parameter][int(index)] if index else arguments[parameter]


def _footprint(source: int, tensor: TensorWrapper, is_written: bool) -> Footprint:
    view = tensor.view
    start, end = (address - view.address for address in view.span)
    row_bytes = view.strides[0] * element_bits(view.dtype) // 8 if view.strides else 0
    return Footprint(source, start, end, row_bytes, is_written)


def values_of(args: RuntimeArguments, names: Sequence[str]) -> tuple[list[Any], list[Any]]:
    """Return the addresses and numbers of some operands, and the owners of their arrays."""
    tensors, numbers = args.tensors(), args._numbers()
    values = [tensors[name].data_ptr if name in tensors else numbers[name] for name in names]
    return values, [tensors[name].view.owner for name in names if name in tensors]


class PreparedCall:
    """A call of one layout, ready to launch on any addresses. It keeps no array alive.

    Its result and workspace are allocated at each call, so that they belong to the current stream,
    or to the graph that is being captured. `pending` is the job that compiles a better kernel.
    """

    __slots__ = (
        "_checked", "_launch", "_neighbours", "_pick", "_placements", "_workspace_bytes",
        "needs_checking", "pending", "workspace_starts",
    )  # fmt: skip

    def __init__(
        self,
        checked: CheckedCall,
        variant: Variant,
        loaded: LoadedPlan,
        value_count: int,
        pending: Future[bytes] | None = None,
    ) -> None:
        starts, self._workspace_bytes = variant.workspace_starts
        self.workspace_starts = tuple(starts.values())
        leaves = checked.leaves_for(variant, loaded.plan.arguments, value_count)
        self._launch: PreparedLaunch = loaded.prepare([leaf.given for leaf in leaves])
        self._pick = _picker([leaf.source for leaf in leaves if leaf.source is not None])
        self._checked, self.pending = checked, pending
        # Each output, another array, and the distances between which their spans meet.
        self._neighbours = [
            (output.source, other.source, output.start - other.end, output.end - other.start)
            for output in checked.footprints
            for other in checked.footprints
            if output.is_written and other is not output
        ]
        self._placements: set[tuple[int | None, ...]] = set()
        self.needs_checking = bool(checked.footprints or pending)

    @property
    def workspace(self) -> AllocationRequirement:
        """The scratch memory that it needs."""
        return AllocationRequirement(self._workspace_bytes, WORKSPACE_ALIGNMENT)

    @property
    def device(self) -> int:
        """The ordinal of its GPU."""
        return self._checked.device.ordinal or 0

    @property
    def written(self) -> list[int]:
        """The places of the caller's own outputs among the arrays."""
        return [at for at, _ in self._checked.written]

    def on_values(self, places: list[int]) -> Callable[[Sequence[Any]], None]:
        """Return a function that only launches, in the current stream.

        Among the values that it is given, `places` has this call's, and then each workspace's.
        """
        launch, pick = self._launch, _picker(self._pick(places))
        return lambda values: launch(pick(values))

    def __call__(self, values: list[Any], owners: list[Any]) -> Any:
        """Launch in the current stream, and return the result if it is new."""
        checked, result = self._checked, None
        if checked.new_result is not None:
            result, address = checked.new_result(owners[0], checked.result, None)
            values.append(address)
            owners.append(result)
        self.launch(values, owners, None, None)
        return result

    def launcher(self, shape: tuple[int, ...] | None) -> Callable[[list[Any], Sequence[Any]], Any]:
        """Return a function that checks the overlaps, launches, and returns the result.

        It costs less than `holds` and a call do, and is only for arrays that are ordered. It
        returns None if `holds` is false. A new result may get another `shape`.
        """
        checked, launch, pick = self._checked, self._launch, self._pick
        holds = self.holds if self.pending else self.admits if self.needs_checking else None
        new_result, new_workspace = checked.new_result, checked.new_workspace
        size, starts = (self._workspace_bytes,), self.workspace_starts
        shape, written = shape or checked.result, checked.written

        def launch_now(values: list[Any], owners: Sequence[Any]) -> Any:
            if holds is not None and not holds(values):
                return None
            if new_result is None:
                result = owners[-1]
            else:
                result, address = new_result(owners[0], shape, None)
                values.append(address)
            if starts:
                _kept, address = new_workspace(owners[0], size, None)
                for start in starts:
                    values.append(address + start)
            launch(pick(values))
            for at, mark in written:
                mark(owners[at])
            return result

        return launch_now

    def launch(
        self, values: list[Any], owners: list[Any], stream: int | None, workspace: int | None
    ) -> None:
        """Launch, given the result's address too. `workspace` is the address of a given one."""
        checked = self._checked
        if stream is None and not checked.is_ordered:
            stream = stream_for(owners, self.device)
        if self._workspace_bytes:
            if workspace is None:
                _kept, workspace = checked.new_workspace(
                    owners[0], (self._workspace_bytes,), stream
                )
            for start in self.workspace_starts:
                values.append(workspace + start)
        if checked.is_ordered:
            self._launch(self._pick(values), stream)
        else:
            runtime.launch_after(self._launch, self._pick(values), owners, self.device, stream)
        for at, mark in checked.written:
            mark(owners[at])

    def holds(self, values: Sequence[Any]) -> bool:
        """Whether it is still the launch to make, for a call on these addresses."""
        if self.pending is not None and (self.pending.done() or is_capturing(self.device)):
            return False
        return self.admits(values)

    def admits(self, values: Sequence[Any]) -> bool:
        """Whether no output is near another array, or all lie as they did in a checked call."""
        for output, other, low, high in self._neighbours:
            if low < values[other] - values[output] < high:
                return self._placement(values) in self._placements
        return True

    def approve(self, values: Sequence[Any]) -> None:
        """Note that the arguments at these addresses have been checked in full."""
        if len(self._placements) < _REMEMBERED_PLACEMENTS:
            self._placements.add(self._placement(values))

    def _placement(self, values: Sequence[Any]) -> tuple[int | None, ...]:
        """The distance from each output to each other array, if their spans meet."""
        return tuple(
            [
                distance if low < (distance := values[other] - values[output]) < high else None
                for output, other, low, high in self._neighbours
            ]
        )


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return itemgetter(*places) if len(places) > 1 else lambda x: [x[at] for at in places]


def simulate(
    args: RuntimeArguments,
    problem: Problem,
    device: DeviceProperties,
    family: type[KernelOperator],
    config: Hashable,
    workspace: TensorWrapper | None = None,
) -> None:
    """Run a config on the simulator, which takes the traced function and not a plan."""
    kind = family._kind(args, problem)
    variant = variant_of(family, kind, problem, config, device)
    arguments = family._bind(args, kind)[0] | dict(variant.integers)
    starts, size = variant.workspace_starts
    if size and workspace is None:
        like = next(iter(args.tensors().values())).view.owner
        workspace = TensorWrapper(runtime.allocate(like, (size,), "uint8"))
    for name, start in starts.items():
        assert workspace is not None
        address, shape = workspace.data_ptr + start, (variant.workspaces[name],)
        view = workspace.view._replace(address=address, shape=shape, strides=(1,), dtype="uint8")
        arguments[name] = cute.runtime.Tensor(view, WORKSPACE_SPEC, 64)
    library.compiled(variant.kernel).run(arguments)
