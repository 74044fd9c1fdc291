"""Writes a kernel as header-free CUDA C++."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .. import ir
from ..ir import TENSOR_MAP, Array, Block, Constant, Kernel, Op, Type, Value
from ..isa.debug import c_string
from ..isa.execution import PerformanceEvent
from ..isa.instruction import Instruction, Text
from ..isa.wgmma import Wgmma
from .inline_asm import asm_statement, carrier
from .names import Names, identifier
from .registers import overlapped_work, scalar_elements
from .scalars import literal, storage

_PREAMBLE = """\
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef signed char s8; typedef short s16; typedef int s32; typedef float f32;
typedef unsigned long long u64; typedef long long s64; typedef double f64;
struct __align__(64) TensorMap { u64 opaque[16]; };
#define f32_from_bits(bits) __uint_as_float(bits)
#define f64_from_bits(bits) __longlong_as_double(bits)
__device__ __forceinline__ u32 bits_of(f32 x) { return __float_as_uint(x); }
__device__ __forceinline__ u64 bits_of(f64 x) { return __double_as_longlong(x); }
extern __shared__ __align__(1024) u8 shared_memory[];
"""
# Before 12.9, the assembler serialises WGMMAs whose accumulator starts undefined, even if the first
# one ignores it. Later versions would only spend time on the zeros.
_ACCUMULATOR_INITIALIZER = """\
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
#define ACCUMULATOR_INITIALIZER = {}
#else
#define ACCUMULATOR_INITIALIZER
#endif
"""
_LINE_LENGTH = 140
# It signals no event, and the assembler moves nothing across it.
_SCHEDULING_BARRIER = PerformanceEvent(0)


class CudaSource(NamedTuple):
    """A translation unit, and the symbol of the kernel in it."""

    text: str
    symbol: str


def to_cuda(kernel: Kernel) -> CudaSource:
    """Return the kernel's source. `#line` directives tie it to the Python that it came from."""
    return _Writer(kernel).write()


def line_directive_path(filename: str) -> str:
    """Return a path as `#line` gives it, with `_` for what PTX or a log can't hold.

    The assembler ends a `.file` path at a quote, even an escaped one.
    """
    return re.sub(r'["\x00-\x1f\ud800-\udfff]', "_", filename)


class _Writer:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._names = Names()
        self._lines: list[str] = []
        self._depth = 1
        self._file = ""
        self._next_line = 0
        self._variables: dict[ir.Variable, None] = {}
        self._live_arrays: list[Array] = []
        self._breaks: ir.Operation | None = None  # The scope that `break` would leave.
        self._jumped_to: set[ir.Operation] = set()
        self._in_place: dict[Array, dict[tuple[int, Type], None]] = {}  # Each an ordered set.
        self._accumulators: set[Array] = set()
        self._scalars = scalar_elements(kernel)
        for op in kernel.body.walk():
            if isinstance(op.operation, Wgmma):
                self._accumulators.add(op.operation.d.array)
            for registers in op.operation.registers:
                words = self._in_place.setdefault(registers.array, {})
                words.update({(at, registers.type): None for at in registers.offsets})

    def write(self) -> CudaSource:
        kernel = self._kernel
        symbol = f"warploom_{identifier(kernel.name) or 'kernel'}"
        parameters = [
            f"const {'__grid_constant__ ' if value.type is TENSOR_MAP else ''}"
            f"{storage(value.type)} {self._text(value)}"
            for value in kernel.parameters
        ]
        self._block(kernel.body)
        variables = [
            f"  {storage(variable.type)} {self._variable(variable)};"
            for variable in self._variables
        ]
        heading = f'extern "C" __global__ void {self._attributes()}{symbol}('
        signature = heading + ",".join(f"\n    {parameter}" for parameter in parameters) + ") {"
        preamble = _PREAMBLE + (_ACCUMULATOR_INITIALIZER if self._accumulators else "")
        return CudaSource("\n".join([preamble, signature, *variables, *self._lines, "}\n"]), symbol)

    def _attributes(self) -> str:
        kernel = self._kernel
        threads = kernel.thread_bound
        # The assembler ignores `setmaxnreg` unless it is told how many CTAs share an SM.
        resizes = any(
            isinstance(op.operation, Instruction) and op.operation.resizes_registers
            for op in kernel.body.walk()
        )
        min_blocks = kernel.min_blocks or (1 if resizes else None)
        bounds = f"{threads or 1024}, {min_blocks}" if min_blocks else threads
        attributes = f"__launch_bounds__({bounds}) " if bounds else ""
        if kernel.cluster and all(kernel.cluster):
            attributes += f"__cluster_dims__{tuple(kernel.cluster)} "
        return attributes

    def _text(self, value: Value) -> Text:
        if isinstance(value, Constant):
            text = Text(literal(value))
        else:
            text = Text(self._names.of(value, value.name))
        text.value = value
        return text

    def _variable(self, variable: ir.Variable) -> str:
        self._variables[variable] = None
        return self._names.of(variable, variable.name or "merged")

    def _array(self, array: Array) -> str:
        return self._names.of(array, array.name or "registers")

    def _element(self, array: Array, offset: Value | int, type: Type) -> str:
        name = self._array(array)
        if isinstance(offset, Constant):
            offset = offset.low
        if isinstance(offset, int) and array in self._scalars:
            return f"{name}_at{offset}"
        if isinstance(offset, int) and storage(type) == storage(array.type):
            return f"{name}[{offset // type.bytes}]"
        bytes_in = offset if isinstance(offset, int) else self._text(offset)
        return f"*({storage(type)}*)((u8*){name} + {bytes_in})"

    def _emit(self, op: Op, statement: str) -> None:
        location = op.location
        last_written = (self._file, self._next_line - 1)
        same_line = location and (location.filename, location.line) == last_written
        previous = self._lines[-1] if same_line else ""
        if (
            previous.endswith(";")
            and statement.endswith(";")
            and len(previous) + len(statement) < _LINE_LENGTH
        ):
            self._lines[-1] += f" {statement}"  # It saves a directive.
            return
        if location and (location.line != self._next_line or location.filename != self._file):
            directive = f"#line {location.line}"
            if location.filename != self._file:
                directive += f" {c_string(line_directive_path(location.filename))}"
            self._lines.append(directive)
            self._file, self._next_line = location.filename, location.line
        self._line(statement)

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)
        self._next_line += 1

    def _define(self, op: Op, expression: str) -> None:
        (result,) = op.results
        self._emit(op, f"const {storage(result.type)} {self._text(result)} = {expression};")

    @contextmanager
    def _breaking(self, scope: ir.Operation | None) -> Iterator[None]:
        outer, self._breaks = self._breaks, scope
        yield
        self._breaks = outer

    def _nested(self, block: Block) -> None:
        self._depth += 1
        self._block(block)
        self._depth -= 1

    def _block(self, block: Block) -> None:
        arrays_before = len(self._live_arrays)
        work = overlapped_work(block, self._accumulators)
        for op in block.ops:
            self._op(op)
            if op in work:
                pinned = [(type, self._element(array, at, type)) for array, at, type in work[op]]
                self._emit(op, asm_statement(_SCHEDULING_BARRIER, [], [], [], pinned))
        del self._live_arrays[arrays_before:]

    def _op(self, op: Op) -> None:
        operands = [self._text(operand) for operand in op.operands]
        match op.operation:
            case Instruction() as instruction:
                self._instruction(op, instruction.spelled_for(self._kernel.target), operands)
            case ir.LoadRegister(array, type):
                self._define(op, self._element(array, op.operands[0], type))
            case ir.StoreRegister(array, type):
                self._emit(op, f"{self._element(array, op.operands[0], type)} = {operands[1]};")
            case ir.Read(variable):
                self._define(op, self._variable(variable))
            case ir.Assign(variable):
                self._emit(op, f"{self._variable(variable)} = {operands[0]};")
            case ir.Declare(array):
                self._live_arrays.append(array)
                self._emit(op, self._declaration(array))
            case ir.If():
                self._emit(op, f"if ({operands[0]}) {{")
                self._nested(op.blocks[0])
                if op.blocks[1].ops:
                    self._line("} else {")
                    self._nested(op.blocks[1])
                self._line("}")
            case ir.For() | ir.Loop():
                self._loop(op, None)
            case ir.Scope():
                self._scope(op)
            case ir.Exit(scope) if scope is self._breaks:
                self._emit(op, "break;")
            case ir.Exit(scope):
                self._jumped_to.add(scope)
                self._emit(op, f"goto {self._names.of(scope, 'end')};")
            case ir.Return():
                self._emit(op, "return;")
            case unknown:
                raise NotImplementedError(f"{unknown.name} has no C++")

    def _declaration(self, array: Array) -> str:
        value = " ACCUMULATOR_INITIALIZER" if array in self._accumulators else ""
        if array not in self._scalars:
            name, count = self._array(array), array.bytes // array.type.bytes
            return f"__align__(8) {storage(array.type)} {name}[{count}]{value};"
        type, offsets = self._scalars[array]
        names = [self._element(array, offset, type) + value for offset in sorted(offsets)]
        return f"{storage(type)} {', '.join(names)};"

    def _scope(self, op: Op) -> None:
        (body,) = op.blocks
        if len(body.ops) == 1 and isinstance(body.ops[0].operation, ir.For | ir.Loop):
            self._loop(body.ops[0], op.operation)
        else:
            self._line("{")
            self._nested(body)
            self._line("}")
        if op.operation in self._jumped_to:
            self._line(f"{self._names.of(op.operation, 'end')}:;")

    def _loop(self, op: Op, scope: ir.Operation | None) -> None:
        if isinstance(op.operation, ir.For):
            if op.operation.unroll:
                self._line(f"#pragma unroll {op.operation.unroll}")
            self._emit(op, f"for ({self._counting(op)}) {{")
        else:
            self._emit(op, "while (true) {")
        with self._breaking(scope):
            self._nested(op.blocks[0])
        self._line("}")

    def _counting(self, op: Op) -> str:
        counter = self._text(op.results[0])
        start, stop, step = map(self._text, op.operands)
        type, steps = counter.value.type, step.value
        test = f"{counter.signed} < {stop.signed}"
        distance, stride = f"{stop} - {counter}", str(step)
        if steps.high < 0:
            test = f"{counter.signed} > {stop.signed}"
            distance, stride = f"{counter} - {stop}", f"-{step}"
        elif steps.low < 0:
            rising = f"{step.signed} > 0"
            test = f"({rising} ? {test} : {step} && {counter.signed} > {stop.signed})"
            distance = f"({rising} ? {distance} : {counter} - {stop})"
            stride = f"({rising} ? {step} : -{step})"
        elif steps.low == 0:
            test = f"{step} && {test}"
        advance = f"{counter} += {step}"
        overshoots = steps.high > 0 and stop.value.high - 1 + steps.high > type.high
        undershoots = steps.low < 0 and stop.value.low + 1 + steps.low < type.low
        if overshoots or undershoots:
            # The last step could wrap round and start again.
            advance = f"{counter} = {distance} > {stride} ? {counter} + {step} : {stop}"
        return f"{storage(type)} {counter} = {start}; {test}; {advance}"

    def _instruction(self, op: Op, instruction: Instruction, operands: list[Text]) -> None:
        expression = instruction.cuda(*operands)
        if expression is not None:
            if op.results:
                self._define(op, expression)
            else:
                self._emit(op, f"{expression};")
            return
        before, results, after = [], [], []
        for result in op.results:
            name, own = self._text(result), storage(result.type)
            wider = carrier(result.type)
            results.append(f"{name}_raw" if wider else name)
            before.append(f"{wider or own} {results[-1]};")
            if wider:
                after.append(f"const {own} {name} = {name}_raw;")
        groups = [
            [self._element(registers.array, offset, registers.type) for offset in registers.offsets]
            for registers in instruction.registers
        ]
        # The compiler can't see that these are in use, and would move their reads and writes.
        pinned = [
            (type, self._element(array, offset, type))
            for array in (self._live_arrays if instruction.fences_registers else ())
            for offset, type in self._in_place.get(array, ())
        ]
        statement = asm_statement(instruction, results, groups, operands, pinned)
        self._emit(op, " ".join([*before, statement, *after]))
