"""Emits the ordinary instructions and control flow that a piece of inline PTX stands for."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from ... import ir
from ...errors import CompileError
from ...ir import PRED, S32, Op, Value, Variable, integer_type
from ..logic import Compare
from . import blackwell, comparisons, conversions, copies, effects, floats, integers, matrices
from .instruction import InlinePtx, UnknownStatement
from .statement import CARRY, Statement
from .syntax import Label, Line, Register, UnknownPtx, parse

_TRANSLATIONS = {
    opcode: translation
    for family in (integers, floats, comparisons, conversions, effects, copies, matrices, blackwell)
    for opcode, translation in family.TRANSLATIONS.items()
}


def expand(assembly: InlinePtx, operands: Sequence[Value], carry: Variable) -> list[Value]:
    """Emit the instructions of `assembly` into the present block, and return its results.

    A statement that has none becomes an `UnknownStatement`, which fails the lanes that reach it.
    `carry` is the kernel's U32 carry flag.
    """
    types = (*assembly.outputs, *assembly.inputs)
    names = [f"%operand_{number}" for number in range(len(types))]
    registers: dict[str, Register | Label] = {CARRY: Register(".u32", (carry,))}
    for name, type in zip(names, types):
        variable = Variable(type if type is PRED else integer_type(type.bits))
        registers[name] = Register(f".{type}", (variable,))
    pieces = list(parse(assembly.ptx(*names), dict(registers)))
    frame = Statement(Line("", None, "", [], ChainMap(registers)))
    for name, operand in zip(names[len(assembly.outputs) :], operands):
        frame.write(name, operand)
    _Flow(pieces).emit()
    return [frame.value_of(name, type) for name, type in zip(names, assembly.outputs)]


@contextmanager
def _inside(operation: ir.Operation, *operands: Value) -> Iterator[None]:
    builder = ir.current()
    op = builder.emit(operation, operands)
    with builder.inside(builder.add_block(op)):
        yield
    if isinstance(operation, ir.If):
        builder.add_block(op)


class _Flow:
    """Branches in structured form.

    A variable holds the number of the run of statements that is next, each run is guarded by a
    test of it, and a loop goes round them all if a branch leads back.
    """

    def __init__(self, pieces: list[Line | Label]) -> None:
        self._runs: list[list[Line]] = [[]]
        self._starts: dict[object, int] = {}
        for piece in pieces:
            if isinstance(piece, Label):
                self._starts[piece] = len(self._runs)
                self._runs.append([])
            else:
                self._runs[-1].append(piece)
        self._next = Variable(S32)

    def emit(self) -> None:
        if not self._starts:
            for line in self._runs[0]:
                self._line(line, ir.Scope())
            return
        loops = any(
            (target := self._target(line)) is not None and target <= number
            for number, run in enumerate(self._runs)
            for line in run
        )
        ir.Assign(self._next)(0)
        with _inside(whole := ir.Scope()), _inside(ir.Loop()) if loops else nullcontext():
            for number, run in enumerate(self._runs):
                with _inside(ir.If(), self._is_next(number)), _inside(scope := ir.Scope()):
                    for line in run:
                        self._line(line, scope)
                    ir.Assign(self._next)(number + 1)
            with _inside(ir.If(), self._is_next(len(self._runs))):
                ir.Exit(whole)()

    def _is_next(self, number: int) -> Value:
        return Compare(S32, "==")(ir.Read(self._next)(), number)

    def _target(self, line: Line) -> int | None:
        if line.mnemonic not in ("bra", "bra.uni") or len(line.operands) != 1:
            return None
        return self._starts.get(line.names.get(line.operands[0]))

    def _line(self, line: Line, run: ir.Scope) -> None:
        statement = Statement(line)
        with _or_refused(line):
            guard = line.guard and statement.value_of(line.guard, PRED)
            with _inside(ir.If(), guard) if guard else nullcontext(), _or_refused(line):
                if (target := self._target(line)) is not None:
                    ir.Assign(self._next)(target)
                    ir.Exit(run)()
                elif statement.opcode in _TRANSLATIONS:
                    _TRANSLATIONS[statement.opcode](statement)
                    statement.finish()
                else:
                    raise UnknownPtx("the instruction is not known")


@contextmanager
def _or_refused(line: Line) -> Iterator[None]:
    """Put a refusal before whatever a translation that fails has emitted."""
    ops = ir.current().block.ops
    start = len(ops)
    try:
        yield
    except (ValueError, TypeError, LookupError, ArithmeticError, CompileError) as error:
        reason = str(error) if isinstance(error, ValueError) else "this form is not known"
        reason = error.cause if isinstance(error, CompileError) else reason
        refusal = UnknownStatement(line.mnemonic or line.text, reason.replace("%operand_", "$"))
        ops.insert(start, Op(refusal, (), None))
