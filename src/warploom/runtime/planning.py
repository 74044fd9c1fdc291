"""Turns a traced host function into a launch plan."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from .. import ir
from ..hw.tensor_map import TensorMapFormat
from ..ir import F32, F64, PRED, Block, Constant, Effect, Function, Op, Type, Value
from ..isa import arithmetic, logic
from ..isa.assumption import Assume
from ..isa.conversion import Convert, Resize
from ..isa.debug import Refuse, Trap
from ..isa.host import Launch, RecordEvent
from ..isa.instruction import Instruction
from ..isa.memory import AddressConversion
from ..isa.tensor_map import EncodeTensorMap
from ..locations import Location, located
from .plan import (
    Argument,
    KernelRecipe,
    LaunchPlan,
    Program,
    Size,
    Step,
    TensorMapRecipe,
    parameters_of,
)

_ON_NUMBERS: dict[type, str] = {
    arithmetic.Add: "add", arithmetic.Sub: "sub", arithmetic.Mul: "mul", arithmetic.Div: "div",
}  # fmt: skip
_ON_FLOATS = _ON_NUMBERS | {arithmetic.Neg: "neg", arithmetic.Abs: "abs"}
_ON_BITS: dict[type, str] = {logic.And: "and", logic.Or: "or", logic.Xor: "xor", logic.Not: "not"}
_ON_INTEGERS = _ON_NUMBERS | _ON_BITS
_ON_INTEGERS |= {arithmetic.Rem: "rem", logic.ShiftLeft: "shl", logic.ShiftRight: "shr"}
_ISA = Instruction.__module__.rpartition(".")[0] + "."


class NoPlan(ValueError):
    """Host code does more than a plan can."""


@dataclass(eq=False)
class HostFunction(Function):
    """Host code that knows which argument each of its parameters stands for."""

    described: dict[int, Argument] = field(default_factory=dict)  # By the first parameter.
    symbols: dict[Hashable, int] = field(default_factory=dict)


def note_argument(function: Function, argument: Argument) -> None:
    """Say what the next parameters of a host function stand for, unless that has been said."""
    if isinstance(function, HostFunction):
        function.described.setdefault(len(function.parameters), argument)


def note_size(function: Function, width: int, divisibility: int, symbol: Hashable) -> Size:
    """Return a run-time size, with a number in place of its symbol."""
    if symbol is None or not isinstance(function, HostFunction):
        return Size(width, divisibility)
    return Size(width, divisibility, function.symbols.setdefault(symbol, len(function.symbols)))


def kernel_recipe(op: Op) -> KernelRecipe:
    """Return the recipe of a launch, without its machine code."""
    launch = op.operation
    assert isinstance(launch, Launch)
    kernel = launch.kernel
    return KernelRecipe(
        kernel.name,
        str(kernel.target),
        tuple([parameter.type.name for parameter in kernel.parameters]),
        kernel.shared_bytes,
        kernel.max_threads,
        launch.has_stream,
        kernel.cluster is not None and None in kernel.cluster,  # Static extents are compiled in.
        launch.cooperative,
        launch.programmatic,
        launch.carveout,
        launch.fallback_cluster,
        _where(op.location),
    )


def tensor_map_recipe(op: Op) -> TensorMapRecipe:
    """Return the recipe of an op that makes a tensor map."""
    given = [getattr(op.operation, each.name) for each in fields(TensorMapFormat)]
    return TensorMapRecipe(TensorMapFormat(*given), _where(op.location))


def make_plan(function: Function, written: frozenset[int]) -> LaunchPlan:
    """Return a function's plan, without machine code, given the parameters that it writes through.

    Its kernels are in the order of the source. Raises NoPlan if it does more than launch.
    """
    planner = _Planner(function.parameters)
    body = planner.block(function.body)
    return LaunchPlan(
        function.name,
        str(function.target),
        arguments_of(function, written),
        Program(tuple(planner.types), planner.constants, body),
        tuple(planner.kernels),
        tuple(planner.tensor_maps),
    )


def arguments_of(function: Function, written: frozenset[int]) -> tuple[Argument, ...]:
    """Return what a function's parameters stand for, given those that it writes through."""
    described = function.described if isinstance(function, HostFunction) else {}
    arguments, at = [], 0
    while at < len(function.parameters):
        value = function.parameters[at]
        argument = described.get(at) or Argument(value.name, "scalar", value.type.name)
        arguments.append(argument._replace(is_written=at in written and argument.kind != "stream"))
        at += len(parameters_of([argument]))
    return tuple(arguments)


def _where(location: Location | None) -> str:
    return location.excerpt() if location else ""


class _Planner:
    def __init__(self, parameters: Sequence[Value]) -> None:
        self.types: list[str] = []
        self.constants: dict[int, ir.Number] = {}
        self.kernels: list[KernelRecipe] = []
        self.tensor_maps: list[TensorMapRecipe] = []
        self._slots: dict[Hashable, int] = {}
        self._scopes: dict[ir.Scope, int] = {}
        for parameter in parameters:
            self._slot(parameter)

    def _slot(self, value: Value | ir.Variable | ir.Array) -> int:
        key = value.key if isinstance(value, Constant) else value
        if key not in self._slots:
            self._slots[key] = len(self.types)
            if isinstance(value, Constant):
                self.constants[len(self.types)] = value.number
            self.types.append(value.type.name)
        return self._slots[key]

    def block(self, block: Block) -> tuple[Step, ...]:
        return tuple([self._step(op) for op in block.ops])

    def _step(self, op: Op) -> Step:
        operands = tuple(map(self._slot, op.operands))
        results = tuple(map(self._slot, op.results))
        detail: tuple[Any, ...] = ()
        match operation := op.operation:
            case ir.If() | ir.For() | ir.Loop():
                name = operation.name.lower()
            case ir.Scope():
                name, detail = "scope", (self._scopes.setdefault(operation, len(self._scopes)),)
            case ir.Exit(scope):
                name, detail = "exit", (self._scopes[scope],)
            case ir.Return():
                if operands:
                    raise NoPlan(located("it returns a number that it computes", op.location))
                name = "return"
            case ir.Read(variable):
                name, operands = "move", (self._slot(variable),)
            case ir.Assign(variable):
                name, results = "assign", (self._slot(variable),)
            case ir.Declare(array):
                name, results = "array", (self._slot(array),)
                detail = (array.bytes, array.count * array.type.bytes)
            case ir.LoadRegister(array):
                name, operands = "load", (self._slot(array), *operands)
            case ir.StoreRegister(array):
                name, operands = "store", (self._slot(array), *operands)
            case Launch():
                name, detail = "launch", (len(self.kernels),)
                self.kernels.append(kernel_recipe(op))
            case EncodeTensorMap():
                name, detail = "tensor_map", (len(self.tensor_maps),)
                self.tensor_maps.append(tensor_map_recipe(op))
            case RecordEvent(has_stream):
                name, detail = "record", (has_stream,)
            case Refuse(message):
                name, detail = "refuse", (message,)
            case Trap(message):
                name, detail = "trap", (message,)
            case Assume(_, promise):
                name, detail = "assume", (*promise,)
            case _ if operation.effect not in (Effect.PURE, Effect.PARTIAL):
                raise NoPlan(located(f"its host code has {operation.name}", op.location))
            case _:
                name = _arithmetic(operation) or "instruction"
                detail = _as_data(op) if name == "instruction" else ()
        where = _where(op.location) if name in ("div", "rem", "trap", "refuse", "assume") else ""
        return Step(name, results, operands, detail, tuple(map(self.block, op.blocks)), where)


def _arithmetic(operation: ir.Operation) -> str | None:
    """The name of the step that does an instruction, if it is one of C's own operations."""
    kind = type(operation)
    match operation:
        case logic.Compare(relation=relation):
            return relation
        case logic.Select():
            return "select"
        case arithmetic.Extremum(greater=greater):
            return "max" if greater else "min"
        case AddressConversion():  # On the host there is only the global space.
            return "move"
        case Resize():
            return "convert"
        case Convert(source, result) if result in (F32, F64):
            # Through a Python float, a wider integer would be rounded twice.
            return "convert" if source.is_float or source.bits <= 32 else None
        case arithmetic.Unary(on):
            names = _ON_INTEGERS if on.is_integer else _ON_BITS if on is PRED else _ON_FLOATS
            return names.get(kind) if not on.is_float or on in (F32, F64) else None
    return None


def _as_data(op: Op) -> tuple[Any, ...]:
    operation = op.operation
    kind = type(operation)
    if kind.__module__.startswith(_ISA) and is_dataclass(operation):
        values = [getattr(operation, each.name) for each in fields(operation)]
        if all(isinstance(value, Type | str | int | float | None) for value in values):
            # A type is told from a string by being in a tuple.
            plain = [(value.name,) if isinstance(value, Type) else value for value in values]
            return kind.__module__.removeprefix(_ISA), kind.__name__, tuple(plain)
    raise NoPlan(located(f"its host code has {operation.name}, which can't be saved", op.location))
