"""A kernel's function, changed to take a call's own operands, so that it can be exported.

The dispatcher turns operands into the kernel's views, integers and workspaces. Here that is put at
the start of the host code instead. The kernels stay as they are, and so give the same bits.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from ... import cute, ir, runtime
from ...cute.passing import Dynamic, PointerSpec, TensorSpec
from ...frontend.calling import interface
from ...frontend.calling.arguments import ScalarSpec, Spec
from ...frontend.dtypes import dtype as dtype_named
from ...frontend.exporting import Place, export_to_c
from ...ir import Target
from ...isa.host import Launch
from ...runtime import Argument, DeviceProperties, stored_ir
from ...runtime.export.files import Export
from ...runtime.export.toolchain import HostTarget
from ...runtime.plan import Size, parameters_of
from ...runtime.planning import HostFunction
from ...runtime.properties import assumed_device
from ..arguments import RuntimeArguments
from ..artifact import CompiledArtifact
from ..utils.tensor import FakeArgument, is_stand_in
from . import library
from .launching import Variant, item_of, variant_of
from .library import WORKSPACE_SPEC

_Layout = tuple[tuple[int, ...], tuple[int, ...]]
_USUAL_SM_COUNTS = {80: 108, 90: 132, 100: 148}  # Of an A100, an H100 and a B200.
_WORKSPACE = "workspace"


class ExampleCall(NamedTuple):
    """The call that an operator was compiled for. It keeps no array alive.

    `leaves` has each of the function's arguments: its operand, and its layout or its number.
    """

    family: Any  # A class of KernelOperator.
    kind: Hashable
    problem: Any
    config: Hashable
    device: DeviceProperties
    operands: Mapping[str, _Layout | None]
    leaves: Mapping[str, tuple[str, Any]]
    fakes: Collection[str]

    def export(self, target: Target, sm_count: int | None, host: HostTarget) -> Export:
        """Return the function for a GPU of `sm_count` SMs: by default this one, or a usual one."""
        device = self.device
        if sm_count is not None or device.ordinal is None or device.target != target:
            usual = _USUAL_SM_COUNTS.get(target.capability // 10 * 10, _USUAL_SM_COUNTS[100])
            device = assumed_device(target, usual if sm_count is None else sm_count)
        variant = variant_of(self.family, self.kind, self.problem, self.config, device)
        compiled = library.compiled(variant.kernel._replace(target=target))._executable
        function, specs = _Adapter(self, variant, compiled.arguments).adapt(compiled.function)
        signature = Signature([Parameter(x, Parameter.POSITIONAL_OR_KEYWORD) for x in specs])
        described = interface.describe(specs, [signature], (), None, specs)
        waits = self.family._has_waiting_ctas(self.problem, self.config)
        return Export(
            runtime.Executable(function),
            described,
            interface.passed(described),
            host,
            {"WORKSPACE_BYTES": variant.workspace_starts[1]},
            device.sm_count if waits else 0,
        )


@dataclass(frozen=True, eq=False)
class KernelArtifact(CompiledArtifact):
    """The artifact of a `KernelOperator`. `example` is a text if its call can't be described."""

    example: ExampleCall | str = ""

    def export_to_c(
        self,
        file_path: Place | None = None,
        file_name: str | None = None,
        function_prefix: str | None = None,
        *,
        object_file_path: Place | None = None,
        function_name: str | None = None,
        sm_count: int | None = None,
        host_target: str = "",
    ) -> None:
        example = self.example
        if isinstance(example, str):
            raise ValueError(f"{self.operator_obj} can't run what it was compiled for: {example}")
        export = example.export(self.compiled_obj.target, sm_count, HostTarget.parse(host_target))
        export_to_c(export, file_path, file_name, function_prefix, object_file_path, function_name)


def example_call(
    operator: Any, args: RuntimeArguments, device: DeviceProperties
) -> ExampleCall | str:
    """Describe a call, or say why the operator can't make it."""
    if error := operator.supports(args).error:
        return str(error)
    family, problem = type(operator), operator._problem(args)
    kind = family._kind(args, problem)
    arguments, sources = family._bind(args, kind)
    tensors, leaves = args.tensors(), {}
    for name, operand in sources.items():
        value = item_of(arguments, name)
        leaves[name] = operand, _layout_of(value) if operand in tensors else value
    operands: dict[str, _Layout | None] = {name: x.view.values for name, x in tensors.items()}
    operands |= dict.fromkeys(args._numbers())
    fakes = [name for name, tensor in tensors.items() if tensor.is_fake]
    return ExampleCall(family, kind, problem, operator.config, device, operands, leaves, fakes)


def _layout_of(tensor: Any) -> _Layout:
    view: runtime.ArrayView = tensor.example if isinstance(tensor, FakeArgument) else tensor.view
    return view.values


class _Adapter:
    def __init__(
        self, call: ExampleCall, variant: Variant, arguments: tuple[Argument, ...]
    ) -> None:
        self._call, self._variant, self._arguments = call, variant, arguments
        self._read = {call.leaves[x.name][0]: x for x in arguments if x.name in call.leaves}
        self._names: dict[str, str] = {}
        for operand in filter(self._read.__contains__, call.operands):
            name = re.sub(r"\W", "_", operand.removeprefix("epilogue."))
            while name in (*self._names.values(), _WORKSPACE):
                name += "_"
            self._names[operand] = name
        self._modes = self._dynamic_modes()

    def _dynamic_modes(self) -> dict[str, dict[int, int]]:
        """If M may change, the mode of its operand that each used mode of an argument is."""
        call, found = self._call, {}
        rows = (
            () if self._variant.workspaces else call.family._row_arguments(call.kind, call.problem)
        )
        for argument in self._arguments:
            if argument.name not in rows or not any(type(x) is Size for x in argument.shape[:1]):
                continue
            operand, layout = call.leaves[argument.name]
            own = list(zip(*call.operands[operand] or ()))
            used = {at: mode for at, mode in enumerate(zip(*layout)) if mode[0] > 1}
            is_told_apart = all(own.count(mode) == 1 for mode in used.values())
            if layout[0][0] != call.problem.m or 0 not in used or not is_told_apart:
                return {}
            found[argument.name] = {at: own.index(mode) for at, mode in used.items()}
        return found

    def _spec(self, operand: str) -> Spec:
        argument, layout = self._read[operand], self._call.operands[operand]
        dtype = dtype_named(argument.dtype)
        if layout is None:
            return ScalarSpec(dtype)
        shape: list[Any] = list(layout[0])
        strides: list[Any] = list(layout[1])
        for at, mode in self._modes.get(argument.name, {}).items():
            if not at:
                shape[mode] = _dynamic(argument.shape[0], "m")
            strides[mode] = _dynamic(argument.strides[at])
        if operand in self._call.fakes and any(map(is_stand_in, (*shape, *strides))):
            raise ValueError(
                f"`{self._names[operand]}` has a symbolic size that an exported operator compiles "
                "in; give the size itself"
            )
        start = PointerSpec(dtype, cute.AddressSpace.gmem, argument.alignment)
        return TensorSpec(start, tuple(shape), tuple(strides))

    def adapt(self, original: ir.Function) -> tuple[ir.Function, dict[str, Spec]]:
        """Return a copy of the function that takes the operands, and the spec of each."""
        specs = {name: self._spec(operand) for operand, name in self._names.items()}
        if size := self._variant.workspace_starts[1]:
            specs[_WORKSPACE] = replace(WORKSPACE_SPEC, shape=(size,))
        function: HostFunction = stored_ir.copied(original)
        old, body = iter(function.parameters), function.body.ops
        function.parameters, function.described, function.body.ops = [], {}, []
        values: dict[ir.Value, ir.Value] = {}
        with ir.building(function):
            given = {name: spec.declare(function, name) for name, spec in specs.items()}
            for argument in self._arguments:
                for number in self._numbers(argument, given):
                    parameter = next(old)
                    is_known = isinstance(number, int | float)
                    values[parameter] = (
                        ir.Constant(parameter.type, number) if is_known else number.ir
                    )
        function.body.ops += body
        renamed = dict.fromkeys(self._variant.workspaces, _WORKSPACE)
        renamed |= {name: self._names.get(x, "") for name, (x, _) in self._call.leaves.items()}
        _substitute(function.body, values, renamed)
        return function, specs

    def _numbers(self, argument: Argument, given: Mapping[str, Any]) -> list[Any]:
        """What the parameters of one of the original's arguments now are."""
        name, variant = argument.name, self._variant
        if name in variant.integers:
            return [variant.integers[name]]
        if name in variant.workspaces:
            start = given[_WORKSPACE].iterator.address + variant.workspace_starts[0][name]
            return [start, variant.workspaces[name]]
        operand, example = self._call.leaves[name]
        if operand not in self._names:
            return [example]
        own = given[self._names[operand]]
        if argument.kind == "scalar":
            return [own]
        numbers, modes = [own.iterator.address], self._modes.get(name, {})
        for role, _, at in parameters_of([argument])[1:]:
            layout = (own.shape, own.stride) if at in modes else example
            numbers.append(layout[0 if role == "extent" else 1][modes.get(at, at)])
        return numbers


def _dynamic(size: int | Size, symbol: Hashable = None) -> int | Dynamic:
    return size if isinstance(size, int) else Dynamic(size.width, size.divisibility, symbol)


def _substitute(
    block: ir.Block, values: Mapping[ir.Value, ir.Value], names: Mapping[str, str]
) -> None:
    """Replace some values, and the names by which the simulator knows tensors."""

    def renamed(bounds: ir.Bounds | None) -> ir.Bounds | None:
        return bounds and bounds._replace(argument=names.get(bounds.argument, bounds.argument))

    for op in block.walk():
        op.operands = tuple([values.get(operand, operand) for operand in op.operands])
        op.reads, op.writes = renamed(op.reads), renamed(op.writes)
        if isinstance(op.operation, Launch):
            kernel = op.operation.kernel
            kernel.arguments = [values.get(argument, argument) for argument in kernel.arguments]
            _substitute(kernel.body, {}, names)
