"""Appends ops to the function that is being traced."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from ..errors import CompileError
from ..locations import CallStack
from .structure import Block, Function, Kernel, Op
from .values import Array, Value

if TYPE_CHECKING:
    from .operation import Operation

MAX_OPS = 400_000

_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


def active() -> Builder | None:
    """Return this thread's builder, or None if nothing is being traced."""
    return _current.get()


def current(needed_by: Operation | str = "this") -> Builder:
    """Return this thread's builder; it is an error if nothing is being traced."""
    builder = _current.get()
    if builder is None:
        raise CompileError(
            f"{needed_by if isinstance(needed_by, str) else needed_by.name} can only be used "
            "while a function is being compiled",
            "call it from a @cute.jit or @cute.kernel function",
        )
    return builder


@contextmanager
def building(function: Function | None) -> Iterator[None]:
    """Send this thread's ops to `function` for the duration; with None, suspend tracing."""
    builder = Builder(function) if function else None
    token = _current.set(builder)
    try:
        yield
    finally:
        if builder is not None:
            builder.close()
        _current.reset(token)


class Builder:
    """The place where ops are going, and the pure values that can be used again there."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.block = function.body
        self.block.is_open = True
        self._emitted = 0
        self._stack = CallStack()
        self._computed: dict[Hashable, Value] = {}
        self._captured: dict[Value, Value] = {}

    def emit(self, operation: Operation, operands: tuple[Value, ...] = ()) -> Op:
        """Append an op to the present block."""
        self._check_available(operation)
        self._emitted += 1
        if self._emitted > MAX_OPS:
            raise CompileError(
                f"`{self.function.name}` unrolls into more than {MAX_OPS:,} operations",
                "loop with range in place of range_constexpr, or make the register tensors smaller",
            )
        block = self.block
        op = block.make_op(operation, tuple(map(self._visible, operands)), self._stack.location())
        for registers in operation.registers:
            self.check_array(registers.array)
            registers.array.contents_block = None
        block.ops.append(op)
        return op

    def emit_once(self, operation: Operation, operands: tuple[Value, ...]) -> Value:
        """Return the result of a pure operation, emitting it unless it is already at hand."""
        key = (operation, *[operand.key for operand in operands])
        result = self._computed.get(key)
        if result is None or result.block is None or not result.block.is_open:
            result = self._computed[key] = self.emit(operation, operands).results[0]
        return result

    def add_block(self, op: Op) -> Block:
        """Give `op`, an op of the present block, one more block."""
        op.blocks += (Block(self.function, self.block),)
        return op.blocks[-1]

    def enter(self, block: Block) -> None:
        """Go on in a new block, which lies in the present one."""
        self.block = block
        block.is_open = True

    def leave(self) -> None:
        """Finish the present block, and go on in the one around it."""
        self.block.is_open = False
        self.block = self.block.parent or self.block

    def close(self) -> None:
        """Finish every block, so that no value of this function can be used in another."""
        while self.block.is_open:
            self.leave()
        self._stack.clear()

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Append to a new block for the duration."""
        self.enter(block)
        yield
        self.leave()

    @contextmanager
    def reopened(self, block: Block) -> Iterator[None]:
        """Append to a finished block, at any depth, for the duration."""
        closed = []
        ancestor: Block | None = block
        while ancestor is not None and not ancestor.is_open:
            ancestor.is_open = True
            closed.append(ancestor)
            ancestor = ancestor.parent
        # Outer blocks have grown since; their later values are not visible from this one.
        saved = self.block, self._computed
        self.block, self._computed = block, {}
        try:
            yield
        finally:
            self.block, self._computed = saved
            for ancestor in closed:
                ancestor.is_open = False

    def enclose(self, start: int, operation: Operation) -> Block:
        """Move the present block's ops from index `start` on into the block of a new op."""
        outer = self.block
        op = Op(operation, (), outer.ops[start].location)
        inner = self.add_block(op)
        inner.ops, outer.ops[start:] = outer.ops[start:], [op]
        for moved in inner.ops:
            for result in moved.results:
                if result.block is outer:
                    result.block = inner
            for block in moved.blocks:
                block.parent = inner
            array = getattr(moved.operation, "array", None)
            if array is not None:
                array.contents_block = None
                if array.declaration is moved:
                    array.block = inner
        return inner

    def hoist(self, op: Op) -> None:
        """Replace `op`, the last of the present block, with the ops of its blocks."""
        outer = self.block
        outer.ops[-1:] = moved = [inner for block in op.blocks for inner in block.ops]
        for inner in moved:
            for result in inner.results:
                result.block = outer

    def check_array(self, array: Array) -> None:
        """Refuse a register array that does not exist here."""
        if array.block.function is not self.function:
            raise CompileError(
                "a register tensor is used outside the function that made it",
                "make it inside the kernel; registers can't be passed from the host",
            )
        if not array.block.is_open:
            raise CompileError(
                "a register tensor is used after the run-time branch or loop that made it",
                "make the tensor before the branch or loop, and fill it inside",
            )

    def _visible(self, value: Value) -> Value:
        block = value.block
        if block is None:
            return value
        if not block.is_open:
            made = value.op and value.op.location
            raise CompileError(
                f"a run-time value{f' from {made}' if made else ''} is used outside the "
                "function, branch or loop that computed it",
                "assign it to a variable or attribute that exists before that branch or loop",
            )
        return value if block.function is self.function else self._capture(value)

    def _capture(self, value: Value) -> Value:
        """Make a value of the host a parameter of the kernel that uses it."""
        if value not in self._captured:
            assert isinstance(self.function, Kernel)
            parameter = self.function.add_parameter(value.type, value.name)
            parameter.learn(value.facts)
            self.function.arguments.append(value)
            self._captured[value] = parameter
        return self._captured[value]

    def _check_available(self, operation: Operation) -> None:
        function = self.function
        if not isinstance(function, Kernel):
            if not operation.runs_on_host:
                raise CompileError(
                    f"{operation.name} is a GPU instruction, but this is host code",
                    "move it into a @cute.kernel function",
                )
        elif not operation.runs_on_device:
            raise CompileError(
                f"{operation.name} can only be done by the host, but this is a kernel",
                "do it in the @cute.jit function that launches the kernel",
            )
        elif not function.target.includes(operation.needs):
            raise CompileError(
                f"{operation.name} needs {operation.needs}, but the target is {function.target}",
                "a GPU has its own target; without one, choose it with simulate(arch=...) "
                "or --arch",
            )
